//! Says who has a process's one slot for a main profiler, and how to share it.

use profiler_link::chaining;

use crate::host::target::ProcTarget;
use crate::library::{Flavour, environment_of};

/// `None` if no variable of the process gives the slot away.
pub fn explain_holder(target: &ProcTarget, is_framework: bool) -> Option<String> {
    let environment = environment_of(target.pid);
    let holder = chaining::holder(is_framework, &environment)?;
    let library =
        std::env::current_exe().unwrap_or_default().with_file_name(Flavour::of_machine().file_name());
    let variables = chaining::variables(is_framework, &environment, (&library.to_string_lossy(), None));
    Some(format!(
        "the profiler {} ({}) has its one slot for tracing. Sampling still works. To trace beside that profiler, run `clrscope env --tracing -p {}{}`, which installs the library, and start the process with these variables: {}",
        holder.class,
        holder.path.unwrap_or("a registered class".to_owned()),
        target.pid,
        if is_framework { " --framework" } else { "" },
        Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}"))).join(" "),
    ))
}

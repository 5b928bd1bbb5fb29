//! Which samples to look at. Filters intersect.

use std::time::Duration;

use clrscope_snapshot::{Sample, Tables, Thread};
use wildmatch::WildMatch;

/// Which samples to keep. The default keeps all.
#[derive(Default)]
pub struct Filters {
    /// Since the start of the recording.
    pub from: Option<Duration>,
    /// Since the start of the recording.
    pub to: Option<Duration>,
    /// A pid, or a glob for a process's name.
    pub process: Option<String>,
    /// A thread id, or a glob for a thread's name.
    pub thread: Option<String>,
    /// A glob for a method anywhere in the stack.
    pub method: Option<String>,
    /// The namespace or type of a method anywhere in the stack.
    pub namespace: Option<String>,
}

fn matches_id_or_name(pattern: Option<&str>, id: u32, name: &str) -> bool {
    pattern.is_none_or(|pattern| {
        pattern.parse() == Ok(id) || WildMatch::new_case_insensitive(pattern).matches(name)
    })
}

/// A pattern may leave out a method's parameters, and any of the namespaces and types before its name.
pub(crate) fn method_matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let globs =
        [pattern.to_owned(), format!("*.{pattern}")].map(|pattern| WildMatch::new_case_insensitive(&pattern));
    move |name| {
        let plain = name.split_once('(').map_or(name, |(plain, _)| plain).trim_end_matches(" [kernel]");
        globs.iter().any(|glob| glob.matches(name) || glob.matches(plain))
    }
}

pub(crate) fn is_in_namespace(name: &str, namespace: &str) -> bool {
    let namespace = namespace.trim_end_matches('.');
    name.split_at_checked(namespace.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(namespace) && rest.starts_with(['.', '<']))
}

impl Filters {
    /// Whether any filter is set.
    pub fn is_set(&self) -> bool {
        self.from.or(self.to).is_some()
            || self.needs_threads()
            || self.method.is_some()
            || self.namespace.is_some()
    }

    pub(crate) fn needs_threads(&self) -> bool {
        self.process.is_some() || self.thread.is_some()
    }

    pub(crate) fn keeps_time(&self, sample: &Sample) -> bool {
        let time = Duration::from_micros(sample.time_us);
        self.from.is_none_or(|from| time >= from) && self.to.is_none_or(|to| time < to)
    }

    pub(crate) fn keeps_thread(&self, thread: &Thread, tables: &Tables) -> bool {
        let process = &tables.processes[thread.process as usize];
        matches_id_or_name(self.process.as_deref(), process.pid, &process.name)
            && matches_id_or_name(self.thread.as_deref(), thread.tid, &thread.name)
    }
}

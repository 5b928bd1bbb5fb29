//! What the system says about this machine and its processes. Each system has modules of the same names.

pub mod discover;
pub mod launch;
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

use std::ops::Range;
use std::path::Path;

use clr_symbols::Mapping;
pub use system::*;

/// A range of a process's memory.
pub struct MapEntry {
    pub range: Range<u64>,
    pub is_executable: bool,
    pub mapping: Mapping,
}

/// The state of a process at one moment.
pub struct Status {
    /// When it started, in the system's own unit.
    pub start_ticks: u64,
    pub is_stopped: bool,
    /// Whether its first thread has exited.
    pub is_exiting: bool,
    /// Whether all its threads have.
    pub is_gone: bool,
    pub user_ns: u64,
    pub system_ns: u64,
}

/// What a process belongs to. Each part is empty if there is none.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the snapshot's process row describes them")]
pub struct Membership {
    pub container: String,
    pub pod_uid: String,
    pub pod_name: String,
    pub unit: String,
}

impl target::ProcTarget {
    /// A setting of the runtime, under either of its prefixes.
    pub fn runtime_setting(&self, name: &str) -> Option<std::path::PathBuf> {
        ["DOTNET_", "COMPlus_"].iter().find_map(|prefix| self.variable(&format!("{prefix}{name}")))
    }
}

/// The entry assembly where a shared host runs one, and otherwise the program. Never another argument.
fn process_name(program: String, arguments: impl FnOnce() -> Vec<String>) -> String {
    let arguments = if program == "dotnet" || program.starts_with("mono") { arguments() } else { Vec::new() };
    // An SDK command, such as `dotnet test x.dll`, runs no assembly of the user's in this process.
    let names_assembly = arguments.first().is_some_and(|first| first == "exec" || first.contains(['.', '-']));
    let is_assembly = |path: &&Path| {
        path.extension()
            .is_some_and(|extension| ["dll", "exe"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    };
    let assembly = arguments
        .iter()
        .map(Path::new)
        .find(is_assembly)
        .filter(|_| names_assembly)
        .and_then(Path::file_stem);
    assembly.map_or(program, |name| name.to_string_lossy().into_owned())
}

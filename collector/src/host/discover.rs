//! Finds .NET processes. It asks nothing of them, so a stopped or hung one cannot hold it up.

use std::io;
use std::time::Duration;

use clr_symbols::Runtime;

use super::Membership;
use super::target::ProcTarget;
use crate::error::Error;

/// A process younger than this may be about to load its runtime.
const START_UP: Duration = Duration::from_secs(2);
const START_UP_POLL: Duration = Duration::from_millis(10);

/// A running .NET process.
#[derive(Debug)]
pub struct DotnetProcess {
    /// Its id.
    pub pid: u32,
    /// Its entry assembly or program.
    pub name: String,
    /// What it runs on.
    pub runtime: Runtime,
    /// Its container, pod and unit.
    pub membership: Membership,
}

/// The .NET processes that could be inspected, and how many processes could not.
pub struct Listing {
    /// By pid.
    pub processes: Vec<DotnetProcess>,
    /// Those of other users, when not run as root.
    pub unreadable: usize,
}

fn inspect(pid: u32) -> io::Result<Option<DotnetProcess>> {
    let target = ProcTarget::new(pid, None);
    Ok(target.runtime()?.map(|runtime| DotnetProcess {
        pid,
        name: target.name().unwrap_or_default(),
        runtime,
        membership: Membership::of(&target),
    }))
}

/// Lists the .NET processes.
pub fn list() -> Listing {
    let mut listing = Listing { processes: Vec::new(), unreadable: 0 };
    for pid in super::processes() {
        match inspect(pid) {
            Ok(process) => listing.processes.extend(process),
            Err(error) => listing.unreadable += usize::from(error.kind() == io::ErrorKind::PermissionDenied),
        }
    }
    listing
}

/// A process's entry assembly or program, or its pid if that cannot be read.
pub fn name(pid: u32) -> String {
    ProcTarget::new(pid, None).name().unwrap_or_else(|| pid.to_string())
}

/// The pid that a user means by a pid, an entry assembly or a program name, in any letter case.
pub fn find(pid_or_name: &str) -> Result<u32, Error> {
    find_among(pid_or_name, false)
}

/// The same, but of several it takes the one with the most memory.
pub fn find_largest(pid_or_name: &str) -> Result<u32, Error> {
    find_among(pid_or_name, true)
}

fn find_among(pid_or_name: &str, takes_largest: bool) -> Result<u32, Error> {
    if let Ok(pid) = pid_or_name.parse() {
        return Ok(pid);
    }
    let wanted = pid_or_name.to_lowercase();
    let wanted = wanted.strip_suffix(".dll").or(wanted.strip_suffix(".exe")).unwrap_or(&wanted);
    let is_program =
        |pid| ProcTarget::new(pid, None).program().is_some_and(|program| program.to_lowercase() == wanted);
    let mut matches = list().processes;
    matches.retain(|process| process.name.to_lowercase() == wanted || is_program(process.pid));
    if takes_largest {
        let memory = |process: &DotnetProcess| ProcTarget::new(process.pid, None).resident_kb();
        matches = Vec::from_iter(matches.into_iter().max_by_key(memory));
    }
    match &matches[..] {
        [] => Err(Error::NoSuchName(pid_or_name.to_owned())),
        [only] => Ok(only.pid),
        several => {
            let pids: Vec<_> = several
                .iter()
                .map(|process| format!("{} ({})", process.pid, process.name.escape_debug()))
                .collect();
            Err(Error::AmbiguousName { name: pid_or_name.to_owned(), pids: pids.join(", ") })
        }
    }
}

/// Checks that a process can be recorded, and returns its runtime unless `allow_native`.
pub fn check(pid: u32, allow_native: bool) -> Result<Option<Runtime>, Error> {
    let target = ProcTarget::new(pid, None);
    match target.leader() {
        None if super::process_exists(pid) => return Err(Error::NoPermission(pid)),
        None => return Err(Error::NoSuchProcess(pid)),
        Some(group) if group != pid => return Err(Error::IsThread { tid: pid, pid: group }),
        Some(_) => {}
    }
    loop {
        let runtime = target.runtime();
        target.status().filter(|status| !status.is_exiting).ok_or(Error::Exited(pid))?;
        match runtime.map_err(|_| Error::NoPermission(pid))? {
            None if !allow_native && target.age().is_some_and(|age| age < START_UP) => {
                std::thread::sleep(START_UP_POLL)
            }
            None if !allow_native => {
                return Err(Error::NotDotnet {
                    pid,
                    name: target.program().unwrap_or_default().escape_debug().to_string(),
                });
            }
            runtime => return Ok(runtime),
        }
    }
}

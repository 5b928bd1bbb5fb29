//! What `/proc` says about this machine and its processes.

pub mod capabilities;
pub mod cgroups;
pub mod discover;
pub mod file;
pub mod launch;
mod mapped;
pub mod maps;
pub mod patience;
pub mod root;
pub mod target;
pub mod throttling;

use rustix::process::{Pid, Resource, Rlimit};

pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

pub fn process_exists(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed())
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn processes() -> impl Iterator<Item = u32> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task")).collect()
}

/// The text of `/proc/PID/cgroup`, which no process can hold up.
pub fn cgroups_of(pid: u32) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default()).into_owned()
}

/// The name of this machine.
pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A recording holds descriptors for each process and sampled file, and perf events one for each thread.
pub fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // The old limit may still do, and an open that fails has its own message.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

//! What `/proc` says about this machine and its processes.

pub mod discover;
pub mod launch;
pub mod maps;
pub mod root;
pub mod target;
pub mod throttling;

use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::CapabilitySet;

pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

pub fn process_exists(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed())
        .is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn missing_ebpf_capabilities() -> Vec<&'static str> {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    needed
        .into_iter()
        .filter(|(one, _)| !held.intersects(*one | CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect()
}

/// A recording holds descriptors for each process and sampled file, and perf events one for each thread.
pub fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // The old limit may still do, and an open that fails has its own message.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

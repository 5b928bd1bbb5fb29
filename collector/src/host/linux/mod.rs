//! What `/proc` says about this machine and its processes.

pub mod capabilities;
pub mod cgroups;
pub mod file;
pub mod library;
mod mapped;
pub mod maps;
mod mounts;
pub mod patience;
pub mod port;
pub mod root;
pub mod target;
pub mod throttling;
pub mod waiter;

use clrscope_bpf::{OTHER_FILE, REGULAR_FILE, SOCKET};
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

/// Goes by the link alone, since asking the file itself could block.
pub fn file_kind(pid: u32, descriptor: u64) -> Option<u16> {
    let link = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(match link.to_string_lossy() {
        link if link.starts_with("socket:") => SOCKET,
        link if link.starts_with('/') && !link.starts_with("/dev/") => REGULAR_FILE,
        _ => OTHER_FILE,
    })
}

/// Asking for an interval would shorten that of a tool that already polls the counters.
pub fn has_counter_poller(pid: u32) -> bool {
    let target = target::ProcTarget::new(pid, None);
    let is_polling = |tid: &u32| {
        let file = |name| target.text(&format!("task/{tid}/{name}")).unwrap_or_default();
        // The fourth argument of its futex call is the timeout, which an idle poller lacks.
        file("comm").starts_with(".NET Counter")
            && file("syscall").split(' ').nth(4).is_some_and(|timeout| timeout != "0x0")
    };
    threads(pid).iter().any(is_polling)
}

pub fn user_of(pid: u32) -> Option<u32> {
    procfs::process::Process::new(pid.cast_signed())
        .and_then(|process| process.status())
        .ok()
        .map(|status| status.euid)
}

/// Runs `action` where the sockets that it makes can be reached by a process.
pub fn in_network_of<T: Send>(
    pid: Option<u32>,
    action: impl FnOnce() -> std::io::Result<T> + Send,
) -> std::io::Result<T> {
    let path = pid.map(|pid| format!("/proc/{pid}/ns/net"));
    let is_other =
        |path: &String| std::fs::read_link(path).ok() != std::fs::read_link("/proc/self/ns/net").ok();
    let Some(namespace) = path.filter(is_other).map(std::fs::File::open).transpose()? else {
        return action();
    };
    let enter = || {
        let kind = Some(rustix::thread::LinkNameSpaceType::Network);
        rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&namespace), kind)?;
        action()
    };
    std::thread::scope(|scope| scope.spawn(enter).join()).unwrap_or(Err(std::io::ErrorKind::Other.into()))
}

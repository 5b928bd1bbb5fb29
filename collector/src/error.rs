//! Why a recording could not be made. Each message names the cause and the fix.

use std::io;

/// How to get the rights of the administrator.
pub const ELEVATED: &str = if cfg!(windows) { "as administrator" } else { "with sudo" };

/// Why a recording could not be made or finished.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("no process has pid {0}. Run `clrscope ps` to list the .NET processes")]
    NoSuchProcess(u32),
    #[error("{tid} is a thread of process {pid}. Use -p {pid}")]
    IsThread { tid: u32, pid: u32 },
    #[error(
        "process {0} has already exited. To profile a short program, launch it: clrscope record -- COMMAND"
    )]
    Exited(u32),
    #[error(
        "no .NET process is called '{0}'. Run `clrscope ps` to list them, {ELEVATED} for those of other users"
    )]
    NoSuchName(String),
    #[error("'{name}' matches several processes: {pids}. Pass one of these pids to -p")]
    AmbiguousName { name: String, pids: String },
    #[error(
        "process {pid} ({name}) is not a .NET process. Run `clrscope ps` to list those that are, or add --native to record it anyway"
    )]
    NotDotnet { pid: u32, name: String },
    #[error("no permission to inspect process {0}. Run {ELEVATED}, or as the user that owns it")]
    NoPermission(u32),
    #[error(
        "there is no cgroup '{0}'. Give a path as /proc/PID/cgroup shows it, such as /system.slice/orders.service"
    )]
    NoSuchCgroup(String),
    #[error(
        "cgroup '{0}' is over 15 levels deep, or is the root of our cgroup namespace. Choose one above or below it, or use -a"
    )]
    UnusableCgroup(String),
    #[error(
        "no running container has an id that starts with '{0}'. Give its id, not its name; `clrscope ps` lists them"
    )]
    NoSuchContainer(String),
    #[error("'{id}' starts the ids of several containers: {ids}. Give more of it")]
    AmbiguousContainer { id: String, ids: String },
    #[error("eBPF is not available: {0}")]
    EbpfUnavailable(String),
    #[error("perf events are not available: {0}")]
    PerfUnavailable(String),
    #[error("the in-process profiler is not available: {0}")]
    InProcessUnavailable(String),
    #[error(
        "the application cannot be told of the recorder, since {0}. Launch it with clrscope, or have it use SelfProfiler"
    )]
    ApiUnreachable(String),
    #[error("perf events are not available: {kernel}. Also, {library}")]
    NoBackend { kernel: String, library: Box<Self> },
    #[error("this process needs another build of the profiler library, and {} is missing. Copy it there from the archive that `cargo xtask dist` builds", .0.display())]
    NoLibrary(std::path::PathBuf),
    #[error("{0} works only on Linux. On Windows, record one process with -p, or launch a program")]
    LinuxOnly(String),
    #[error(
        "-F {asked} is above this kernel's limit of {limit} (kernel.perf_event_max_sample_rate). Use a lower rate"
    )]
    RateTooHigh { asked: u32, limit: i64 },
    #[error(
        "cannot start '{program}': {cause}. Check its path; sudo replaces PATH, so give a full one there"
    )]
    Launch { program: String, cause: io::Error },
    #[error(
        "cannot write the snapshot: {0}. What was written before this still opens; free some space, or choose another -o"
    )]
    Write(io::Error),
    #[error(
        "the system refused a basic resource: {0}. Check the limits on threads and open files (ulimit -a)"
    )]
    System(io::Error),
}

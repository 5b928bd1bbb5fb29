//! The command line of `record`. The other ways to start a recording fill it in too.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use clrscope_collector::BackendKind;
use clrscope_snapshot::EventGroup;

use crate::times::{duration, positive_duration};

pub const MAX_FREQUENCY: i64 = 20_000;

#[derive(Args, Default)]
#[command(group(ArgGroup::new("target").required(true).multiple(true).args(["process", "all", "container", "cgroup", "command", "config"])))]
pub struct Record {
    /// The process to attach to, by pid, entry assembly or program name
    #[arg(short, long, visible_alias = "pid", value_name = "PID|NAME", conflicts_with_all = ["all", "container", "cgroup", "command"])]
    pub process: Option<String>,
    /// Record every .NET process on this host, and those that start later
    #[arg(short, long)]
    pub all: bool,
    #[command(flatten)]
    pub host: HostArgs,
    /// Launch a run configuration from clrscope.toml, or a profile from a project's launchSettings.json
    #[arg(long, value_name = "NAME", conflicts_with_all = ["process", "all", "container", "cgroup", "command"])]
    pub config: Option<String>,
    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C or the target's exit]
    #[arg(short, long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Samples for each second of CPU time [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=MAX_FREQUENCY))]
    pub frequency: Option<u32>,
    /// The snapshot to write, or - for standard output [default: NAME-TIME.csnap]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the output file if it exists
    #[arg(long)]
    pub overwrite: bool,
    /// What to record [default: sampling, or timeline with --events]
    #[arg(long, value_enum, ignore_case = true)]
    pub mode: Option<Mode>,
    /// Events to add to a timeline, or with - to leave out, such as +http,-exceptions. On by default: io, gc,
    /// jit, locks, exceptions, threadpool, counters. On request: allocations, http, sql, async, activities
    #[arg(long, value_name = "CHANGES", value_delimiter = ',', allow_hyphen_values = true, value_parser = event_change)]
    pub events: Vec<(EventGroup, bool)>,
    /// Keep query strings, SQL literals and exception messages in a timeline
    #[arg(long)]
    pub keep_sensitive: bool,
    /// Trace the methods or assemblies that match, such as Orders.* or System.Linq; repeat it for several
    /// [default: the application's own assemblies]
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave the methods or assemblies that match out of tracing
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// How to take samples
    #[arg(long, value_enum, default_value_t = Backend::Auto, ignore_case = true)]
    pub backend: Backend,
    /// Where the names of compiled methods may come from [default: all, but no events on a host unless it is a timeline]
    #[arg(long, value_enum, value_name = "SOURCES", value_delimiter = ',', ignore_case = true)]
    pub names: Vec<NameSource>,
    /// Record only the child processes with these names, or with - all but those, or none [default: all]
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', allow_hyphen_values = true, conflicts_with_all = ["process", "all", "container", "cgroup"])]
    pub children: Vec<String>,
    /// Begin to collect only after this long; -d counts from then
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Control", conflicts_with_all = ["paused", "use_api"])]
    pub warm_up: Option<Duration>,
    /// Begin to collect only when Space is pressed
    #[arg(long, help_heading = "Control")]
    pub paused: bool,
    /// Take keys from the terminal in a launch too, whose program then gets no input
    #[arg(long, help_heading = "Control")]
    pub keys: bool,
    /// Let the application start, stop and save, through MeasureProfiler
    #[arg(long, help_heading = "Control", conflicts_with_all = ["all", "container", "cgroup"])]
    pub use_api: bool,
    #[arg(long, hide = true, requires = "process")]
    pub for_parent: bool,
    /// Open the viewer afterwards
    #[arg(long)]
    pub open: bool,
    /// The program to launch and its arguments. Its child processes are recorded too
    #[arg(last = true, conflicts_with_all = ["all", "container", "cgroup"])]
    pub command: Vec<OsString>,
}

#[derive(Args, Default)]
pub struct HostArgs {
    /// Record only the processes of this container, by the start of its id
    #[arg(long, value_name = "ID")]
    pub container: Option<String>,
    /// Record only the processes in this cgroup and below it, such as /system.slice/orders.service
    #[arg(long, value_name = "PATH", conflicts_with = "container")]
    pub cgroup: Option<String>,
    /// What to call this machine in the snapshot [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub host_name: Option<String>,
    /// Record processes that are not .NET too
    #[arg(long)]
    pub native: bool,
}

#[cfg(unix)]
impl HostArgs {
    pub fn host(&self) -> Result<clrscope_collector::Host, clrscope_collector::Error> {
        use clrscope_collector::{Cgroup, Host};
        let container = self.container.as_deref().map(Cgroup::of_container);
        Ok(Host {
            cgroup: container.or_else(|| self.cgroup.as_deref().map(Cgroup::at)).transpose()?,
            includes_native: self.native,
            name: self.host_name.clone(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// CPU time, by call stack
    Sampling,
    /// Also waits, I/O and the runtime's events
    Timeline,
    /// Exact calls and wall time for each call path
    Tracing,
    /// Also hits and time for each statement
    LineByLine,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Backend {
    /// The first of these that is allowed
    #[default]
    Auto,
    /// Whole user and kernel stacks; needs root
    Ebpf,
    /// perf events; needs no root for your own processes
    Perf,
    /// A library that is loaded into the process; the only one on Windows
    InProcess,
}

impl Backend {
    pub fn kind(self) -> Option<BackendKind> {
        match self {
            Self::Auto => None,
            Self::Ebpf => Some(BackendKind::Ebpf),
            Self::Perf => Some(BackendKind::Perf),
            Self::InProcess => Some(BackendKind::InProcess),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum NameSource {
    /// An EventPipe session on the runtime's diagnostics port
    Events,
    /// The runtime's own structures, read from its memory
    Memory,
    /// A perf map or jitdump that the process already writes
    PerfMap,
}

/// A group, and whether it is wanted.
pub fn event_change(text: &str) -> Result<(EventGroup, bool), String> {
    let (text, name) = (text.trim(), text.trim().trim_start_matches(['+', '-']));
    let group = EventGroup::all().find(|group| group.name().eq_ignore_ascii_case(name));
    let known = || {
        format!(
            "expected + or - and one of {}",
            Vec::from_iter(EventGroup::all().map(EventGroup::name)).join(", ")
        )
    };
    Ok((group.ok_or_else(known)?, !text.starts_with('-')))
}

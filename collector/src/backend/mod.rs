//! The ways of taking samples, and the choice between them.

pub mod in_process;
#[cfg(unix)]
pub mod kernel;
pub mod reader;
mod scan;

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use clr_symbols::KernelSymbols;
use clrscope_bpf::Timeline;

use crate::error::Error;
use crate::host::launch::Program;
use crate::raw::{Moment, Record};

/// A way of taking samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// eBPF, which sees whole stacks and the kernel.
    Ebpf,
    /// perf events, which need no privilege.
    Perf,
    /// The profiler library, which needs nothing of the kernel.
    InProcess,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Ebpf => "ebpf",
            Self::Perf => "perf",
            Self::InProcess => "in-process",
        })
    }
}

/// What to sample.
#[derive(Clone)]
pub enum Scope {
    Process(u32),
    /// Every process that this thread starts from now on, and their descendants.
    Children(Program),
    /// Every process, or those in a cgroup.
    #[cfg(unix)]
    Host(Option<crate::host::cgroups::Cgroup>),
}

#[cfg(unix)]
impl Scope {
    pub fn pid(&self) -> Option<u32> {
        if let Self::Process(pid) = self { Some(*pid) } else { None }
    }
}

/// A running source of records.
pub trait Backend: Send {
    /// Descriptors that become readable when a ring is filling up.
    #[cfg(unix)]
    fn wakeups(&self) -> Vec<std::os::fd::RawFd> {
        Vec::new()
    }

    /// Appends every record that is waiting, in order for each CPU or process.
    fn drain(&mut self, records: &mut Vec<Record>);

    /// How often it must be drained, if that is more than the rings need.
    fn interval(&self) -> Option<Duration> {
        None
    }

    /// How long a record may take to arrive.
    fn lag(&self) -> Duration {
        Duration::ZERO
    }

    /// Appends the account of each thread of a timeline.
    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>);

    /// Stops collection, so that it costs the targets nothing. A timeline's threads get their last accounts.
    fn pause(&mut self, records: &mut Vec<Record>);

    /// Starts it again, and returns once it is on.
    fn resume(&mut self, records: &mut Vec<Record>);

    /// Called about once a second, and at the end.
    fn tidy(&mut self, _records: &mut Vec<Record>) {}

    /// Called at the end, for the records and losses that are still to be reported.
    fn stop(&mut self, records: &mut Vec<Record>);
}

pub struct Started {
    pub backend: Box<dyn Backend>,
    pub kind: BackendKind,
    /// `None` if it cannot sample the kernel.
    pub kernel: Option<KernelSymbols>,
    /// What a program that is launched needs in its environment.
    pub variables: Vec<(OsString, OsString)>,
    /// For a host, if it can leave processes out.
    #[cfg(unix)]
    pub verdicts: Option<clrscope_bpf::Verdicts>,
}

impl Started {
    fn new(backend: impl Backend + 'static, kind: BackendKind, kernel: Option<KernelSymbols>) -> Self {
        Self {
            backend: Box::new(backend),
            kind,
            kernel,
            variables: Vec::new(),
            #[cfg(unix)]
            verdicts: None,
        }
    }
}

/// Starts the back end that was asked for, or else the best that is allowed. The kernel's always start collecting.
pub fn start(
    wanted: Option<BackendKind>,
    scope: &Scope,
    period_ns: u64,
    timeline: Option<Timeline>,
    is_paused: bool,
) -> Result<Started, Error> {
    let in_process = || in_process::start(scope, period_ns, timeline.is_some(), None, is_paused);
    match wanted {
        Some(BackendKind::InProcess) => in_process(),
        #[cfg(unix)]
        _ => match kernel::start(wanted, scope, period_ns, timeline) {
            Err(Error::PerfUnavailable(kernel)) if wanted.is_none() => {
                in_process().map_err(|library| Error::NoBackend { kernel, library: library.into() })
            }
            started => started,
        },
        #[cfg(windows)]
        None => in_process(),
        #[cfg(windows)]
        Some(kind) => Err(Error::LinuxOnly(format!("--backend {kind}"))),
    }
}

//! The ways of taking samples, and the choice between them.

mod ebpf;
mod ebpf_records;
mod perf;
mod perf_events;
mod perf_switches;
pub mod reader;
mod scan;

use std::error::Error as StdError;
use std::fmt;
use std::os::fd::RawFd;
use std::time::Duration;

use clr_symbols::KernelSymbols;
use clrscope_bpf::{Timeline, TimerProgram, Verdicts};
use rustix::io::Errno;

use crate::error::Error;
use crate::host::{self, capabilities, cgroups::Cgroup};
use crate::raw::{Moment, Record};

/// A way of taking samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    /// eBPF, which sees whole stacks and the kernel.
    Ebpf,
    /// perf events, which need no privilege.
    Perf,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Ebpf { "ebpf" } else { "perf" })
    }
}

/// What to sample.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Process(u32),
    /// Every process that this thread starts from now on, and their descendants.
    Children,
    /// Every process, or those in a cgroup.
    Host(Option<&'a Cgroup>),
}

impl Scope<'_> {
    pub fn pid(self) -> Option<u32> {
        if let Self::Process(pid) = self { Some(pid) } else { None }
    }
}

/// A running source of records.
pub trait Backend: Send {
    /// Descriptors that become readable when a ring is filling up.
    fn wakeups(&self) -> Vec<RawFd>;

    /// Appends every record that is waiting, in order for each CPU.
    fn drain(&mut self, records: &mut Vec<Record>);

    /// How often it must be drained, if that is more than the rings need.
    fn interval(&self) -> Option<Duration> {
        None
    }

    /// Appends the account of each thread of a timeline.
    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>);

    /// Called about once a second, and at the end.
    fn tidy(&mut self, _records: &mut Vec<Record>) {}

    /// The losses that are still to be reported at the end.
    fn last_losses(&mut self) -> Record;
}

pub struct Started {
    pub backend: Box<dyn Backend>,
    pub kind: BackendKind,
    /// `None` if it cannot sample the kernel.
    pub kernel: Option<KernelSymbols>,
    /// For a host, if it can leave processes out.
    pub verdicts: Option<Verdicts>,
}

/// Starts the back end that was asked for, or else the best that is allowed.
pub fn start(
    wanted: Option<BackendKind>,
    scope: Scope,
    period_ns: u64,
    timeline: Option<Timeline>,
) -> Result<Started, Error> {
    let ebpf = || ebpf::Ebpf::start(scope, period_ns, TimerProgram::Sample, timeline).map_err(explain_ebpf);
    let perf = || {
        // Before the timers start, since the rings would fill meanwhile.
        let kernel = perf::may_sample_kernel().then(KernelSymbols::from_kallsyms);
        let backend = perf::Perf::start(scope, period_ns, kernel.is_some(), timeline.is_some())
            .map_err(|error| explain_perf(&error, scope))?;
        Ok(Started { backend: Box::new(backend), kind: BackendKind::Perf, kernel, verdicts: None })
    };
    match wanted {
        Some(BackendKind::Ebpf) => ebpf(),
        Some(BackendKind::Perf) => perf(),
        // If neither may sample a host, what eBPF lacks is the one to mend.
        None => ebpf().or_else(|first| {
            perf().map_err(|second| if matches!(scope, Scope::Host(_)) { first } else { second })
        }),
    }
}

/// Runs an empty eBPF program on the sampler's timers until the result is dropped, to measure the
/// least that sampling can cost.
pub fn run_empty_program(period_ns: u64) -> Result<impl Sized, Error> {
    ebpf::Ebpf::start(Scope::Process(std::process::id()), period_ns, TimerProgram::Empty, None)
        .map_err(explain_ebpf)
}

fn explain_ebpf(error: clrscope_bpf::Error) -> Error {
    let missing = capabilities::missing_for_ebpf();
    let root_cause = std::iter::successors(Some(&error as &dyn StdError), |&error| error.source())
        .last()
        .unwrap_or(&error);
    Error::EbpfUnavailable(if !missing.is_empty() {
        format!("this process lacks {}. Run it with sudo", missing.join(" and "))
    } else if !std::path::Path::new("/sys/kernel/btf/vmlinux").exists() {
        "the kernel has no BTF (CONFIG_DEBUG_INFO_BTF). Use --backend perf".to_owned()
    } else {
        format!(
            "the kernel refused it ({root_cause}). It needs Linux 5.17 and, in a container, a seccomp profile that allows bpf and perf_event_open. Try --backend perf"
        )
    })
}

fn explain_perf(error: &std::io::Error, scope: Scope) -> Error {
    let paranoid = host::sysctl("kernel/perf_event_paranoid").unwrap_or(2);
    Error::PerfUnavailable(match Errno::from_io_error(error) {
        Some(Errno::NOENT) if matches!(scope, Scope::Host(Some(_))) => {
            "the cgroup is not in the hierarchy that perf events use. Use --backend ebpf".to_owned()
        }
        Some(Errno::ACCESS | Errno::PERM) if paranoid > 2 => {
            format!("kernel.perf_event_paranoid is {paranoid}. Run with sudo, or allow it with `sudo sysctl kernel.perf_event_paranoid=2`")
        }
        Some(Errno::ACCESS | Errno::PERM) => {
            format!("{error}. Run with sudo; in a container, add the PERFMON and SYS_PTRACE capabilities, or record from the host")
        }
        Some(Errno::MFILE) => "it needs a descriptor for each thread on each CPU. Raise `ulimit -Hn`, or run with sudo to use eBPF".to_owned(),
        _ => format!("{error}. Run `clrscope doctor` to see what this machine allows"),
    })
}

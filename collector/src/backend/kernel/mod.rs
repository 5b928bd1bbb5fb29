//! The back ends that sample from the Linux kernel.

mod ebpf;
mod ebpf_records;
mod perf;
mod perf_events;
mod perf_switches;
mod sleepers;

use std::error::Error as StdError;

use clr_symbols::KernelSymbols;
use clrscope_bpf::{Timeline, TimerProgram};
use rustix::io::Errno;

use super::{BackendKind, Scope, Started};
use crate::error::Error;
use crate::host::{self, capabilities};

/// Starts the back end that was asked for, or else the better that is allowed.
pub fn start(
    wanted: Option<BackendKind>,
    scope: &Scope,
    period_ns: u64,
    timeline: Option<Timeline>,
) -> Result<Started, Error> {
    let asked = (1_000_000_000 / period_ns) as u32;
    if let Some(limit) =
        host::sysctl("kernel/perf_event_max_sample_rate").filter(|&limit| limit < asked.into())
    {
        return Err(Error::RateTooHigh { asked, limit });
    }
    let ebpf = || ebpf::Ebpf::start(scope, period_ns, TimerProgram::Sample, timeline).map_err(explain_ebpf);
    let perf = || {
        // Before the timers start, since the rings would fill meanwhile.
        let kernel = perf::may_sample_kernel().then(KernelSymbols::from_kallsyms);
        let backend = perf::Perf::start(scope, period_ns, kernel.is_some(), timeline.is_some())
            .map_err(|error| explain_perf(&error, scope))?;
        Ok(Started::new(backend, BackendKind::Perf, kernel))
    };
    match wanted {
        Some(BackendKind::Ebpf) => ebpf(),
        Some(BackendKind::Perf) => perf(),
        // If neither may sample a host, what eBPF lacks is the one to mend.
        _ => ebpf().or_else(|first| {
            perf().map_err(|second| if matches!(scope, Scope::Host(_)) { first } else { second })
        }),
    }
}

/// Runs an empty eBPF program on the sampler's timers until the result is dropped, to measure the
/// least that sampling can cost.
pub fn run_empty_program(period_ns: u64) -> Result<impl Sized, Error> {
    ebpf::Ebpf::start(&Scope::Process(std::process::id()), period_ns, TimerProgram::Empty, None)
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

fn explain_perf(error: &std::io::Error, scope: &Scope) -> Error {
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
        Some(Errno::MFILE) => "it needs two descriptors for each thread on each CPU. Raise `ulimit -Hn`, or run with sudo to use eBPF".to_owned(),
        _ => format!("{error}. Run `clrscope doctor` to see what this machine allows"),
    })
}

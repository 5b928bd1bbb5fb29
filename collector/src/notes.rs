//! What a recording cannot see, in words for its reader.

use std::io::Write;

use clr_symbols::{Runtime, Target};
use clrscope_snapshot::{Accuracy, EventGroup, Writer};

use crate::backend::BackendKind;
use crate::host::target::ProcTarget;
use crate::names::NameFeed;
use crate::process::Process;
use crate::timeline::TimelineOptions;

pub const NOBODY_JOINED: &str = "No process loaded the profiler library, so nothing was recorded. It needs a 64-bit .NET program, with profilers not turned off (DOTNET_EnableDiagnostics).";

pub const NO_CALLS: &str = "No traced method was called. The process may have been idle; otherwise choose its methods with --include.";

pub fn about_rate(asked: u32, achieved: u32) -> Option<String> {
    let limit = if cfg!(windows) {
        "Suspending threads takes time"
    } else {
        "CPU timers fire only at the kernel's tick"
    };
    (achieved < asked * 9 / 10).then(|| format!("{limit}, so the rate was {achieved} Hz, not {asked}. Each sample weighs the CPU time that it stands for."))
}

pub fn about_backend(kind: BackendKind, sees_kernel: bool) -> Option<String> {
    let depth = "copy only the top of each stack, and follow frame pointers beyond it for at most kernel.perf_event_max_stack frames";
    (kind == BackendKind::Perf).then(|| match sees_kernel {
        true => format!("perf events {depth}. The eBPF back end has no such limit."),
        false => format!("Without root, perf events cannot see the kernel, so system time is unattributed. They {depth}. Run with sudo to lift both limits."),
    })
}

pub fn about_timeline(kind: BackendKind, options: &TimelineOptions, writer: &mut Writer<impl Write>) {
    if kind == BackendKind::Perf {
        writer.note("perf events do not show who woke a thread or when, so its time from then until it runs counts as waiting. Waits of under about 5 ms, and time that a thread was ready, have no stack. Run with sudo for eBPF, which has these.".to_owned());
    }
    if kind == BackendKind::InProcess {
        let resolution = if cfg!(windows) { "at each sample" } else { "every 10 ms" };
        writer.note(format!("Threads were checked {resolution}, so shorter waits are sampled, and no waker is known. CPU time is exact."));
    }
    match kind {
        _ if !options.has(EventGroup::Io) => {}
        BackendKind::Ebpf => writer.cover(EventGroup::Io, Accuracy::Exact, ""),
        BackendKind::Perf | BackendKind::InProcess => {
            writer.cover(EventGroup::Io, Accuracy::Unavailable, "only the eBPF back end sees them")
        }
    }
}

/// What is missing from the names of a process's compiled methods, and how to get them.
pub fn about_runtime(runtime: Runtime, target: &ProcTarget) -> Option<&'static str> {
    let has_perf_map = || target.perf_map_files().text.is_some();
    match runtime {
        Runtime::Mono if !has_perf_map() => Some(
            "writes no perf map, so its compiled methods are unknown. Restart it with MONO_ENV_OPTIONS=--jitmap, or launch it with clrscope",
        ),
        Runtime::UnityMono if !has_perf_map() => Some(
            "runs on Unity's Mono, which writes no perf map. Engine and native frames are named, and C# methods are not; an IL2CPP build with symbols has them all",
        ),
        Runtime::CoreClr(_) if !target.can_read_memory() => Some(
            "does not let us read its memory (kernel.yama.ptrace_scope), so some stacks may be uncertain and lines missing. Run with sudo, or launch it with clrscope",
        ),
        _ => None,
    }
}

pub fn about_process(process: &Process, is_stopped: bool) -> Vec<String> {
    let timing = if is_stopped {
        Some("was stopped when the recording began, and uses no CPU until it is continued (kill -CONT)")
    } else if process.feed.as_ref().is_some_and(NameFeed::is_catching_up) {
        Some("was slow to answer on its diagnostics port, so the recording began without waiting for it")
    } else {
        None
    };
    let names = process.space.runtime().and_then(|runtime| about_runtime(runtime, &process.target));
    timing.into_iter().chain(names).map(|note| format!("{} {note}.", process.label())).collect()
}

//! What the names in a stack say about why a thread waits there.

use clr_symbols::{Name, Place};
use clrscope_snapshot::{FunctionKind, WaitReason};

/// The methods of `System.Threading` that wait, by the start of the rest of their name.
const WAITS: [(&str, WaitReason); 20] = [
    ("Thread.Sleep", WaitReason::Sleep),
    ("Monitor.Enter", WaitReason::Lock),
    ("Monitor.TryEnter", WaitReason::Lock),
    ("Monitor.ReliableEnter", WaitReason::Lock),
    ("Lock.", WaitReason::Lock),
    ("LowLevelLock.", WaitReason::Lock),
    ("SpinLock.", WaitReason::Lock),
    ("ReaderWriterLock", WaitReason::Lock),
    ("SemaphoreSlim.Wait", WaitReason::Lock),
    ("Monitor.Wait", WaitReason::Task),
    ("Monitor.ObjWait", WaitReason::Task),
    ("WaitHandle.", WaitReason::Task),
    ("ManualResetEventSlim.Wait", WaitReason::Task),
    ("Thread.Join", WaitReason::Task),
    ("Tasks.Task.SpinThenBlockingWait", WaitReason::Task),
    ("LowLevelLifoSemaphore.", WaitReason::Idle),
    ("PortableThreadPool.GateThread.", WaitReason::Idle),
    ("PortableThreadPool.WaitThread.", WaitReason::Idle),
    ("PortableThreadPool.IOCompletionPoller.", WaitReason::Idle),
    ("TimerQueue.TimerThread", WaitReason::Idle),
];

/// Callers that give their own meaning to whatever wait they use.
const CALLERS: [(&str, WaitReason); 12] = [
    ("System.Net.Sockets.SocketAsyncEngine.EventLoop", WaitReason::Idle),
    ("System.Net.Sockets.", WaitReason::Socket),
    ("System.ConsolePal.WindowsConsoleStream.", WaitReason::Pipe),
    ("System.IO.Pipes.", WaitReason::Pipe),
    ("System.Net.TimerThread.", WaitReason::Idle),
    ("System.Diagnostics.Tracing.CounterGroup.PollForValues", WaitReason::Idle),
    ("System.IO.FileSystemWatcher.", WaitReason::Idle),
    ("Microsoft.Extensions.Logging.Console.ConsoleLoggerProcessor.TryDequeue", WaitReason::Idle),
    ("Microsoft.Extensions.Hosting.HostingAbstractionsHostExtensions.", WaitReason::Idle),
    ("Microsoft.AspNetCore.Builder.WebApplication.Run", WaitReason::Idle),
    (
        "Microsoft.AspNetCore.Server.Kestrel.Core.Internal.Infrastructure.Heartbeat.TimerLoop",
        WaitReason::Idle,
    ),
    ("System.Collections.Concurrent.BlockingCollection<T>.TryTake", WaitReason::EventLoop),
];

/// The libraries through which every program of Windows waits.
const WINDOWS: [&str; 8] =
    ["ntdll.", "kernelbase.", "kernel32.", "win32u.", "user32.", "combase.", "mswsock.", "ws2_32."];

/// Frames that the runtime's own events have on top of the code that caused them.
const REPORTERS: [&str; 7] = [
    "System.Diagnostics.Tracing.",
    "System.Diagnostics.DiagnosticSource",
    "System.Diagnostics.DiagnosticListener",
    "System.Diagnostics.Ds",
    "System.Threading.Tasks.TplEventSource",
    "System.Runtime.EH.",
    "System.Runtime.ExceptionServices.InternalCalls.",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layer {
    #[default]
    Native,
    /// The C library, and stubs.
    System,
    Runtime,
    Collector,
    /// Managed code that other code waits or awaits through.
    Threading,
    /// Resumes an async method.
    Resumer,
    Reporter,
    /// Any other managed code.
    Caller,
}

#[derive(Clone, Copy, Default)]
pub struct Cue {
    pub layer: Layer,
    reason: Option<WaitReason>,
}

fn find(table: &[(&str, WaitReason)], name: &str) -> Option<WaitReason> {
    table.iter().find(|(start, _)| name.starts_with(start)).map(|&(_, reason)| reason)
}

impl Cue {
    fn of_name(Name { name, kind, module, .. }: &Name) -> Self {
        let in_module = |starts: &[&str]| {
            module.as_ref().is_some_and(|module| starts.iter().any(|start| module.name.starts_with(start)))
        };
        let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let threading = name.strip_prefix("System.Threading.");
        let reason = threading.map_or_else(|| find(&CALLERS, name), |rest| find(&WAITS, rest));
        let layer = match kind {
            FunctionKind::UnnamedGc => Layer::Collector,
            FunctionKind::Stub => Layer::System,
            FunctionKind::Managed if starts(&REPORTERS) && reason.is_none() => Layer::Reporter,
            FunctionKind::Managed if name.contains(".AsyncStateMachineBox<") => Layer::Resumer,
            _ if threading.is_some() || starts(&["System.Runtime.CompilerServices.", "Interop."]) => {
                Layer::Threading
            }
            FunctionKind::Managed => Layer::Caller,
            _ if name.ends_with(": runtime]")
                || in_module(&["libcoreclr", "libSystem.Native", "coreclr.", "clr."]) =>
            {
                Layer::Runtime
            }
            _ if in_module(&["libc.", "libc-", "libpthread", "ld-musl"]) || in_module(&WINDOWS) => {
                Layer::System
            }
            _ => Layer::Native,
        };
        Self { layer, reason }
    }

    /// As if the methods inlined there had frames, up to the first that is not part of a wait.
    pub fn of(place: &Place) -> Self {
        let inward =
            [&place.symbol].into_iter().chain(&place.inlined).map(|symbol| Self::of_name(&symbol.name));
        let join = |inner: Self, outer: Self| match inner.layer {
            Layer::Caller => inner,
            _ => Self { reason: outer.reason.or(inner.reason), ..outer },
        };
        Vec::from_iter(inward).into_iter().rev().reduce(join).unwrap_or_default()
    }

    fn is_managed(self) -> bool {
        matches!(self.layer, Layer::Threading | Layer::Resumer | Layer::Reporter | Layer::Caller)
    }
}

/// What the stack of a wait says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Surroundings {
    Unknown,
    Says(WaitReason),
    /// Managed code is held up inside the runtime: by a monitor, a lock of the runtime's, or a collection.
    InRuntime,
    /// No managed code is on the thread.
    RuntimeThread,
    /// The stack was cut before it left the runtime.
    CutInRuntime,
}

impl Surroundings {
    /// Takes the frames leaf first. A wait is built on simpler ones, so the outermost tells its purpose.
    pub fn of(cues: impl Iterator<Item = Cue>, is_whole: bool) -> Self {
        let (mut found, mut is_managed, mut is_foreign) = (Self::Unknown, false, false);
        for cue in cues {
            is_managed |= cue.is_managed();
            found = match (cue.reason, cue.layer, found) {
                (Some(reason), ..) => Self::Says(reason),
                (_, Layer::Collector, _) => Self::Says(WaitReason::Gc),
                (_, Layer::Runtime, Self::Unknown) if !is_managed && !is_foreign => Self::InRuntime,
                _ => found,
            };
            is_foreign |= cue.layer == Layer::Native;
            if matches!(cue.layer, Layer::Caller | Layer::Resumer) {
                break;
            }
        }
        match found {
            Self::InRuntime | Self::Says(WaitReason::Gc) if !is_managed && is_whole => Self::RuntimeThread,
            Self::InRuntime if !is_managed => Self::CutInRuntime,
            found => found,
        }
    }
}

/// How many frames at the leaf of a wait only carry it out. Without them, its time goes to a managed method.
pub fn leading_plumbing(cues: impl Iterator<Item = Cue>) -> usize {
    let first_other = cues.enumerate().find(|(_, cue)| !matches!(cue.layer, Layer::System | Layer::Runtime));
    first_other.filter(|(_, cue)| cue.layer != Layer::Native).map_or(0, |(index, _)| index)
}

/// How many of the frames, leaf first, run inside the async method that was resumed last, its own included.
pub fn resumed_frames<T>(frames: &[T], cue: impl Fn(&T) -> Cue) -> Option<usize> {
    let resumer = frames.iter().position(|frame| cue(frame).layer == Layer::Resumer)?;
    Some(frames[..resumer].iter().rposition(|frame| cue(frame).layer == Layer::Caller)? + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_wait_below_the_first_caller_gives_the_reason() {
        let cue = |name: &str| {
            let kind = if name.starts_with('[') { FunctionKind::Unnamed } else { FunctionKind::Managed };
            Cue::of_name(&Name::new(name.replace('~', "System.Threading."), kind))
        };
        let of = |stack: &str| Surroundings::of(stack.split('<').map(cue), true);
        let runtime = "[libcoreclr.so: runtime]";
        assert_eq!(of("~Monitor.Wait<~SemaphoreSlim.Wait<App.Run"), Surroundings::Says(WaitReason::Lock));
        assert_eq!(
            of("~Thread.Sleep<App.Run<~TimerQueue.TimerThread"),
            Surroundings::Says(WaitReason::Sleep)
        );
        assert_eq!(
            of("~Monitor.Wait<System.Net.Sockets.Socket.Send"),
            Surroundings::Says(WaitReason::Socket)
        );
        assert_eq!(of(&format!("{runtime}<App.Run")), Surroundings::InRuntime);
        assert_eq!(of(&format!("[libpq.so]<{runtime}<App.Run")), Surroundings::Unknown);
        assert_eq!(of(runtime), Surroundings::RuntimeThread);
    }
}

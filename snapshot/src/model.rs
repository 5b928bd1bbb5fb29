//! What a snapshot holds. Field tags and enum values are part of the file format.

use prost::{Enumeration, Message};

macro_rules! row_ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The row's position in its table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

row_ids! {
    /// A row of [`Tables::threads`](crate::Tables::threads).
    ThreadId,
    /// A row of [`Tables::codes`](crate::Tables::codes).
    CodeId,
    /// A row of [`Tables::frames`](crate::Tables::frames).
    FrameId,
    /// A row of [`Tables::stacks`](crate::Tables::stacks).
    StackId,
}

/// The [`Info::backend`] of imported folded stacks, whose weights are plain numbers.
pub const FOLDED_BACKEND: &str = "folded";

/// How a recording was made.
#[derive(Clone, PartialEq, Message)]
pub struct Info {
    /// The recorder's name and version.
    #[prost(string, tag = 1)]
    pub recorder: String,
    /// The back end that took the samples, as the command line spells it.
    #[prost(string, tag = 2)]
    pub backend: String,
    /// Samples for each second of CPU time.
    #[prost(uint32, tag = 3)]
    pub frequency: u32,
    /// The wall-clock time that sample times count from, in microseconds since 1970.
    #[prost(uint64, tag = 4)]
    pub start_unix_us: u64,
    /// The same moment on `CLOCK_MONOTONIC`, to line samples up with other traces of that host.
    #[prost(uint64, tag = 5)]
    pub start_monotonic_ns: u64,
    /// Whether time off the CPU and events were recorded too.
    #[prost(bool, tag = 6)]
    pub is_timeline: bool,
    /// Whether the recorder started the program.
    #[prost(bool, tag = 7)]
    pub is_launch: bool,
    /// In a timeline that a trigger began, how much comes before it, with only samples of the CPU.
    #[prost(uint64, tag = 8)]
    pub lead_in_us: u64,
    /// The name of the machine, if all its processes or a cgroup were recorded.
    #[prost(string, tag = 9)]
    pub host: String,
    /// Whether calls were counted, so that samples hold measured wall time.
    #[prost(bool, tag = 10)]
    pub counts_calls: bool,
    /// Whether statements were counted too.
    #[prost(bool, tag = 11)]
    pub counts_lines: bool,
}

impl Info {
    /// The CPU time that one sample stands for.
    pub fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }
}

/// One program image of one process. An `exec` starts a new row.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    /// The row. A later row with the same id replaces this one.
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// The process id as the recorder saw it.
    #[prost(uint32, tag = 2)]
    pub pid: u32,
    /// The kernel's start time of the process, in clock ticks since boot, or 0 if it was gone too soon.
    #[prost(uint64, tag = 3)]
    pub start_ticks: u64,
    /// How many times the process called `exec` while it was recorded.
    #[prost(uint32, tag = 4)]
    pub exec_count: u32,
    /// The entry assembly, or the program's name. Never its arguments.
    #[prost(string, tag = 5)]
    pub name: String,
    /// The runtime and its version, or empty for a native process.
    #[prost(string, tag = 6)]
    pub runtime: String,
    /// The CPU time that the kernel accounted to the process while it was recorded.
    #[prost(uint64, tag = 7)]
    pub accounted_cpu_ns: u64,
    /// The id of its container, or the first 12 digits of that, or empty.
    #[prost(string, tag = 8)]
    pub container: String,
    /// How long a CPU limit held its cgroup back while it was recorded, added up over CPUs.
    #[prost(uint64, tag = 9)]
    pub throttled_ns: u64,
    /// The uid of its Kubernetes pod, or empty.
    #[prost(string, tag = 10)]
    pub pod_uid: String,
    /// That pod's namespace and name, as `NAMESPACE/NAME`, if the kubelet's folder of logs gave them.
    #[prost(string, tag = 11)]
    pub pod_name: String,
    /// Its systemd service or scope, or empty.
    #[prost(string, tag = 12)]
    pub unit: String,
}

impl Process {
    /// The id of its container, as container tools print it.
    pub fn short_container(&self) -> &str {
        &self.container[..self.container.floor_char_boundary(12)]
    }

    /// Its pod's name, or else its uid.
    pub fn pod(&self) -> &str {
        if self.pod_name.is_empty() { &self.pod_uid } else { &self.pod_name }
    }
}

/// A thread of a process.
#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    /// The row. A later row with the same id replaces this one.
    #[prost(uint32, tag = 1)]
    pub id: u32,
    /// The [`Process::id`] that it belongs to.
    #[prost(uint32, tag = 2)]
    pub process: u32,
    /// The thread id as the recorder saw it, or 0 for time known only for the whole process.
    #[prost(uint32, tag = 3)]
    pub tid: u32,
    /// The thread's last known name.
    #[prost(string, tag = 4)]
    pub name: String,
}

/// An assembly or native library.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Module {
    /// The file name, without its folder.
    #[prost(string, tag = 1)]
    pub name: String,
    /// The ELF build id, or the id of the assembly's portable PDB. Empty if it has none.
    #[prost(bytes = "vec", tag = 2)]
    pub build_id: Vec<u8>,
}

/// What sort of code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum FunctionKind {
    /// A .NET method.
    Managed = 0,
    /// A native function with a symbol.
    Native = 1,
    /// Any function without a symbol in a known native library.
    Unnamed = 2,
    /// A function of the kernel.
    Kernel = 3,
    /// Glue code that the runtime generated.
    Stub = 4,
    /// Code that could not be identified. The name gives the reason.
    Unknown = 5,
    /// Stands at the root of a stack whose outer frames are missing.
    Truncated = 6,
    /// Stands at the root of a stack that may lack callers.
    Uncertain = 7,
    /// Time that the kernel accounted but the back end could not sample.
    Unattributed = 8,
    /// A function without a symbol through which the runtime enters its garbage collector.
    UnnamedGc = 9,
    /// Stands between the callers of an async method and the method, where it ran after an await.
    Continuation = 10,
}

/// A method or function, across all its compilations.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Function {
    /// The name as its source spells it, without parameters.
    #[prost(string, tag = 1)]
    pub name: String,
    /// The parameter types, in brackets, to tell overloads apart. Empty if unknown.
    #[prost(string, tag = 2)]
    pub parameters: String,
    /// The row of its module.
    #[prost(uint32, optional, tag = 3)]
    pub module: Option<u32>,
    /// What sort of code it is.
    #[prost(enumeration = "FunctionKind", tag = 4)]
    pub kind: i32,
    /// The row in its assembly's MethodDef table, or 0.
    #[prost(uint32, tag = 5)]
    pub method_row: u32,
}

const FRAMEWORK: [&str; 11] = [
    "System.",
    "Microsoft.",
    "Internal.",
    "Interop.",
    "Mono.",
    "FSharp.Core.",
    "netstandard.",
    "Npgsql.",
    "Newtonsoft.",
    "ClrScope.",
    "<PrivateImplementationDetails>",
];

/// Whether a method or an assembly's file belongs, by its name, to the framework or its usual libraries.
pub fn is_framework(name: &str) -> bool {
    FRAMEWORK.iter().any(|prefix| name.starts_with(prefix))
}

/// How a method was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Tier {
    /// Native code, or managed code whose source of names does not say.
    Unknown = 0,
    /// Compiled ahead of time.
    ReadyToRun = 1,
    /// Unoptimised for good, as in a Debug build.
    MinOpts = 2,
    /// Unoptimised until it proves hot, with or without instrumentation.
    Tier0 = 3,
    /// Optimised after it proved hot.
    Tier1 = 4,
    /// An optimised loop that took over a running tier 0 frame.
    Osr = 5,
    /// Optimised at once, without tiering.
    FullOpts = 6,
}

/// One compilation of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    /// The row of its function.
    pub function: u32,
    /// How it was compiled.
    pub tier: Tier,
}

/// A source file that frames point into.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct SourceFile {
    /// The path that the compiler saw.
    #[prost(string, tag = 1)]
    pub path: String,
    /// The compiler's SHA-1 or SHA-256 of its contents.
    #[prost(bytes = "vec", tag = 2)]
    pub checksum: Vec<u8>,
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// The row of the file.
    pub file: u32,
    /// The line, counted from 1.
    pub line: u32,
}

/// A place in some code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The code that was running.
    pub code: CodeId,
    /// Bytes from the start of the code; from the start of the library if the function has no symbol.
    pub offset: u32,
    /// The frame that this one was inlined into. It is not repeated in the stack.
    pub inline_parent: Option<FrameId>,
    /// The offset in the method's IL, from which a PDB gives the line.
    pub il_offset: Option<u32>,
    /// The line, if a PDB was at hand during the recording.
    pub source: Option<SourceLine>,
}

/// A call stack, as its innermost frame and the stack of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The rest of the stack. Always an earlier row.
    pub parent: Option<StackId>,
    /// The innermost frame.
    pub frame: FrameId,
}

/// What a thread was doing when it was sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum ThreadState {
    /// On a CPU.
    Running = 0,
    /// Waiting for a CPU.
    Ready = 1,
    /// Blocked.
    Waiting = 2,
}

/// What a thread that is blocked waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum WaitReason {
    /// None of the others, or the thread is not blocked.
    Other = 0,
    /// A lock or semaphore.
    Lock = 1,
    /// The end of a sleep.
    Sleep = 2,
    /// A task, a handle, a pulse or the end of another thread.
    Task = 3,
    /// The garbage collector.
    Gc = 4,
    /// A file, or a page of one.
    File = 5,
    /// A socket.
    Socket = 6,
    /// A pipe or terminal.
    Pipe = 7,
    /// The next event of a loop, or the next item of a queue.
    EventLoop = 8,
    /// Work, as a thread of the pool or the runtime does.
    Idle = 9,
}

/// Time that one thread spent in one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Microseconds since the start of the recording: the moment of a running sample, or the start of any other.
    pub time_us: u64,
    /// The thread.
    pub thread: ThreadId,
    /// Where it was.
    pub stack: StackId,
    /// The time that this sample stands for.
    pub weight_ns: u64,
    /// What it was doing.
    pub state: ThreadState,
    /// What it waited for.
    pub reason: WaitReason,
    /// The recorded thread that ended its wait.
    pub waker: Option<ThreadId>,
    /// The request that it worked for, or 0.
    pub context: u32,
}

impl Sample {
    /// When it ends, if it is taken to begin at its time.
    pub fn end_us(&self) -> u64 {
        self.time_us.saturating_add(self.weight_ns / 1000)
    }

    /// Time on a CPU, for no request.
    pub fn running(time_us: u64, thread: ThreadId, stack: StackId, weight_ns: u64) -> Self {
        let (state, reason) = (ThreadState::Running, WaitReason::Other);
        Self { time_us, thread, stack, weight_ns, state, reason, waker: None, context: 0 }
    }
}

/// A way in which a recording falls short of everything that happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[allow(missing_docs, reason = "`describe` says what each one is")]
pub enum Loss {
    BufferFull = 0,
    Throttled = 1,
    ProcessEventsLost = 2,
    RuntimeEventsLost = 3,
    TooManyProcesses = 4,
    CutByKernel = 5,
    CutTooDeep = 6,
    CutUnreadableStack = 7,
    CutNoUnwindInfo = 8,
    Uncertain = 9,
    TooManyThreads = 10,
    TimelineRecords = 11,
    ExitedUnread = 12,
    Unreadable = 13,
    SlowTarget = 14,
    TooManyCalls = 15,
    TooManyUntraced = 16,
}

impl Loss {
    /// Every cause.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok())
    }

    /// Its name in JSON and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::BufferFull => "buffer-full",
            Self::Throttled => "throttled",
            Self::ProcessEventsLost => "process-events",
            Self::RuntimeEventsLost => "runtime-events",
            Self::TooManyProcesses => "too-many-processes",
            Self::CutByKernel => "cut-by-kernel",
            Self::CutTooDeep => "cut-too-deep",
            Self::CutUnreadableStack => "cut-unreadable-stack",
            Self::CutNoUnwindInfo => "cut-no-unwind-info",
            Self::Uncertain => "uncertain",
            Self::TooManyThreads => "too-many-threads",
            Self::TimelineRecords => "timeline-records",
            Self::ExitedUnread => "exited-unread",
            Self::Unreadable => "unreadable",
            Self::SlowTarget => "slow-target",
            Self::TooManyCalls => "too-many-paths",
            Self::TooManyUntraced => "too-many-untraced",
        }
    }

    /// What was counted, to follow the count in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::BufferFull => "samples lost because the recorder fell behind",
            Self::Throttled => "times the kernel paused sampling (lower -F)",
            Self::ProcessEventsLost => "process or library events lost because the recorder fell behind",
            Self::RuntimeEventsLost => "method events dropped by the runtime",
            Self::TooManyProcesses => "child processes not followed because there were too many",
            Self::CutByKernel => "stacks cut at kernel.perf_event_max_stack",
            Self::CutTooDeep => "stacks cut because they were too deep to capture",
            Self::CutUnreadableStack => "stacks cut at memory that could not be read",
            Self::CutNoUnwindInfo => "stacks cut at code with no known frame layout",
            Self::Uncertain => "stacks that may lack a caller, because part was walked by frame pointers",
            Self::TooManyThreads => "threads left out of the timeline because there were too many",
            Self::TimelineRecords => "waits or I/O operations lost because the recorder fell behind",
            Self::ExitedUnread => {
                "processes that exited before they could be read, so their frames are unknown"
            }
            Self::Unreadable => {
                "processes left out because they could not be inspected (see clrscope doctor)"
            }
            Self::TooManyCalls => {
                "calls not counted because there were too many call paths (narrow --include)"
            }
            Self::TooManyUntraced => "more methods that are not counted in full, and are not listed",
            Self::SlowTarget => {
                "processes whose files or memory took too long to read, so some frames are unknown"
            }
        }
    }
}

//! What a thread was doing, as one choice.

use clrscope_snapshot::{Sample, ThreadState, WaitReason};

named! {
    /// A thread's state or, if it was waiting, what for.
    pub enum Activity {
        /// Running
        Running = "running",
        /// Ready, waiting for a CPU
        Ready = "ready",
        /// Lock
        Lock = "lock",
        /// Sleep
        Sleep = "sleep",
        /// Task or handle wait
        Task = "task",
        /// GC pause
        Gc = "gc",
        /// File I/O
        File = "file",
        /// Socket I/O
        Socket = "socket",
        /// Pipe or terminal
        Pipe = "pipe",
        /// Event loop or queue
        EventLoop = "event-loop",
        /// Other wait
        Other = "other",
        /// Idle
        Idle = "idle",
    }
}

/// How many activities there are.
pub const ACTIVITIES: usize = Activity::Idle as usize + 1;

impl Activity {
    /// That of a sample.
    pub fn of(sample: &Sample) -> Self {
        match (sample.state, sample.reason) {
            (ThreadState::Running, _) => Self::Running,
            (ThreadState::Ready, _) => Self::Ready,
            (_, WaitReason::Lock) => Self::Lock,
            (_, WaitReason::Sleep) => Self::Sleep,
            (_, WaitReason::Task) => Self::Task,
            (_, WaitReason::Gc) => Self::Gc,
            (_, WaitReason::File) => Self::File,
            (_, WaitReason::Socket) => Self::Socket,
            (_, WaitReason::Pipe) => Self::Pipe,
            (_, WaitReason::EventLoop) => Self::EventLoop,
            (_, WaitReason::Other) => Self::Other,
            (_, WaitReason::Idle) => Self::Idle,
        }
    }

    /// Whether the thread is blocked, and not for lack of work.
    pub fn is_waiting(self) -> bool {
        !matches!(self, Self::Running | Self::Ready | Self::Idle)
    }

    /// The activities that a name for a state or a reason stands for.
    pub fn named(name: &str) -> Option<Vec<Self>> {
        use crate::Named;
        match name.to_ascii_lowercase().as_str() {
            "all" => Some(Self::all().collect()),
            "waiting" => Some(Self::all().filter(|activity| activity.is_waiting()).collect()),
            name => Some(vec![Self::from_name(name)?]),
        }
    }
}

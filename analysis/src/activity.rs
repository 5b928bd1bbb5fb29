//! What a thread was doing, as one choice.

use clrscope_snapshot::Sample;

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
        // By `WaitReason`. A table spares each sample a branch that cannot be predicted.
        const WAITS: [Activity; 10] = {
            use Activity::*;
            [Other, Lock, Sleep, Task, Gc, File, Socket, Pipe, EventLoop, Idle]
        };
        const BY_STATE: [[Activity; 10]; 3] = [[Activity::Running; 10], [Activity::Ready; 10], WAITS];
        BY_STATE[sample.state as usize][sample.reason as usize]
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

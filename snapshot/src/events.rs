//! What happened besides the passing of time. Field tags and enum values are part of the file format.

use prost::{Enumeration, Message};

/// What an [`Event`] is. Each kind says which of the event's optional fields it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum EventKind {
    /// A collection, from start to end. `name` is its reason, `tag` its type, `code` its generation,
    /// `amount` its pauses in nanoseconds, and `sizes` the five parts of the heap after it.
    Gc = 0,
    /// Managed code was stopped for the collector.
    GcPause = 1,
    /// The method `name` was compiled to `amount` bytes.
    Jit = 2,
    /// A thread waited for a lock that `owner` held.
    Lock = 3,
    /// An exception of type `name` was thrown, with the message `detail`.
    Exception = 4,
    /// About `amount` bytes of type `name` were allocated.
    Allocation = 5,
    /// `count` operations `tag` on the file `name` moved `amount` bytes.
    File = 6,
    /// `count` operations `tag` with the peer `name` moved `amount` bytes.
    Socket = 7,
    /// An incoming request, whose work carries its `context`. `name` is its method and path,
    /// `detail` its route, `code` its status and `tag` its trace id.
    Request = 8,
    /// An outgoing request. `name` is its method and address, `tag` its status, and `code` is 1 if it got none.
    HttpCall = 9,
    /// The command `name` was run by the library `tag`. `code` is 1 if it failed.
    Sql = 10,
    /// The async method at the leaf of `stack` waited for something other than another async method.
    Await = 11,
    /// The span `name` of the source `detail`. `tag` is its trace id.
    Activity = 12,
    /// The thread pool changed its size to `amount`, for the reason `name`.
    PoolChange = 13,
    /// The counter `name` had the value `amount`.
    Counter = 14,
    /// A thread that has a window took a message. Of a quick series, only some and the last are kept.
    Pump = 15,
    /// The application marked this time, in its whole process, with `name`.
    Region = 16,
}

/// The names of [`EventKind::Counter`] events, and other names with a fixed meaning.
pub mod names {
    /// Threads in the pool.
    pub const POOL_THREADS: &str = "pool-threads";
    /// Work items that wait for a thread of the pool.
    pub const POOL_QUEUE: &str = "pool-queue";
    /// Bytes allocated during the event.
    pub const ALLOCATED: &str = "allocated";
    /// The pool grew because no work item was finishing.
    pub const STARVATION: &str = "starvation";
    /// The pool grew because its threads were blocked on tasks.
    pub const BLOCKING: &str = "blocking";
}

/// Something that happened. Its texts are rows of [`Tables::texts`](crate::Tables::texts), where row 0 is empty.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs, reason = "`EventKind` says what each field means for each kind")]
pub struct Event {
    #[prost(enumeration = "EventKind", tag = 1)]
    pub kind: i32,
    /// When it began, in microseconds since the start of the recording.
    #[prost(uint64, tag = 2)]
    pub time_us: u64,
    /// For several operations, the sum of theirs.
    #[prost(uint64, tag = 3)]
    pub duration_ns: u64,
    /// The row of the thread that it began on.
    #[prost(uint32, tag = 4)]
    pub thread: u32,
    #[prost(uint32, optional, tag = 5)]
    pub stack: Option<u32>,
    /// The request that it was for, or 0.
    #[prost(uint32, tag = 6)]
    pub context: u32,
    #[prost(uint32, tag = 7)]
    pub name: u32,
    #[prost(uint32, tag = 8)]
    pub detail: u32,
    #[prost(uint32, tag = 9)]
    pub tag: u32,
    /// How many occurrences it stands for.
    #[prost(uint32, tag = 10)]
    pub count: u32,
    #[prost(uint64, tag = 11)]
    pub amount: u64,
    #[prost(uint32, tag = 12)]
    pub code: u32,
    /// The row of another thread.
    #[prost(uint32, optional, tag = 13)]
    pub owner: Option<u32>,
    /// It had not ended when the recording did.
    #[prost(bool, tag = 14)]
    pub unfinished: bool,
    #[prost(uint64, repeated, tag = 15)]
    pub sizes: Vec<u64>,
}

impl Event {
    /// One occurrence, with nothing else known.
    pub fn of(kind: EventKind) -> Self {
        Self { kind: kind.into(), count: 1, ..Self::default() }
    }

    /// When it ended, in microseconds since the start of the recording.
    pub fn end_us(&self) -> u64 {
        self.time_us.saturating_add(self.duration_ns / 1000)
    }
}

/// Events that are turned on and off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[allow(missing_docs, reason = "`docs/timeline.md` describes each under its name")]
pub enum EventGroup {
    Io = 0,
    Gc = 1,
    Jit = 2,
    Locks = 3,
    Exceptions = 4,
    ThreadPool = 5,
    Counters = 6,
    Allocations = 7,
    Http = 8,
    Sql = 9,
    Async = 10,
    Activities = 11,
    Regions = 12,
}

impl EventGroup {
    /// Every group that a timeline can turn on. Regions are up to the application.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok()).filter(|&group| group != Self::Regions)
    }

    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Io => "io",
            Self::Gc => "gc",
            Self::Jit => "jit",
            Self::Locks => "locks",
            Self::Exceptions => "exceptions",
            Self::ThreadPool => "threadpool",
            Self::Counters => "counters",
            Self::Allocations => "allocations",
            Self::Http => "http",
            Self::Sql => "sql",
            Self::Async => "async",
            Self::Activities => "activities",
            Self::Regions => "regions",
        }
    }

    /// Whether a timeline has it without being asked.
    pub fn is_default(self) -> bool {
        self < Self::Allocations
    }
}

/// How far the totals of a group can be trusted. A later one is worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
pub enum Accuracy {
    /// Nothing was missed.
    Exact = 0,
    /// The runtime's sampling is biased.
    Estimate = 1,
    /// Some were missed.
    LowerBound = 2,
    /// None could be had.
    Unavailable = 3,
}

/// What is known about a group's events in one process. A group with no row was not recorded.
#[derive(Clone, PartialEq, Message)]
pub struct Coverage {
    /// The group.
    #[prost(enumeration = "EventGroup", tag = 1)]
    pub group: i32,
    /// How far it can be trusted.
    #[prost(enumeration = "Accuracy", tag = 2)]
    pub accuracy: i32,
    /// Why it is not exact, or what its events lack.
    #[prost(string, tag = 3)]
    pub remark: String,
}

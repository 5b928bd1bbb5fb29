//! What tracing adds to a snapshot.

use prost::Message;

use crate::model::{StackId, ThreadId};

/// How often a thread entered the leaf of a stack: a method or, if its frame has an IL offset, a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calls {
    /// When they were read, in microseconds since the start. They are those since the reading before.
    pub time_us: u64,
    /// The thread.
    pub thread: ThreadId,
    /// What it entered, and from where.
    pub stack: StackId,
    /// How often.
    pub count: u64,
}

/// A method that was asked for, but is not counted in full.
#[derive(Clone, PartialEq, Message)]
pub struct Untraced {
    /// Its process.
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    /// Its name, with its parameters.
    #[prost(string, tag = 2)]
    pub method: String,
    /// To follow "because".
    #[prost(string, tag = 3)]
    pub reason: String,
}

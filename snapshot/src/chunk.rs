//! The Protocol Buffers message inside a chunk. Long tables are stored by column, which
//! compresses far better than by row.

use prost::Message;

use crate::calls::Untraced;
use crate::events::{Coverage, Event};
use crate::model::*;

#[derive(Clone, PartialEq, Message)]
pub struct Chunk {
    #[prost(message, optional, tag = 1)]
    pub info: Option<Info>,
    #[prost(message, repeated, tag = 2)]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = 3)]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = 4)]
    pub modules: Vec<Module>,
    #[prost(message, repeated, tag = 5)]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = 6)]
    pub source_files: Vec<SourceFile>,
    #[prost(message, required, tag = 7)]
    pub codes: CodeColumns,
    #[prost(message, required, tag = 8)]
    pub frames: FrameColumns,
    #[prost(message, required, tag = 9)]
    pub stacks: StackColumns,
    #[prost(message, required, tag = 10)]
    pub samples: SampleColumns,
    #[prost(message, repeated, tag = 11)]
    pub late_names: Vec<LateName>,
    #[prost(message, repeated, tag = 12)]
    pub losses: Vec<LossCount>,
    #[prost(string, repeated, tag = 13)]
    pub notes: Vec<String>,
    #[prost(bool, tag = 14)]
    pub last: bool,
    #[prost(string, repeated, tag = 15)]
    pub texts: Vec<String>,
    #[prost(message, repeated, tag = 16)]
    pub events: Vec<Event>,
    #[prost(message, repeated, tag = 17)]
    pub coverage: Vec<Coverage>,
    #[prost(message, optional, tag = 18)]
    pub calls: Option<CallColumns>,
    #[prost(message, repeated, tag = 19)]
    pub untraced: Vec<Untraced>,
    /// The start and the end of each.
    #[prost(uint64, repeated, tag = 20)]
    pub pauses_us: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CallColumns {
    /// Each row's time minus that of the row before it in the chunk.
    #[prost(sint64, repeated, tag = 1)]
    pub time_step: Vec<i64>,
    #[prost(uint32, repeated, tag = 2)]
    pub thread: Vec<u32>,
    /// Likewise.
    #[prost(sint64, repeated, tag = 3)]
    pub stack_step: Vec<i64>,
    #[prost(uint64, repeated, tag = 4)]
    pub count: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CodeColumns {
    /// Each row's function minus that of the row before it in the chunk.
    #[prost(sint64, repeated, tag = 1)]
    pub function_step: Vec<i64>,
    #[prost(enumeration = "Tier", repeated, tag = 2)]
    pub tier: Vec<i32>,
}

/// Optional values are stored plus one, with 0 for none.
#[derive(Clone, PartialEq, Message)]
pub struct FrameColumns {
    /// Each row's code minus that of the row before it in the chunk.
    #[prost(sint64, repeated, tag = 1)]
    pub code_step: Vec<i64>,
    #[prost(uint32, repeated, tag = 2)]
    pub offset: Vec<u32>,
    /// How many rows back the inline parent is, or 0.
    #[prost(uint32, repeated, tag = 3)]
    pub inline_distance: Vec<u32>,
    #[prost(uint32, repeated, tag = 4)]
    pub il_offset: Vec<u32>,
    #[prost(uint32, repeated, tag = 5)]
    pub file: Vec<u32>,
    #[prost(uint32, repeated, tag = 6)]
    pub line: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StackColumns {
    /// How many rows back the parent is, or 0 at the root.
    #[prost(uint32, repeated, tag = 1)]
    pub parent_distance: Vec<u32>,
    /// See [`FirstUse`].
    #[prost(uint64, repeated, tag = 2)]
    pub frame: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SampleColumns {
    /// Each sample's time minus that of the sample before it in the chunk.
    #[prost(sint64, repeated, tag = 1)]
    pub time_step: Vec<i64>,
    #[prost(uint32, repeated, tag = 2)]
    pub thread: Vec<u32>,
    /// See [`FirstUse`].
    #[prost(uint64, repeated, tag = 3)]
    pub stack: Vec<u64>,
    #[prost(uint64, repeated, tag = 4)]
    pub weight_ns: Vec<u64>,
    #[prost(enumeration = "ThreadState", repeated, tag = 5)]
    pub state: Vec<i32>,
    #[prost(uint32, repeated, tag = 6)]
    pub context: Vec<u32>,
    #[prost(enumeration = "WaitReason", repeated, tag = 7)]
    pub reason: Vec<i32>,
    /// Plus one, with 0 for none.
    #[prost(uint32, repeated, tag = 8)]
    pub waker: Vec<u32>,
}

/// Gives a frame that was written as unknown the code that it turned out to be in.
#[derive(Clone, PartialEq, Message)]
pub struct LateName {
    #[prost(uint32, tag = 1)]
    pub frame: u32,
    #[prost(uint32, tag = 2)]
    pub code: u32,
    #[prost(uint32, tag = 3)]
    pub offset: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LossCount {
    #[prost(enumeration = "Loss", tag = 1)]
    pub cause: i32,
    #[prost(uint64, tag = 2)]
    pub count: u64,
}

/// Codes a column of row numbers in which rows mostly make their first appearance in order.
///
/// A row above all earlier ones in the column is stored as twice its distance from the highest,
/// plus one, and any other row as twice itself. First uses are then small numbers, and repeats
/// keep one spelling, so both compress well.
#[derive(Default)]
pub struct FirstUse {
    highest: u32,
}

impl FirstUse {
    pub fn encode(&mut self, row: u32) -> u64 {
        if row <= self.highest {
            return u64::from(row) * 2;
        }
        let distance = row - std::mem::replace(&mut self.highest, row);
        u64::from(distance) * 2 + 1
    }

    pub fn decode(&mut self, stored: u64) -> Option<u32> {
        let half = u32::try_from(stored / 2).ok()?;
        if stored.is_multiple_of(2) {
            return Some(half);
        }
        self.highest = self.highest.checked_add(half)?;
        Some(self.highest)
    }
}

/// Codes a column as the differences between neighbours.
#[derive(Default)]
pub struct Steps {
    previous: u64,
}

impl Steps {
    pub fn encode(&mut self, value: u64) -> i64 {
        value.wrapping_sub(std::mem::replace(&mut self.previous, value)).cast_signed()
    }

    pub fn decode(&mut self, step: i64) -> u64 {
        self.previous = self.previous.wrapping_add_signed(step);
        self.previous
    }
}

/// The state of each coded column. It starts afresh in every chunk.
#[derive(Default)]
pub struct ColumnCoders {
    pub code_function: Steps,
    pub frame_code: Steps,
    pub stack_frame: FirstUse,
    pub sample_time: Steps,
    pub sample_stack: FirstUse,
    pub call_time: Steps,
    pub call_stack: Steps,
}

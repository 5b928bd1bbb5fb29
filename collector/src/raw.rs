//! What every back end produces. Times are `CLOCK_MONOTONIC` nanoseconds, and ids are in the
//! recorder's pid namespace.

use std::ops::Range;
use std::sync::LazyLock;

use clr_symbols::Mapping;
pub use clrscope_bpf::{Departure, IoSum, Region};
use clrscope_snapshot::{Loss, ThreadState};
use diagnostics_ipc::events::CodeEvent;

use crate::host::target::ProcTarget;

pub struct Record {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: RecordKind,
}

#[cfg_attr(windows, allow(dead_code, reason = "only the kernel reports some"))]
pub enum RecordKind {
    Sample(Box<RawSample>),
    /// Executable memory was mapped.
    Map(Range<u64>, Mapping),
    /// This thread was created. It is a new process if its pid differs from its parent's.
    Spawn {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exec {
        name: String,
    },
    Rename {
        name: String,
    },
    ThreadExit,
    Lost(Loss, u64),
    Timeline(Box<TimelineRecord>),
    /// The profiler library in this process has begun to sample it.
    Joined(Box<Joined>),
    /// The process is exiting, and keeps its memory until the hold is dropped.
    Leaving(Hold),
    /// From a runtime that has no events.
    Code(Box<CodeEvent>),
    /// The thread has a window, and took a message.
    Pump,
    /// No more will be heard from the process's library.
    Parted,
    Traced(Box<crate::tracing::Traced>),
    Note(String),
}

/// A process waits, for a second or so at most, until this is dropped.
pub type Hold = std::sync::mpsc::Sender<()>;

pub struct Joined {
    /// The process's own descriptor for its memory.
    pub memory: Option<std::fs::File>,
    pub has_port: bool,
    /// Set if its runtime has run no code yet.
    pub hold: Option<Hold>,
}

#[cfg_attr(windows, allow(dead_code, reason = "only eBPF times operations"))]
pub enum TimelineRecord {
    Episode(Episode),
    /// With the path or peer, unless an earlier record of that endpoint had it.
    Io(IoSum, Option<String>),
    Account(Account),
}

/// Time off the CPU, up to the time of its record. One that goes on is reported again, from the same start.
pub struct Episode {
    pub start: u64,
    /// More than its length if it also stands for shorter ones.
    pub weight: u64,
    pub state: ThreadState,
    pub departure: Departure,
}

/// A thread's exact time so far.
#[derive(Clone, Copy)]
pub struct Account {
    /// By [`ThreadState`]. An episode counts once it is over.
    pub totals: [u64; 3],
    /// The id that the thread's own process knows it by.
    pub inner_tid: u32,
    pub moment: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The recording begins, so none of this time is part of it.
    Beginning,
    Between,
    /// The thread or the recording has ended.
    End,
}

impl Record {
    #[cfg(unix)]
    pub fn lost(cause: Loss, count: u64) -> Self {
        Self { time: 0, pid: 0, tid: 0, kind: RecordKind::Lost(cause, count) }
    }

    pub fn note(note: String) -> Self {
        Self { time: 0, pid: 0, tid: 0, kind: RecordKind::Note(note) }
    }

    pub fn timeline(time: u64, pid: u32, tid: u32, record: TimelineRecord) -> Self {
        Self { time, pid, tid, kind: RecordKind::Timeline(record.into()) }
    }
}

/// The user-mode registers.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub ip: u64,
    /// By DWARF number.
    pub general: [u64; 16],
}

/// A sample whose stack is given as changes to a mirror, the copy of an earlier stack.
#[derive(Default)]
pub struct RawSample {
    pub mirror: u32,
    /// Each is a `u32` offset, a `u32` length and the bytes. They must be applied in order of
    /// arrival even if the sample is of no interest.
    pub patches: Vec<u8>,
    /// Set when the patches are only the first part of a later sample.
    pub is_patches_only: bool,
    /// Set if this is the stack of the waits and operations at a site, and no sample of the CPU.
    pub site: Option<u64>,
    /// The CPU time that it stands for, if that is not one period.
    pub weight: Option<u64>,
    /// `None` if the thread has no user mode.
    pub registers: Option<Registers>,
    /// Leaf first. Empty if the thread was in user mode.
    pub kernel_stack: Vec<u64>,
    pub leaf: Region,
    pub beyond_leaf: BeyondLeaf,
}

/// What is known of the stack above the part that was copied from the stack pointer up.
#[derive(Default)]
#[cfg_attr(windows, allow(dead_code, reason = "only perf events give a chain"))]
pub enum BeyondLeaf {
    /// There is no more.
    #[default]
    Nothing,
    /// Its outermost part, and the frame links between.
    Gap { root: Region, links: Region },
    /// The return addresses that the kernel found along the frame pointers, starting from the leaf.
    Chain { returns: Vec<u64>, is_cut: bool },
}

pub fn patch(offset: usize, bytes: &[u8]) -> Vec<u8> {
    [&(offset as u32).to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// Splits the next patch, as its offset and bytes, off the front of `patches`.
pub fn next_patch<'a>(patches: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let mut word = || Some(u32::from_le_bytes(patches.split_off(..4)?.try_into().ok()?));
    let (offset, len) = (word()?, word()?);
    Some((offset, patches.split_off(..len as usize)?))
}

/// The time now, on the clock of the records. The kernel's is the host's, even if we are in a time namespace.
pub fn now() -> u64 {
    static OWN_OFFSET: LazyLock<i64> =
        LazyLock::new(|| ProcTarget::new(std::process::id(), None).monotonic_offset());
    profiler_link::now().saturating_sub_signed(*OWN_OFFSET)
}

//! The records that the kernel programs send. `programs/records.h` has the same layout.

use zerocopy::{FromBytes, Immutable, KnownLayout};

/// The size of one mirror: the copy of a recent stack that patches are applied to.
pub const MIRROR_BYTES: usize = 512 * 1024;
/// How many mirrors each CPU has.
pub const MIRRORS_PER_CPU: u32 = 8;
/// A patch at this offset holds the kernel's return addresses, leaf first, and is not part of a mirror.
pub const KERNEL_STACK_PATCH: u32 = MIRROR_BYTES as u32;

/// A part of a stack, and where it lies in the mirror.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Region {
    /// Its address in the target.
    pub address: u64,
    /// Its offset in the mirror.
    pub offset: u32,
    /// Its size in bytes.
    pub length: u32,
}

/// The head of every record. Patches follow it: each is a `u32` offset, a `u32` length and the bytes.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SampleHeader {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The process, in the recorder's pid namespace.
    pub pid: u32,
    /// The thread, in the recorder's pid namespace.
    pub tid: u32,
    /// The mirror to patch.
    pub mirror: u32,
    flags: u32,
    /// The stack from the stack pointer up: all of it, unless [`SampleHeader::has_gap`].
    pub leaf: Region,
    /// The outermost part of a stack with a gap.
    pub root: Region,
    /// The frame links inside the gap: each is its address and the seven words there.
    pub links: Region,
    /// The user-mode registers, in the order of the kernel's `struct pt_regs`.
    pub registers: [u64; 21],
}

const _: () = assert!(size_of::<SampleHeader>() == 240);

impl SampleHeader {
    /// Splits a record into its head and its patches.
    pub fn parse(record: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(record).ok()
    }

    /// Whether this record only carries patches for a sample that a later record completes.
    pub fn continues(&self) -> bool {
        self.flags & 1 != 0
    }

    /// False for a thread that has no user mode, or has left it for good.
    pub fn has_user_stack(&self) -> bool {
        self.flags & 2 != 0
    }

    /// Whether the stack was too large to be sent whole.
    pub fn has_gap(&self) -> bool {
        self.flags & 4 != 0
    }
}

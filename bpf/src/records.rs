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

/// How every record begins.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Head {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The process, in the recorder's pid namespace.
    pub pid: u32,
    /// The thread, in the recorder's pid namespace.
    pub tid: u32,
    kind: u32,
    /// The mirror that a sample patches.
    pub mirror: u32,
}

/// What follows a [`Head`].
pub enum Body<'a> {
    /// With its patches: each is a `u32` offset, a `u32` length and the bytes.
    Sample(SampleHeader, &'a [u8]),
    /// A stretch off the CPU that ended at the head's time.
    Episode(Episode),
    /// With the name of its endpoint, unless an earlier record had that.
    Io(IoSum, &'a [u8]),
    /// A thread's totals at the head's time.
    Account(Box<Account>),
}

/// Reads the record at the start of `bytes`.
pub fn parse(bytes: &[u8]) -> Option<(Head, Body<'_>)> {
    let (head, rest) = Head::read_from_prefix(bytes).ok()?;
    let body = match head.kind {
        0 => SampleHeader::read_from_prefix(rest).map(|(sample, patches)| Body::Sample(sample, patches)).ok(),
        1 => Episode::read_from_prefix(rest).map(|(episode, _)| Body::Episode(episode)).ok(),
        2 => IoSum::read_from_prefix(rest).map(|(sum, name)| Body::Io(sum, name)).ok(),
        _ => Account::read_from_prefix(rest).map(|(account, _)| Body::Account(Box::new(account))).ok(),
    };
    Some((head, body?))
}

/// The registers and the shape of a stack.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SampleHeader {
    flags: u64,
    /// The stack from the stack pointer up: all of it, unless [`SampleHeader::has_gap`].
    pub leaf: Region,
    /// The outermost part of a stack with a gap.
    pub root: Region,
    /// The frame links inside the gap: each is its address and the seven words there.
    pub links: Region,
    /// The user-mode registers, in the order of the kernel's `struct pt_regs`.
    pub registers: [u64; 21],
}

/// The size of an account, with its head.
pub const ACCOUNT_BYTES: usize = size_of::<Head>() + size_of::<Account>();
const _: () = assert!(size_of::<Head>() + size_of::<SampleHeader>() == 248 && ACCOUNT_BYTES == 448);

impl SampleHeader {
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

    /// Whether it is the stack of a wait or an operation, rather than a sample of the CPU.
    pub fn is_site(&self) -> bool {
        self.flags & 8 != 0
    }
}

/// The site of the stack with these registers: what joins it to the waits and operations there.
pub fn site_of(sp: u64, ip: u64) -> u64 {
    sp ^ ip << 16
}

/// Whether a system call's first argument is the descriptor that it works on.
pub fn uses_descriptor(system_call: u16) -> bool {
    matches!(system_call, 0 | 1 | 17..=20 | 40 | 42 | 44..=47 | 74 | 75 | 295 | 296 | 326..=328)
}

/// In place of a system call, for a thread that waits for a page.
pub const PAGE_FAULT: u16 = 0xFFFE;
/// In place of a system call, for a thread that is in none.
pub const NO_SYSTEM_CALL: u16 = 0xFFFF;
/// A file with contents on some storage.
pub const REGULAR_FILE: u16 = 1;
/// A socket.
pub const SOCKET: u16 = 2;
/// A pipe, a terminal or the like.
pub const OTHER_FILE: u16 = 3;

/// Where and how a thread left the CPU.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Departure {
    /// See [`site_of`].
    pub site: u64,
    /// The call that it is in.
    pub system_call: u16,
    /// What that call works on, or 0.
    pub file_kind: u16,
    /// The recorded thread that woke it, or 0.
    pub waker: u32,
}

/// A stretch of time in which a thread was ready or waiting.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Episode {
    /// When it began.
    pub start: u64,
    /// Its length, plus those of the shorter ones that it stands for.
    pub weight: u64,
    /// 1 for ready, 2 for waiting.
    pub state: u64,
    /// Where the thread was.
    pub departure: Departure,
}

/// Operations of one kind by one thread, on one file or with one peer.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct IoSum {
    /// Stands for the file or peer.
    pub endpoint: u64,
    /// See [`site_of`].
    pub site: u64,
    /// When the first began.
    pub start: u64,
    /// How much they moved.
    pub bytes: u64,
    /// How long they took.
    pub duration: u64,
    /// How many there were.
    pub count: u32,
    /// The call.
    pub system_call: u16,
    /// [`REGULAR_FILE`] or [`SOCKET`].
    pub file_kind: u16,
}

impl IoSum {
    /// What the call does, for each one that `programs/io.h` times.
    pub fn operation(&self) -> &'static str {
        match self.system_call {
            0 | 17 | 19 | 45 | 47 | 295 | 327 => "read",
            2 | 257 => "open",
            42 => "connect",
            74 | 75 => "sync",
            326 => "copy",
            _ => "write",
        }
    }
}

/// The name of a socket's endpoint. A Unix socket's path follows it.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Peer {
    /// The remote address.
    pub address: [u8; 16],
    /// Such as `AF_INET`.
    pub family: u16,
    /// The local port of an incoming connection, and otherwise the remote one.
    pub port: u16,
    /// Nonzero if the process accepted the connection.
    pub is_incoming: u16,
    unused: u16,
}

impl Peer {
    /// Splits the name of a socket's endpoint into the peer and the path.
    pub fn parse(name: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(name).ok()
    }
}

/// A thread's time so far. One is sent as it starts and as it ends, and a scan lists the rest.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Account {
    /// Running, ready and waiting, up to `since`.
    pub totals: [u64; 3],
    /// When it entered its state.
    pub since: u64,
    /// An index of `totals`, or more once it has exited.
    pub state: u32,
    /// The id that its own process knows it by.
    pub inner_tid: u32,
    /// Where it is, if a scan found it off the CPU.
    pub departure: Departure,
    /// Likewise, where its stack ends.
    pub stack_top: u64,
    /// Likewise, its user-mode registers.
    pub registers: [u64; 21],
    /// The operations that it has not reported yet.
    pub sums: [IoSum; 4],
}

//! Frame shapes: how to get from the registers at an address to those of the caller, on x86-64.
//!
//! A [`Rule`] is worked out once for an address, from the best of three sources, and then applied
//! to any number of stacks.

pub(crate) mod dwarf;
pub(crate) mod instructions;
pub(crate) mod windows;

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    /// `rbx`, which the dynamic linker and some assembly code use as a frame base.
    pub const BX: Self = Self(3);
    /// `rbp`
    pub const BP: Self = Self(6);
    /// `rsp`
    pub const SP: Self = Self(7);
}

/// A register's value plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location(pub Register, pub i32);

/// How to find one of the caller's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// It is this sum.
    Is(Location),
    /// It is the word at this address.
    At(Location),
    /// It is the word at this address, plus a constant.
    AtPlus(Location, i32),
    /// It is the word at this distance from the caller's stack pointer.
    AtCallerSp(i32),
    /// It cannot be recovered.
    Lost,
}

/// The caller's registers, in terms of the callee's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The stack pointer once the call has returned.
    pub sp: Value,
    /// The return address.
    pub ip: Value,
    /// `rbp`
    pub bp: Value,
    /// `rbx`
    pub bx: Value,
}

impl Step {
    /// The state at a function's first instruction.
    pub(crate) const AT_ENTRY: Self = Self {
        sp: Value::Is(Location(Register::SP, 8)),
        ip: Value::AtCallerSp(-8),
        bp: Value::Is(Location(Register::BP, 0)),
        bx: Value::Is(Location(Register::BX, 0)),
    };

    /// The body of a function that keeps the frame-pointer chain.
    pub const BY_FRAME_POINTER: Self = Self {
        sp: Value::Is(Location(Register::BP, 16)),
        bp: Value::AtCallerSp(-16),
        bx: Value::Lost,
        ..Self::AT_ENTRY
    };
}

/// What lies above the frame at some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A caller.
    Call(Step),
    /// The code that a signal interrupted. Its `ucontext_t` is at the stack pointer.
    Signal,
    /// Nothing: the thread began here.
    Root,
    /// Nothing says.
    Unknown,
}

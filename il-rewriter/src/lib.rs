//! Decodes and encodes .NET method bodies (ECMA-335 II.25.4), and puts probes into them.
//!
//! It runs inside the target, so whatever it does not understand is refused, with the reason.

mod body;
mod encode;
mod opcodes;
mod probes;
mod signature;
#[cfg(test)]
mod tests;

pub use body::{Body, Clause, Handler, Instruction, Label, Operand};
pub use encode::Encoded;
pub use opcodes::Opcode;
pub use probes::{Method, Probe, Probes, Rewritten, rewrite};

/// Why a method is left alone, to follow "because".
pub type Refusal = &'static str;

const MALFORMED: Refusal = "its IL is malformed";

/// Takes a little-endian integer of `N` bytes from the front.
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<u64, Refusal> {
    let taken = bytes.split_off(..N).ok_or(MALFORMED)?;
    Ok(taken.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

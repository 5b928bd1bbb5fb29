//! Frame shapes of managed code. On every system, the JIT and ReadyToRun describe their prologs
//! with Windows x64 unwind records, and leave epilogs to be recognised from their instructions.

use std::ops::Range;

use super::{Location, Register, Rule, Step, Value, instructions};
use crate::source::Source;

const RBX: u8 = 3;
const RBP: u8 = 5;
const CHAINED_FLAG: u8 = 4 << 3;

/// One entry of a function table: a method's body, or one of its exception handlers.
#[derive(Clone, Copy)]
pub struct RuntimeFunction {
    pub begin: u32,
    pub end: u32,
    pub unwind_record: u32,
}

impl RuntimeFunction {
    pub const LEN: usize = 12;

    pub fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self { begin: word(0), end: word(1), unwind_record: word(2) }
    }
}

/// The rule at `address` in `function`, whose unwind record starts `record`.
pub fn rule(
    record: &Source,
    code: &Source,
    function: Range<u64>,
    address: u64,
    is_return: bool,
) -> Option<Rule> {
    // A return address is never inside an epilog, and at its start the prolog's rule still holds.
    let in_epilog = || instructions::epilog(code, address, &function);
    let step = (!is_return).then(in_epilog).flatten();
    step.or_else(|| undo_prolog(record, address - function.start)).map(Rule::Call)
}

fn undo_prolog(record: &Source, offset_in_function: u64) -> Option<Step> {
    let [version_and_flags, _prolog_len, count, frame] = record.array(0)?;
    if version_and_flags & (7 | CHAINED_FLAG) != 1 {
        return None;
    }
    let slots = record.exactly(4, u64::from(count) * 2)?;
    let mut slots = slots.as_chunks().0.iter().map(|&slot| u16::from_le_bytes(slot));
    let (mut step, mut top) = (Step::AT_ENTRY, Location(Register::SP, 0));
    let mut saved = Vec::new();
    // The codes are listed from the end of the prolog to its start.
    while let Some(slot) = slots.next() {
        let [done_at, code] = slot.to_le_bytes();
        let (operation, detail) = (code & 15, code >> 4);
        let operand = match (operation, detail) {
            (1, 0) | (4 | 8, _) => i32::from(slots.next()?) * 8,
            (1 | 5 | 9 | 11, _) => i32::from(slots.next()?) | i32::from(slots.next()?) << 16,
            _ => 0,
        };
        if u64::from(done_at) > offset_in_function {
            continue;
        }
        match operation {
            0 => {
                saved.push((detail, top));
                top.1 = top.1.checked_add(8)?;
            }
            1 => top.1 = top.1.checked_add(operand)?,
            2 => top.1 = top.1.checked_add(i32::from(detail) * 8 + 8)?,
            3 if frame & 15 == RBP => top = Location(Register::BP, i32::from(frame >> 4) * -16),
            // Unix only: a frame pointer too far from the stack pointer for code 3.
            11 if frame & 15 == RBP => top = Location(Register::BP, operand.checked_mul(-16)?),
            4 | 5 => saved.push((detail, Location(top.0, top.1.checked_add(operand)?))),
            8 | 9 => {}
            _ => return None,
        }
    }
    let caller_sp = Location(top.0, top.1.checked_add(8)?);
    step.sp = Value::Is(caller_sp);
    for (register, at) in saved {
        match register {
            RBP => step.bp = instructions::saved_at(at, caller_sp),
            RBX => step.bx = instructions::saved_at(at, caller_sp),
            _ => {}
        }
    }
    Some(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller_sp(record: &[u8], offset: u64) -> Value {
        undo_prolog(&record.to_vec().into(), offset).unwrap().sp
    }

    #[test]
    fn only_finished_prolog_instructions_are_undone() {
        // push rbp (ends at 1); push rbx (2); sub rsp, 24 (6)
        let record = [1, 6, 3, 0, 6, 0x22, 2, 0x30, 1, 0x50];
        for (offset, size) in [(0, 8), (1, 16), (2, 24), (5, 24), (6, 48), (99, 48)] {
            assert_eq!(caller_sp(&record, offset), Value::Is(Location(Register::SP, size)));
        }
        let body = undo_prolog(&record.to_vec().into(), 99).unwrap();
        assert_eq!((body.bp, body.bx), (Value::AtCallerSp(-16), Value::AtCallerSp(-24)));
    }

    #[test]
    fn a_frame_with_stackalloc_is_found_from_rbp() {
        // push rbp; sub rsp, 0x1000; lea rbp, [rsp+0x1000]
        let record = [1, 16, 6, 0xf5, 16, 11, 0, 1, 0, 0, 8, 1, 0, 2, 1, 0x50];
        assert_eq!(caller_sp(&record, 99), Value::Is(Location(Register::BP, 16)));
        assert_eq!(caller_sp(&record, 8), Value::Is(Location(Register::SP, 0x1010)));
    }
}

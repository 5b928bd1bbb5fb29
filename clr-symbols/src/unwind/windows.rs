//! Frame shapes from Windows x64 unwind records, which the JIT and ReadyToRun use on every system.
//! They describe prologs, and leave epilogs to be recognised from their instructions.

use std::ops::Range;

use super::{Location, Register, Rule, Step, Value, instructions};
use crate::source::Source;

const RBX: u8 = 3;
const RBP: u8 = 5;
const MAX_CHAIN: usize = 32;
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

/// A function's unwind record, and then those of the functions that it is a part of.
pub fn chain(
    function: RuntimeFunction,
    at_rva: impl Fn(u32) -> Option<Source>,
) -> impl Iterator<Item = (RuntimeFunction, Source)> {
    let first = at_rva(function.unwind_record).map(|record| (function, record));
    let outer = move |(_, record): &(_, Source)| {
        let [_, _, count, _] = record.array::<4>(0).filter(|[flags, ..]| flags & CHAINED_FLAG != 0)?;
        let function = RuntimeFunction::parse(&record.array(4 + 2 * u64::from(count).next_multiple_of(2))?);
        Some((function, at_rva(function.unwind_record)?))
    };
    std::iter::successors(first, outer).take(MAX_CHAIN)
}

/// The rule at `address` in `function`, whose unwind record starts `record`.
pub fn rule(
    record: &Source,
    code: &Source,
    function: Range<u64>,
    address: u64,
    is_return: bool,
) -> Option<Rule> {
    chained_rule(&[((), record.clone())], code, function, address, is_return)
}

/// The same, for the records of a [`chain`].
pub fn chained_rule<T>(
    records: &[(T, Source)],
    code: &Source,
    function: Range<u64>,
    address: u64,
    is_return: bool,
) -> Option<Rule> {
    // A return address is never inside an epilog, and at its start the prolog's rule still holds.
    let in_epilog = || instructions::epilog(code, address, &function);
    let step = (!is_return).then(in_epilog).flatten();
    step.or_else(|| undo_prologs(records.iter().map(|(_, record)| record), address - function.start))
        .map(Rule::Call)
}

/// The instructions of a prolog that are done at an offset, from the last to the first: an operation, its detail and its operand.
fn done_in_prolog(record: &Source, offset: u64) -> Option<Vec<(u8, u8, i32)>> {
    let [_, _, count, _] = record.array::<4>(0).filter(|[version, ..]| matches!(version & 7, 1 | 2))?;
    let (slots, mut done) = (record.exactly(4, u64::from(count) * 2)?, Vec::new());
    let mut slots = slots.as_chunks().0.iter().map(|&slot| u16::from_le_bytes(slot));
    while let Some(slot) = slots.next() {
        let [done_at, code] = slot.to_le_bytes();
        let (operation, detail) = (code & 15, code >> 4);
        let operand = match (operation, detail) {
            (1, 0) | (4 | 8, _) => i32::from(slots.next()?) * 8,
            (1 | 5 | 9 | 11, _) => i32::from(slots.next()?) | i32::from(slots.next()?) << 16,
            _ => 0,
        };
        done.extend((u64::from(done_at) <= offset).then_some((operation, detail, operand)));
    }
    Some(done)
}

fn undo_prologs<'a>(records: impl Iterator<Item = &'a Source>, offset_in_function: u64) -> Option<Step> {
    let (mut step, mut top, mut saved, mut is_whole) =
        (Step::AT_ENTRY, Location(Register::SP, 0), Vec::new(), false);
    for (depth, record) in records.enumerate() {
        let ([flags, _, _, frame], done) = (
            record.array(0)?,
            done_in_prolog(record, if depth == 0 { offset_in_function } else { u64::MAX })?,
        );
        let frame_base = |distance: i32| match frame & 15 {
            RBP => Some(Location(Register::BP, distance.checked_mul(-16)?)),
            RBX => Some(Location(Register::BX, distance.checked_mul(-16)?)),
            _ => None,
        };
        // Registers that were stored, not pushed, are found from the frame pointer once there is one.
        let has_frame = frame & 15 != 0
            && (flags & CHAINED_FLAG != 0 || done.iter().any(|&(operation, ..)| operation == 3));
        let base = if has_frame { frame_base((frame >> 4).into())? } else { top };
        for (operation, detail, operand) in done {
            match operation {
                0 => {
                    saved.push((detail, top));
                    top.1 = top.1.checked_add(8)?;
                }
                1 => top.1 = top.1.checked_add(operand)?,
                2 => top.1 = top.1.checked_add(i32::from(detail) * 8 + 8)?,
                3 => top = base,
                // Unix only: a frame pointer too far from the stack pointer for code 3.
                11 => top = frame_base(operand)?,
                4 | 5 => saved.push((detail, Location(base.0, base.1.checked_add(operand)?))),
                6 | 8 | 9 => {}
                _ => return None,
            }
        }
        is_whole = flags & CHAINED_FLAG == 0;
    }
    let caller_sp = Location(top.0, top.1.checked_add(8).filter(|_| is_whole)?);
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

    fn undo_prolog(record: &Source, offset: u64) -> Option<Step> {
        undo_prologs([record].into_iter(), offset)
    }

    #[test]
    fn a_part_of_a_function_undoes_its_own_saves_and_then_the_whole_outer_prolog() {
        // At 0: mov [rsp+48], rbx, chained to the record at 20: push rbp; sub rsp, 32
        let bytes = [
            &[0x21, 5, 2, 0, 5, 0x34, 6, 0][..],
            &[7, 0, 0, 0, 9, 0, 0, 0, 20, 0, 0, 0],
            &[1, 5, 2, 0, 5, 0x32, 1, 0x50],
        ];
        let image = Source::from(bytes.concat());
        let records = Vec::from_iter(chain(RuntimeFunction { begin: 9, end: 99, unwind_record: 0 }, |rva| {
            Some(image.skip(rva.into()))
        }));
        let step = |offset| undo_prologs(records.iter().map(|(_, record)| record), offset).unwrap();
        assert_eq!(
            (records[1].0.begin, step(0).sp, step(0).bx),
            (7, Value::Is(Location(Register::SP, 48)), Step::AT_ENTRY.bx)
        );
        assert_eq!(
            (step(5).bx, step(5).bp, undo_prolog(&image, 5)),
            (Value::AtCallerSp(0), Value::AtCallerSp(-16), None)
        );
    }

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

//! Frame shapes from the instructions themselves, for epilogs and for code with no unwind data:
//! stubs, musl, Mono. Following the code to its `ret` shows where the return address is, so
//! nothing is guessed from what the stack holds.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register as X86,
};
use rustc_hash::FxHashSet;

use super::{Location, Register, Rule, Step, Value};
use crate::source::Source;

const MAX_INSTRUCTIONS: usize = 4000;
const WINDOW_BYTES: usize = 256;
const MAX_INSTRUCTION_BYTES: usize = 15;
/// `mov rax, 15; syscall`: `rt_sigreturn`, where a signal handler returns to.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Whether the instruction before `address` is a call, as it is before every true return address.
/// `None` if the code cannot be read.
pub fn follows_call(code: &Source, address: u64) -> Option<bool> {
    let before: [u8; 7] = code.array(address.checked_sub(7)?)?;
    let ends_with_indirect_call = |len: usize| {
        let &[0xff, modrm, ref rest @ ..] = &before[7 - len..] else { return false };
        let (mode, has_sib) = (modrm >> 6, modrm & 7 == 4 && modrm < 0xc0);
        let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
        let displacement = [if base == 5 { 4 } else { 0 }, 1, 4, 0][usize::from(mode)];
        modrm >> 3 & 7 == 2 && rest.len() == usize::from(has_sib) + displacement
    };
    Some(before[2] == 0xe8 || (2..=7).any(ends_with_indirect_call))
}

pub fn is_signal_return(code: &Source, address: u64) -> bool {
    code.array(address) == Some(SIGNAL_RETURN)
}

/// The rule in a ReadyToRun import thunk, which may push two words for the runtime and then jumps.
pub fn thunk(code: &Source, address: u64) -> Rule {
    let pushed = match code.array::<8>(address.wrapping_sub(6)) {
        Some([0xff, 0x35, .., 0xff, 0x25]) => 16,
        Some([.., 0x6a, _, 0xff, 0x35]) => 8,
        _ => 0,
    };
    Rule::Call(Step { sp: Value::Is(Location(Register::SP, pushed + 8)), ..Step::AT_ENTRY })
}

/// Names a save slot by its distance from the caller's stack pointer, where both have one base.
pub fn saved_at(slot: Location, caller_sp: Location) -> Value {
    if slot.0 == caller_sp.0 { Value::AtCallerSp(slot.1.wrapping_sub(caller_sp.1)) } else { Value::At(slot) }
}

struct Instructions<'a> {
    code: &'a Source,
    window_start: u64,
    window: Vec<u8>,
}

impl<'a> Instructions<'a> {
    fn new(code: &'a Source) -> Self {
        Self { code, window_start: 0, window: Vec::new() }
    }

    fn at(&mut self, address: u64) -> Option<(Instruction, u8)> {
        let mut offset = address.wrapping_sub(self.window_start) as usize;
        if offset.saturating_add(MAX_INSTRUCTION_BYTES) > self.window.len() {
            (self.window_start, self.window, offset) = (address, self.code.up_to(address, WINDOW_BYTES), 0);
        }
        let bytes = &self.window[offset..];
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then(|| (instruction, bytes[0]))
    }
}

/// The registers part of the way along a path, in terms of those at its start.
#[derive(Clone)]
struct State {
    sp: Location,
    bp: Value,
    bx: Value,
    /// What the path itself has pushed and not popped.
    pushed: Vec<(Location, Value)>,
    /// The ABI aligns the stack at every call.
    sp_at_call: Option<Location>,
}

impl State {
    fn new() -> Self {
        let Step { bp, bx, .. } = Step::AT_ENTRY;
        Self { sp: Location(Register::SP, 0), bp, bx, pushed: Vec::new(), sp_at_call: None }
    }

    fn get(&self, register: X86) -> Value {
        match register {
            X86::RSP => Value::Is(self.sp),
            X86::RBP => self.bp,
            X86::RBX => self.bx,
            _ => Value::Lost,
        }
    }

    /// Returns `None` if the stack pointer would be lost.
    fn set(&mut self, register: X86, value: Value) -> Option<()> {
        match (register.full_register(), value) {
            (X86::RSP, Value::Is(location)) => self.sp = location,
            (X86::RSP, _) => return None,
            (X86::RBP, _) => self.bp = value,
            (X86::RBX, _) => self.bx = value,
            _ => {}
        }
        Some(())
    }

    fn plus(&self, register: X86, amount: i64) -> Value {
        let Value::Is(Location(base, offset)) = self.get(register) else { return Value::Lost };
        i32::try_from(i64::from(offset) + amount).map_or(Value::Lost, |sum| Value::Is(Location(base, sum)))
    }

    fn load(&self, address: Value) -> Value {
        let Value::Is(slot) = address else { return Value::Lost };
        self.pushed.iter().rfind(|pushed| pushed.0 == slot).map_or(Value::At(slot), |pushed| pushed.1)
    }

    fn pop(&mut self, register: X86) -> Option<()> {
        let value = self.load(Value::Is(self.sp));
        self.set(X86::RSP, self.plus(X86::RSP, 8))?;
        self.set(register, value)
    }

    /// Applies an instruction that does not branch.
    fn execute(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Option<()> {
        let target = instruction.op0_register();
        let memory = match instruction.memory_index() {
            X86::None => {
                self.plus(instruction.memory_base(), (instruction.memory_displacement64() as i32).into())
            }
            _ => Value::Lost,
        };
        let immediate = instruction.try_immediate(1).map(|value| i64::from(value as i32));
        match (instruction.mnemonic(), instruction.op1_kind(), immediate) {
            (Mnemonic::Push, ..) => {
                let value = self.get(target);
                self.set(X86::RSP, self.plus(X86::RSP, -8))?;
                self.pushed.push((self.sp, value));
                Some(())
            }
            (Mnemonic::Pop, ..) => self.pop(target),
            (Mnemonic::Leave, ..) => self.set(X86::RSP, self.bp).and_then(|()| self.pop(X86::RBP)),
            (Mnemonic::Add, _, Ok(amount)) => self.set(target, self.plus(target, amount)),
            (Mnemonic::Sub, _, Ok(amount)) => self.set(target, self.plus(target, -amount)),
            (Mnemonic::Lea, ..) if target.is_gpr64() => self.set(target, memory),
            (Mnemonic::Mov, OpKind::Memory, _) if target.is_gpr64() => self.set(target, self.load(memory)),
            (Mnemonic::Mov, OpKind::Register, _) => {
                let value = self.get(instruction.op1_register());
                if let (OpKind::Memory, Value::Is(slot)) = (instruction.op0_kind(), memory) {
                    self.pushed.push((slot, value));
                }
                self.set(target, value)
            }
            _ => info.info(instruction).used_registers().iter().try_for_each(|used| match used.access() {
                OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess | OpAccess::None => Some(()),
                _ => self.set(used.register(), Value::Lost),
            }),
        }
    }

    /// The step, given that the path now returns or makes a tail call.
    fn leave(&self) -> Option<Step> {
        let caller_sp = Location(self.sp.0, self.sp.1.checked_add(8)?);
        // A path that ran on past a call that never returns ends in the next function, out of alignment.
        let misaligned =
            self.sp_at_call.is_some_and(|at| at.0 == caller_sp.0 && caller_sp.1.wrapping_sub(at.1) % 16 != 0);
        let below_start = caller_sp.0 == Register::SP && caller_sp.1 < 8;
        let relative = |value| if let Value::At(slot) = value { saved_at(slot, caller_sp) } else { value };
        (!misaligned && !below_start).then(|| Step {
            sp: Value::Is(caller_sp),
            bp: relative(self.bp),
            bx: relative(self.bx),
            ..Step::AT_ENTRY
        })
    }
}

/// The step at `address` if it is among the pops and the exit of a managed epilog.
pub fn epilog(code: &Source, mut address: u64, function: &Range<u64>) -> Option<Step> {
    // Spares most samples the decoder, whose tables take a millisecond to build.
    if !matches!(code.u8(address)?, 0x41 | 0x48 | 0x49 | 0x58..=0x5f | 0xc3 | 0xe9 | 0xeb | 0xff) {
        return None;
    }
    let (mut instructions, mut state, mut info) =
        (Instructions::new(code), State::new(), InstructionInfoFactory::new());
    while function.contains(&address) {
        let (instruction, first_byte) = instructions.at(address)?;
        let leaves = match instruction.code() {
            Code::Retnq => true,
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => !function.contains(&instruction.near_branch_target()),
            // By convention a tail call has REX.W or goes through a cell, and a switch has neither.
            Code::Jmp_rm64 => first_byte & 0xf8 == 0x48 || instruction.is_ip_rel_memory_operand(),
            Code::Pop_r64 => false,
            // An OSR method releases its own frame, then that of the tier 0 method below it.
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if instruction.op0_register() == X86::RSP => false,
            _ => return None,
        };
        if leaves {
            return state.leave();
        }
        (instruction.flow_control() == FlowControl::Next)
            .then(|| state.execute(&instruction, &mut info))??;
        address = instruction.next_ip();
    }
    None
}

/// What following the code from an address found.
pub enum Trace {
    Returns(Step),
    /// Every path ends in a loop, a trap or a call that does not come back.
    NeverReturns,
    Unclear,
}

/// Follows the code from `address` to a return. `function` bounds the search where it is known.
pub fn trace(code: &Source, address: u64, is_return: bool, function: Option<&Range<u64>>) -> Trace {
    let (mut instructions, mut info) = (Instructions::new(code), InstructionInfoFactory::new());
    let first = State { sp_at_call: is_return.then_some(Location(Register::SP, 0)), ..State::new() };
    let (mut paths, mut visited) = (vec![(address, first)], FxHashSet::default());
    let (mut result, mut tail_call) = (Trace::NeverReturns, None);
    let outside = |address| function.is_some_and(|function| !function.contains(&address));
    while let Some((mut address, mut state)) = paths.pop() {
        while !outside(address) && visited.insert(address) {
            let Some((instruction, _)) =
                instructions.at(address).filter(|_| visited.len() < MAX_INSTRUCTIONS)
            else {
                result = Trace::Unclear;
                break;
            };
            address = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::Return => match state.leave() {
                    Some(step) => return Trace::Returns(step),
                    None => break,
                },
                FlowControl::UnconditionalBranch if !outside(instruction.near_branch_target()) => {
                    address = instruction.near_branch_target();
                }
                // This may also be a switch, so it counts only if no path has a plain return.
                FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                    tail_call = tail_call.or(state.leave());
                    break;
                }
                FlowControl::ConditionalBranch => {
                    paths.push((instruction.near_branch_target(), state.clone()))
                }
                FlowControl::Call | FlowControl::IndirectCall if instruction.mnemonic() == Mnemonic::Call => {
                    state.sp_at_call.get_or_insert(state.sp);
                }
                FlowControl::Interrupt | FlowControl::Exception => break,
                _ if instruction.mnemonic() == Mnemonic::Hlt => break,
                _ if state.execute(&instruction, &mut info).is_some() => {}
                _ => {
                    result = Trace::Unclear;
                    break;
                }
            }
        }
    }
    tail_call.map_or(result, Trace::Returns)
}

/// The step anywhere past the prolog of the function at `start`, if that prolog sets up a frame pointer.
fn framed_body(code: &Source, start: u64, address: u64) -> Option<Step> {
    let (mut instructions, mut state, mut info) =
        (Instructions::new(code), State::new(), InstructionInfoFactory::new());
    let link = Location(Register::SP, -8);
    let mut next = start;
    while state.bp != Value::Is(link) {
        let (instruction, _) = instructions.at(next).filter(|_| next < address && next - start < 64)?;
        (instruction.flow_control() == FlowControl::Next)
            .then(|| state.execute(&instruction, &mut info))??;
        next = instruction.next_ip();
    }
    (state.load(Value::Is(link)) == Step::AT_ENTRY.bp).then_some(Step::BY_FRAME_POINTER)
}

/// The rule for code that has no unwind data.
pub fn rule(code: &Source, address: u64, is_return: bool, function: Option<&Range<u64>>) -> Rule {
    let framed = || framed_body(code, function?.start, address);
    let traced = || match trace(code, address, is_return, function) {
        Trace::Returns(step) => Some(step),
        _ => None,
    };
    // At a call the frame is whole, so the prolog settles it; elsewhere an epilog may have begun.
    let step = if is_return { framed().or_else(traced) } else { traced().or_else(framed) };
    step.map_or(Rule::Unknown, Rule::Call)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn frame_size(code: &[u8], address: u64, is_return: bool) -> Option<Value> {
        match rule(&code.to_vec().into(), address, is_return, None) {
            Rule::Call(step) => Some(step.sp),
            _ => None,
        }
    }

    fn from_sp(size: i32) -> Option<Value> {
        Some(Value::Is(Location(Register::SP, size)))
    }

    #[test]
    fn every_instruction_of_a_function_finds_the_return_address() {
        // push rbx; sub rsp, 16; call next; add rsp, 16; pop rbx; ret
        let code = [0x53, 0x48, 0x83, 0xec, 0x10, 0xe8, 0, 0, 0, 0, 0x48, 0x83, 0xc4, 0x10, 0x5b, 0xc3];
        for (address, size) in [(0, 8), (1, 16), (5, 32), (10, 32), (14, 16), (15, 8)] {
            assert_eq!(frame_size(&code, address, address == 10), from_sp(size), "at {address}");
        }
    }

    #[test]
    fn a_stub_that_borrows_a_register_is_followed_to_its_jump() {
        // push rdx; pop rdx; jmp rax
        let code = [0x52, 0x5a, 0xff, 0xe0];
        assert_eq!([0, 1, 2].map(|address| frame_size(&code, address, false)), [8, 16, 8].map(from_sp));
    }

    #[test]
    fn running_past_a_call_that_never_returns_gives_no_rule() {
        // The next function: push rbx; pop rbx; ret
        assert_eq!(frame_size(&[0x53, 0x5b, 0xc3], 0, true), None);
    }

    #[test]
    fn a_switch_is_not_an_epilog_but_a_tail_call_is() {
        let at_start = |code: &[u8]| epilog(&code.to_vec().into(), 0, &(0..9)).map(|step| step.sp);
        assert_eq!(at_start(&[0xff, 0xe0]), None);
        assert_eq!(at_start(&[0xeb, 0x02]), None);
        assert_eq!(at_start(&[0x5d, 0x48, 0xff, 0xe0]), from_sp(16));
        assert_eq!(at_start(&[0xe9, 0, 1, 0, 0]), from_sp(8));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn calls_are_recognised_as_the_decoder_does(modrm: u8, rest: [u8; 5]) {
            let call = [&[0xff, modrm & 0xc7 | 0x10][..], &rest].concat();
            let len = Decoder::new(64, &call, DecoderOptions::NONE).decode().len();
            let code = Source::from([&[0x90; 7][..], &call].concat());
            prop_assert_eq!(follows_call(&code, 7 + len as u64), Some(true));
            prop_assert_eq!(follows_call(&code, 7), Some(false));
        }

        #[test]
        fn arbitrary_bytes_never_put_the_caller_below_the_callee(code: Vec<u8>) {
            if let Some(Value::Is(Location(Register::SP, size))) = frame_size(&code, 0, false) {
                prop_assert!(size >= 8);
            }
        }
    }
}

//! Walks one captured stack from its leaf to its root. Every back end's samples go through here.

use clr_symbols::CodeAddress;
use clr_symbols::unwind::{Location, Register, Rule, Step, Value};
use clrscope_snapshot::{FrameId, Loss};

use super::mirror::CapturedStack;
use crate::raw::{BeyondLeaf, Registers};

const MAX_FRAMES: usize = 32_768;
/// In a `ucontext_t`: where the registers start, which slot each has by DWARF number, and `rip`'s slot.
const CONTEXT_REGISTERS: u64 = 40;
const CONTEXT_SLOTS: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
const CONTEXT_IP_SLOT: u64 = 16;

/// What a frame does to a walk that has only frame pointers to go by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InChain {
    /// The next address in the chain is its caller.
    Linked,
    /// As `Linked`, after one address in the tier 0 frame that it took over.
    LinkedPastTier0,
    /// It has no link, so the chain skips its caller.
    Skipped,
    /// It uses `rbp` for something else.
    Broken,
}

/// What the walk needs to know about an address.
#[derive(Clone, Copy)]
pub struct Site {
    pub frame: FrameId,
    pub rule: Rule,
    pub in_chain: InChain,
    /// The address of its method, if it is in a catch, finally or filter block.
    pub handler_of: Option<u64>,
    pub method_start: u64,
    pub plausible: bool,
}

/// The code that a stack runs through.
pub trait Code {
    fn site(&mut self, at: CodeAddress) -> Site;
    fn missing_caller(&mut self) -> FrameId;
    fn starts_thread(&mut self, at: CodeAddress) -> bool;
}

#[derive(Clone, Copy)]
struct State {
    at: CodeAddress,
    general: [Option<u64>; 16],
}

impl State {
    fn get(&self, register: Register) -> Option<u64> {
        self.general[usize::from(register.0)]
    }

    fn address(&self, Location(register, offset): Location) -> Option<u64> {
        Some(self.get(register)?.wrapping_add_signed(offset.into()))
    }

    fn value(&self, value: Value, caller_sp: u64, stack: &CapturedStack) -> Option<u64> {
        match value {
            Value::Is(location) => self.address(location),
            Value::At(location) => stack.word(self.address(location)?),
            Value::AtPlus(location, offset) => {
                Some(stack.word(self.address(location)?)?.wrapping_add_signed(offset.into()))
            }
            Value::AtCallerSp(offset) => stack.word(caller_sp.wrapping_add_signed(offset.into())),
            Value::Lost => None,
        }
    }

    fn caller(&self, step: &Step, stack: &CapturedStack) -> Option<Self> {
        let sp = self.get(Register::SP)?;
        let caller_sp = self.value(step.sp, 0, stack).filter(|&caller_sp| caller_sp >= sp)?;
        let mut general = [None; 16];
        general[usize::from(Register::SP.0)] = Some(caller_sp);
        for (register, saved) in [(Register::BP, step.bp), (Register::BX, step.bx)] {
            // Unwind data still points to a save slot after an epilog has popped it.
            let is_popped = matches!(saved, Value::AtCallerSp(offset) if caller_sp.wrapping_add_signed(offset.into()) < sp);
            general[usize::from(register.0)] =
                self.value(saved, caller_sp, stack).or(self.get(register).filter(|_| is_popped));
        }
        Some(Self {
            at: CodeAddress { value: self.value(step.ip, caller_sp, stack)?, is_return: true },
            general,
        })
    }

    fn interrupted(&self, stack: &CapturedStack) -> Option<Self> {
        let registers = self.get(Register::SP)?.wrapping_add(CONTEXT_REGISTERS);
        let slot = |slot: u64| stack.word(registers.wrapping_add(slot * 8));
        Some(Self {
            at: CodeAddress { value: slot(CONTEXT_IP_SLOT)?, is_return: false },
            general: CONTEXT_SLOTS.map(slot),
        })
    }
}

/// A handler whose method's own frame has not been reached yet.
struct OpenHandler {
    method_start: u64,
    frame_pointer: Option<u64>,
    depth: usize,
}

/// Appends the frames, leaf first. Returns what is wrong with the result, if anything.
pub fn walk(
    registers: &Registers,
    stack: &CapturedStack,
    beyond: &BeyondLeaf,
    code: &mut impl Code,
    frames: &mut Vec<FrameId>,
) -> Option<Loss> {
    let mut state = State {
        at: CodeAddress { value: registers.ip, is_return: false },
        general: registers.general.map(Some),
    };
    let (mut doubt, mut handlers) = (None, Vec::<OpenHandler>::new());
    for _ in 0..MAX_FRAMES {
        let site = code.site(state.at);
        if !site.plausible {
            return Some(Loss::CutNoUnwindInfo);
        }
        let frame_pointer = state.get(Register::BP);
        // A handler runs on top of the code that threw and the runtime's dispatcher, but it is a
        // part of its method, and shares that method's frame pointer.
        let is_own = |handler: &OpenHandler| {
            (handler.method_start, handler.frame_pointer) == (site.method_start, frame_pointer)
        };
        match handlers.iter().position(is_own) {
            Some(index) => {
                frames.truncate(handlers[index].depth);
                handlers.truncate(index + usize::from(site.handler_of.is_some()));
            }
            None => {
                frames.push(site.frame);
                handlers.extend(site.handler_of.map(|method_start| OpenHandler {
                    method_start,
                    frame_pointer,
                    depth: frames.len(),
                }));
            }
        }
        let caller = match site.rule {
            Rule::Root => return doubt,
            Rule::Signal => state.interrupted(stack),
            Rule::Call(step) => state.caller(&step, stack),
            Rule::Unknown => {
                doubt = Some(Loss::Uncertain);
                state.caller(&Step::BY_FRAME_POINTER, stack)
            }
        };
        state = match (caller, beyond) {
            (Some(caller), _) => caller,
            (None, BeyondLeaf::Chain { returns, is_cut }) => {
                let next = link_index(registers, frame_pointer, stack, returns.len());
                let Some(rest) = next.and_then(|index| returns.get(index..)) else {
                    return (!code.starts_thread(state.at))
                        .then_some(if *is_cut { Loss::CutByKernel } else { Loss::CutTooDeep })
                        .or(doubt);
                };
                return follow_chain((state.at, site), rest, *is_cut, code, frames).or(doubt);
            }
            (None, _) if site.rule == Rule::Unknown => return Some(Loss::CutNoUnwindInfo),
            (None, BeyondLeaf::Gap { .. }) => return Some(Loss::CutTooDeep),
            (None, BeyondLeaf::Nothing) => return Some(Loss::CutUnreadableStack),
        };
    }
    Some(Loss::CutTooDeep)
}

/// Which link of the kernel's chain is the one at `frame_pointer`.
fn link_index(
    registers: &Registers,
    frame_pointer: Option<u64>,
    stack: &CapturedStack,
    limit: usize,
) -> Option<usize> {
    let links =
        std::iter::successors(Some(registers.general[usize::from(Register::BP.0)]), |&link| stack.word(link));
    links.take(limit).position(|link| Some(link) == frame_pointer)
}

/// Goes on from `last` along the return addresses that the kernel found.
fn follow_chain(
    mut last: (CodeAddress, Site),
    returns: &[u64],
    is_cut: bool,
    code: &mut impl Code,
    frames: &mut Vec<FrameId>,
) -> Option<Loss> {
    let mut returns = returns.iter().map(|&value| CodeAddress { value, is_return: true });
    loop {
        let (at, site) = last;
        if site.rule == Rule::Root || (site.in_chain != InChain::Linked && code.starts_thread(at)) {
            return None;
        }
        let next = match site.in_chain {
            InChain::Broken => return Some(Loss::CutTooDeep),
            InChain::LinkedPastTier0 => returns.nth(1),
            InChain::Linked | InChain::Skipped => returns.next(),
        };
        last = match next.map(|at| (at, code.site(at))).filter(|(_, site)| site.plausible) {
            Some(next) => next,
            None if code.starts_thread(at) => return None,
            None => return Some(if is_cut { Loss::CutByKernel } else { Loss::CutTooDeep }),
        };
        if site.in_chain == InChain::Skipped {
            frames.push(code.missing_caller());
        }
        frames.push(last.1.frame);
    }
}

//! Frame shapes of native code, from `.eh_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Operation,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};

use super::{Location, Register, Rule, Step, Value};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An `.eh_frame` section. Addresses are the library's own, before relocation.
#[derive(Default)]
pub struct CallFrames {
    section: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's start, size and entry offset, by start.
    functions: Vec<(u64, u32, u32)>,
}

impl CallFrames {
    pub fn new(section: Vec<u8>, address: u64) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let frames = EhFrame::new(&section, LittleEndian);
        let (mut entries, mut functions, mut last_cie) = (frames.entries(&bases), Vec::new(), None);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(entry) = entry else { continue };
            let parsed = entry.parse(|frames, bases, offset| match &last_cie {
                Some((known, cie)) if *known == offset => Ok(Clone::clone(cie)),
                _ => Ok(last_cie.insert((offset, frames.cie_from_offset(bases, offset)?)).1.clone()),
            });
            functions.extend(
                parsed.map(|entry| (entry.initial_address(), entry.len() as u32, entry.offset() as u32)),
            );
        }
        functions.sort_unstable();
        Self { section, bases, functions }
    }

    fn entry(&self, address: u64) -> Option<(Range<u64>, usize)> {
        let index = self.functions.partition_point(|function| function.0 <= address).checked_sub(1)?;
        let (start, size, offset) = self.functions[index];
        (address - start < size.into()).then(|| (start..start.saturating_add(size.into()), offset as usize))
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry(address).map(|(range, _)| range)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let frames = EhFrame::new(&self.section, LittleEndian);
        let offset = EhFrameOffset(self.entry(address)?.1);
        let entry = frames.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        if entry.is_signal_trampoline() {
            return Some(Rule::Signal);
        }
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let operations = |expression: &UnwindExpression<usize>| {
            let operations = expression.get(&frames).ok()?.operations(entry.cie().encoding());
            operations.collect::<Result<Vec<_>, _>>().ok()
        };
        let caller_value = |register: gimli::Register| {
            Some(match row.register(register) {
                None | Some(RegisterRule::SameValue) => Value::Is(location(register, 0)?),
                Some(RegisterRule::Offset(offset)) => Value::AtCallerSp(offset.try_into().ok()?),
                Some(RegisterRule::Register(other)) => Value::Is(location(other, 0)?),
                Some(RegisterRule::Expression(expression)) => match operations(&expression)?[..] {
                    [Operation::RegisterOffset { register, offset, .. }] => {
                        Value::At(location(register, offset)?)
                    }
                    _ => return None,
                },
                Some(_) => return None,
            })
        };
        if row.register(X86_64::RA) == Some(RegisterRule::Undefined) {
            return Some(Rule::Root);
        }
        Some(Rule::Call(Step {
            sp: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Value::Is(location(*register, *offset)?),
                CfaRule::Expression(expression) => computed_caller_sp(&operations(expression)?, address)?,
            },
            ip: caller_value(X86_64::RA)?,
            bp: caller_value(X86_64::RBP).unwrap_or(Value::Lost),
            bx: caller_value(X86_64::RBX).unwrap_or(Value::Lost),
        }))
    }
}

fn location(register: gimli::Register, offset: i64) -> Option<Location> {
    (register.0 < 16).then_some(Location(Register(register.0 as u8), offset.try_into().ok()?))
}

/// The expressions that linkers, compilers and OpenSSL's assembly really emit.
fn computed_caller_sp(operations: &[Operation<Bytes>], address: u64) -> Option<Value> {
    use Operation::{And, Deref, Ge, PlusConstant, RegisterOffset, UnsignedConstant};
    let (&RegisterOffset { register, offset, .. }, rest) = operations.split_first()? else { return None };
    Some(match *rest {
        [] => Value::Is(location(register, offset)?),
        [Deref { .. }] => Value::At(location(register, offset)?),
        [Deref { .. }, PlusConstant { value }] => {
            Value::AtPlus(location(register, offset)?, value.try_into().ok()?)
        }
        // A PLT entry, which pushes a word part of the way through.
        [
            RegisterOffset { .. },
            UnsignedConstant { value: 15 },
            And,
            UnsignedConstant { value: pushed_at },
            Ge,
            ..,
        ] => {
            Value::Is(location(register, offset.checked_add(if address % 16 >= pushed_at { 8 } else { 0 })?)?)
        }
        _ => return None,
    })
}

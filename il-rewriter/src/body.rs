//! A method body whose branches and handlers point to instructions, so that others can be put between.

use crate::opcodes::{Form, Opcode};
use crate::{MALFORMED, Refusal, take};

pub(crate) const TINY: u64 = 2;
pub(crate) const FAT: u64 = 3;
pub(crate) const MORE_SECTIONS: u64 = 0x08;
pub(crate) const INIT_LOCALS: u64 = 0x10;
pub(crate) const CLAUSES: u64 = 0x01;
pub(crate) const FAT_SECTION: u64 = 0x40;
pub(crate) const FILTER: u32 = 1;
pub(crate) const FAULT: u32 = 4;

/// The index of an instruction, or their count for the end of the code.
pub type Label = usize;

/// What an instruction works on.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A number or a token, or 0 if it has none.
    Value(u64),
    /// Where a branch or a `switch` goes.
    Targets(Vec<Label>),
}

/// One instruction.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Instruction {
    pub opcode: Opcode,
    pub operand: Operand,
}

/// When a handler runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    /// When the filter that starts here says so.
    Filter(Label),
    /// A catch, a finally or a fault, with its flags and the token of its type.
    Other(u32, u32),
}

/// A protected block and its handler.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    /// The start and end of the block, then those of the handler.
    pub bounds: [Label; 4],
    /// When that runs.
    pub handler: Handler,
}

/// A decoded method.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    /// The most values that its evaluation stack holds.
    pub max_stack: u16,
    /// The token of the signature of its locals, or 0.
    pub locals: u32,
    /// Whether its locals and `stackalloc`s start as zeroes.
    pub zeroes_locals: bool,
    /// Its code.
    pub instructions: Vec<Instruction>,
    /// The innermost first.
    pub clauses: Vec<Clause>,
}

/// Branches get offsets here, not yet labels.
fn instruction(code: &mut &[u8], code_len: usize) -> Result<Instruction, Refusal> {
    let opcode = match take::<1>(code)? {
        0xFE => Opcode(0xFE00 | take::<1>(code)? as u16),
        first => Opcode(first as u16),
    };
    let long = |code: &mut &[u8]| Ok(take::<4>(code)? as i32 as isize);
    let value = |value| Ok(Instruction { opcode, operand: Operand::Value(value) });
    let jumps: Vec<isize> = match opcode.form().ok_or("it has an instruction that is not known")? {
        Form::Bytes(0) => return value(0),
        Form::Bytes(1) => return value(take::<1>(code)?),
        Form::Bytes(2) => return value(take::<2>(code)?),
        Form::Bytes(4) => return value(take::<4>(code)?),
        Form::Bytes(_) => return value(take::<8>(code)?),
        Form::ShortBranch => vec![take::<1>(code)? as i8 as isize],
        Form::LongBranch => vec![long(code)?],
        Form::Switch => (0..take::<4>(code)?).map(|_| long(code)).collect::<Result<_, Refusal>>()?,
    };
    let targets = jumps.into_iter().map(|jump| (code_len - code.len()).wrapping_add_signed(jump));
    Ok(Instruction { opcode, operand: Operand::Targets(targets.collect()) })
}

fn clauses(
    mut section: &[u8],
    label: impl Fn(u64) -> Result<Label, Refusal>,
) -> Result<Vec<Clause>, Refusal> {
    let (kind, size) = (take::<1>(&mut section)?, take::<3>(&mut section)?);
    if kind & !FAT_SECTION != CLAUSES {
        return Err("it has a section of data that is not known");
    }
    let is_fat = kind & FAT_SECTION != 0;
    let widths = if is_fat { [4; 6] } else { [2, 2, 1, 2, 1, 4] };
    let clause = |_| {
        let mut field = |width| match width {
            1 => take::<1>(&mut section),
            2 => take::<2>(&mut section),
            _ => take::<4>(&mut section),
        };
        let [flags, start, len, handler_start, handler_len, detail] = widths.map(&mut field);
        let [start, handler_start] = [start?, handler_start?];
        Ok(Clause {
            bounds: [
                label(start)?,
                label(start + len?)?,
                label(handler_start)?,
                label(handler_start + handler_len?)?,
            ],
            handler: match flags? as u32 {
                FILTER => Handler::Filter(label(detail?)?),
                flags => Handler::Other(flags, detail? as u32),
            },
        })
    };
    // As the runtime counts them, since some compilers leave the section's own header out of its size.
    (0..if is_fat { size / 24 } else { (size & 0xFF) / 12 }).map(clause).collect()
}

impl Body {
    /// Takes a body from its header on. Also returns the offset of each instruction, and of the end of the code.
    pub fn decode(bytes: &[u8]) -> Result<(Self, Vec<u32>), Refusal> {
        let mut header = bytes;
        let (flags, max_stack, code_len, locals) = match take::<1>(&mut header)? {
            first if first & 3 == TINY => (0, 8, first >> 2, 0),
            first if first & 3 == FAT && take::<1>(&mut header)? >> 4 == 3 => {
                (first, take::<2>(&mut header)?, take::<4>(&mut header)?, take::<4>(&mut header)?)
            }
            _ => return Err(MALFORMED),
        };
        let (code_len, mut instructions, mut offsets) = (code_len as usize, Vec::new(), vec![0]);
        let mut code = header.split_off(..code_len).ok_or(MALFORMED)?;
        while !code.is_empty() {
            instructions.push(instruction(&mut code, code_len)?);
            offsets.push((code_len - code.len()) as u32);
        }
        let label =
            |offset: u64| offsets.binary_search_by_key(&offset, |&own| own.into()).map_err(|_| MALFORMED);
        let count = instructions.len();
        for instruction in &mut instructions {
            if let Operand::Targets(targets) = &mut instruction.operand {
                for target in targets {
                    *target = label(*target as u64).ok().filter(|&label| label < count).ok_or(MALFORMED)?;
                }
            }
        }
        let clauses = match flags & MORE_SECTIONS {
            0 => Vec::new(),
            _ => clauses(header.get(code_len.wrapping_neg() % 4..).ok_or(MALFORMED)?, label)?,
        };
        if clauses.iter().any(|Clause { bounds, .. }| bounds[0] >= bounds[1] || bounds[2] >= bounds[3]) {
            return Err(MALFORMED);
        }
        let (max_stack, locals, zeroes_locals) = (max_stack as u16, locals as u32, flags & INIT_LOCALS != 0);
        Ok((Self { max_stack, locals, zeroes_locals, instructions, clauses }, offsets))
    }
}

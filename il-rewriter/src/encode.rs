//! Writes a body, with the short branches that no longer reach made long.

use crate::body::*;
use crate::opcodes::{Form, Opcode};

/// A method's bytes.
pub struct Encoded {
    /// From its header on.
    pub bytes: Vec<u8>,
    /// The offset in the code of each instruction, and of its end.
    pub offsets: Vec<u32>,
}

fn put(out: &mut Vec<u8>, value: u64, width: usize) {
    out.extend(&value.to_le_bytes()[..width]);
}

fn targets(instruction: &Instruction) -> &[Label] {
    match &instruction.operand {
        Operand::Targets(targets) => targets,
        Operand::Value(_) => &[],
    }
}

fn operand_len(opcode: Opcode, instruction: &Instruction) -> usize {
    match opcode.form() {
        Some(Form::Bytes(len)) => len,
        Some(Form::ShortBranch) => 1,
        Some(Form::Switch) => 4 + 4 * targets(instruction).len(),
        _ => 4,
    }
}

impl Body {
    /// The opcode and the offset of each instruction. Each branch that grows may push another out of reach.
    fn lay_out(&self) -> (Vec<Opcode>, Vec<u32>) {
        let mut opcodes = Vec::from_iter(self.instructions.iter().map(|instruction| instruction.opcode));
        loop {
            let mut offsets = vec![0];
            for (&opcode, instruction) in opcodes.iter().zip(&self.instructions) {
                offsets.push(
                    offsets[offsets.len() - 1] + (opcode.len() + operand_len(opcode, instruction)) as u32,
                );
            }
            let mut has_grown = false;
            for (index, opcode) in
                opcodes.iter_mut().enumerate().filter(|(_, opcode)| opcode.widened() != **opcode)
            {
                let jump =
                    i64::from(offsets[targets(&self.instructions[index])[0]]) - i64::from(offsets[index + 1]);
                if i8::try_from(jump).is_err() {
                    (*opcode, has_grown) = (opcode.widened(), true);
                }
            }
            if !has_grown {
                return (opcodes, offsets);
            }
        }
    }

    fn put_clauses(&self, offsets: &[u32], out: &mut Vec<u8>) {
        let fields = |clause: &Clause| {
            let [start, end, handler_start, handler_end] = clause.bounds.map(|label| offsets[label]);
            let (flags, detail) = match clause.handler {
                Handler::Filter(label) => (FILTER, offsets[label]),
                Handler::Other(flags, token) => (flags, token),
            };
            [flags, start, end - start, handler_start, handler_end - handler_start, detail].map(u64::from)
        };
        let (clauses, small) = (Vec::from_iter(self.clauses.iter().map(fields)), [2, 2, 1, 2, 1, 4]);
        let fits =
            |fields: &[u64; 6]| fields.iter().zip(small).all(|(field, width)| field >> (8 * width) == 0);
        let is_small = clauses.len() <= 20 && clauses.iter().all(fits);
        let (kind, widths) = if is_small { (CLAUSES, small) } else { (CLAUSES | FAT_SECTION, [4; 6]) };
        out.resize(out.len().next_multiple_of(4), 0);
        put(out, kind, 1);
        put(out, (4 + clauses.len() * widths.iter().sum::<usize>()) as u64, 3);
        clauses
            .iter()
            .flat_map(|fields| fields.iter().zip(widths))
            .for_each(|(&field, width)| put(out, field, width));
    }

    /// A body that was decoded and not changed gets the bytes that the C# compiler would give it.
    pub fn encode(&self) -> Encoded {
        let ((opcodes, offsets), mut out) = (self.lay_out(), Vec::new());
        let code_len = u64::from(offsets[opcodes.len()]);
        if code_len < 64
            && (self.max_stack, self.locals) == (8, 0)
            && self.clauses.is_empty()
            && !self.zeroes_locals
        {
            put(&mut out, code_len << 2 | TINY, 1);
        } else {
            let flags = u64::from(!self.clauses.is_empty()) * MORE_SECTIONS
                + u64::from(self.zeroes_locals) * INIT_LOCALS;
            let header = [
                (3 << 12 | flags | FAT, 2),
                (self.max_stack.into(), 2),
                (code_len, 4),
                (self.locals.into(), 4),
            ];
            header.into_iter().for_each(|(value, width)| put(&mut out, value, width));
        }
        for ((opcode, instruction), &next) in opcodes.into_iter().zip(&self.instructions).zip(&offsets[1..]) {
            out.extend(&opcode.0.to_be_bytes()[2 - opcode.len()..]);
            let width = operand_len(opcode, instruction);
            match &instruction.operand {
                Operand::Value(value) => put(&mut out, *value, width),
                Operand::Targets(targets) => {
                    if opcode.form() == Some(Form::Switch) {
                        put(&mut out, targets.len() as u64, 4);
                    }
                    targets.iter().for_each(|&target| {
                        put(&mut out, offsets[target].wrapping_sub(next).into(), width.min(4))
                    });
                }
            }
        }
        if !self.clauses.is_empty() {
            self.put_clauses(&offsets, &mut out);
        }
        Encoded { bytes: out, offsets }
    }
}

//! Puts probes into a method:
//!
//! ```text
//! frame = enter(id);
//! try { BODY, with step(id + 1 + n, frame) before statement n } fault { leave(frame) }
//! leave(frame);
//! return result;
//! ```
//!
//! A tail call cannot be made from a `try`. A method with one gets none, and leaves before each way out.

use crate::body::*;
use crate::opcodes::Opcode;
use crate::signature::{self, INT32, INT64, VOID};
use crate::{MALFORMED, Refusal};

/// A function that is called as a managed one is, and so with no switch to native code.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the module's page shows them")]
pub enum Probe {
    Enter,
    Leave,
    Step,
}

impl Probe {
    fn signature(self) -> &'static [u8] {
        match self {
            Self::Enter => &[0, 1, INT64, INT32],
            Self::Leave => &[0, 1, VOID, INT64],
            Self::Step => &[0, 2, VOID, INT32, INT64],
        }
    }
}

/// What the rewriter needs of the runtime.
pub trait Probes {
    /// Where a probe's code is.
    fn address(&self, probe: Probe) -> u64;
    /// The signature that has this token in the method's module.
    fn signature(&self, token: u32) -> Option<Vec<u8>>;
    /// A token for this signature in that module.
    fn token(&self, signature: &[u8]) -> Option<u32>;
}

/// A method to rewrite.
pub struct Method<'a> {
    /// From its header on.
    pub body: &'a [u8],
    /// Its own.
    pub signature: &'a [u8],
    /// What it passes to the probes.
    pub id: u32,
    /// The offset of each statement to count, in order.
    pub statements: &'a [u32],
}

/// A method with probes.
pub struct Rewritten {
    /// From its header on.
    pub body: Vec<u8>,
    /// The old and the new offset of each instruction, so that stack traces keep their lines.
    pub offsets: Vec<[u32; 2]>,
    /// False if an exception can pass through it without a call of [`Probe::Leave`].
    pub is_guarded: bool,
}

fn plain(opcode: Opcode, value: impl Into<u64>) -> Instruction {
    Instruction { opcode, operand: Operand::Value(value.into()) }
}

/// Builds the new code. Branches and clauses keep their old labels until [`Writer::relabel`].
struct Writer<'a> {
    probes: &'a dyn Probes,
    tokens: [u32; 3],
    frame: u32,
    code: Vec<Instruction>,
    /// For each old label, the first new instruction that stands for it.
    labels: Vec<Label>,
}

impl Writer<'_> {
    fn call(&mut self, probe: Probe, id: Option<u32>) {
        self.code.extend(id.map(|id| plain(Opcode::LDC_I4, id)));
        self.code.extend((!matches!(probe, Probe::Enter)).then(|| plain(Opcode::LDLOC, self.frame)));
        let address = plain(Opcode::LDC_I8, self.probes.address(probe));
        self.code.extend([
            address,
            plain(Opcode::CONV_I, 0u8),
            plain(Opcode::CALLI, self.tokens[probe as usize]),
        ]);
    }

    fn mark(&mut self) {
        self.labels.push(self.code.len());
    }

    fn relabel(&mut self, clauses: &mut [Clause]) {
        let branches = self.code.iter_mut().filter_map(|instruction| match &mut instruction.operand {
            Operand::Targets(targets) => Some(targets),
            Operand::Value(_) => None,
        });
        let handlers = clauses.iter_mut().flat_map(|Clause { bounds, handler }| {
            bounds.iter_mut().chain(if let Handler::Filter(label) = handler { Some(label) } else { None })
        });
        branches.flatten().chain(handlers).for_each(|label| *label = self.labels[*label]);
    }
}

/// The method must have been given no probes before.
pub fn rewrite(method: &Method, probes: &dyn Probes) -> Result<Rewritten, Refusal> {
    const NO_METADATA: Refusal = "its assembly's metadata could not be extended";
    let (mut body, old_offsets) = Body::decode(method.body)?;
    let old = std::mem::take(&mut body.instructions);
    let is_guarded = !old.iter().any(|instruction| [Opcode::TAIL, Opcode::JMP].contains(&instruction.opcode));
    let returned = signature::return_type(method.signature)?.filter(|_| is_guarded);
    let locals =
        if body.locals == 0 { Vec::new() } else { probes.signature(body.locals).ok_or(MALFORMED)? };
    let (locals, frame) =
        signature::with_locals(&locals, &Vec::from_iter([&[INT64][..]].into_iter().chain(returned)))?;
    let [enter, leave, step] = [Probe::Enter, Probe::Leave, Probe::Step]
        .map(|probe| probes.token(probe.signature()).ok_or(NO_METADATA));
    let mut writer =
        Writer { probes, tokens: [enter?, leave?, step?], frame, code: Vec::new(), labels: Vec::new() };
    let (end, epilog) = (old.len(), old.len() + 1);

    writer.call(Probe::Enter, Some(method.id));
    writer.code.push(plain(Opcode::STLOC, frame));
    let mut statements = (method.id + 1..).zip(method.statements).peekable();
    let (mut follows_prefix, mut in_tail_call) = (false, false);
    for (instruction, &offset) in old.into_iter().zip(&old_offsets) {
        writer.mark();
        let opcode = instruction.opcode;
        // The `ret` after a tail call is never reached, and nothing may come between the two.
        let is_bound = follows_prefix || in_tail_call;
        if let Some((id, _)) = statements.next_if(|(_, start)| **start == offset).filter(|_| !is_bound) {
            writer.call(Probe::Step, Some(id));
        }
        match opcode {
            Opcode::RET if is_guarded => {
                writer.code.extend(returned.map(|_| plain(Opcode::STLOC, frame + 1)));
                writer
                    .code
                    .push(Instruction { opcode: Opcode::LEAVE_S, operand: Operand::Targets(vec![epilog]) });
            }
            // A branch to that `ret` still has to leave, so it gets a way out of its own.
            Opcode::RET if in_tail_call => {
                writer.code.push(instruction.clone());
                writer.labels.pop();
                writer.mark();
                writer.call(Probe::Leave, None);
                writer.code.push(instruction);
            }
            Opcode::TAIL if follows_prefix => return Err("it makes a tail call with another prefix first"),
            Opcode::RET | Opcode::TAIL | Opcode::JMP => {
                writer.call(Probe::Leave, None);
                writer.code.push(instruction);
            }
            _ => writer.code.push(instruction),
        }
        (in_tail_call, follows_prefix) =
            (opcode == Opcode::TAIL || (in_tail_call && follows_prefix), opcode.is_prefix());
    }
    if statements.next().is_some() {
        return Err("its PDB does not fit its IL");
    }
    writer.mark();
    if is_guarded {
        writer.call(Probe::Leave, None);
        writer.code.push(plain(Opcode::ENDFAULT, 0u8));
        writer.mark();
        writer.call(Probe::Leave, None);
        writer.code.extend(returned.map(|_| plain(Opcode::LDLOC, frame + 1)));
        writer.code.push(plain(Opcode::RET, 0u8));
        body.clauses.push(Clause { bounds: [0, end, end, epilog], handler: Handler::Other(FAULT, 0) });
    }

    writer.relabel(&mut body.clauses);
    body.locals = probes.token(&locals).ok_or(NO_METADATA)?;
    body.max_stack = body.max_stack.checked_add(3).ok_or(MALFORMED)?;
    let encoded = Body { instructions: writer.code, ..body }.encode();
    let offsets =
        old_offsets[..end].iter().zip(&writer.labels).map(|(&old, &label)| [old, encoded.offsets[label]]);
    Ok(Rewritten { offsets: offsets.collect(), body: encoded.bytes, is_guarded })
}

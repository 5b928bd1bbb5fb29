use proptest::prelude::*;

use crate::*;

struct Fixed;

impl Probes for Fixed {
    fn address(&self, probe: Probe) -> u64 {
        probe as u64
    }

    fn signature(&self, _: u32) -> Option<Vec<u8>> {
        Some(vec![7, 1, 8])
    }

    fn token(&self, _: &[u8]) -> Option<u32> {
        Some(0x1100_0001)
    }
}

/// Numbered constants, short branches and switches that go anywhere, and returns.
fn bodies() -> impl Strategy<Value = Body> {
    prop::collection::vec((0..4, any::<prop::sample::Index>()), 1..120).prop_map(|choices| {
        let instruction = |(index, (kind, target)): (usize, &(i32, prop::sample::Index))| {
            let target = target.index(choices.len());
            let (opcode, operand) = match kind {
                0 => (0x22, Operand::Value(index as u64)),
                1 => (0x2B, Operand::Targets(vec![target])),
                2 => (0x45, Operand::Targets(vec![target, index])),
                _ => (0x2A, Operand::Value(0)),
            };
            Instruction { opcode: Opcode(opcode), operand }
        };
        let instructions = choices.iter().enumerate().map(instruction).collect();
        Body { max_stack: 8, locals: 0, zeroes_locals: false, instructions, clauses: Vec::new() }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_branch_still_reaches_its_statement_s_probe(body in bodies()) {
        let old = body.encode();
        let statements = &old.offsets[..body.instructions.len()];
        let new = rewrite(&Method { body: &old.bytes, signature: &[0, 0, 1], id: 0, statements }, &Fixed).unwrap();
        let (decoded, offsets) = Body::decode(&new.body).unwrap();
        for (instruction, [_, start]) in body.instructions.iter().zip(&new.offsets) {
            let Operand::Targets(before) = &instruction.operand else { continue };
            let after_probe = &decoded.instructions[offsets.binary_search(start).unwrap() + 5];
            let Operand::Targets(after) = &after_probe.operand else { panic!("{after_probe:?}") };
            let ids = after.iter().map(|&label| decoded.instructions[label].operand.clone());
            prop_assert!(ids.eq(before.iter().map(|&label| Operand::Value(label as u64 + 1))));
        }
    }

    #[test]
    fn a_damaged_body_is_refused_or_still_decodes(body in bodies(), at: prop::sample::Index, byte: u8, signature: Vec<u8>) {
        let mut bytes = body.encode().bytes;
        *at.get_mut(&mut bytes) = byte;
        for signature in [&signature[..], &[0, 0, 8]] {
            if let Ok(new) = rewrite(&Method { body: &bytes, signature, id: 0, statements: &[] }, &Fixed) {
                prop_assert!(Body::decode(&new.body).is_ok() || Body::decode(&bytes).unwrap().0.instructions.is_empty());
            }
        }
    }
}

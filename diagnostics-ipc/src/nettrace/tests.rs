use bytes::BufMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::wire::put_terminated_text;

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_block(out: &mut Vec<u8>, type_name: &str, body: &[u8]) {
    out.extend([5, 5, 1, 2, 0, 0, 0, 2, 0, 0, 0]);
    out.put_u32_le(type_name.len() as u32);
    out.extend(type_name.bytes().chain([6]));
    out.put_u32_le(body.len() as u32);
    out.resize(out.len().next_multiple_of(4), 0);
    out.extend(body.iter().chain(&[6]));
}

/// Thread, sequence number, time and payload.
type TestEvent = (u64, u32, u64, Vec<u8>);

fn event_block(kind: u64, events: &[TestEvent]) -> Vec<u8> {
    let mut out = [&[20, 0, 1, 0][..], &[0; 16]].concat();
    let (mut last_sequence, mut last_time) = (0u32, 0u64);
    for &(thread, sequence, time, ref payload) in events {
        out.push(0x8f);
        let sequence_step = sequence.wrapping_sub(last_sequence).wrapping_sub(kind as u32).into();
        for field in
            [kind, sequence_step, thread, 0, thread, 1, time.wrapping_sub(last_time), payload.len() as u64]
        {
            put_varint(&mut out, field);
        }
        out.extend(payload);
        (last_sequence, last_time) = (sequence, time);
    }
    out
}

fn stream(events: &[TestEvent], sequence_point: &[(u64, u32)]) -> Vec<u8> {
    let mut kind = vec![1, 0, 0, 0];
    put_terminated_text(&mut kind, "Provider");
    kind.extend([143, 0, 0, 0].iter().chain(&[0; 22]));
    let mut point = vec![0; 8];
    point.put_u32_le(sequence_point.len() as u32);
    for &(thread, sequence) in sequence_point {
        point.put_u64_le(thread);
        point.put_u32_le(sequence);
    }
    let mut out = PREAMBLE.to_vec();
    put_block(&mut out, "MetadataBlock", &event_block(0, &[(0, 0, 0, kind)]));
    put_block(&mut out, "StackBlock", &[1, 0, 0, 0, 1, 0, 0, 0, 8, 0, 0, 0, 42, 0, 0, 0, 0, 0, 0, 0]);
    put_block(&mut out, "EventBlock", &event_block(1, events));
    put_block(&mut out, "SPBlock", &point);
    out.push(END_OF_STREAM);
    out
}

fn dropped(sequences: &[(u64, u32)], sequence_point: &[(u64, u32)]) -> u64 {
    let events: Vec<_> = sequences.iter().map(|&(thread, sequence)| (thread, sequence, 0, vec![])).collect();
    let mut parser = Parser::default();
    parser.feed(&stream(&events, sequence_point), |_| {}).unwrap();
    parser.dropped_events()
}

#[test]
fn counts_dropped_events() {
    assert_eq!(dropped(&[(1, 1), (2, 1), (1, 2)], &[(1, 2), (2, 1)]), 0);
    assert_eq!(dropped(&[(1, 1), (1, 5), (2, 3)], &[]), 5, "gaps");
    assert_eq!(dropped(&[(1, 1)], &[(1, 10), (2, 2)]), 11, "drops that only a sequence point shows");
    assert_eq!(dropped(&[(1, 1), (1, 2), (1, 1), (1, 2)], &[(1, 1)]), 0, "a reused thread id");
}

#[test]
fn refuses_other_formats_and_huge_blocks() {
    assert_eq!(Parser::default().feed(&[b'x'; 64], |_| {}), Err(Error::UnknownFormat));
    let mut huge = PREAMBLE.to_vec();
    put_block(&mut huge, "EventBlock", &[]);
    huge[PREAMBLE.len() + 29] = 0x7f;
    assert_eq!(Parser::default().feed(&huge, |_| {}), Err(Error::Malformed(32)));
}

fn events() -> impl Strategy<Value = Vec<TestEvent>> {
    prop::collection::vec((0..4u64, any::<u32>(), any::<u64>(), any::<Vec<u8>>()), 0..20)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn events_do_not_depend_on_how_the_stream_is_split(events in events(), piece in 1..200usize) {
        let (mut parser, mut seen) = (Parser::default(), Vec::new());
        for piece in stream(&events, &[]).chunks(piece) {
            parser.feed(piece, |event| {
                assert_eq!((&*event.kind.provider, event.kind.id, event.stack), ("Provider", 143, &[42][..]));
                seen.push((event.thread, event.time, event.payload.to_vec()));
            }).unwrap();
        }
        prop_assert!(parser.ended());
        prop_assert_eq!(seen, Vec::from_iter(events.into_iter().map(|(thread, _, time, payload)| (thread, time, payload))));
    }

    #[test]
    fn damage_never_yields_more_than_was_sent(events in events(), at in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = stream(&events, &[(1, 1)]);
        *at.get_mut(&mut bytes) = byte;
        let mut payload_bytes = 0;
        let _ = Parser::default().feed(&bytes, |event| payload_bytes += event.payload.len());
        prop_assert!(payload_bytes < bytes.len());
    }
}

//! The contents of NetTrace blocks, and the state that carries from one to the next.

use rustc_hash::FxHashMap;

use super::{Event, EventKind};
use crate::wire::Cursor;

const MAX_EVENT_KINDS: usize = 1 << 16;
const MAX_NAMES_LEN: usize = 512;
const MAX_THREADS: usize = 1 << 20;
/// Between two sequence points, which the runtime writes after about 10 MB.
const MAX_STACK_WORDS: usize = 4 << 20;

#[derive(Default)]
pub struct Blocks {
    kinds: FxHashMap<u32, EventKind>,
    /// Ranges of `stack_words`, by stack id.
    stacks: FxHashMap<u32, (usize, usize)>,
    stack_words: Vec<u64>,
    last_sequence: FxHashMap<u64, u32>,
    pub dropped_events: u64,
    pub sorted_until: u64,
    ticks_per_second: u64,
}

/// A compressed header holds only the fields that differ from the event before it.
#[derive(Default)]
struct EventHeader {
    kind: u32,
    sequence: u32,
    capture_thread: u64,
    thread: u64,
    stack: u32,
    time: u64,
    activity: [u8; 16],
    is_sorted: bool,
    payload_len: usize,
}

impl EventHeader {
    fn advance(&mut self, input: &mut Cursor) -> Option<()> {
        let flags = input.u8()?;
        if flags & 1 != 0 {
            self.kind = input.varint()? as u32;
        }
        if flags & 2 != 0 {
            self.sequence = self.sequence.wrapping_add(input.varint()? as u32);
            self.capture_thread = input.varint()?;
            let _cpu = input.varint()?;
        }
        self.sequence = self.sequence.wrapping_add(u32::from(self.kind != 0));
        if flags & 4 != 0 {
            self.thread = input.varint()?;
        }
        if flags & 8 != 0 {
            self.stack = input.varint()? as u32;
        }
        self.time = self.time.wrapping_add(input.varint()?);
        if flags & 0x10 != 0 {
            self.activity = input.guid()?;
        }
        let _related_activity = input.take(if flags & 0x20 != 0 { 16 } else { 0 })?;
        self.is_sorted = flags & 0x40 != 0;
        if flags & 0x80 != 0 {
            self.payload_len = input.varint()? as usize;
        }
        Some(())
    }
}

fn for_each_event(mut block: Cursor, mut visit: impl FnMut(&EventHeader, &[u8]) -> Option<()>) -> Option<()> {
    let (header_len, flags) = (usize::from(block.u16()?), block.u16()?);
    block.take(header_len.checked_sub(4)?)?;
    // No runtime with a diagnostics port writes uncompressed headers.
    let is_compressed = flags & 1 != 0;
    is_compressed.then_some(())?;
    let mut header = EventHeader::default();
    while !block.0.is_empty() {
        header.advance(&mut block)?;
        visit(&header, block.take(header.payload_len)?)?;
    }
    Some(())
}

impl Blocks {
    /// Returns `None` if the block is malformed. Blocks of an unknown type are skipped.
    pub fn parse(&mut self, type_name: &[u8], body: Cursor, on_event: &mut impl FnMut(Event)) -> Option<()> {
        match type_name {
            b"MetadataBlock" => for_each_event(body, |_, payload| self.add_kind(Cursor(payload))),
            b"EventBlock" => for_each_event(body, |header, payload| {
                self.advance_sequence(header.capture_thread, header.sequence, 1)?;
                let (start, end) = self.stacks.get(&header.stack).copied().unwrap_or_default();
                let (kind, stack) = (self.kinds.get(&header.kind)?, &self.stack_words[start..end]);
                let &EventHeader { time, thread, activity, .. } = header;
                let time = match self.ticks_per_second {
                    0 | 1_000_000_000 => time,
                    rate => (u128::from(time) * 1_000_000_000 / u128::from(rate)) as u64,
                };
                if header.is_sorted {
                    self.sorted_until = self.sorted_until.max(time);
                }
                on_event(Event { kind, time, thread, activity, stack, payload });
                Some(())
            }),
            b"Trace" => Cursor(body.0.get(24..)?).u64().map(|frequency| self.ticks_per_second = frequency),
            b"StackBlock" => self.add_stacks(body),
            b"SPBlock" => self.pass_sequence_point(body),
            _ => Some(()),
        }
    }

    fn add_kind(&mut self, mut payload: Cursor) -> Option<()> {
        let (number, provider, id) = (payload.u32()?, payload.terminated_text()?, payload.u32()?);
        let (name, _keywords, version) = (payload.terminated_text()?, payload.u64()?, payload.u32()?);
        (self.kinds.len() < MAX_EVENT_KINDS && provider.len() + name.len() <= MAX_NAMES_LEN).then(|| {
            self.kinds.insert(number, EventKind { provider, id, name, version });
        })
    }

    fn add_stacks(&mut self, mut block: Cursor) -> Option<()> {
        let (first_id, count) = (block.u32()?, block.u32()?);
        for id in first_id..first_id.checked_add(count)? {
            let len = block.u32()? as usize;
            let start = self.stack_words.len();
            self.stack_words
                .extend(block.take(len)?.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
            self.stacks.insert(id, (start, self.stack_words.len()));
        }
        (self.stack_words.len() + self.stacks.len() <= MAX_STACK_WORDS).then_some(())
    }

    /// A sequence point lists each live thread's last number, which shows drops that no event followed.
    fn pass_sequence_point(&mut self, mut block: Cursor) -> Option<()> {
        let (_time, count) = (block.u64()?, block.u32()?);
        for _ in 0..count {
            self.advance_sequence(block.u64()?, block.u32()?, 0)?;
        }
        self.stacks.clear();
        self.stack_words.clear();
        Some(())
    }

    fn advance_sequence(&mut self, thread: u64, sequence: u32, expected_step: u32) -> Option<()> {
        let last = self.last_sequence.entry(thread).or_default();
        let step = sequence.wrapping_sub(*last);
        if step.cast_signed() > 0 {
            self.dropped_events += u64::from(step - expected_step);
            *last = sequence;
        } else if expected_step == 1 {
            // A new thread was given an old one's id, and counts from 1.
            self.dropped_events += u64::from(sequence.saturating_sub(1));
            *last = sequence;
        }
        (self.last_sequence.len() <= MAX_THREADS).then_some(())
    }
}

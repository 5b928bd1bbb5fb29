//! Garbage collections, and the pauses that belong to each.

use std::collections::VecDeque;
use std::io::Write;

use clrscope_snapshot::EventKind;
use rustc_hash::FxHashMap;

use super::output::{Origin, Output};

/// By the runtime's number for each.
const REASONS: [&str; 11] = [
    "allocation",
    "induced",
    "low memory",
    "empty",
    "large allocation",
    "out of space",
    "out of large object space",
    "induced, not forced",
    "stress",
    "induced by low memory",
    "induced, compacting",
];
const REMEMBERED_PAUSES: usize = 1 << 14;
/// A background collection, and one inside it. More can be open only if events were lost.
const MAX_OPEN: usize = 4;

pub struct Collection {
    origin: Origin,
    number: u32,
    generation: u32,
    reason: u32,
    is_background: bool,
    end: Option<u64>,
    paused_ns: u64,
    sizes: Option<[u64; 5]>,
}

#[derive(Default)]
pub struct Collections {
    /// Oldest first.
    open: Vec<Collection>,
    last_ended: u32,
    /// When each thread asked for a pause. One may ask while another's goes on.
    requests: FxHashMap<u32, u64>,
    pauses: VecDeque<(u64, u64)>,
}

impl Collections {
    pub fn start(&mut self, origin: Origin, number: u32, generation: u32, reason: u32, is_background: bool) {
        self.open.drain(..self.open.len().saturating_sub(MAX_OPEN));
        self.open.push(Collection {
            origin,
            number,
            generation,
            reason,
            is_background,
            end: None,
            paused_ns: 0,
            sizes: None,
        });
    }

    pub fn end(&mut self, number: u32, time: u64) {
        self.last_ended = number;
        self.open.iter_mut().filter(|open| open.number == number).for_each(|open| open.end = Some(time));
    }

    pub fn set_sizes(&mut self, sizes: [u64; 5], output: &mut Output<impl Write>) {
        self.open
            .iter_mut()
            .filter(|open| open.number == self.last_ended)
            .for_each(|open| open.sizes = Some(sizes));
        // A blocking collection's pause is not over yet.
        let is_done = |open: &mut Collection| open.is_background && open.sizes.is_some();
        self.open.extract_if(.., is_done).for_each(|done| done.write(0, output));
    }

    pub fn suspend(&mut self, origin: Origin) {
        self.requests.insert(origin.thread, origin.time);
    }

    pub fn restart(&mut self, origin: Origin, output: &mut Output<impl Write>) {
        let Some(requested) = self.requests.remove(&origin.thread) else { return };
        let (start, end) = (requested.max(self.pauses.back().map_or(0, |pause| pause.1)), origin.time);
        self.pauses.drain(..self.pauses.len().saturating_sub(REMEMBERED_PAUSES));
        self.pauses.push_back((start, end));
        let cause = self.open.last_mut().map(|cause| {
            cause.paused_ns += end.saturating_sub(start);
            cause.generation
        });
        output.write(EventKind::GcPause, Origin { time: start, ..origin }, end, "", |event, _| {
            event.code = cause.unwrap_or(2)
        });
        self.open
            .extract_if(.., |open| open.end.is_some() && !open.is_background)
            .for_each(|done| done.write(0, output));
    }

    /// How much of a span of time lies in pauses.
    pub fn paused_ns(&self, start: u64, end: u64) -> u64 {
        let over = self.pauses.range(self.pauses.partition_point(|pause| pause.1 < start)..);
        let going_on = self.requests.values().min().map(|&requested| (requested, end));
        let pauses = over.copied().take_while(|pause| pause.0 < end).chain(going_on);
        pauses.map(|pause| pause.1.min(end).saturating_sub(pause.0.max(start))).sum()
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) {
        for (thread, _) in self.requests.clone() {
            self.restart(Origin { time: end, thread, context: 0, stack: None }, output);
        }
        self.open.drain(..).for_each(|open| open.write(end, output));
    }
}

impl Collection {
    fn write(self, recording_end: u64, output: &mut Output<impl Write>) {
        let reason = REASONS.get(self.reason as usize).unwrap_or(&"tuning");
        output.write(
            EventKind::Gc,
            self.origin,
            self.end.unwrap_or(recording_end),
            reason,
            |event, writer| {
                event.tag = writer.text(if self.is_background { "background" } else { "blocking" });
                (event.code, event.amount, event.unfinished) =
                    (self.generation, self.paused_ns, self.end.is_none());
                event.sizes.extend(self.sizes.iter().flatten());
            },
        );
    }
}

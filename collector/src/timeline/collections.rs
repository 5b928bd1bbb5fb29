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
    /// The pause that goes on. A background collection's first is ended by another thread than began it.
    pause: Option<Origin>,
    /// The thread that is ending it. It reports that late, perhaps when the next pause has begun.
    restarter: Option<u32>,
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
        // The runtime may do a background collection inside its first pause after all.
        if self.pause.is_none() {
            self.write_finished(output);
        }
    }

    fn write_finished(&mut self, output: &mut Output<impl Write>) {
        self.open.extract_if(.., |open| open.sizes.is_some()).for_each(|done| done.write(0, output));
    }

    pub fn request_pause(&mut self, origin: Origin) {
        self.requests.insert(origin.thread, origin.time);
    }

    /// A thread has stopped all others, for the collector or for something else.
    pub fn suspended(&mut self, origin: Origin, output: &mut Output<impl Write>) {
        let requested = self.requests.remove(&origin.thread);
        self.end_pause(origin.time, output);
        let last_end = self.pauses.back().map_or(0, |pause| pause.1);
        self.pause = requested.map(|requested| Origin { time: requested.max(last_end), ..origin });
    }

    pub fn restarting(&mut self, origin: Origin) {
        self.restarter = Some(origin.thread);
    }

    pub fn restarted(&mut self, origin: Origin, output: &mut Output<impl Write>) {
        if self.restarter == Some(origin.thread) {
            self.end_pause(origin.time, output);
        }
    }

    fn end_pause(&mut self, end: u64, output: &mut Output<impl Write>) {
        self.restarter = None;
        let Some(origin @ Origin { time: start, .. }) = self.pause.take() else { return };
        self.pauses.drain(..self.pauses.len().saturating_sub(REMEMBERED_PAUSES));
        self.pauses.push_back((start, end));
        let cause = self.open.last_mut().map(|cause| {
            cause.paused_ns += end.saturating_sub(start);
            cause.generation
        });
        output.write(EventKind::GcPause, origin, end, "", |event, _| event.code = cause.unwrap_or(2));
        self.write_finished(output);
    }

    /// How much of a span of time lies in pauses.
    pub fn paused_ns(&self, start: u64, end: u64) -> u64 {
        let over = self.pauses.range(self.pauses.partition_point(|pause| pause.1 < start)..);
        let going_on = self.pause.map(|pause| (pause.time, end));
        let pauses = over.copied().take_while(|pause| pause.0 < end).chain(going_on);
        pauses.map(|pause| pause.1.min(end).saturating_sub(pause.0.max(start))).sum()
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) {
        self.end_pause(end, output);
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
                let ran_beside_program = self.is_background && self.paused_ns < event.duration_ns;
                event.tag = writer.text(if ran_beside_program { "background" } else { "blocking" });
                (event.code, event.amount, event.unfinished) =
                    (self.generation, self.paused_ns, self.end.is_none());
                event.sizes.extend(self.sizes.iter().flatten());
            },
        );
    }
}

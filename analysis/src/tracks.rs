//! A stretch of time cut into columns, for drawing.

use std::ops::Range;

use clrscope_snapshot::{Event, EventKind, Sample, ThreadState};
use rayon::prelude::*;
use serde::Serialize;

use crate::activity::{ACTIVITIES, Activity};
use crate::selection::Selection;
use crate::snapshot::Snapshot;

/// Equal parts of a stretch of time.
#[derive(Clone, Copy)]
pub struct Columns {
    start_ns: f64,
    width_ns: f64,
    count: usize,
}

/// One thread, with a letter for each column.
#[derive(Serialize)]
pub struct ThreadTrack {
    /// `a` plus the number of the activity that took most of the column, or a space for none.
    pub activities: String,
    /// How much of the column the thread ran for, from `0` to `9`.
    pub running: String,
}

impl Columns {
    /// Takes microseconds.
    pub fn new(time: Range<f64>, count: usize) -> Self {
        let count = count.clamp(1, 8192);
        Self {
            start_ns: time.start.max(0.0) * 1e3,
            width_ns: ((time.end - time.start) * 1e3 / count as f64).max(1.0),
            count,
        }
    }

    fn time_us(self) -> Range<u64> {
        (self.start_ns / 1e3) as u64
            ..((self.start_ns + self.width_ns * self.count as f64) / 1e3).ceil() as u64
    }

    /// Passes on each column that a span touches, with the share of the column that it covers.
    fn spread(self, start_us: u64, duration_ns: u64, mut visit: impl FnMut(usize, f32)) {
        let start = (start_us as f64 * 1e3 - self.start_ns) / self.width_ns;
        let end = (start + duration_ns as f64 / self.width_ns).min(self.count as f64);
        let mut column = start as usize;
        while (column as f64) < end {
            visit(column, (end.min(column as f64 + 1.0) - start.max(column as f64)) as f32);
            column += 1;
        }
    }

    fn samples<'a>(self, selection: &'a Selection, thread: usize) -> impl Iterator<Item = &'a Sample> {
        selection
            .snapshot
            .samples_in(thread, &self.time_us())
            .iter()
            .filter(|sample| selection.keeps_sample(sample))
    }

    /// What a thread did in each column. The selected time and states play no part.
    pub fn thread(self, selection: &Selection, thread: usize) -> ThreadTrack {
        let mut shares = vec![[0f32; ACTIVITIES]; self.count];
        for sample in self.samples(selection, thread) {
            self.spread(sample.time_us, sample.weight_ns, |column, share| {
                shares[column][Activity::of(sample) as usize] += share
            });
        }
        let main_activity = |shares: &[f32; ACTIVITIES]| {
            let (number, share) =
                (b'a'..).zip(shares).max_by(|left, right| left.1.total_cmp(right.1)).unwrap_or((b' ', &0.0));
            char::from(if *share > 0.0 { number } else { b' ' })
        };
        let running = |shares: &[f32; ACTIVITIES]| {
            char::from(b'0' + (shares[Activity::Running as usize] * 9.0).ceil().min(9.0) as u8)
        };
        ThreadTrack {
            activities: shares.iter().map(main_activity).collect(),
            running: shares.iter().map(running).collect(),
        }
    }

    /// How many CPUs were in use in each column.
    pub fn cpu(self, selection: &Selection) -> Vec<f32> {
        let add_thread = |mut cores: Vec<f32>, thread| {
            for sample in
                self.samples(selection, thread).filter(|sample| sample.state == ThreadState::Running)
            {
                self.spread(sample.time_us, sample.weight_ns, |column, share| cores[column] += share);
            }
            cores
        };
        let parts = selection.selected_threads().into_par_iter().fold(|| vec![0.0; self.count], add_thread);
        parts.reduce(
            || vec![0.0; self.count],
            |left, right| left.iter().zip(right).map(|(left, right)| left + right).collect(),
        )
    }

    /// How many of these events were going on in each column, on average.
    pub fn load<'a>(self, events: impl Iterator<Item = &'a Event>) -> Vec<f32> {
        let mut load = vec![0.0; self.count];
        events.for_each(|event| {
            self.spread(event.time_us, event.duration_ns, |column, share| load[column] += share)
        });
        load
    }

    /// The bytes that the last collection before each column's end left in the heap of each process, added up.
    pub fn heap(self, snapshot: &Snapshot) -> Vec<u64> {
        let mut collections =
            snapshot.events(EventKind::Gc).iter().filter(|event| !event.sizes.is_empty()).peekable();
        let mut heaps = rustc_hash::FxHashMap::default();
        let at_end_of = |column: usize| {
            let end_us = ((self.start_ns + self.width_ns * (column + 1) as f64) / 1e3) as u64;
            while let Some(event) = collections.next_if(|event| event.time_us < end_us) {
                let process = snapshot.tables.threads[event.thread as usize].process;
                heaps.insert(process, event.sizes.iter().copied().fold(0, u64::saturating_add));
            }
            heaps.values().copied().fold(0, u64::saturating_add)
        };
        (0..self.count).map(at_end_of).collect()
    }
}

impl Snapshot {
    /// What a thread was doing within `slack_us` of a time. A long wait is written in parts, which this joins.
    pub fn sample_at(&self, thread: usize, time_us: u64, slack_us: u64) -> Option<Sample> {
        let window = time_us.saturating_sub(slack_us)..time_us.saturating_add(slack_us).saturating_add(1);
        let overlap = |sample: &&Sample| {
            window.end.min(sample.end_us()).saturating_sub(window.start.max(sample.time_us))
        };
        let mut whole = *self
            .samples_in(thread, &window)
            .iter()
            .filter(|sample| overlap(sample) > 0)
            .max_by_key(overlap)?;
        let samples = &self.samples[thread];
        let (before, after) =
            samples.split_at(samples.partition_point(|sample| sample.time_us < whole.time_us));
        let continues = |first: &Sample, second: &Sample| {
            let is_same =
                (first.stack, first.state, first.reason) == (second.stack, second.state, second.reason);
            is_same
                && first.state != ThreadState::Running
                && first.waker.is_none()
                && first.end_us().abs_diff(second.time_us) <= 2
        };
        for earlier in before.iter().rev().take_while(|earlier| earlier.state != ThreadState::Running) {
            if !continues(earlier, &whole) {
                break;
            }
            (whole.time_us, whole.weight_ns) = (earlier.time_us, whole.weight_ns + earlier.weight_ns);
        }
        for later in after {
            if later.time_us > whole.end_us().saturating_add(10) {
                break;
            }
            let last_part = Sample { time_us: whole.end_us(), weight_ns: 0, ..whole };
            if continues(&last_part, later) {
                (whole.weight_ns, whole.waker) = ((later.end_us() - whole.time_us) * 1000, later.waker);
            }
        }
        Some(whole)
    }

    /// The last that was seen of a thread before a time.
    pub fn sample_before(&self, thread: usize, time_us: u64) -> Option<&Sample> {
        let earlier =
            &self.samples[thread][..self.samples[thread].partition_point(|sample| sample.time_us < time_us)];
        earlier
            .iter()
            .rev()
            .take(20)
            .find(|sample| self.user_method(sample.stack).is_some())
            .or(earlier.last())
    }
}

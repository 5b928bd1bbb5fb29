//! Adds up the samples of a selection, which may be millions.

use std::sync::atomic::{AtomicUsize, Ordering};

use clrscope_snapshot::{Sample, StackId, ThreadId, ThreadState, WaitReason};
use rayon::prelude::*;

use crate::filter::Filters;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

/// Running, ready, and each reason to wait.
const SORTS: usize = 12;

/// Some samples, added up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub count: u64,
    pub weight: u64,
}

impl Sum {
    pub fn add(&mut self, other: Self) {
        (self.count, self.weight) = (self.count + other.count, self.weight + other.weight);
    }
}

impl Snapshot {
    /// One sample for each stack and activity of the whole recording, with how many it stands for.
    /// `None` where that would save little.
    fn merged_samples(&self) -> Option<&[(Sample, u64)]> {
        let slots = self.tables.stacks.len() * SORTS;
        let merge = || {
            let sort = |sample: &Sample| {
                sample.state as usize
                    + usize::from(sample.state == ThreadState::Waiting) * sample.reason as usize
            };
            let sums = Selection::new(self, &Filters::default())
                .ok()?
                .sum_by(slots, |sample| (sample.stack.index() * SORTS + sort(sample), true));
            let merged = sums.into_iter().enumerate().filter(|(_, sum)| sum.count > 0).map(|(slot, sum)| {
                let (stack, sort) = (StackId((slot / SORTS) as u32), (slot % SORTS) as i32);
                let (state, reason) =
                    (ThreadState::try_from(sort.min(2)).ok()?, WaitReason::try_from((sort - 2).max(0)).ok()?);
                Some((
                    Sample { state, reason, ..Sample::running(0, ThreadId(0), stack, sum.weight) },
                    sum.count,
                ))
            });
            merged.collect()
        };
        let is_worth_it = self.samples.iter().map(Vec::len).sum::<usize>() > 2 * slots;
        (is_worth_it && self.tables.info.lead_in_us == 0)
            .then(|| self.merged.get_or_init(merge).as_deref())?
    }
}

impl Selection<'_> {
    /// The same as [`Selection::sum_by`], for a `slot` that looks only at the stack and the activity.
    pub(crate) fn sum_by_stack(
        &self,
        len: usize,
        slot: impl Fn(&Sample) -> (usize, bool) + Sync,
    ) -> Vec<Sum> {
        let is_whole = self.time == (0..u64::MAX)
            && self.contexts.is_none()
            && self.regions.is_none()
            && !self.threads.contains(&false);
        let Some(merged) = is_whole.then(|| self.snapshot.merged_samples()).flatten() else {
            return self.sum_by(len, slot);
        };
        let mut sums = vec![Sum::default(); len];
        for &(ref sample, count) in
            merged.iter().filter(|(sample, _)| self.keeps_sample(sample) && slot(sample).1)
        {
            sums[slot(sample).0].add(Sum { count, weight: sample.weight_ns });
        }
        sums
    }

    /// Adds up samples in `len` sums, on several CPUs if there are many. `slot` gives a sample's sum,
    /// and whether it counts at all.
    pub(crate) fn sum_by(&self, len: usize, slot: impl Fn(&Sample) -> (usize, bool) + Sync) -> Vec<Sum> {
        const SAMPLES_FOR_A_CPU: usize = 500_000;
        const MAX_CPUS: usize = 8;
        let (threads, next) = (self.selected_threads(), AtomicUsize::new(0));
        let work = |_| {
            let mut sums = vec![Sum::default(); len];
            while let Some(&thread) = threads.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.weigh_samples(thread, |sample, weight| {
                    let (slot, counts) = slot(sample);
                    let weight = weight * u64::from(counts);
                    sums[slot].add(Sum { count: u64::from(weight > 0), weight });
                });
            }
            sums
        };
        let merge = |mut left: Vec<Sum>, right: Vec<Sum>| {
            left.iter_mut().zip(right).for_each(|(left, right)| left.add(right));
            left
        };
        match threads.iter().map(|&thread| self.snapshot.samples[thread].len()).sum::<usize>()
            / SAMPLES_FOR_A_CPU
        {
            0 => work(0),
            parts => (0..(parts + 1).min(MAX_CPUS).min(rayon::current_num_threads()))
                .into_par_iter()
                .map(work)
                .reduce_with(merge)
                .unwrap_or_default(),
        }
    }
}

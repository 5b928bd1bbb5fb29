//! A selection reduced to a weight for each stack.

use clrscope_snapshot::StackId;

use crate::activity::Activity;
use crate::measure::Measure;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

/// The samples or events of one stack.
#[derive(Clone, Copy)]
pub struct Weighted {
    /// The stack.
    pub stack: StackId,
    /// How many there were.
    pub samples: u64,
    /// What they stand for, in the measure's unit.
    pub weight: u64,
}

/// The stacks of a snapshot that pass some filters, by one measure.
pub struct Profile<'a> {
    /// The snapshot.
    pub snapshot: &'a Snapshot,
    /// What the weights are.
    pub measure: Measure,
    /// In order of their rows.
    pub stacks: Vec<Weighted>,
}

impl<'a> Profile<'a> {
    /// Weighs a selection.
    pub fn new(selection: &Selection<'a>, measure: Measure) -> Self {
        let snapshot = selection.snapshot;
        let mut sums = vec![(0, 0); snapshot.tables.stacks.len()];
        let mut add = |stack: usize, count: u64, weight: u64| {
            sums[stack] = (sums[stack].0 + count, sums[stack].1 + weight)
        };
        match measure.event_kind() {
            Some(kind) => {
                for event in selection.events(kind) {
                    let weight = measure
                        .amount_of(event)
                        .unwrap_or_else(|| selection.overlap(event.time_us, event.duration_ns));
                    event.stack.into_iter().for_each(|stack| add(stack as usize, 1, weight));
                }
            }
            None => selection.for_each_sample(|row, sample, weight| {
                let activity = Activity::of(sample);
                if selection.shows(activity) && (measure == Measure::Wall || activity == Activity::Running) {
                    add(sample.stack.index(), *snapshot.counts.get(row).unwrap_or(&1), weight);
                }
            }),
        }
        let weighted =
            (0..).zip(sums).map(|(row, (samples, weight))| Weighted { stack: StackId(row), samples, weight });
        Self { snapshot, measure, stacks: weighted.filter(|weighted| weighted.weight > 0).collect() }
    }

    /// The weight of all stacks.
    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|weighted| weighted.weight).sum()
    }
}

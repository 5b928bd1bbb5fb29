//! A selection reduced to a weight for each stack.

use clrscope_snapshot::StackId;

use crate::measure::{Measure, Unit};
use crate::selection::Selection;
use crate::snapshot::{Detail, Snapshot};
use crate::sums::Sum;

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
    /// What they are in.
    pub unit: Unit,
    /// In order of their rows.
    pub stacks: Vec<Weighted>,
    /// The nanoseconds of awaits, if they were asked for.
    pub awaits: Vec<Weighted>,
    /// How often the leaf of each stack was called, where that was counted.
    pub calls: Vec<Weighted>,
    /// Likewise for the stacks that end in a statement.
    pub hits: Vec<Weighted>,
}

/// The calls and the hits.
fn counts(selection: &Selection) -> (Vec<Weighted>, Vec<Weighted>) {
    let tables = &selection.snapshot.tables;
    let mut counts = vec![0; if tables.info.counts_calls { tables.stacks.len() } else { 0 }];
    selection.calls().for_each(|calls| {
        counts.get_mut(calls.stack.index()).into_iter().for_each(|count| *count += calls.count)
    });
    let counted = (0..)
        .map(StackId)
        .zip(counts)
        .filter(|(_, count)| *count > 0)
        .map(|(stack, weight)| Weighted { stack, samples: weight, weight });
    counted.partition(|weighted| {
        tables.frames[tables.stacks[weighted.stack.index()].frame.index()].il_offset.is_none()
    })
}

impl<'a> Profile<'a> {
    /// Weighs a selection.
    pub fn new(selection: &Selection<'a>, measure: Measure) -> Self {
        let (snapshot, stacks) = (selection.snapshot, selection.snapshot.tables.stacks.len());
        let mut sums = match measure.event_kind() {
            Some(_) => vec![Sum::default(); stacks],
            None => selection
                .sum_by_stack(stacks, |sample| (sample.stack.index(), selection.counts(sample, measure))),
        };
        selection
            .weighted_events(measure)
            .for_each(|(_, stack, weight)| sums[stack.index()].add(Sum { count: 1, weight }));
        let weighted = (0..).map(StackId).zip(sums).filter(|(_, sum)| sum.weight > 0).map(
            |(stack, Sum { count, weight })| {
                let samples = if snapshot.detail == Detail::Totals {
                    *snapshot.running_counts.get(&stack).unwrap_or(&count)
                } else {
                    count
                };
                Weighted { stack, samples, weight }
            },
        );
        let (calls, hits) = counts(selection);
        Self {
            snapshot,
            measure,
            unit: measure.unit_in(&snapshot.tables),
            stacks: if measure == Measure::Calls { calls.clone() } else { weighted.collect() },
            calls,
            hits,
            awaits: Vec::new(),
        }
    }

    /// Adds the selection's awaits, which a tree then shows beside the time of their async methods.
    pub fn with_awaits(self, selection: &Selection) -> Self {
        let is_wanted = self.measure.event_kind().is_none()
            && !self.snapshot.events(clrscope_snapshot::EventKind::Await).is_empty();
        if is_wanted { Self { awaits: Profile::new(selection, Measure::Await).stacks, ..self } } else { self }
    }

    /// The weight of all stacks.
    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|weighted| weighted.weight).sum()
    }
}

//! The usual causes of slowness, each with its cost and its evidence. `docs/findings.md` gives the thresholds.

mod blocking;
mod calls;
mod runtime;

use clrscope_snapshot::{Sample, StackId};
use serde::Serialize;

use crate::measure::{Measure, Unit};
use crate::selection::Selection;

/// One cause.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// A fixed name for its kind.
    pub kind: &'static str,
    /// For people.
    pub title: &'static str,
    /// The milliseconds that it cost, added up over threads or requests.
    pub cost: f64,
    /// What shows it.
    pub evidence: String,
    /// The application's method that is behind it.
    pub method: Option<String>,
    /// What to do.
    pub advice: &'static str,
    /// The view that shows it.
    pub view: &'static str,
    /// The filters for that view, as the command line and the viewer name them.
    pub filters: Vec<(&'static str, String)>,
}

fn time(ns: u64) -> String {
    Unit::Time.text(ns)
}

fn from_ms(ms: f64) -> String {
    time((ms * 1e6) as u64)
}

/// Weights by stack.
struct Weights(Vec<u64>);

impl Weights {
    fn of_samples(selection: &Selection, keep: impl Fn(&Sample) -> bool + Sync) -> Self {
        let sums = selection
            .sum_by(selection.snapshot.tables.stacks.len(), |sample| (sample.stack.index(), keep(sample)));
        Self(sums.into_iter().map(|sum| sum.weight).collect())
    }

    fn of_measure(selection: &Selection, measure: Measure) -> Self {
        let mut weights = vec![0; selection.snapshot.tables.stacks.len()];
        crate::Profile::new(selection, measure)
            .stacks
            .iter()
            .for_each(|weighted| weights[weighted.stack.index()] = weighted.weight);
        Self(weights)
    }

    fn within(&self, stacks: &[bool]) -> Self {
        Self(self.0.iter().zip(stacks).map(|(weight, &is_kept)| if is_kept { *weight } else { 0 }).collect())
    }

    fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The application's method that has the most of it.
    fn culprit(&self, selection: &Selection) -> Option<String> {
        let snapshot = selection.snapshot;
        let weights = (0..).zip(&self.0).filter(|(_, weight)| **weight > 0);
        let method = crate::events::heaviest(
            weights.filter_map(|(row, &weight)| Some((snapshot.user_method(StackId(row))?, weight))),
        )?;
        Some(snapshot.methods[method].name.clone())
    }
}

/// The findings in a selection, the costliest first.
pub fn findings(selection: &Selection, ui_thread: Option<&str>) -> Vec<Finding> {
    if Measure::Cpu.unit_in(&selection.snapshot.tables) != Unit::Time
        || selection.snapshot.tables.info.counts_calls
    {
        return Vec::new();
    }
    let cpu = Weights::of_measure(selection, Measure::Cpu);
    let single = [
        blocking::sync_over_async(selection),
        blocking::starvation(selection),
        blocking::freeze(selection, ui_thread),
        runtime::gc_pressure(selection, &cpu),
        runtime::exception_storm(selection, &cpu),
        runtime::throttling(selection, &cpu),
        runtime::debug_build(selection, &cpu),
    ];
    let mut findings = Vec::from_iter(
        single
            .into_iter()
            .flatten()
            .chain(blocking::contended_locks(selection))
            .chain(calls::repeated(selection)),
    );
    findings.sort_by(|left, right| right.cost.total_cmp(&left.cost));
    findings
}

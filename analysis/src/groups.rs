//! The weight of each process, container, pod or unit.

use clrscope_snapshot::Process;
use rustc_hash::FxHashMap;

use crate::measure::Measure;
use crate::methods::printable;
use crate::selection::Selection;

named! {
    /// What to group processes by. Each is also the name of a filter.
    pub enum Grouping {
        /// Each process
        Process = "process",
        /// Each container
        Container = "container",
        /// Each pod
        Pod = "pod",
        /// Each systemd unit
        Unit = "unit",
    }
}

/// The processes that have one container, pod or unit, or none.
pub struct ProcessGroup {
    /// The value of the filter that keeps it. Empty for the processes that have none.
    pub key: String,
    /// That, with what else tells a reader which it is.
    pub label: String,
    /// In the measure's unit.
    pub weight: u64,
}

impl Grouping {
    fn key(self, process: &Process) -> String {
        match self {
            Self::Process => process.pid.to_string(),
            Self::Container => process.short_container().to_owned(),
            Self::Pod => process.pod().to_owned(),
            Self::Unit => process.unit.clone(),
        }
    }

    /// Takes the heaviest of the group's processes.
    fn label(self, key: &str, process: &Process) -> String {
        let places = [process.pod(), process.short_container(), &process.unit];
        match (self, places.into_iter().find(|place| !place.is_empty())) {
            (Self::Process, Some(place)) => format!("{} ({key}) in {place}", process.name),
            (Self::Process, None) => format!("{} ({key})", process.name),
            _ if key.is_empty() => "[none]".to_owned(),
            (Self::Container, _) => format!("{key} ({})", process.name),
            _ => key.to_owned(),
        }
    }
}

/// The weight of each process in a selection, the heaviest first.
pub struct ProcessWeights<'a>(Vec<(&'a Process, u64)>);

impl<'a> ProcessWeights<'a> {
    /// Adds them up.
    pub fn new(selection: &Selection<'a>, measure: Measure) -> Self {
        let tables = &selection.snapshot.tables;
        let process_of = |thread: usize| tables.threads[thread].process as usize;
        let sums = selection.sum_by(tables.processes.len(), |sample| {
            (process_of(sample.thread.index()), selection.counts(sample, measure))
        });
        let mut weights =
            Vec::from_iter(tables.processes.iter().zip(sums).map(|(process, sum)| (process, sum.weight)));
        selection
            .weighted_events(measure)
            .for_each(|(event, _, weight)| weights[process_of(event.thread as usize)].1 += weight);
        weights.retain(|(_, weight)| *weight > 0);
        weights.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        Self(weights)
    }

    /// The heaviest first.
    pub fn by(&self, grouping: Grouping) -> Vec<ProcessGroup> {
        let (mut groups, mut places) = (Vec::<ProcessGroup>::new(), FxHashMap::default());
        for &(process, weight) in &self.0 {
            // Two processes may have had one pid.
            let (key, twin) = (grouping.key(process), (grouping == Grouping::Process).then_some(process.id));
            let place = *places.entry((key.clone(), twin)).or_insert_with(|| {
                groups.push(ProcessGroup {
                    label: printable(&grouping.label(&key, process)),
                    key,
                    weight: 0,
                });
                groups.len() - 1
            });
            groups[place].weight += weight;
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.weight));
        groups
    }
}

//! Filters, worked out for one snapshot so that each sample takes a few comparisons.

use std::ops::Range;

use clrscope_snapshot::{Event, EventGroup, EventKind, Sample, ThreadState};
use rustc_hash::FxHashSet;

use crate::activity::{ACTIVITIES, Activity};
use crate::filter::{self, Filters};
use crate::measure::{self, Measure};
use crate::snapshot::Snapshot;

/// The samples and events of a snapshot that pass some filters.
pub struct Selection<'a> {
    /// The snapshot.
    pub snapshot: &'a Snapshot,
    /// In microseconds.
    pub time: Range<u64>,
    pub(crate) threads: Vec<bool>,
    stacks: Option<Vec<bool>>,
    contexts: Option<FxHashSet<u32>>,
    texts: Option<Vec<bool>>,
    activities: [bool; ACTIVITIES],
}

fn both(left: Option<Vec<bool>>, right: Option<Vec<bool>>) -> Option<Vec<bool>> {
    match (left, right) {
        (Some(left), Some(right)) => {
            Some(left.iter().zip(right).map(|(left, right)| *left && right).collect())
        }
        (left, right) => left.or(right),
    }
}

fn contexts_of(pattern: &str, snapshot: &Snapshot) -> FxHashSet<u32> {
    let (matches, text) = (filter::glob(pattern), |row| snapshot.tables.text(row));
    let is_wanted = |request: &&Event| {
        let (name, route) = (text(request.name), text(request.detail));
        let (method, path) = name.split_once(' ').unwrap_or_default();
        let bare_path = path.split('?').next().unwrap_or_default();
        [name, path, bare_path, route, text(request.tag)].into_iter().any(&matches)
            || matches(&format!("{method} {route}"))
            || pattern.strip_prefix('#').is_some_and(|number| number.parse() == Ok(request.context))
    };
    snapshot.events(EventKind::Request).iter().filter(is_wanted).map(|request| request.context).collect()
}

impl<'a> Selection<'a> {
    /// Fails, with the way to mend it, if the snapshot lacks what the filters ask about.
    pub fn new(snapshot: &'a Snapshot, filters: &Filters) -> Result<Self, String> {
        let tables = &snapshot.tables;
        if filters.from.zip(filters.to).is_some_and(|(from, to)| from >= to) {
            return Err("--from must be earlier than --to".to_owned());
        }
        if filters.request.is_some() {
            measure::require(EventGroup::Http, tables)?;
        }
        if filters.activities.iter().any(|&activity| activity != Activity::Running) {
            Measure::Wall.require_in(tables)?;
        }
        let micros = |time: std::time::Duration| time.as_micros().try_into().unwrap_or(u64::MAX);
        let by_method = filters.method.as_deref().map(filter::method_matcher);
        let by_namespace = filters.namespace.as_deref();
        let mut activities = [filters.activities.is_empty(); ACTIVITIES];
        activities[Activity::Idle as usize] = false;
        filters.activities.iter().for_each(|&activity| activities[activity as usize] = true);
        Ok(Self {
            snapshot,
            time: filters.from.map_or(0, micros)..filters.to.map_or(u64::MAX, micros),
            threads: tables.threads.iter().map(filters.thread_matcher(tables)).collect(),
            stacks: both(
                by_method.map(|matches| snapshot.stacks_with(|method| matches(&method.name))),
                by_namespace.map(|namespace| {
                    snapshot.stacks_with(|method| filter::is_in_namespace(&method.name, namespace))
                }),
            ),
            contexts: filters.request.as_deref().map(|pattern| contexts_of(pattern, snapshot)),
            texts: filters
                .name
                .as_deref()
                .map(filter::glob)
                .map(|matches| tables.texts.iter().map(|text| matches(text)).collect()),
            activities,
        })
    }

    /// Whether time in this activity is wanted.
    pub fn shows(&self, activity: Activity) -> bool {
        self.activities[activity as usize]
    }

    /// How many nanoseconds of a span lie in the selected time.
    pub fn overlap(&self, start_us: u64, duration_ns: u64) -> u64 {
        let after_start =
            |time_us: u64| time_us.saturating_sub(start_us).saturating_mul(1000).min(duration_ns);
        after_start(self.time.end) - after_start(self.time.start)
    }

    fn keeps(&self, thread: usize, stack: Option<usize>, context: u32) -> bool {
        self.threads[thread]
            && self.stacks.as_ref().is_none_or(|stacks| stack.is_some_and(|stack| stacks[stack]))
            && self.contexts.as_ref().is_none_or(|contexts| contexts.contains(&context))
    }

    /// Passes on each sample of any activity, with its row and the part of its weight in the selected time.
    pub fn for_each_sample(&self, mut visit: impl FnMut(usize, &'a Sample, u64)) {
        for (row, sample) in self.snapshot.samples.iter().enumerate() {
            let weight = match sample.state {
                ThreadState::Running => sample.weight_ns * u64::from(self.time.contains(&sample.time_us)),
                _ => self.overlap(sample.time_us, sample.weight_ns),
            };
            if weight > 0 && self.keeps(sample.thread.index(), Some(sample.stack.index()), sample.context) {
                visit(row, sample, weight);
            }
        }
    }

    /// The events of one kind, in order of time.
    pub fn events(&self, kind: EventKind) -> impl Iterator<Item = &'a Event> {
        self.snapshot.events(kind).iter().filter(|event| {
            event.time_us < self.time.end
                && event.end_us() >= self.time.start
                && self.keeps(event.thread as usize, event.stack.map(|stack| stack as usize), event.context)
                && self.texts.as_ref().is_none_or(|texts| texts[event.name as usize])
        })
    }

    /// How many microseconds of the recording are selected.
    pub fn duration_us(&self) -> u64 {
        self.time.end.min(self.snapshot.tables.duration_us).saturating_sub(self.time.start)
    }
}

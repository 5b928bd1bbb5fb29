//! Filters, worked out for one snapshot so that each sample takes a few comparisons.

use std::ops::Range;

use clrscope_snapshot::{Calls, Event, EventGroup, EventKind, Sample, StackId, ThreadState};
use rustc_hash::FxHashSet;

use crate::activity::{ACTIVITIES, Activity};
use crate::filter::{self, Filters};
use crate::intervals::Intervals;
use crate::measure::{self, Measure};
use crate::snapshot::Snapshot;
use crate::subsystems::Subsystems;

/// The samples and events of a snapshot that pass some filters.
pub struct Selection<'a> {
    /// The snapshot.
    pub snapshot: &'a Snapshot,
    /// In microseconds.
    pub time: Range<u64>,
    pub(crate) threads: Vec<bool>,
    stacks: Option<Vec<bool>>,
    pub(crate) contexts: Option<FxHashSet<u32>>,
    /// By process.
    pub(crate) regions: Option<Vec<Intervals>>,
    texts: Option<Vec<bool>>,
    /// Collections go by their generation, in place of a text.
    generations: [bool; 3],
    /// Whether an event with no stack passes the filters on stacks.
    only_hides: bool,
    activities: [bool; ACTIVITIES],
    subsystem: Option<(Subsystems, u16)>,
}

fn overlap(time: &Range<u64>, start_us: u64, duration_ns: u64) -> u64 {
    let after_start = |time_us: u64| time_us.saturating_sub(start_us).saturating_mul(1000).min(duration_ns);
    after_start(time.end) - after_start(time.start)
}

fn kept_stacks(snapshot: &Snapshot, filters: &Filters) -> Option<Vec<bool>> {
    let through = |pattern: &String| {
        let matches = filter::method_matcher(pattern);
        // It stands for the stacks that have none of the application's code.
        if pattern.trim_start_matches('=') == snapshot.methods[snapshot.methods.framework()].name {
            return snapshot.stacks_with(|method| method.is_user_code).into_iter().map(|has| !has).collect();
        }
        snapshot.stacks_with(|method| matches(&method.name))
    };
    let in_namespace =
        |namespace: &String| snapshot.stacks_with(|method| filter::is_in_namespace(&method.name, namespace));
    let focus = filters.focus.as_ref().map(|name| format!("={name}"));
    let not_through = filters
        .hidden
        .iter()
        .map(|pattern| through(pattern).into_iter().map(|is_through| !is_through).collect());
    let tests = filters
        .method
        .iter()
        .chain(&focus)
        .map(through)
        .chain(filters.namespace.iter().map(in_namespace))
        .chain(not_through);
    tests
        .reduce(|left: Vec<bool>, right| left.iter().zip(right).map(|(left, right)| *left && right).collect())
}

fn subsystem(name: &str, snapshot: &Snapshot, filters: &Filters) -> Result<(Subsystems, u16), String> {
    let subsystems = Subsystems::new(snapshot, &filters.subsystem_rules);
    match subsystems.names.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        Some(index) => Ok((subsystems, index as u16)),
        None => Err(format!("no subsystem is called '{name}'. There are: {}", subsystems.names.join(", "))),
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
        if tables.info.counts_calls && !filters.activities.is_empty() {
            return Err("tracing does not tell running from waiting. Record with --mode timeline".to_owned());
        }
        if filters.activities.iter().any(|&activity| activity != Activity::Running) {
            Measure::Wall.require_in(tables)?;
        }
        let micros = |time: std::time::Duration| time.as_micros().try_into().unwrap_or(u64::MAX);
        let mut activities = [filters.activities.is_empty(); ACTIVITIES];
        activities[Activity::Idle as usize] = false;
        filters.activities.iter().for_each(|&activity| activities[activity as usize] = true);
        Ok(Self {
            snapshot,
            time: filters.from.map_or(0, micros)..filters.to.map_or(u64::MAX, micros),
            threads: tables.threads.iter().map(filters.thread_matcher(tables)).collect(),
            stacks: kept_stacks(snapshot, filters),
            subsystem: filters
                .subsystem
                .as_deref()
                .map(|name| subsystem(name, snapshot, filters))
                .transpose()?,
            contexts: filters.request.as_deref().map(|pattern| contexts_of(pattern, snapshot)),
            regions: filters
                .region
                .as_deref()
                .map(|pattern| Intervals::of_regions(pattern, snapshot))
                .transpose()?,
            texts: filters
                .name
                .as_deref()
                .map(filter::glob)
                .map(|matches| tables.texts.iter().map(|text| matches(text)).collect()),
            generations: [0, 1, 2].map(|number| {
                filters.name.as_deref().is_none_or(|name| filter::glob(name)(&format!("generation {number}")))
            }),
            only_hides: filters.method.is_none() && filters.focus.is_none() && filters.namespace.is_none(),
            activities,
        })
    }

    /// Whether time in this activity is wanted.
    pub fn shows(&self, activity: Activity) -> bool {
        self.activities[activity as usize]
    }

    /// How many nanoseconds of a span lie in the selected time.
    pub fn overlap(&self, start_us: u64, duration_ns: u64) -> u64 {
        overlap(&self.time, start_us, duration_ns)
    }

    fn regions_of(&self, thread: usize) -> Option<&Intervals> {
        Some(&self.regions.as_ref()?[self.snapshot.tables.threads[thread].process as usize])
    }

    /// The same for a thread, whose process may have only some regions selected.
    fn overlap_on(&self, thread: usize, start_us: u64, duration_ns: u64) -> u64 {
        let Some(regions) = self.regions_of(thread) else { return self.overlap(start_us, duration_ns) };
        let span = start_us.max(self.time.start)
            ..start_us.saturating_add(duration_ns.div_ceil(1000)).min(self.time.end);
        regions.within(span).map(|part| overlap(&part, start_us, duration_ns)).sum()
    }

    /// Whether a measure of samples takes in this one, going by its activity.
    #[inline(always)]
    pub(crate) fn counts(&self, sample: &Sample, measure: Measure) -> bool {
        let is_measured = ((measure == Measure::Wall) & self.is_in_timeline(sample))
            | ((measure == Measure::Cpu) & (sample.state == ThreadState::Running));
        self.shows(Activity::of(sample)) & is_measured
    }

    /// False for the samples before a trigger, where no wait was recorded.
    #[inline(always)]
    pub(crate) fn is_in_timeline(&self, sample: &Sample) -> bool {
        sample.time_us >= self.snapshot.tables.info.lead_in_us
    }

    pub(crate) fn keeps_context(&self, context: u32) -> bool {
        self.contexts.as_ref().is_none_or(|contexts| contexts.contains(&context))
    }

    /// Whatever its thread, time and activity.
    #[inline(always)]
    pub(crate) fn keeps_sample(&self, sample: &Sample) -> bool {
        self.stacks.as_ref().is_none_or(|stacks| stacks[sample.stack.index()])
            & self.keeps_context(sample.context)
            & self
                .subsystem
                .as_ref()
                .is_none_or(|(subsystems, wanted)| subsystems.of_sample(sample) == *wanted)
    }

    /// The rows of the selected threads.
    pub fn selected_threads(&self) -> Vec<usize> {
        (0..self.threads.len()).filter(|&thread| self.threads[thread]).collect()
    }

    /// Passes on a thread's samples of any activity, each with the part of its weight that is selected,
    /// which may be 0. There are millions, so nothing here branches on a sample.
    #[inline(always)]
    pub(crate) fn weigh_samples(&self, thread: usize, mut visit: impl FnMut(&'a Sample, u64)) {
        let (samples, longest_us) =
            (self.snapshot.samples_in(thread, &self.time), self.snapshot.longest_us[thread]);
        let first_inside = samples.partition_point(|sample| sample.time_us < self.time.start);
        let (before, rest) = samples.split_at(first_inside);
        let (inside, after) = rest.split_at(
            rest.partition_point(|sample| sample.time_us.saturating_add(longest_us) < self.time.end),
        );
        let regions = self.regions_of(thread);
        let is_selected =
            |time| self.time.contains(&time) && regions.is_none_or(|regions| regions.touches(time, time));
        let clipped = |sample: &Sample| match sample.state {
            ThreadState::Running => sample.weight_ns * u64::from(is_selected(sample.time_us)),
            _ => self.overlap_on(thread, sample.time_us, sample.weight_ns),
        };
        for (samples, is_inside) in [(before, false), (inside, regions.is_none()), (after, false)] {
            for sample in samples {
                let weight = if is_inside { sample.weight_ns } else { clipped(sample) };
                visit(sample, weight * u64::from(self.keeps_sample(sample)));
            }
        }
    }

    /// Passes on each selected sample of any activity, thread by thread, with its selected weight.
    pub(crate) fn for_each_sample(&self, mut visit: impl FnMut(&'a Sample, u64)) {
        for thread in self.selected_threads() {
            self.weigh_samples(thread, |sample, weight| {
                if weight > 0 {
                    visit(sample, weight);
                }
            });
        }
    }

    /// The counts of calls and of statements.
    pub(crate) fn calls(&self) -> impl Iterator<Item = &'a Calls> {
        self.snapshot.calls.iter().filter(|calls| {
            self.threads[calls.thread.index()]
                && self.time.contains(&calls.time_us)
                && self.keeps_sample(&Sample::running(0, calls.thread, calls.stack, 0))
        })
    }

    /// The events of one kind, in order of time.
    pub fn events(&self, kind: EventKind) -> impl Iterator<Item = &'a Event> {
        self.events_at_any_time(kind)
            .filter(|event| event.time_us < self.time.end && event.end_us() >= self.time.start)
    }

    /// The same, whether or not they are in the selected time.
    pub fn events_at_any_time(&self, kind: EventKind) -> impl Iterator<Item = &'a Event> {
        self.snapshot.events(kind).iter().filter(|event| {
            let stack = event.stack.map(StackId);
            let has_name = |texts: &Vec<bool>| match event.kind() {
                EventKind::Gc | EventKind::GcPause => self.generations[event.code.min(2) as usize],
                _ => texts[event.name as usize],
            };
            self.threads[event.thread as usize]
                && self
                    .regions_of(event.thread as usize)
                    .is_none_or(|regions| regions.touches(event.time_us, event.end_us()))
                && self
                    .stacks
                    .as_ref()
                    .is_none_or(|stacks| stack.map_or(self.only_hides, |stack| stacks[stack.index()]))
                && self.keeps_context(event.context)
                && self.texts.as_ref().is_none_or(has_name)
                && self.subsystem.as_ref().is_none_or(|(subsystems, wanted)| {
                    stack.is_some_and(|stack| subsystems.of_stack(stack) == *wanted)
                })
        })
    }

    /// The events that a measure weighs, each with its stack and its weight.
    pub(crate) fn weighted_events(
        &self,
        measure: Measure,
    ) -> impl Iterator<Item = (&'a Event, StackId, u64)> {
        measure.event_kind().into_iter().flat_map(|kind| self.events(kind)).filter_map(move |event| {
            let weight = measure
                .amount_of(event)
                .unwrap_or_else(|| self.overlap_on(event.thread as usize, event.time_us, event.duration_ns));
            Some((event, StackId(event.stack?), weight)).filter(|_| weight > 0)
        })
    }

    /// How many of the microseconds in which collection was on are selected.
    pub fn duration_us(&self) -> u64 {
        let tables = &self.snapshot.tables;
        let time = self.time.start..self.time.end.min(tables.duration_us);
        let selected = match &self.regions {
            Some(regions) => {
                Intervals::from_iter(regions.iter().flat_map(|regions| regions.within(time.clone())))
            }
            None => Intervals::from_iter([time]),
        };
        tables
            .stretches_us()
            .flat_map(|stretch| selected.within(stretch))
            .map(|part| part.end - part.start)
            .sum()
    }

    /// The same, of the part that has more than samples of the CPU.
    pub fn timeline_us(&self) -> u64 {
        self.duration_us()
            .saturating_sub(self.snapshot.tables.info.lead_in_us.saturating_sub(self.time.start))
    }
}

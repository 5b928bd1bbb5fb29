//! A snapshot in memory.

use std::io::Read;
use std::ops::Range;
use std::sync::OnceLock;

use clrscope_snapshot::{
    Calls, Ending, Event, EventKind, Frame, Joined, Part, ReadError, Reader, Records, Sample, StackId,
    Tables, ThreadId, ThreadState, WaitReason,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::methods::{MethodId, Methods};

/// How much of a snapshot to keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Every sample and event.
    All,
    /// One sample, at time 0, for each stack and state of each thread, and no events. Its size then
    /// does not grow with the length of the recording.
    Totals,
}

/// All that is known of a recording.
pub struct Snapshot {
    /// What its samples and events refer to.
    pub tables: Tables,
    /// Whether it was whole.
    pub ending: Ending,
    /// Its methods.
    pub methods: Methods,
    /// How much was kept.
    pub detail: Detail,
    /// Those of each thread, in order of time.
    pub(crate) samples: Vec<Vec<Sample>>,
    /// The longest sample of each thread, in microseconds.
    pub(crate) longest_us: Vec<u64>,
    /// With [`Detail::Totals`], how many samples of the CPU each stack had.
    pub(crate) running_counts: FxHashMap<StackId, u64>,
    /// With [`Detail::Totals`], one row for each stack of each thread.
    pub(crate) calls: Vec<Calls>,
    /// By kind, then by time.
    events: Vec<Event>,
    pub(crate) merged: OnceLock<Option<Vec<(Sample, u64)>>>,
    user_methods: OnceLock<Vec<Option<MethodId>>>,
}

/// The records that have been read so far.
#[derive(Default)]
struct Store {
    samples: Vec<Vec<Sample>>,
    events: Vec<Event>,
    calls: Vec<Calls>,
    call_places: FxHashMap<(ThreadId, StackId), u32>,
    running_counts: FxHashMap<StackId, u64>,
    /// With [`Detail::Totals`], where the one sample of each sort is.
    places: FxHashMap<(ThreadId, StackId, ThreadState, WaitReason), u32>,
    /// No sum over weights, durations or amounts can overflow if this sum of them all does not.
    total: u64,
}

impl Store {
    fn add(&mut self, Records { samples, events, calls }: Records, detail: Detail) -> Result<(), ReadError> {
        let numbers = events.iter().flat_map(|event| [event.duration_ns, event.amount]);
        let mut numbers = numbers
            .chain(samples.iter().map(|sample| sample.weight_ns))
            .chain(calls.iter().map(|calls| calls.count));
        self.total = numbers.try_fold(self.total, u64::checked_add).ok_or(ReadError::Overflow)?;
        for sample in samples {
            if sample.thread.index() >= self.samples.len() {
                self.samples.resize_with(sample.thread.index() + 1, Vec::new);
            }
            let own = &mut self.samples[sample.thread.index()];
            if detail == Detail::All {
                // Memory that is reserved costs nothing until it is used, and each move costs a copy.
                if own.len() == own.capacity() {
                    own.reserve(3 * own.len());
                }
                own.push(sample);
                continue;
            }
            let place = *self
                .places
                .entry((sample.thread, sample.stack, sample.state, sample.reason))
                .or_insert_with(|| {
                    own.push(Sample { time_us: 0, weight_ns: 0, waker: None, context: 0, ..sample });
                    own.len() as u32 - 1
                });
            own[place as usize].weight_ns += sample.weight_ns;
            *self.running_counts.entry(sample.stack).or_default() +=
                u64::from(sample.state == ThreadState::Running);
        }
        for calls in calls {
            let next = self.calls.len() as u32;
            let place = if detail == Detail::All {
                next
            } else {
                *self.call_places.entry((calls.thread, calls.stack)).or_insert(next)
            };
            match self.calls.get_mut(place as usize) {
                Some(merged) => merged.count += calls.count,
                None => self.calls.push(calls),
            }
        }
        self.events.extend(events.into_iter().filter(|_| detail == Detail::All));
        Ok(())
    }
}

impl Snapshot {
    /// Reads a snapshot. `amend` may add symbols to its tables before any method is named.
    pub fn read(
        input: impl Read + Send,
        detail: Detail,
        amend: impl FnOnce(&mut Tables),
    ) -> Result<Self, ReadError> {
        let (mut reader, mut store) = (Reader::new(input)?, Store::default());
        // One thread decodes the chunks while this one sorts their samples by thread.
        let (sender, chunks) = std::sync::mpsc::sync_channel(2);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (sender, mut next) = (sender, std::iter::from_fn(|| reader.next_records().transpose()));
                next.any(|records| records.is_err() | sender.send(records).is_err())
            });
            chunks.into_iter().try_for_each(|records| store.add(records?, detail))
        })?;
        let (mut tables, ending) = reader.finish();
        amend(&mut tables);
        Ok(Self::new(tables, ending, detail, store))
    }

    /// Joins snapshots of one machine, the earliest first. `amend` is as for [`Snapshot::read`].
    pub fn join(
        parts: impl Iterator<Item = Part>,
        amend: impl FnOnce(&mut Tables),
    ) -> Result<Self, ReadError> {
        let (mut joined, mut store) = (None, Store::default());
        for Part { tables, records, .. } in parts {
            let joined = joined.get_or_insert_with(|| Joined::new(tables.info.clone()));
            store.add(joined.add(&tables, records), Detail::All)?;
        }
        let mut tables = joined.ok_or(ReadError::Empty)?.tables;
        amend(&mut tables);
        Ok(Self::new(tables, Ending::Complete, Detail::All, store))
    }

    fn new(tables: Tables, ending: Ending, detail: Detail, store: Store) -> Self {
        let Store { mut samples, mut events, running_counts, calls, .. } = store;
        samples.resize_with(tables.threads.len(), Vec::new);
        let sort = |samples: &mut Vec<Sample>| {
            samples.sort_by_key(|sample| sample.time_us);
            samples.iter().map(|sample| sample.weight_ns.div_ceil(1000)).max().unwrap_or(0)
        };
        let longest_us = if detail == Detail::All {
            samples.par_iter_mut().map(sort).collect()
        } else {
            samples.iter_mut().map(sort).collect()
        };
        events.sort_by_key(|event| (event.kind, event.time_us));
        let (methods, user_methods) = (Methods::new(&tables), OnceLock::new());
        Self {
            tables,
            ending,
            methods,
            detail,
            samples,
            longest_us,
            running_counts,
            calls,
            events,
            merged: OnceLock::new(),
            user_methods,
        }
    }

    /// A thread's samples that may reach into a stretch of time, which is in microseconds.
    pub(crate) fn samples_in(&self, thread: usize, time: &Range<u64>) -> &[Sample] {
        if *time == (0..u64::MAX) {
            return &self.samples[thread];
        }
        let (samples, earliest) = (&self.samples[thread], time.start.saturating_sub(self.longest_us[thread]));
        let samples = &samples[..samples.partition_point(|sample| sample.time_us < time.end)];
        &samples[samples.partition_point(|sample| sample.time_us < earliest)..]
    }

    /// The events of one kind, in order of time.
    pub fn events(&self, kind: EventKind) -> &[Event] {
        let before = |kind: i32| self.events.partition_point(|event| event.kind < kind);
        &self.events[before(kind as i32)..before(kind as i32 + 1)]
    }

    /// For each stack, what `find` gives for its innermost frame for which it gives anything.
    pub(crate) fn innermost<T: Copy>(&self, find: impl Fn(&Frame) -> Option<T>) -> Vec<Option<T>> {
        let mut frames: Vec<Option<T>> = Vec::with_capacity(self.tables.frames.len());
        for frame in &self.tables.frames {
            frames.push(find(frame).or_else(|| frames[frame.inline_parent?.index()]));
        }
        let mut stacks: Vec<Option<T>> = Vec::with_capacity(self.tables.stacks.len());
        for stack in &self.tables.stacks {
            stacks.push(frames[stack.frame.index()].or_else(|| stacks[stack.parent?.index()]));
        }
        stacks
    }

    /// For each stack, whether it passes through a method whose name passes `test`.
    pub(crate) fn stacks_with(&self, test: impl Fn(&crate::Method) -> bool) -> Vec<bool> {
        let wanted: Vec<_> = self.methods.all().iter().map(test).collect();
        let found = self.innermost(|frame| wanted[self.methods.of_frame(frame) as usize].then_some(()));
        found.iter().map(Option::is_some).collect()
    }

    /// The innermost method of a stack that is the application's own.
    pub fn user_method(&self, stack: StackId) -> Option<MethodId> {
        let find = |frame: &Frame| {
            Some(self.methods.of_frame(frame)).filter(|&method| self.methods[method].is_user_code)
        };
        self.user_methods.get_or_init(|| self.innermost(find))[stack.index()]
    }

    /// The name of the application's own method in a stack, or else of its leaf.
    pub fn caller_name(&self, stack: StackId) -> &str {
        let leaf =
            || self.methods.of_frame(&self.tables.frames[self.tables.stacks[stack.index()].frame.index()]);
        &self.methods[self.user_method(stack).unwrap_or_else(leaf)].name
    }

    /// The names of a stack's methods, from the leaf to the root.
    pub fn names_in(&self, stack: StackId) -> Vec<&str> {
        let mut names = Vec::from_iter(
            self.tables.frames_of(stack).map(|frame| &*self.methods[self.methods.of_frame(frame)].name),
        );
        names.dedup_by(|callee, caller| callee == caller && callee.starts_with('['));
        names
    }

    /// A thread's name and id.
    pub fn thread_label(&self, row: u32) -> String {
        let thread = &self.tables.threads[row as usize];
        crate::printable(format!("{} ({})", thread.name, thread.tid).trim_start())
    }

    /// What was recorded, in a few words.
    pub fn subject(&self) -> String {
        let processes = &self.tables.processes;
        if !self.tables.info.host.is_empty() {
            let plural = if processes.len() == 1 { "" } else { "es" };
            return crate::printable(&format!(
                "{} process{plural} on {}",
                processes.len(),
                self.tables.info.host
            ));
        }
        // A launch may begin in a shell or `env`, and it is the .NET process that the user means.
        let Some(main) = processes.iter().find(|process| !process.runtime.is_empty()).or(processes.first())
        else {
            return "no process".to_owned();
        };
        if main.pid == 0 {
            return crate::printable(&main.name);
        }
        let runtime = if main.runtime.is_empty() { String::new() } else { format!(", {}", main.runtime) };
        let others = match std::collections::BTreeSet::from_iter(processes.iter().map(|process| process.pid))
            .len()
            - 1
        {
            0 => String::new(),
            1 => " and 1 other process".to_owned(),
            count => format!(" and {count} other processes"),
        };
        crate::printable(&format!("{} (pid {}{runtime}){others}", main.name, main.pid))
    }
}

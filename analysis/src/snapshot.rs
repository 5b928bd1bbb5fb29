//! A snapshot in memory.

use std::io::Read;
use std::sync::OnceLock;

use clrscope_snapshot::{Ending, Event, EventKind, Frame, ReadError, Reader, Sample, StackId, Tables};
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
    /// In no particular order.
    pub samples: Vec<Sample>,
    /// With [`Detail::Totals`], how many each sample stands for. Otherwise empty.
    pub(crate) counts: Vec<u64>,
    /// By kind, then by time.
    events: Vec<Event>,
    user_methods: OnceLock<Vec<Option<MethodId>>>,
}

impl Snapshot {
    /// Reads a snapshot. `amend` may add symbols to its tables before any method is named.
    pub fn read(
        input: impl Read,
        detail: Detail,
        amend: impl FnOnce(&mut Tables),
    ) -> Result<Self, ReadError> {
        let mut reader = Reader::new(input)?;
        let (mut samples, mut counts, mut events) = (Vec::<Sample>::new(), Vec::new(), Vec::new());
        let (mut rows, mut total) = (FxHashMap::default(), 0u64);
        while let Some(records) = reader.next_records()? {
            // No sum over these numbers can overflow if their total does not.
            let numbers = records.events.iter().flat_map(|event| [event.duration_ns, event.amount]);
            let mut numbers = numbers.chain(records.samples.iter().map(|sample| sample.weight_ns));
            total = numbers.try_fold(total, u64::checked_add).ok_or(ReadError::Overflow)?;
            if detail == Detail::All {
                samples.extend(records.samples);
                events.extend(records.events);
                continue;
            }
            for sample in records.samples {
                let row = *rows
                    .entry((sample.thread, sample.stack, sample.state, sample.reason))
                    .or_insert_with(|| {
                        samples.push(Sample { time_us: 0, weight_ns: 0, waker: None, context: 0, ..sample });
                        counts.push(0);
                        counts.len() as u32 - 1
                    }) as usize;
                samples[row].weight_ns += sample.weight_ns;
                counts[row] += 1;
            }
        }
        let (mut tables, ending) = reader.finish();
        amend(&mut tables);
        events.sort_by_key(|event| (event.kind, event.time_us));
        let (methods, user_methods) = (Methods::new(&tables), OnceLock::new());
        Ok(Self { tables, ending, methods, detail, samples, counts, events, user_methods })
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
        // A launch may begin in a shell or `env`, and it is the .NET process that the user means.
        let Some(main) = processes.iter().find(|process| !process.runtime.is_empty()).or(processes.first())
        else {
            return "no process".to_owned();
        };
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

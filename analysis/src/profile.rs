//! A snapshot reduced to a weight for each stack. Its size depends on the stacks, not on the samples.

use std::io::Read;

use clrscope_snapshot::{Ending, Frame, ReadError, Reader, StackId, Tables, ThreadId};
use rustc_hash::FxHashMap;

use crate::filter::{self, Filters};
use crate::methods::Methods;

/// The samples of one stack.
#[derive(Clone, Copy)]
pub struct Weighted {
    /// The stack.
    pub stack: StackId,
    /// How many there were.
    pub samples: u64,
    /// The time that they stand for.
    pub ns: u64,
}

/// The samples of a snapshot that pass some filters.
pub struct Profile {
    /// The snapshot's tables.
    pub tables: Tables,
    /// Whether it was whole.
    pub ending: Ending,
    /// Its methods.
    pub methods: Methods,
    /// A stack may appear more than once.
    pub stacks: Vec<Weighted>,
}

impl Profile {
    /// Reads a snapshot. `amend` may add symbols to its tables before any method is named.
    pub fn read(
        input: impl Read,
        filters: &Filters,
        amend: impl FnOnce(&mut Tables),
    ) -> Result<Self, ReadError> {
        let mut reader = Reader::new(input)?;
        // A thread may be renamed later in the file, so it can be judged only at the end.
        let mut sums = FxHashMap::<(ThreadId, StackId), (u64, u64)>::default();
        let (by_thread, mut total_ns) = (filters.needs_threads(), 0u64);
        while let Some(samples) = reader.next_samples()? {
            for sample in samples.iter().filter(|sample| filters.keeps_time(sample)) {
                // No sum over these weights can overflow if their total does not.
                total_ns = total_ns.checked_add(sample.weight_ns).ok_or(ReadError::Overflow)?;
                let sum = sums
                    .entry((if by_thread { sample.thread } else { ThreadId(0) }, sample.stack))
                    .or_default();
                *sum = (sum.0 + 1, sum.1 + sample.weight_ns);
            }
        }
        let (mut tables, ending) = reader.finish();
        amend(&mut tables);
        let kept_threads: Vec<_> =
            tables.threads.iter().map(|thread| filters.keeps_thread(thread, &tables)).collect();
        let kept = sums.into_iter().filter(|((thread, _), _)| kept_threads[thread.index()]);
        let stacks = kept.map(|((_, stack), (samples, ns))| Weighted { stack, samples, ns }).collect();
        let mut profile = Self { methods: Methods::new(&tables), tables, ending, stacks };
        if let Some(pattern) = &filters.method {
            profile.keep_stacks_with(filter::method_matcher(pattern));
        }
        if let Some(namespace) = &filters.namespace {
            profile.keep_stacks_with(|name| filter::is_in_namespace(name, namespace));
        }
        Ok(profile)
    }

    /// The time of all samples.
    pub fn total_ns(&self) -> u64 {
        self.stacks.iter().map(|weighted| weighted.ns).sum()
    }

    /// For each stack, whether any of its frames passes `test`.
    pub(crate) fn stacks_with(&self, test: impl Fn(&Frame) -> bool) -> Vec<bool> {
        let mut frames = Vec::with_capacity(self.tables.frames.len());
        for frame in &self.tables.frames {
            frames.push(test(frame) || frame.inline_parent.is_some_and(|parent| frames[parent.index()]));
        }
        let mut stacks = Vec::with_capacity(self.tables.stacks.len());
        for stack in &self.tables.stacks {
            stacks.push(
                frames[stack.frame.index()] || stack.parent.is_some_and(|parent| stacks[parent.index()]),
            );
        }
        stacks
    }

    fn keep_stacks_with(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let wanted: Vec<_> = self.methods.all().iter().map(|method| is_wanted(&method.name)).collect();
        let kept = self.stacks_with(|frame| wanted[self.methods.of_frame(frame) as usize]);
        self.stacks.retain(|weighted| kept[weighted.stack.index()]);
    }
}

//! Which request and which async method each thread worked for, over time.

use std::collections::VecDeque;

use clrscope_snapshot::StackId;
use rustc_hash::FxHashMap;

const MAX_NESTING: usize = 256;
/// For each thread. Its samples are settled every second, so this is reached only if they never are.
const MAX_CHANGES: usize = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Scope {
    /// The request, or 0.
    pub context: u32,
    /// The logical callers of the async method that was resumed.
    pub callers: Option<StackId>,
}

#[derive(Default)]
struct Thread {
    changes: VecDeque<(u64, Scope)>,
    /// The tasks that it is running, one inside the other, each with the scope from before it.
    tasks: Vec<(u32, Scope)>,
}

/// By the id that the process knows each thread by.
#[derive(Default)]
pub struct Scopes(FxHashMap<u32, Thread>);

impl Scopes {
    pub fn at(&self, thread: u32, time: u64) -> Scope {
        let find = |Thread { changes, .. }: &Thread| {
            Some(changes[changes.partition_point(|change| change.0 <= time).checked_sub(1)?].1)
        };
        self.0.get(&thread).and_then(find).unwrap_or_default()
    }

    pub fn current(&self, thread: u32) -> Scope {
        self.0
            .get(&thread)
            .and_then(|thread| thread.changes.back())
            .map_or_else(Scope::default, |change| change.1)
    }

    fn set(&mut self, thread: u32, time: u64, scope: Scope) {
        if scope != self.current(thread) {
            let changes = &mut self.0.entry(thread).or_default().changes;
            changes.drain(..changes.len().saturating_sub(MAX_CHANGES));
            changes.push_back((time, scope));
        }
    }

    pub fn set_context(&mut self, thread: u32, time: u64, context: u32) {
        self.set(thread, time, Scope { context, ..self.current(thread) });
    }

    pub fn enter_task(&mut self, thread: u32, time: u64, task: u32, callers: Option<StackId>) {
        let before = self.current(thread);
        let tasks = &mut self.0.entry(thread).or_default().tasks;
        tasks.drain(..tasks.len().saturating_sub(MAX_NESTING));
        tasks.push((task, before));
        self.set(thread, time, Scope { callers, ..before });
    }

    /// Returns the task. The runtime leaves a nested activity's id on the thread, so the request is put back too.
    pub fn leave_task(&mut self, thread: u32, time: u64) -> Option<u32> {
        let (task, before) = self.0.get_mut(&thread)?.tasks.pop()?;
        self.set(thread, time, before);
        Some(task)
    }

    /// From `time` on, nothing is known of any thread.
    pub fn reset(&mut self, time: u64) {
        for thread in Vec::from_iter(self.0.keys().copied()) {
            self.0.entry(thread).or_default().tasks.clear();
            self.set(thread, time, Scope::default());
        }
    }

    /// Keeps only what is needed to answer for `time` and later.
    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|_, Thread { changes, tasks }| {
            changes.drain(..changes.partition_point(|change| change.0 <= time).saturating_sub(1));
            !tasks.is_empty() || changes.iter().any(|change| change.1 != Scope::default())
        });
    }
}

//! Async methods: how long each waits, and the callers that it continues when it is resumed.

use std::io::{self, Write};

use clr_symbols::Name;
use clrscope_snapshot::{Accuracy, EventGroup, EventKind, FrameId, FunctionKind, StackId};
use rustc_hash::FxHashMap;

use super::output::{EventStack, Origin, Output};
use crate::stacks::cues::Layer;
use crate::stacks::write_named_frame;

const MAX_METHODS: usize = 200_000;
const REMEMBERED_ROWS: usize = 50_000;
/// A method that starts its own successor would otherwise have callers without end.
const MAX_CONTINUATIONS: u32 = 32;

/// A call of an async method that has not returned.
struct Method {
    /// Its callers, and then the mark of a continuation.
    callers: Option<StackId>,
    /// Its callers and itself, for an await whose place the runtime does not report.
    stack: Option<StackId>,
    started_on: u32,
    /// For a moment there may be two, since one resumes it before the other has let go.
    running_threads: u32,
    /// `None` also while it waits for a method that it called, whose own awaits tell more.
    wait: Option<Origin>,
    is_waiting: bool,
}

/// By the id of each method's task.
#[derive(Default)]
pub struct Awaits {
    methods: FxHashMap<u32, Method>,
    whole_methods: FxHashMap<FrameId, FrameId>,
    continuations_in: FxHashMap<StackId, u32>,
}

impl Awaits {
    /// A task is about to wait: for the first time, or for the task `awaited`.
    pub fn wait(
        &mut self,
        task: u32,
        awaited: Option<u32>,
        stack: EventStack,
        origin: Origin,
        output: &mut Output<impl Write>,
    ) {
        let Some(own) = stack
            .frames
            .iter()
            .position(|(frame, _)| output.layer(*frame) == Layer::Caller)
            .filter(|_| task != 0)
        else {
            return;
        };
        if self.methods.len() >= MAX_METHODS {
            output.writer.cover(
                EventGroup::Async,
                Accuracy::LowerBound,
                "too many async methods were waiting at once",
            );
            self.methods.clear();
        }
        let callers = output.intern(&stack.frames[own + 1..], stack.callers);
        let (frame, address) = stack.frames[own];
        let is_callee = awaited
            .and_then(|awaited| self.methods.get(&awaited))
            .is_some_and(|callee| callee.started_on == origin.thread);
        if awaited.is_none() || !self.methods.contains_key(&task) {
            let method = self.start(callers, stack.callers, (frame, address), origin.thread, output);
            // One that began before the recording is in its own continuation already.
            self.methods
                .insert(task, Method { callers: method.callers.filter(|_| awaited.is_none()), ..method });
        }
        let Some(method) = self.methods.get_mut(&task) else { return };
        let stack = if awaited.is_some() { Some(output.writer.stack(callers, frame)) } else { method.stack };
        (method.wait, method.is_waiting) = ((!is_callee).then_some(Origin { stack, ..origin }), true);
    }

    fn start(
        &mut self,
        callers: Option<StackId>,
        continued: Option<StackId>,
        (frame, address): (FrameId, u64),
        thread: u32,
        output: &mut Output<impl Write>,
    ) -> Method {
        if self.whole_methods.len().max(self.continuations_in.len()) >= REMEMBERED_ROWS {
            self.whole_methods.clear();
            self.continuations_in.clear();
        }
        let whole = *self.whole_methods.entry(frame).or_insert_with(|| output.method_frame(address));
        let depth = 1 + continued.and_then(|continued| self.continuations_in.get(&continued)).unwrap_or(&0);
        let mark = write_named_frame(output.writer, &Name::new("[continuation]", FunctionKind::Continuation));
        let marked = (depth <= MAX_CONTINUATIONS).then(|| output.writer.stack(callers, mark));
        self.continuations_in.extend(marked.map(|marked| (marked, depth)));
        let stack = Some(output.writer.stack(callers, whole));
        Method {
            callers: marked,
            stack,
            started_on: thread,
            running_threads: 0,
            wait: None,
            is_waiting: false,
        }
    }

    /// Returns the callers that the task continues.
    pub fn resume(&mut self, task: u32, time: u64, output: &mut Output<impl Write>) -> Option<StackId> {
        let method = self.methods.get_mut(&task)?;
        (method.running_threads, method.is_waiting) = (method.running_threads + 1, false);
        method
            .wait
            .take()
            .into_iter()
            .for_each(|wait| output.write(EventKind::Await, wait, time, "", |_, _| {}));
        method.callers
    }

    /// A thread has let go of a task. If that has not ended, it awaits something that sends no event.
    pub fn suspend(&mut self, task: u32, origin: Origin) {
        let Some(method) = self.methods.get_mut(&task) else { return };
        method.running_threads = method.running_threads.saturating_sub(1);
        if method.running_threads == 0 && !method.is_waiting {
            (method.wait, method.is_waiting) = (Some(Origin { stack: method.stack, ..origin }), true);
        }
    }

    pub fn end(&mut self, task: u32) {
        self.methods.remove(&task);
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) -> io::Result<()> {
        self.methods.drain().filter_map(|(_, method)| method.wait).try_for_each(|wait| {
            output.write(EventKind::Await, wait, end, "", |event, _| event.unfinished = true);
            output.flush_if_full()
        })
    }
}

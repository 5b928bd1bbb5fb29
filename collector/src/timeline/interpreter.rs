//! Takes one process's runtime events in order of time, and writes the snapshot's events.

use std::io::{self, Write};

use clr_symbols::Name;
use clrscope_snapshot::{EventGroup, EventKind, names};
use diagnostics_ipc::events::CodeEvent;
use diagnostics_ipc::timeline_events::TimelineEvent;
use rustc_hash::FxHashMap;

use super::TimelineOptions;
use super::awaits::Awaits;
use super::calls::Calls;
use super::collections::Collections;
use super::output::{Origin, Output};
use super::requests::{self, Requests};
use super::scopes::Scopes;
use super::session::Arrival;
use crate::stacks::write_named_frame;

/// By the runtime's number for each.
const POOL_REASONS: [&str; 9] =
    ["warm-up", "start", "tuning", "tuning", "tuning", "tuning", names::STARVATION, "idle", names::BLOCKING];
/// A compilation that fails, and a thread that is killed, leave a start with no end.
const MAX_OPEN: usize = 20_000;

pub struct Interpreter {
    keeps_sensitive: bool,
    pub scopes: Scopes,
    pub collections: Collections,
    requests: Requests,
    calls: Calls,
    awaits: Awaits,
    /// By thread and method.
    compilations: FxHashMap<(u32, u64), Origin>,
    /// By thread, with the row of the lock's owner.
    contentions: FxHashMap<u32, (Origin, Option<u32>)>,
    /// The request that each thread last worked for, since a task leaves its request before it is suspended.
    last_contexts: FxHashMap<u32, u32>,
}

fn write_contention(
    (origin, owner): (Origin, Option<u32>),
    end: u64,
    unfinished: bool,
    output: &mut Output<impl Write>,
) {
    output.write(EventKind::Lock, origin, end, "", |event, _| {
        (event.owner, event.unfinished) = (owner, unfinished)
    });
}

impl Interpreter {
    pub fn new(options: &TimelineOptions) -> Self {
        let (scopes, collections, requests, awaits, compilations, contentions, last_contexts) =
            Default::default();
        let (keeps_sensitive, calls) = (options.keeps_sensitive, Calls::new(options));
        Self {
            keeps_sensitive,
            scopes,
            collections,
            requests,
            calls,
            awaits,
            compilations,
            contentions,
            last_contexts,
        }
    }

    pub fn take<W: Write>(
        &mut self,
        Arrival { time, thread, activity, stack, event }: Arrival,
        output: &mut Output<W>,
    ) {
        if self.compilations.len().max(self.contentions.len()).max(self.last_contexts.len()) >= MAX_OPEN {
            (self.compilations, self.contentions, self.last_contexts) = Default::default();
        }
        let scope = self.scopes.current(thread);
        let origin = Origin { time, thread: output.thread(thread), context: scope.context, stack: None };
        let with_stack = |output: &mut Output<W>| {
            let stack = output.frames(&stack, time, scope);
            Origin { stack: output.intern(&stack.frames, stack.callers), ..origin }
        };
        match event {
            TimelineEvent::GcStart { number, generation, reason, is_background } => {
                self.collections.start(origin, number, generation, reason, is_background)
            }
            TimelineEvent::GcEnd { number } => self.collections.end(number, time),
            TimelineEvent::HeapSizes(sizes) => self.collections.set_sizes(sizes, output),
            TimelineEvent::SuspendBegin { is_for_gc: true } => self.collections.request_pause(origin),
            TimelineEvent::SuspendEnd => self.collections.suspended(origin, output),
            TimelineEvent::RestartBegin => self.collections.restarting(origin),
            TimelineEvent::RestartEnd => self.collections.restarted(origin, output),
            TimelineEvent::CompileStart { method } => _ = self.compilations.insert((thread, method), origin),
            TimelineEvent::Code(CodeEvent::MethodLoad(method)) => {
                let Some(start) = self.compilations.remove(&(thread, method.id)) else { return };
                let name = Name::of_event(&method);
                let frame = write_named_frame(output.writer, &name);
                let start = Origin { stack: Some(output.writer.stack(None, frame)), ..start };
                output.write(EventKind::Jit, start, time, &name.name, |event, _| {
                    event.amount = method.size.into()
                });
            }
            TimelineEvent::ContentionStart { owner } => {
                // The runtime gives a made-up id for an owner that has exited.
                let owner = output
                    .process
                    .has_thread(output.process.outer_tid(owner as u32))
                    .then(|| output.thread(owner as u32));
                self.contentions.insert(thread, (with_stack(output), owner));
            }
            TimelineEvent::ContentionStop => self
                .contentions
                .remove(&thread)
                .into_iter()
                .for_each(|open| write_contention(open, time, false, output)),
            TimelineEvent::Exception { type_name, message } => {
                let (origin, message) =
                    (with_stack(output), if self.keeps_sensitive { &message } else { "" });
                output.write(EventKind::Exception, origin, time, &type_name, |event, writer| {
                    event.detail = writer.text(message)
                });
            }
            TimelineEvent::Allocation { type_name, bytes } => {
                let origin = with_stack(output);
                output
                    .write(EventKind::Allocation, origin, time, &type_name, |event, _| event.amount = bytes);
            }
            TimelineEvent::PoolAdjustment { threads, reason } => {
                let reason = POOL_REASONS.get(reason as usize).unwrap_or(&"other");
                output.write(EventKind::PoolChange, origin, time, reason, |event, _| {
                    event.amount = threads.into()
                });
            }
            TimelineEvent::Counter { name, value, interval } => {
                let start = time.saturating_sub((interval * 1e9) as u64);
                // Only the part of the interval that was recorded counts.
                let share = if interval > 0.0 {
                    (time.saturating_sub(output.start) as f64 / 1e9 / interval).min(1.0)
                } else {
                    1.0
                };
                let name = match name.as_str() {
                    "threadpool-thread-count" => names::POOL_THREADS,
                    "threadpool-queue-length" => names::POOL_QUEUE,
                    _ => names::ALLOCATED,
                };
                output.write(EventKind::Counter, Origin { time: start, ..origin }, time, name, |event, _| {
                    event.amount = (value * share) as u64
                });
            }
            TimelineEvent::ActivityChange(activity) => {
                self.set_context(thread, time, self.requests.context_of(&activity))
            }
            TimelineEvent::AsyncStart { task } => {
                self.awaits.wait(task, None, output.frames(&stack, time, scope), origin, output)
            }
            TimelineEvent::Await { task, awaited } => {
                self.awaits.wait(task, Some(awaited), output.frames(&stack, time, scope), origin, output)
            }
            TimelineEvent::AsyncEnd { task } => self.awaits.end(task),
            TimelineEvent::Resume { task } => {
                self.last_contexts.insert(thread, scope.context);
                self.scopes.enter_task(thread, time, task, self.awaits.resume(task, time, output))
            }
            TimelineEvent::Suspend => {
                let context = self.last_contexts.insert(thread, scope.context).unwrap_or(0);
                self.scopes
                    .leave_task(thread, time)
                    .into_iter()
                    .for_each(|task| self.awaits.suspend(task, Origin { context, ..origin }))
            }
            TimelineEvent::Forwarded(event) if event.source == requests::SOURCE && !event.is_span => {
                let context = self.requests.take(event, &activity, origin, output);
                self.last_contexts.insert(thread, context);
                self.set_context(thread, time, context);
            }
            TimelineEvent::Forwarded(event) => {
                let origin =
                    if Calls::is_command(&event) && !stack.is_empty() { with_stack(output) } else { origin };
                self.calls.take(&event, origin, output);
            }
            TimelineEvent::SuspendBegin { .. } | TimelineEvent::Code(_) => {}
        }
    }

    fn set_context(&mut self, thread: u32, time: u64, context: u32) {
        if context != 0 {
            self.last_contexts.insert(thread, context);
        }
        self.scopes.set_context(thread, time, context);
    }

    /// Drops what is open in these groups, since its end may be among the events that were missed.
    pub fn forget(&mut self, groups: &[EventGroup], time: u64) {
        for group in groups {
            match group {
                EventGroup::Gc => self.collections = Collections::default(),
                EventGroup::Locks => self.contentions.clear(),
                EventGroup::Jit => self.compilations.clear(),
                EventGroup::Sql => self.calls.forget(),
                EventGroup::Http => {
                    self.requests = Requests::default();
                    self.calls.forget();
                    self.scopes.reset(time);
                }
                EventGroup::Async => {
                    self.awaits = Awaits::default();
                    self.scopes.reset(time);
                }
                _ => {}
            }
        }
    }

    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) -> io::Result<()> {
        self.collections.finish(end, output);
        self.contentions.drain().for_each(|(_, open)| write_contention(open, end, true, output));
        self.requests.finish(end, output)?;
        self.calls.finish(end, output)?;
        self.awaits.finish(end, output)
    }
}

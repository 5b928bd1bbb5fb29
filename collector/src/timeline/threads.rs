//! The ledgers of all recorded threads, and the samples and events that they are settled into.

use std::io::{self, Write};
use std::rc::Rc;

use clrscope_bpf::SOCKET;
use clrscope_snapshot::{
    EventKind, FunctionKind, Sample, StackId, ThreadId, ThreadState, WaitReason, Writer,
};
use rustc_hash::FxHashMap;

use super::interpreter::Interpreter;
use super::ledger::{Entry, Ledger, Settled};
use super::output::Origin;
use super::reasons::Wait;
use super::scopes::Scope;
use super::{Output, TimelineOptions};
use crate::process::RowCounts;
use crate::processes::Shared;
use crate::raw::{RawSample, TimelineRecord};
use crate::stacks::cues::Surroundings;
use crate::stacks::{self, Unwound};

const REMEMBERED_ENDPOINTS: usize = 20_000;
const ACCOUNTED_WITHIN_NS: u64 = 2_000_000_000;

struct Thread {
    process: Shared,
    row: ThreadId,
    inner_tid: u32,
    ledger: Ledger,
}

pub struct Threads {
    pub options: TimelineOptions,
    by_tid: FxHashMap<u32, Thread>,
    /// The newer and the older half of the names of files and peers.
    endpoints: [FxHashMap<u64, Rc<str>>; 2],
    max_cpu_weight: u64,
    /// The time of lost samples must not be shared among those that were kept. So up to
    /// this time, none stands for more than this.
    after_loss: Option<(u64, u64)>,
}

/// The parts of an [`Output`] that no process owns.
pub struct Destination<'a, W> {
    pub rows: &'a mut RowCounts,
    pub writer: &'a mut Writer<W>,
    pub origin: u64,
    pub start: u64,
    pub end: u64,
    pub flushed_us: u64,
}

impl<W> Destination<'_, W> {
    pub fn of<'a>(&'a mut self, process: &'a mut crate::process::Process) -> Output<'a, W> {
        Output {
            process,
            rows: self.rows,
            writer: self.writer,
            origin: self.origin,
            start: self.start,
            end: self.end,
            flushed_us: self.flushed_us,
        }
    }
}

impl Threads {
    pub fn new(options: TimelineOptions, max_cpu_weight: u64) -> Self {
        Self {
            options,
            by_tid: FxHashMap::default(),
            endpoints: Default::default(),
            max_cpu_weight,
            after_loss: None,
        }
    }

    /// Says that some samples from before `time` were lost.
    pub fn note_loss(&mut self, time: u64, period_ns: u64) {
        self.after_loss = Some((time.saturating_add(ACCOUNTED_WITHIN_NS), period_ns));
    }

    /// Forgets every thread, since their accounts begin anew with collection.
    pub fn clear(&mut self) {
        self.by_tid.clear();
    }

    fn thread(&mut self, tid: u32, process: &Shared, row: ThreadId) -> &mut Thread {
        let new = || Thread { process: process.clone(), row, inner_tid: tid, ledger: Ledger::default() };
        let thread = self.by_tid.entry(tid).or_insert_with(new);
        // A thread lives on through `exec`.
        if row > thread.row {
            (thread.process, thread.row) = (process.clone(), row);
        }
        thread
    }

    pub fn take_record(
        &mut self,
        time: u64,
        tid: u32,
        process: &Shared,
        row: ThreadId,
        record: TimelineRecord,
    ) {
        let entry = match record {
            TimelineRecord::Episode(episode) => {
                let waker = self.by_tid.get(&episode.departure.waker).map(|waker| waker.row);
                Entry::Episode(episode, waker)
            }
            TimelineRecord::Io(sum, name) => {
                if self.endpoints[0].len() >= REMEMBERED_ENDPOINTS {
                    self.endpoints = [FxHashMap::default(), std::mem::take(&mut self.endpoints[0])];
                }
                let name = name.map(Rc::from).or_else(|| self.endpoints[1].remove(&sum.endpoint));
                self.endpoints[0].extend(name.map(|name| (sum.endpoint, name)));
                Entry::Io(sum)
            }
            TimelineRecord::Account(account) => {
                // A thread that has exited may have lost its id already.
                if account.inner_tid != 0 {
                    self.thread(tid, process, row).inner_tid = account.inner_tid;
                    process.borrow_mut().set_inner_tid(tid, account.inner_tid);
                }
                Entry::Account(account)
            }
        };
        self.thread(tid, process, row).ledger.add(time, row, entry);
    }

    pub fn take_stack(
        &mut self,
        time: u64,
        tid: u32,
        process: &Shared,
        row: ThreadId,
        sample: &RawSample,
        stack: Unwound,
    ) {
        let ledger = &mut self.thread(tid, process, row).ledger;
        match sample.site {
            Some(site) => ledger.add_stack(site, time, stack),
            // On Windows a weight is an estimate, which the account corrects.
            None => ledger.add(time, row, Entry::Cpu(stack, sample.weight.filter(|_| cfg!(unix)))),
        }
    }

    /// Writes what each thread did up to `until`, or as far as its process's events have been interpreted.
    pub fn settle(&mut self, until: u64, destination: &mut Destination<impl Write>) -> io::Result<()> {
        let max_cpu_weight = self.after_loss.map_or(self.max_cpu_weight, |(_, weight)| weight);
        self.after_loss.take_if(|(time, _)| *time < until);
        for (&tid, Thread { process, inner_tid, ledger, .. }) in &mut self.by_tid {
            let mut process = process.borrow_mut();
            let events = process.events.take();
            let name = process.thread_name(tid);
            let mut settler = Settler {
                is_helper_thread: name.starts_with(".NET ")
                    && !name.starts_with(".NET TP Worker")
                    && !name.starts_with(".NET ThreadPool")
                    && !name.starts_with(".NET Long"),
                is_main_thread: tid == process.target.pid,
                inner_tid: *inner_tid,
                interpreter: events.as_ref().map(|events| &events.interpreter),
                endpoints: &self.endpoints,
                output: destination.of(&mut process),
            };
            let until = until.min(events.as_ref().map_or(u64::MAX, |events| events.interpreted_until));
            ledger.settle(until, max_cpu_weight, |thread, settled| settler.write(thread, settled));
            settler.output.flush_if_full()?;
            process.events = events;
        }
        self.by_tid.retain(|_, thread| !thread.ledger.is_closed());
        Ok(())
    }
}

/// Writes one thread's settled time.
struct Settler<'a, W> {
    inner_tid: u32,
    is_helper_thread: bool,
    is_main_thread: bool,
    interpreter: Option<&'a Interpreter>,
    endpoints: &'a [FxHashMap<u64, Rc<str>>; 2],
    output: Output<'a, W>,
}

impl<W: Write> Settler<'_, W> {
    fn scope(&self, time: u64) -> Scope {
        self.interpreter
            .map_or_else(Scope::default, |interpreter| interpreter.scopes.at(self.inner_tid, time))
    }

    fn stack(&mut self, stack: Option<&Unwound>, scope: Scope) -> StackId {
        let writer = &mut *self.output.writer;
        let Some(Unwound { stack, resumed, .. }) = stack else {
            return stacks::write_marker(writer, "[unsampled]", FunctionKind::Unattributed);
        };
        let resumed = resumed.as_ref().filter(|_| scope.callers.is_some());
        resumed
            .and_then(|frames| stacks::extend(scope.callers, frames.iter().copied(), writer))
            .unwrap_or(*stack)
    }

    fn sample(&mut self, thread: ThreadId, time: u64, weight: u64, stack: Option<&Unwound>) -> Sample {
        let scope = if stack.is_some() { self.scope(time) } else { Scope::default() };
        let time_us = (time.max(self.output.start) - self.output.origin) / 1000;
        Sample {
            context: scope.context,
            ..Sample::running(time_us, thread, self.stack(stack, scope), weight)
        }
    }

    fn write(&mut self, thread: ThreadId, settled: Settled) {
        let sample = match settled {
            Settled::Cpu { time, weight, stack } => self.sample(thread, time, weight, Some(stack)),
            Settled::Unsampled { start, weight, state } => {
                let is_idle = state == ThreadState::Waiting && self.is_helper_thread;
                let reason = if is_idle { WaitReason::Idle } else { WaitReason::Other };
                Sample { state, reason, ..self.sample(thread, start, weight, None) }
            }
            Settled::Episode { start, end, weight, episode, waker, stack } => {
                let paused_ns = self
                    .interpreter
                    .map_or(0, |interpreter| interpreter.collections.paused_ns(episode.start, end));
                let wait = Wait {
                    departure: episode.departure,
                    surroundings: stack.map_or(Surroundings::Unknown, |stack| stack.surroundings),
                    paused: paused_ns as f64 / end.saturating_sub(episode.start).max(1) as f64,
                    is_helper_thread: self.is_helper_thread,
                    is_main_thread: self.is_main_thread,
                };
                let reason =
                    if episode.state == ThreadState::Waiting { wait.reason() } else { WaitReason::Other };
                let context = if reason == WaitReason::Idle { 0 } else { self.scope(start).context };
                Sample {
                    state: episode.state,
                    reason,
                    waker,
                    context,
                    ..self.sample(thread, start, weight, stack)
                }
            }
            Settled::Io { sum, stack } => {
                let name = self
                    .endpoints
                    .iter()
                    .find_map(|names| names.get(&sum.endpoint))
                    .map_or("[unknown]", |name| name);
                // These carry our own sessions.
                if name.contains("/dotnet-diagnostic-") || name.starts_with("unix:@clrscope-") {
                    return;
                }
                // A sum may hold the operations of many requests.
                let scope = if sum.count == 1 { self.scope(sum.start) } else { Scope::default() };
                let origin = Origin {
                    time: sum.start,
                    thread: thread.0,
                    context: scope.context,
                    stack: Some(self.stack(stack, scope)),
                };
                let kind = if sum.file_kind == SOCKET { EventKind::Socket } else { EventKind::File };
                return self.output.write(kind, origin, sum.start + sum.duration, name, |event, writer| {
                    (event.tag, event.count, event.amount) =
                        (writer.text(sum.operation()), sum.count, sum.bytes);
                });
            }
        };
        self.output.writer.sample(sample);
    }
}

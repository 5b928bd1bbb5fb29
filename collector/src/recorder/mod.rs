//! Takes a back end's records and the runtimes' events, and writes the snapshot.

mod records;
mod regions;
mod stretches;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use clr_symbols::KernelSymbols;
use clrscope_snapshot::{EventGroup, FunctionKind, Loss, Sample, ThreadId, Writer};
pub use regions::Mark;
use regions::Regions;

use crate::backend::BackendKind;
use crate::backend::reader::Batch;
use crate::census::Census;
use crate::process::{Process, RowCounts};
use crate::processes::{Processes, Shared};
use crate::raw::{self, Hold, RawSample, Record, RecordKind};
use crate::stacks::{self, Stacks, Subject};
use crate::timeline::threads::{Destination, Threads};

/// Past this, samples stop waiting for events.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A recorder that is killed loses at most this much.
const FLUSH_INTERVAL_NS: u64 = 1_000_000_000;
/// The stack of a wait may follow it by a little, so a timeline is written this far behind.
const SETTLE_DELAY_NS: u64 = 500_000_000;
/// How often mappings are read anew where nothing reports them, or on a host where reports were lost.
const REREAD_INTERVAL_NS: u64 = 5_000_000_000;

/// What a recording has taken in.
#[derive(Clone, Default)]
pub struct Tally {
    /// So far.
    pub samples: u64,
    /// So far, when tracing.
    pub calls: u64,
    /// The CPU time that they stand for.
    pub weight_ns: u64,
    /// So far.
    pub losses: BTreeMap<Loss, u64>,
    /// How many processes it is following.
    pub processes: usize,
    /// The samples of each pid since the last tally.
    pub recent: BTreeMap<u32, u32>,
}

struct Waiting {
    time: u64,
    tid: u32,
    sample: Box<RawSample>,
    bytes: usize,
    /// `None` if only its patches matter.
    owner: Option<(Shared, ThreadId, bool)>,
}

pub struct Recorder<W> {
    pub writer: Writer<W>,
    pub processes: Processes,
    /// When collection first began in this file, or `u64::MAX`.
    pub origin: u64,
    /// When it last began, likewise. Earlier samples are left out.
    pub start: u64,
    /// When it then stopped, likewise. Later samples are left out.
    pub end: u64,
    /// Set once the recording is over, so that no session is opened.
    pub is_ending: bool,
    /// Set if a host is recorded.
    pub census: Option<Census>,
    /// Every record up to this time has been taken.
    pub taken_until: u64,
    /// Its losses are those of earlier files.
    tally: Tally,
    lacks_news: bool,
    last_reread: u64,
    period_ns: u64,
    misses_system_time: bool,
    is_in_process: bool,
    /// The processes that wait to start, and from when those that wait to exit have done so.
    starting: Vec<(Shared, Hold)>,
    leaving: Vec<(u64, Hold)>,
    rows: RowCounts,
    stacks: Stacks,
    timeline: Option<Threads>,
    regions: Regions,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    batch: u64,
    last_flush: u64,
}

impl<W: Write> Recorder<W> {
    pub fn new(
        writer: Writer<W>,
        processes: Processes,
        period_ns: u64,
        kind: BackendKind,
        kernel: Option<KernelSymbols>,
    ) -> Self {
        // A thread that runs in short bursts gets fewer samples than its time, or more. But where the
        // kernel is not seen, the time without samples is system time, which is not theirs to have.
        let (is_in_process, misses_system_time) =
            (kind == BackendKind::InProcess, kind == BackendKind::Perf && kernel.is_none());
        let max_cpu_weight = if is_in_process {
            u64::MAX
        } else if misses_system_time {
            period_ns
        } else {
            4 * period_ns
        };
        Self {
            timeline: processes.timeline.clone().map(|options| Threads::new(options, max_cpu_weight)),
            writer,
            processes,
            origin: u64::MAX,
            is_ending: false,
            regions: Regions::default(),
            start: u64::MAX,
            end: u64::MAX,
            census: None,
            taken_until: 0,
            tally: Tally::default(),
            lacks_news: false,
            last_reread: 0,
            period_ns,
            misses_system_time,
            is_in_process,
            starting: Vec::new(),
            leaving: Vec::new(),
            rows: RowCounts::default(),
            stacks: Stacks::new(kernel),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            batch: 0,
            last_flush: u64::MAX,
        }
    }

    pub fn take_tally(&mut self) -> Tally {
        let mut losses = self.tally.losses.clone();
        self.writer.losses().iter().for_each(|(&cause, count)| *losses.entry(cause).or_default() += count);
        let (processes, recent) = (self.processes.current().count(), std::mem::take(&mut self.tally.recent));
        Tally { losses, processes, recent, ..self.tally }
    }

    fn micros(&self, time: u64) -> u64 {
        time.min(self.end).saturating_sub(self.origin) / 1000
    }

    pub fn take_batch(&mut self, Batch { records, until, began, has_paused }: Batch) -> io::Result<()> {
        began.into_iter().for_each(|time| self.begin(time));
        // With perf events, samples and mappings share a ring.
        let is_lost_news = |record: &Record| {
            matches!(record.kind, RecordKind::Lost(Loss::ProcessEventsLost | Loss::BufferFull, 1..))
        };
        self.lacks_news |= self.is_in_process || records.iter().any(is_lost_news);
        for record in records {
            match record.kind {
                RecordKind::Traced(traced) => self.write_traced(record.pid, record.time, *traced)?,
                _ => self.screen_record(record),
            }
        }
        self.taken_until = until;
        has_paused.then(|| self.pause(until));
        let may_reread =
            (self.census.is_none() && !self.is_in_process) || until - self.last_reread >= REREAD_INTERVAL_NS;
        if self.lacks_news && may_reread && !self.is_ending {
            (self.lacks_news, self.last_reread) = (false, until);
            self.processes.reread_mappings(self.oldest_waiting().unwrap_or(until), &mut self.writer);
            self.survey();
        }
        self.unwind_waiting(false)?;
        self.interpret_events(self.oldest_waiting().unwrap_or(until))?;
        self.release_processes();
        if until.saturating_sub(self.last_flush) >= FLUSH_INTERVAL_NS {
            self.last_flush = until;
            self.account(false);
            if self.is_collecting() {
                self.settle_timeline(
                    self.oldest_waiting().unwrap_or(until).min(until.saturating_sub(SETTLE_DELAY_NS)),
                )?;
            }
            self.write_accounts();
            match &mut self.census {
                Some(census) => census.sweep(until, &mut self.processes, &mut self.writer),
                None => drop(self.processes.sweep(until)),
            }
            self.processes.all().for_each(|process| process.borrow_mut().sweep_threads());
            if (self.census.is_none() && self.is_collecting()) || self.writer.has_news() {
                self.writer.flush(self.micros(self.oldest_waiting().unwrap_or(until)))?;
            }
        }
        Ok(())
    }

    fn release_processes(&mut self) {
        let oldest_waiting = self.oldest_waiting();
        self.starting.retain(|(process, _)| process.borrow().is_opening_sessions());
        self.leaving.retain(|&(time, _)| oldest_waiting.is_some_and(|oldest| oldest <= time));
    }

    /// Looks for a host's processes.
    pub fn survey(&mut self) {
        self.census.iter_mut().for_each(|census| census.survey(&mut self.processes, &mut self.writer));
    }

    fn interpret_events(&mut self, until: u64) -> io::Result<()> {
        let (origin, start, end, flushed_us) =
            (self.origin, self.start, self.end, self.micros(self.last_flush));
        let mut destination =
            Destination { rows: &mut self.rows, writer: &mut self.writer, origin, start, end, flushed_us };
        for process in self.processes.all().filter(|_| start != u64::MAX) {
            let mut process = process.borrow_mut();
            let Some(mut events) = process.events.take() else { continue };
            let named_until = process.feed.as_ref().map_or(until, |feed| feed.complete_until(raw::now()));
            // Its threads were settled a while ago.
            let gone_at =
                process.gone_at.filter(|gone_at| until.saturating_sub(*gone_at) > 4 * FLUSH_INTERVAL_NS);
            let end = process.gone_at.unwrap_or(end).min(end);
            let mut output = destination.of(&mut process);
            if until == u64::MAX || gone_at.is_some() {
                events.finish(end, &mut output)?;
            } else {
                events.interpret(until.min(named_until), &mut output)?;
            }
            process.events = gone_at.is_none().then_some(events);
        }
        Ok(())
    }

    fn settle_timeline(&mut self, until: u64) -> io::Result<()> {
        let (origin, start, end, flushed_us) =
            (self.origin, self.start, self.end, self.micros(self.last_flush));
        let mut destination =
            Destination { rows: &mut self.rows, writer: &mut self.writer, origin, start, end, flushed_us };
        self.timeline.iter_mut().try_for_each(|threads| threads.settle(until, &mut destination))?;
        for process in self.processes.all() {
            // Each thread is settled up to its last account, and accounts come every second.
            process
                .borrow_mut()
                .events
                .iter_mut()
                .for_each(|events| events.forget_before(until, 2 * FLUSH_INTERVAL_NS));
        }
        Ok(())
    }

    fn oldest_waiting(&self) -> Option<u64> {
        self.waiting.front().map(|waiting| waiting.time)
    }

    /// Samples are handled in order, since each builds on the mirror that the one before left.
    fn unwind_waiting(&mut self, is_final: bool) -> io::Result<()> {
        self.batch += 1;
        let now = raw::now();
        let follows_async =
            self.timeline.as_ref().is_some_and(|threads| threads.options.has(EventGroup::Async));
        while let Some(mut waiting) = self.waiting.pop_front() {
            self.stacks.mirrors.apply(&mut waiting.sample);
            if let Some((process, thread, is_gc_thread)) = &waiting.owner {
                let mut guard = process.borrow_mut();
                let Process { space, sites, feed, batch, .. } = &mut *guard;
                if std::mem::replace(batch, self.batch) != self.batch {
                    space.start_batch();
                    sites.start_batch();
                }
                let has_room = !is_final && self.waiting_bytes < MAX_WAITING_BYTES;
                let may_wait =
                    has_room && feed.as_ref().is_some_and(|feed| waiting.time > feed.complete_until(now));
                let subject = Subject {
                    time: waiting.time,
                    sites,
                    space,
                    is_gc_thread: *is_gc_thread,
                    may_wait,
                    follows_async,
                };
                let Some(stack) = self.stacks.stack_of(&waiting.sample, subject, &mut self.writer) else {
                    drop(guard);
                    self.waiting.push_front(waiting);
                    break;
                };
                match &mut self.timeline {
                    Some(threads) => threads.take_stack(
                        waiting.time,
                        waiting.tid,
                        process,
                        *thread,
                        &waiting.sample,
                        stack,
                    ),
                    None => self.writer.sample(Sample::running(
                        self.micros(waiting.time),
                        *thread,
                        stack.stack,
                        waiting.sample.weight.unwrap_or(self.period_ns),
                    )),
                }
            }
            self.waiting_bytes -= waiting.bytes;
            if self.writer.is_full() {
                self.writer.flush(self.micros(waiting.time))?;
            }
        }
        Ok(())
    }

    /// Reads the kernel's CPU accounts, and adds the system time that the back end cannot sample.
    /// On a host it leaves out the idle and, unless `is_thorough`, all but those that may be gone.
    pub fn account(&mut self, is_thorough: bool) {
        let now = raw::now();
        let is_due = |process: &Process| {
            self.census.is_none() || process.may_be_gone || (is_thorough && process.has_run)
        };
        let due =
            self.processes.current().map(|(_, process)| process).filter(|process| is_due(&process.borrow()));
        for process in Vec::from_iter(due.cloned()) {
            let mut process = process.borrow_mut();
            if !self.is_collecting() || process.is_left_out {
                process.skip_account();
                continue;
            }
            let system_ns = process.read_cpu();
            if self.misses_system_time && self.timeline.is_none() && system_ns > 0 {
                let (whole_process, _) = process.thread_row(0, &mut self.rows, &mut self.writer);
                let stack = stacks::write_marker(
                    &mut self.writer,
                    "[unattributed: system time]",
                    FunctionKind::Unattributed,
                );
                self.writer.sample(Sample::running(self.micros(now), whole_process, stack, system_ns));
            }
        }
    }

    fn write_accounts(&mut self) {
        for process in self.processes.all().filter(|process| process.borrow().has_row()) {
            process.borrow_mut().write_row(&mut self.rows, &mut self.writer);
        }
    }
}

//! Takes a back end's records and the runtimes' events, and writes the snapshot.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use clr_symbols::{KernelSymbols, Name};
use clrscope_snapshot::{FunctionKind, Loss, Sample, StackId, ThreadId, ThreadState, Writer};

use crate::backend::reader::Batch;
use crate::names::session::Update;
use crate::process::{Process, RowCounts};
use crate::processes::{Processes, Shared};
use crate::raw::{self, RawSample, Record, RecordKind};
use crate::stacks::{self, Stacks, Subject};

/// Past this, samples stop waiting for events.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A recorder that is killed loses at most this much.
const FLUSH_INTERVAL_NS: u64 = 1_000_000_000;

struct Waiting {
    time: u64,
    sample: Box<RawSample>,
    bytes: usize,
    /// `None` if only its patches matter.
    owner: Option<(Shared, ThreadId, bool)>,
}

pub struct Recorder<W> {
    pub writer: Writer<W>,
    pub processes: Processes,
    /// When the recording began. Earlier samples are left out.
    pub start: u64,
    /// Samples after this are left out.
    pub end: u64,
    pub samples: u64,
    period_ns: u64,
    sees_kernel: bool,
    rows: RowCounts,
    stacks: Stacks,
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
        kernel: Option<KernelSymbols>,
    ) -> Self {
        Self {
            writer,
            processes,
            start: u64::MAX,
            end: u64::MAX,
            samples: 0,
            period_ns,
            sees_kernel: kernel.is_some(),
            rows: RowCounts::default(),
            stacks: Stacks::new(kernel),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            batch: 0,
            last_flush: 0,
        }
    }

    pub fn begin(&mut self, time: u64) {
        (self.start, self.last_flush) = (time, time);
        for process in self.processes.all() {
            process.borrow_mut().restart_account();
            process.borrow_mut().write_row(&mut self.rows, &mut self.writer);
        }
    }

    fn micros(&self, time: u64) -> u64 {
        time.min(self.end).saturating_sub(self.start) / 1000
    }

    pub fn take_batch(&mut self, Batch { records, until }: Batch) -> io::Result<()> {
        // With perf events, samples and mappings share a ring.
        let is_lost_news = |record: &Record| {
            matches!(record.kind, RecordKind::Lost(Loss::ProcessEventsLost | Loss::BufferFull, 1..))
        };
        let may_lack_mappings = records.iter().any(is_lost_news);
        records.into_iter().for_each(|record| self.take_record(record));
        if may_lack_mappings && self.end == u64::MAX {
            self.processes.reread_mappings(self.oldest_waiting().unwrap_or(until));
        }
        self.unwind_waiting(false)?;
        if until.saturating_sub(self.last_flush.max(self.start)) >= FLUSH_INTERVAL_NS {
            self.last_flush = until;
            self.account();
            self.write_accounts();
            self.processes.sweep(until);
            self.processes.all().for_each(|process| process.borrow_mut().sweep_threads());
            self.writer.flush(self.micros(self.oldest_waiting().unwrap_or(until)))?;
        }
        Ok(())
    }

    fn oldest_waiting(&self) -> Option<u64> {
        self.waiting.front().map(|waiting| waiting.time)
    }

    fn take_record(&mut self, Record { time, pid, tid, kind }: Record) {
        match (kind, self.processes.with_pid(pid).cloned()) {
            (RecordKind::Lost(cause, count), _) => self.writer.lost(cause, count),
            (RecordKind::Sample(sample), process) => {
                let counts = !sample.is_patches_only && (self.start..self.end).contains(&time);
                let owner = process.filter(|_| counts).map(|process| {
                    let (thread, is_gc_thread) =
                        process.borrow_mut().thread_row(tid, &mut self.rows, &mut self.writer);
                    (process, thread, is_gc_thread)
                });
                self.samples += u64::from(owner.is_some());
                let bytes = sample.patches.len() + size_of::<RawSample>();
                self.waiting_bytes += bytes;
                self.waiting.push_back(Waiting { time, sample, bytes, owner });
            }
            (RecordKind::Spawn { parent_pid, .. }, _) if parent_pid != pid => {
                self.processes.fork(parent_pid, pid)
            }
            (RecordKind::Exec { name }, _) => self.processes.exec(pid, name),
            (_, None) => {}
            (RecordKind::Spawn { parent_tid, .. }, Some(process)) => {
                process.borrow_mut().start_thread(tid, parent_tid)
            }
            (RecordKind::Rename { name }, Some(process)) => {
                process.borrow_mut().rename_thread(tid, name, &mut self.writer)
            }
            (RecordKind::ThreadExit, Some(process)) => process.borrow_mut().end_thread(tid),
            (RecordKind::Map(range, mapping), Some(process)) => {
                let mut process = process.borrow_mut();
                if process.map(time, range, mapping) && self.end == u64::MAX {
                    self.processes.open_feed(&mut process, Duration::ZERO);
                }
            }
        }
    }

    pub fn take_update(&mut self, key: u64, update: Update) {
        let Some(process) = self.processes.with_key(key) else { return };
        let mut process = process.borrow_mut();
        match &update {
            Update::Dropped(count) => self.writer.lost(Loss::RuntimeEventsLost, *count),
            Update::Ended(Some(reason)) if process.gone_at.is_none() => {
                let outcome = match process.space.memory_obstacle() {
                    None => "Names were read from its memory instead".to_owned(),
                    Some(obstacle) => format!("Its compiled methods may be unknown, since {obstacle}"),
                };
                self.writer.note(format!("{} sent no events: {reason}. {outcome}.", process.label()));
            }
            _ => {}
        }
        process.update_names(update);
    }

    /// Samples are handled in order, since each builds on the mirror that the one before left.
    fn unwind_waiting(&mut self, is_final: bool) -> io::Result<()> {
        self.batch += 1;
        let now = raw::now();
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
                let subject =
                    Subject { time: waiting.time, sites, space, is_gc_thread: *is_gc_thread, may_wait };
                let Some(stack) = self.stacks.stack_of(&waiting.sample, subject, &mut self.writer) else {
                    drop(guard);
                    self.waiting.push_front(waiting);
                    break;
                };
                self.write_sample(waiting.time, *thread, stack, self.period_ns);
            }
            self.waiting_bytes -= waiting.bytes;
            if self.writer.is_full() {
                self.writer.flush(self.micros(waiting.time))?;
            }
        }
        Ok(())
    }

    fn write_sample(&mut self, time: u64, thread: ThreadId, stack: StackId, weight_ns: u64) {
        let time_us = self.micros(time);
        self.writer.sample(Sample {
            time_us,
            thread,
            stack,
            weight_ns,
            state: ThreadState::Running,
            context: 0,
        });
    }

    /// Reads the kernel's CPU accounts, and adds the system time that the back end cannot sample.
    pub fn account(&mut self) {
        let now = raw::now();
        if !(self.start..self.end).contains(&now) {
            return;
        }
        for process in Vec::from_iter(self.processes.all().cloned()) {
            let mut process = process.borrow_mut();
            let system_ns = if self.processes.is_current(&process) { process.read_cpu() } else { 0 };
            if !self.sees_kernel && system_ns > 0 {
                let (whole_process, _) = process.thread_row(0, &mut self.rows, &mut self.writer);
                let name = Name::new("[unattributed: system time]", FunctionKind::Unattributed);
                let frame = stacks::write_named_frame(&mut self.writer, &name);
                let stack = self.writer.stack(None, frame);
                self.write_sample(now, whole_process, stack, system_ns);
            }
        }
    }

    fn write_accounts(&mut self) {
        for process in self.processes.all().filter(|process| process.borrow().has_row()) {
            process.borrow_mut().write_row(&mut self.rows, &mut self.writer);
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.unwind_waiting(true)?;
        for process in self.processes.all() {
            // A runtime flushes its last events and perf map entries as it exits.
            let Process { space, sites, .. } = &mut *process.borrow_mut();
            space.start_batch();
            sites.advance(self.end, space, &mut self.writer);
        }
        self.write_accounts();
        let end_us = self.micros(self.end);
        self.writer.finish(end_us).map(drop)
    }
}

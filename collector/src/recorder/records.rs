//! Hands each record, and each update from a session, to what it concerns.

use std::io::{self, Write};
use std::time::Duration;

use clrscope_snapshot::{Event, EventKind, Loss, ThreadId, Writer};

use super::{Recorder, Waiting};
use crate::event_pipe;
use crate::names::session::Update;
use crate::processes::Shared;
use crate::raw::{self, RawSample, Record, RecordKind};
use crate::tracing::Traced;

impl<W: Write> Recorder<W> {
    pub(super) fn screen_record(&mut self, record: Record) {
        if let Some(census) = &mut self.census {
            let is_wanted = census.take(&record, &mut self.processes, &mut self.writer);
            for (process, replayed) in std::mem::take(&mut census.replayed) {
                self.take_record(replayed, Some(process));
            }
            if !is_wanted {
                return;
            }
        }
        let process = self.processes.with_pid(record.pid).cloned();
        self.take_record(record, process);
    }

    fn take_record(&mut self, Record { time, pid, tid, kind }: Record, process: Option<Shared>) {
        let process = process.filter(|process| !process.borrow().is_left_out);
        match (kind, process) {
            (RecordKind::Lost(cause, count), _) => {
                self.writer.lost(cause, count);
                if let Some(threads) =
                    self.timeline.as_mut().filter(|_| cause == Loss::BufferFull && count > 0)
                {
                    threads.note_loss(raw::now(), self.period_ns);
                }
            }
            (RecordKind::Sample(sample), process) => {
                let counts = !sample.is_patches_only
                    && (time >= self.start || (self.is_in_process && sample.site.is_some()))
                    && (time < self.end || sample.site.is_some());
                let owner = process.filter(|_| counts).map(|process| {
                    let (thread, is_gc_thread) =
                        process.borrow_mut().thread_row(tid, &mut self.rows, &mut self.writer);
                    (process, thread, is_gc_thread)
                });
                if owner.is_some() && sample.site.is_none() {
                    self.tally.samples += 1;
                    self.tally.weight_ns += sample.weight.unwrap_or(self.period_ns);
                    *self.tally.recent.entry(pid).or_default() += 1;
                }
                let bytes = sample.patches.len() + size_of::<RawSample>();
                self.waiting_bytes += bytes;
                self.waiting.push_back(Waiting { time, tid, sample, bytes, owner });
            }
            (RecordKind::Spawn { parent_pid, .. }, _) if parent_pid != pid => {
                self.processes.fork(parent_pid, pid)
            }
            (RecordKind::Exec { name }, _) => self.processes.exec(pid, name),
            (RecordKind::Note(note), _) => self.writer.note(note),
            (RecordKind::Joined(mut joined), _) => {
                let process = self.processes.join(pid, &mut joined, &mut self.writer);
                self.starting.extend(joined.hold.map(|hold| (process, hold)));
            }
            (RecordKind::Leaving(hold), _) => {
                self.account(true);
                self.leaving.push((time, hold));
            }
            (_, None) | (RecordKind::Traced(_), _) => {}
            (RecordKind::Code(event), Some(process)) => process.borrow_mut().space.code_event(time, *event),
            (RecordKind::Parted, Some(process)) => process.borrow_mut().is_reporting = false,
            (RecordKind::Pump, Some(process)) => {
                let (ThreadId(thread), _) =
                    process.borrow_mut().thread_row(tid, &mut self.rows, &mut self.writer);
                self.writer.event(Event { time_us: self.micros(time), thread, ..Event::of(EventKind::Pump) });
            }
            (RecordKind::Spawn { parent_tid, .. }, Some(process)) => {
                process.borrow_mut().start_thread(tid, parent_tid)
            }
            (RecordKind::Rename { name }, Some(process)) => {
                process.borrow_mut().rename_thread(tid, name, &mut self.writer)
            }
            (RecordKind::Timeline(record), Some(process)) => {
                if let Some(threads) = self.timeline.as_mut().filter(|_| time >= self.start) {
                    let (row, _) = process.borrow_mut().thread_row(tid, &mut self.rows, &mut self.writer);
                    threads.take_record(time, tid, &process, row, *record);
                }
            }
            (RecordKind::ThreadExit, Some(process)) => process.borrow_mut().end_thread(tid),
            (RecordKind::Map(range, mapping), Some(process)) => {
                let mut process = process.borrow_mut();
                if process.map(time, range, mapping) && !self.is_ending {
                    self.processes.open_feeds(&mut process, Duration::ZERO, &mut self.writer);
                }
            }
        }
    }

    pub fn take_update(&mut self, key: u64, update: event_pipe::Update) {
        let Some(process) = self.processes.with_key(key) else { return };
        let mut process = process.borrow_mut();
        let update = match (update, &mut process.events) {
            (event_pipe::Update::Names(update), _) => update,
            (event_pipe::Update::Timeline(session, update), Some(events)) => {
                return events.apply(session, update, &mut self.writer);
            }
            (event_pipe::Update::Timeline(..), None) => return,
        };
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

    pub(super) fn write_traced(&mut self, pid: u32, time: u64, traced: Traced) -> io::Result<()> {
        let (time_us, Some(process)) = (self.micros(time), self.processes.with_pid(pid)) else {
            return Ok(());
        };
        let mut process = process.borrow_mut();
        let mut rows = std::mem::take(&mut process.traced);
        let thread_row = |tid, writer: &mut Writer<W>| process.thread_row(tid, &mut self.rows, writer).0;
        self.tally.calls += rows.write(traced, (pid, time_us), &mut self.writer, thread_row)?;
        process.traced = rows;
        Ok(())
    }
}

//! Where collection begins and stops, and where one file ends and the next begins.

use std::io::{self, Write};

use clrscope_snapshot::Writer;

use super::Recorder;
use crate::process::{Process, RowCounts};
use crate::raw;

impl<W: Write> Recorder<W> {
    pub fn is_collecting(&self) -> bool {
        self.start != u64::MAX && self.end == u64::MAX
    }

    /// Says that collection will be off for a while, in which processes still come and go.
    pub fn stand_by(&mut self) {
        self.last_flush = raw::now();
    }

    pub fn begin(&mut self, time: u64) {
        if self.origin == u64::MAX {
            self.origin = time;
        } else {
            self.writer.pause(self.micros(self.end), time.max(self.end).saturating_sub(self.origin) / 1000);
            self.timeline.iter_mut().for_each(|threads| threads.clear());
        }
        (self.start, self.end, self.last_flush) = (time, u64::MAX, time.min(self.last_flush));
        for mut process in self.processes.all().map(|process| process.borrow_mut()) {
            process.events.iter_mut().for_each(|events| events.begin());
            process.skip_account();
            // Of a host's processes, only those that run get a row.
            if self.census.is_none() && !process.is_left_out && (process.gone_at.is_none() || self.batch == 0)
            {
                process.write_row(&mut self.rows, &mut self.writer);
            }
        }
    }

    /// Stops collection, unless it is off.
    pub fn pause(&mut self, time: u64) {
        if self.is_collecting() {
            self.account(true);
            self.write_accounts();
            (self.end, self.processes.is_paused) = (time.max(self.start), true);
        }
    }

    /// Whether a sample still waits for the events that name it.
    pub fn is_behind(&self) -> bool {
        self.waiting.iter().any(|waiting| waiting.owner.is_some())
    }

    /// Writes all that is held back of a stretch that has stopped.
    pub fn close_stretch(&mut self) -> io::Result<()> {
        self.unwind_waiting(true)?;
        self.interpret_events(u64::MAX)?;
        if self.start != u64::MAX {
            self.settle_timeline(u64::MAX)?;
        }
        self.timeline.iter_mut().for_each(|threads| threads.clear());
        self.processes.all().for_each(|process| process.borrow_mut().events = None);
        Ok(())
    }

    /// Ends the file at the last record taken, and goes on collecting in the next. Not for a timeline or tracing.
    pub fn rotate(&mut self, next: Writer<W>) -> io::Result<()> {
        self.account(true);
        self.unwind_waiting(true)?;
        let result = self.change_file(self.taken_until, next);
        (self.origin, self.start) = (self.taken_until, self.taken_until);
        result
    }

    /// Ends the file after a stretch that is closed. The next begins with the next stretch.
    pub fn cut(&mut self, next: Writer<W>) -> io::Result<()> {
        let result = self.change_file(self.end, next);
        (self.origin, self.start, self.end) = (u64::MAX, u64::MAX, u64::MAX);
        (self.tally.samples, self.tally.calls, self.tally.weight_ns) = Default::default();
        result
    }

    /// The next file needs nothing from the last.
    fn change_file(&mut self, end: u64, next: Writer<W>) -> io::Result<()> {
        self.close_rows(end);
        let (end_us, finished) = (self.micros(end), std::mem::replace(&mut self.writer, next));
        finished
            .losses()
            .iter()
            .for_each(|(&cause, count)| *self.tally.losses.entry(cause).or_default() += count);
        self.rows = RowCounts::default();
        self.stacks.start_file();
        self.processes.all().for_each(|process| process.borrow_mut().start_file());
        finished.finish(end_us).map(drop)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.close_stretch()?;
        self.close_rows(self.end);
        let end_us = self.micros(self.end);
        self.writer.finish(end_us).map(drop)
    }

    /// Writes the regions, names and accounts that came last.
    fn close_rows(&mut self, end: u64) {
        self.write_open_regions(end);
        for process in self.processes.all().filter(|_| end != u64::MAX) {
            // A runtime flushes its last events and perf map entries as it exits.
            let Process { space, sites, .. } = &mut *process.borrow_mut();
            space.start_batch();
            sites.advance(end, space, &mut self.writer);
        }
        self.write_accounts();
    }
}

//! The times that applications mark with a name.

use std::io::{self, Write};

use clrscope_snapshot::{Accuracy, Event, EventGroup, EventKind};
use rustc_hash::FxHashMap;

use super::Recorder;
use crate::raw;

const MAX_OPEN: usize = 20_000;

/// What an application says of its regions. Times are on its own clock.
#[allow(missing_docs, reason = "a region's id tells it from the others that are open in its process")]
pub enum Mark {
    Begin {
        id: u64,
        time: u64,
        name: String,
    },
    End {
        id: u64,
        time: u64,
    },
    /// Some could not be sent.
    Lost,
}

/// The start and the name of each that is open, by pid and id.
pub type Regions = FxHashMap<(u32, u64), (u64, String)>;

impl<W: Write> Recorder<W> {
    pub fn take_mark(&mut self, pid: u32, mark: Mark) -> io::Result<()> {
        let Some(offset) = self.processes.with_pid(pid).map(|process| process.borrow_mut().clock_offset())
        else {
            return Ok(());
        };
        let own = |time: u64| time.saturating_sub_signed(offset).min(raw::now());
        match mark {
            Mark::Begin { id, time, name } if self.regions.len() < MAX_OPEN => {
                self.regions.insert((pid, id), (own(time), name));
            }
            Mark::End { id, time } => {
                if let Some((start, name)) = self.regions.remove(&(pid, id)) {
                    self.write_region(pid, start, own(time), &name);
                }
            }
            Mark::Begin { .. } | Mark::Lost => {
                let remark = "some were left out, since they came too fast or too many were open";
                self.writer.cover(EventGroup::Regions, Accuracy::LowerBound, remark)
            }
        }
        if self.writer.is_full() { self.writer.flush(self.micros(self.taken_until)) } else { Ok(()) }
    }

    /// They stay open, for the next file.
    pub(super) fn write_open_regions(&mut self, end: u64) {
        let mut regions = std::mem::take(&mut self.regions);
        regions.retain(|&(pid, _), _| self.processes.with_pid(pid).is_some());
        for (&(pid, _), (start, name)) in regions.iter().filter(|_| end != u64::MAX) {
            self.write_region(pid, *start, u64::MAX, name);
        }
        self.regions = regions;
    }

    fn write_region(&mut self, pid: u32, start: u64, end: u64, name: &str) {
        let (unfinished, start, end) = (end > self.end, start.max(self.origin), end.min(self.end));
        let process = self.processes.with_pid(pid).filter(|process| !process.borrow().is_left_out);
        let Some(process) = process.filter(|_| start < end && end != u64::MAX) else { return };
        let (thread, _) = process.borrow_mut().thread_row(0, &mut self.rows, &mut self.writer);
        let (time_us, name) = (self.micros(start), self.writer.text(name));
        self.writer.cover(EventGroup::Regions, Accuracy::Exact, "");
        self.writer.event(Event {
            time_us,
            duration_ns: end - start,
            thread: thread.0,
            name,
            unfinished,
            ..Event::of(EventKind::Region)
        });
    }
}

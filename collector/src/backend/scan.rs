//! What a look at a thread gives: its account, and the episode that it is in.

use clrscope_snapshot::ThreadState;

use crate::raw::{Account, Departure, Episode, Moment, Record, TimelineRecord};

/// A thread that is off the CPU for less is left to report the episode when it is over.
pub const LONG_EPISODE_NS: u64 = 5_000_000;

#[derive(Clone, Copy)]
pub struct ScannedThread {
    pub pid: u32,
    pub tid: u32,
    pub inner_tid: u32,
    pub state: ThreadState,
    pub since: u64,
    /// By state, up to `since`.
    pub totals: [u64; 3],
    pub departure: Departure,
}

impl ScannedThread {
    pub fn is_in_long_episode(&self, now: u64) -> bool {
        self.state != ThreadState::Running && now.saturating_sub(self.since) >= LONG_EPISODE_NS
    }

    pub fn episode(&self, now: u64) -> Record {
        let &Self { since: start, state, departure, .. } = self;
        let episode = Episode { start, weight: now.saturating_sub(start), state, departure };
        Record::timeline(now, self.pid, self.tid, TimelineRecord::Episode(episode))
    }

    pub fn report(&self, now: u64, moment: Moment, records: &mut Vec<Record>) {
        let mut totals = self.totals;
        if self.state == ThreadState::Running || moment != Moment::Between {
            totals[self.state as usize] += now.saturating_sub(self.since);
        }
        let is_cut_off = moment == Moment::End && self.state != ThreadState::Running;
        if is_cut_off || (moment == Moment::Between && self.is_in_long_episode(now)) {
            records.push(self.episode(now));
        }
        let account = Account { totals, inner_tid: self.inner_tid, moment };
        records.push(Record::timeline(now, self.pid, self.tid, TimelineRecord::Account(account)));
    }
}

//! What a look at a thread gives: its account, the episode that it is in, and the stack that it sleeps on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use clrscope_bpf::MIRROR_BYTES;
use clrscope_snapshot::ThreadState;

use crate::raw::{
    self, Account, BeyondLeaf, Departure, Episode, Moment, RawSample, Record, RecordKind, Region, Registers,
    TimelineRecord,
};

/// A thread that is off the CPU for less is left to report the episode when it is over.
pub const LONG_EPISODE_NS: u64 = 5_000_000;
const SLEEPERS_MIRROR: u32 = u32::MAX;
const RED_ZONE_BYTES: u64 = 128;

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

    /// Copies its stack, and returns that and its size. The caller must check that it has not run meanwhile.
    pub fn read_stack(&self, registers: Registers, top: u64) -> Option<(Record, usize)> {
        let address = registers.general[7].checked_sub(RED_ZONE_BYTES)?;
        let mut bytes = vec![0; top.wrapping_sub(address).min(MIRROR_BYTES as u64) as usize];
        let len = File::open(format!("/proc/{}/mem", self.pid)).ok()?.read_at(&mut bytes, address).ok()?;
        let sample = RawSample {
            mirror: SLEEPERS_MIRROR,
            patches: raw::patch(0, &bytes[..len]),
            site: Some(self.departure.site),
            registers: Some(registers),
            leaf: Region { address, offset: 0, length: len as u32 },
            beyond_leaf: BeyondLeaf::Gap { root: Region::default(), links: Region::default() },
            ..RawSample::default()
        };
        let kind = RecordKind::Sample(sample.into());
        Some((Record { time: raw::now(), pid: self.pid, tid: self.tid, kind }, len))
    }
}

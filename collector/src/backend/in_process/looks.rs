//! Makes samples of the library's looks at threads and, for a timeline, their episodes and accounts.
//!
//! A thread's CPU time is exact. The rest of the time between two looks was a wait if either found the
//! thread blocked, and otherwise the thread was ready.

use clrscope_bpf::{MIRRORS_PER_CPU, NO_SYSTEM_CALL};
use clrscope_snapshot::ThreadState;
use profiler_link::{Look, MAX_STACK_BYTES};
use rustc_hash::FxHashMap;

use super::connection::{News, Origin};
use crate::backend::scan::ScannedThread;
use crate::host;
use crate::raw::{self, BeyondLeaf, Departure, Moment, RawSample, Record, RecordKind, Region, Registers};

/// No true sample stands for more, and sums must not overflow.
const MAX_WEIGHT_NS: u64 = 60_000_000_000;

struct Thread {
    scanned: ScannedThread,
    /// CPU time that a look brought late, after its span had been counted as a wait.
    overdrawn_ns: u64,
}

pub struct Looks {
    /// `None` unless it is a timeline.
    threads: Option<FxHashMap<u32, Thread>>,
}

fn sample(Origin { time, pid, tid, .. }: Origin, look: &Look, stack: &[u8]) -> Record {
    let (root, links) = Default::default();
    let sample = RawSample {
        mirror: tid % MIRRORS_PER_CPU,
        patches: raw::patch(0, stack),
        // No two looks at a thread share a time.
        site: (look.is_waiting != 0).then_some(time),
        weight: Some(look.weight_ns),
        registers: Some(Registers { ip: look.ip, general: look.registers }),
        leaf: Region { address: look.stack_start, offset: 0, length: stack.len() as u32 },
        beyond_leaf: if stack.len() == MAX_STACK_BYTES {
            BeyondLeaf::Gap { root, links }
        } else {
            BeyondLeaf::Nothing
        },
        ..RawSample::default()
    };
    Record { time, pid, tid, kind: RecordKind::Sample(sample.into()) }
}

impl Thread {
    fn new(Origin { time, pid, tid, inner_tid }: Origin, look: &Look) -> Self {
        let (state, since, departure) =
            (ThreadState::Running, time.saturating_sub(look.weight_ns), Departure::default());
        Self {
            scanned: ScannedThread { pid, tid, inner_tid, state, since, totals: [0; 3], departure },
            overdrawn_ns: 0,
        }
    }

    fn take(&mut self, time: u64, look: &Look, records: &mut Vec<Record>) {
        let (scanned, used_ns) = (&mut self.scanned, look.weight_ns + look.unsampled_ns.min(MAX_WEIGHT_NS));
        let (span, ran) = (time.saturating_sub(scanned.since), used_ns + self.overdrawn_ns);
        if scanned.state == ThreadState::Waiting || look.is_waiting == 0 {
            let (off_cpu, state) = (span.saturating_sub(ran), scanned.state.max(ThreadState::Ready));
            records.extend(
                (state == ThreadState::Waiting && off_cpu > 0)
                    .then(|| scanned.episode(scanned.since + off_cpu)),
            );
            scanned.totals[state as usize] += off_cpu;
            (scanned.since, self.overdrawn_ns) = (scanned.since + span, ran.saturating_sub(span));
        }
        scanned.totals[ThreadState::Running as usize] += used_ns;
        scanned.state = if look.is_waiting != 0 { ThreadState::Waiting } else { ThreadState::Running };
        let system_call = look.system_call.try_into().unwrap_or(NO_SYSTEM_CALL);
        let has_file = look.is_waiting != 0 && clrscope_bpf::uses_descriptor(system_call);
        let file_kind = has_file.then(|| host::file_kind(scanned.pid, look.argument)).flatten().unwrap_or(0);
        scanned.departure = Departure { site: time, system_call, file_kind, waker: 0 };
    }

    fn report(&self, now: u64, moment: Moment, records: &mut Vec<Record>) {
        // Only the next look will say how much of the time since the last one it ran.
        let since = if self.scanned.state == ThreadState::Running { now } else { self.scanned.since };
        ScannedThread { since, ..self.scanned }.report(now.max(self.scanned.since), moment, records);
    }
}

impl Looks {
    pub fn new(is_timeline: bool) -> Self {
        Self { threads: is_timeline.then(FxHashMap::default) }
    }

    pub fn take(&mut self, news: News, records: &mut Vec<Record>) {
        if let News::Closed(pid) = news {
            records.push(Record { time: raw::now(), pid, tid: 0, kind: RecordKind::Parted });
        }
        match (news, &mut self.threads) {
            (News::Record(record), _) => records.push(record),
            (News::Look(origin, mut look, stack), threads) => {
                look.weight_ns = look.weight_ns.min(MAX_WEIGHT_NS);
                if let Some(threads) = threads {
                    let thread = threads.entry(origin.tid).or_insert_with(|| {
                        let thread = Thread::new(origin, &look);
                        thread.report(thread.scanned.since, Moment::Between, records);
                        thread
                    });
                    thread.take(origin.time, &look, records);
                }
                records.push(sample(origin, &look, &stack));
            }
            (News::ThreadExit(origin), Some(threads)) => {
                threads
                    .remove(&origin.tid)
                    .iter()
                    .for_each(|thread| thread.report(origin.time, Moment::End, records));
            }
            (News::Closed(pid), Some(threads)) => {
                let own = threads.extract_if(|_, thread| thread.scanned.pid == pid);
                own.for_each(|(_, thread)| thread.report(raw::now(), Moment::End, records));
            }
            (_, None) => {}
        }
    }

    /// Gives each thread its last account. The next look at it begins a new one.
    pub fn pause(&mut self, records: &mut Vec<Record>) {
        self.scan(Moment::End, records);
        self.threads.iter_mut().for_each(FxHashMap::clear);
    }

    pub fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        let now = raw::now();
        self.threads.iter().flatten().for_each(|(_, thread)| thread.report(now, moment, records));
    }
}

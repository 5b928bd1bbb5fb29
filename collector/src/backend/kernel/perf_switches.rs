//! A timeline from perf's context switch records, which need no privilege.
//!
//! They carry no stack and no wake-up. So a thread that is found waiting has its stack read from
//! outside, and the time from a wake-up until it runs counts as waiting.

use clrscope_bpf::NO_SYSTEM_CALL;
use clrscope_snapshot::ThreadState;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::scan::ScannedThread;
use crate::host::{self, target::ProcTarget};
use crate::raw::{self, Departure, Moment, Record, Registers};

const SHORTEST_REPORTED_NS: u64 = 1_000_000;
const STACK_BYTES: u64 = 32 << 10;
const MAX_STACKS_AT_ONCE: usize = 200;

pub struct Switch {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// `None` if the thread has exited.
    pub state: Option<ThreadState>,
}

struct Thread {
    scanned: ScannedThread,
    was_examined: bool,
    /// Holds only if no switch turns out to be older than it.
    unconfirmed: Option<(Record, Departure)>,
}

pub struct Switches {
    /// The processes that are running when collection begins, whose sleeping threads no record would tell of.
    running: FxHashSet<u32>,
    threads: FxHashMap<u32, Thread>,
    pub arrived: Vec<Switch>,
}

impl Thread {
    fn new(pid: u32, tid: u32, state: ThreadState, since: u64) -> Self {
        let inner_tid = ProcTarget::new(tid, None).inner_pid();
        let scanned =
            ScannedThread { pid, tid, inner_tid, state, since, totals: [0; 3], departure: unknown(since) };
        Self { scanned, was_examined: false, unconfirmed: None }
    }

    fn confirm(&mut self, unchanged_until: u64, records: &mut Vec<Record>) {
        if let Some((stack, departure)) = self.unconfirmed.take_if(|(stack, _)| stack.time <= unchanged_until)
        {
            self.scanned.departure = departure;
            records.push(stack);
        }
    }

    fn examine(&self) -> Option<(Record, Departure)> {
        let ScannedThread { pid, tid, departure, .. } = self.scanned;
        // The call's number and arguments, or -1, and then the stack and instruction pointers.
        let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
        let mut words = text.split_whitespace();
        let system_call = words.next()?.parse().unwrap_or(NO_SYSTEM_CALL);
        let values: Vec<_> =
            words.map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect::<Option<_>>()?;
        let &[.., sp, ip] = &values[..] else { return None };
        let mut registers = Registers { ip, ..Registers::default() };
        registers.general[7] = sp;
        let file_kind =
            clrscope_bpf::uses_descriptor(system_call).then(|| host::file_kind(pid, values[0])).flatten();
        let (stack, _) = self.scanned.read_stack(registers, sp.saturating_add(STACK_BYTES))?;
        Some((stack, Departure { system_call, file_kind: file_kind.unwrap_or(0), ..departure }))
    }
}

/// No two episodes of a thread share a start, so that serves as their site.
fn unknown(since: u64) -> Departure {
    Departure { site: since, system_call: NO_SYSTEM_CALL, ..Departure::default() }
}

impl Switches {
    pub fn new(attached: Option<u32>) -> Self {
        Self { running: attached.into_iter().collect(), threads: FxHashMap::default(), arrived: Vec::new() }
    }

    /// While collection is off, keeps only which processes there are.
    pub fn skip(&mut self) {
        let known = self.threads.drain().map(|(_, thread)| thread.scanned.pid);
        self.running.extend(known.chain(self.arrived.drain(..).map(|switch| switch.pid)));
        self.running.retain(|&pid| host::process_exists(pid));
    }

    /// Takes the switches up to `until`, all of which have arrived.
    pub fn advance(&mut self, until: u64, records: &mut Vec<Record>) {
        self.arrived.sort_by_key(|switch| switch.time);
        let later = self.arrived.split_off(self.arrived.partition_point(|switch| switch.time <= until));
        std::mem::replace(&mut self.arrived, later)
            .into_iter()
            .for_each(|switch| self.apply(switch, records));
        self.threads.values_mut().for_each(|thread| thread.confirm(until, records));

        let is_due = |thread: &&mut Thread| {
            let ScannedThread { state, since, .. } = thread.scanned;
            state == ThreadState::Waiting
                && !thread.was_examined
                && until.saturating_sub(since) >= SHORTEST_REPORTED_NS
        };
        for thread in self.threads.values_mut().filter(is_due).take(MAX_STACKS_AT_ONCE) {
            (thread.was_examined, thread.unconfirmed) = (true, thread.examine());
        }
    }

    fn apply(&mut self, Switch { time, pid, tid, state }: Switch, records: &mut Vec<Record>) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            let thread = state.map(|state| Thread::new(pid, tid, state, time));
            thread.iter().for_each(|thread| thread.scanned.report(time, Moment::Between, records));
            return self.threads.extend(thread.map(|thread| (tid, thread)));
        };
        thread.confirm(time, records);
        let Some(state) = state else {
            thread.scanned.report(time, Moment::End, records);
            return drop(self.threads.remove(&tid));
        };
        let scanned = &mut thread.scanned;
        let elapsed = time.saturating_sub(scanned.since);
        if scanned.state != ThreadState::Running && elapsed >= SHORTEST_REPORTED_NS {
            records.push(scanned.episode(time));
        }
        scanned.totals[scanned.state as usize] += elapsed;
        (scanned.state, scanned.since, scanned.departure) = (state, scanned.since + elapsed, unknown(time));
        (thread.was_examined, thread.unconfirmed) = (false, None);
    }

    pub fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        let now = raw::now();
        for pid in self.running.extract_if(|_| moment == Moment::Beginning) {
            for tid in host::threads(pid) {
                self.threads.entry(tid).or_insert_with(|| {
                    let is_running = ProcTarget::new(tid, None)
                        .text("status")
                        .is_some_and(|status| status.contains("State:\tR"));
                    Thread::new(
                        pid,
                        tid,
                        if is_running { ThreadState::Running } else { ThreadState::Waiting },
                        now,
                    )
                });
            }
        }
        self.threads.values().for_each(|thread| thread.scanned.report(now, moment, records));
    }
}

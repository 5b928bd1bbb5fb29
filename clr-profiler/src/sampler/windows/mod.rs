//! Windows: our thread suspends each thread that has run, one at a time, for as long as a copy takes.

mod calls;
mod pumps;
mod thread;

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use calls::SystemCalls;
use profiler_link::{MAX_STACK_BYTES, Message, now};
use pumps::Pumps;
use thread::{Clock, Gone, Thread};
use windows_sys::Win32::System::Threading::{
    GetCurrentThread, GetCurrentThreadId, SetThreadPriority, THREAD_PRIORITY_NORMAL,
    THREAD_PRIORITY_TIME_CRITICAL,
};

use crate::lock;

/// The runtime tells of its managed threads at once. Others, and names and windows, are looked for this often.
const LIST_INTERVAL_NS: u64 = 200_000_000;
/// With many busy threads the rate drops, so that we rest at least this many times as long as we work.
const REST: u64 = 3;
const IDLE_SHARE: u64 = 16;

/// The threads that the runtime has told of, while a sampler runs.
static STARTED: Mutex<Option<Vec<u32>>> = Mutex::new(None);

pub fn thread_started(_managed: usize, tid: u32) {
    lock(&STARTED).iter_mut().for_each(|started| started.push(tid));
}

/// The id and the name of the calling thread.
pub fn own_thread() -> (u32, String) {
    // SAFETY: they take nothing.
    unsafe { (GetCurrentThreadId(), thread::name_of(GetCurrentThread()).unwrap_or_default()) }
}

pub fn thread_ended(_managed: usize) {}

pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    action()
}

pub struct Sampler {
    period_ns: u64,
    is_timeline: bool,
    threads: BTreeMap<u32, Thread>,
    clock: Clock,
    calls: SystemCalls,
    pumps: Option<Pumps>,
    /// Every page of it is in memory before any thread is suspended.
    stack: Vec<u8>,
    listed_at: u64,
    next_idle: u32,
}

fn set_own_priority(priority: i32) {
    // SAFETY: the handle stands for this thread.
    unsafe { SetThreadPriority(GetCurrentThread(), priority) };
}

impl Sampler {
    pub fn start(period_ns: u64, is_timeline: bool) -> io::Result<Self> {
        *lock(&STARTED) = Some(Vec::new());
        // A thread must not stay suspended because ours was preempted.
        set_own_priority(THREAD_PRIORITY_TIME_CRITICAL);
        let (pumps, stack) = (is_timeline.then(Pumps::default), vec![1; MAX_STACK_BYTES]);
        Ok(Self {
            period_ns,
            is_timeline,
            threads: BTreeMap::new(),
            clock: Clock::new(),
            calls: SystemCalls::find(),
            pumps,
            stack,
            listed_at: 0,
            next_idle: 0,
        })
    }

    fn list_threads(&mut self, out: &mut Vec<u8>) {
        let is_due = now() - self.listed_at >= LIST_INTERVAL_NS;
        let mut tids = lock(&STARTED).as_mut().map(std::mem::take).unwrap_or_default();
        if is_due {
            self.listed_at = now();
            tids.extend(thread::list());
            for (tid, _) in self.threads.extract_if(.., |_, thread| thread.has_exited()) {
                Message::ThreadExit.write(now(), tid, out);
            }
            self.pumps.iter_mut().for_each(|pumps| pumps.find_windows());
        }
        // SAFETY: it takes nothing.
        let own = unsafe { GetCurrentThreadId() };
        for tid in tids {
            if tid != own && !self.threads.contains_key(&tid) {
                self.threads
                    .extend(Thread::open(tid, &self.clock, self.is_timeline).map(|thread| (tid, thread)));
            }
        }
    }

    fn look_at(&mut self, tid: u32, out: &mut Vec<u8>) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match thread.look(&self.clock, &self.calls, self.period_ns, &mut self.stack) {
            Ok(Some((time, look, len))) if look.weight_ns > 0 || self.is_timeline => {
                thread.new_name(time).iter().for_each(|name| Message::ThreadName(name).write(time, tid, out));
                Message::Look(look, &self.stack[..len]).write(time, tid, out);
            }
            Ok(_) => {}
            Err(Gone) => {
                self.threads.remove(&tid);
                Message::ThreadExit.write(now(), tid, out);
            }
        }
    }

    /// Idle threads take turns in a fixed share of each period, so that more of them cost no more.
    fn look_at_idle(&mut self, out: &mut Vec<u8>) {
        let began = now();
        for _ in 0..self.threads.len() {
            let mut turns = self.threads.range(self.next_idle..).chain(&self.threads);
            let Some((&tid, _)) = turns.find(|(_, thread)| thread.is_idle(began)) else { return };
            self.next_idle = tid.wrapping_add(1);
            self.look_at(tid, out);
            if now() - began > self.period_ns / IDLE_SHARE {
                return;
            }
        }
    }

    pub fn take(&mut self, out: &mut Vec<u8>) -> Duration {
        let began = now();
        self.list_threads(out);
        let active = self.threads.iter().filter(|(_, thread)| !thread.is_idle(began)).map(|(&tid, _)| tid);
        Vec::from_iter(active).into_iter().for_each(|tid| self.look_at(tid, out));
        self.look_at_idle(out);
        self.pumps.iter_mut().for_each(|pumps| pumps.take(out));
        let work = now() - began;
        // An uneven pause keeps us out of step with work that repeats.
        let period =
            self.period_ns * (768 + began.wrapping_mul(0x9E37_79B9_7F4A_7C15) / (u64::MAX / 512)) / 1024;
        Duration::from_nanos(period.saturating_sub(work).max(REST * work.min(8 * self.period_ns)))
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        *lock(&STARTED) = None;
        set_own_priority(THREAD_PRIORITY_NORMAL);
    }
}

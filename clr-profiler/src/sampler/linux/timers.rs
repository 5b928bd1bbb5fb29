//! A timer for each thread, on its own CPU clock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Mutex;

use profiler_link::now;

use crate::lock;

static TIMERS: Mutex<Option<Timers>> = Mutex::new(None);

struct Timer(i32);

impl Timer {
    /// Goes to the kernel directly, since C libraries differ in what they make of a thread's id here.
    fn start(tid: u32, signal: i32, period_ns: u64, first_ns: u64) -> io::Result<Self> {
        let time = |ns: u64| libc::timespec {
            tv_sec: (ns / 1_000_000_000).cast_signed(),
            tv_nsec: (ns % 1_000_000_000).cast_signed(),
        };
        let (times, mut id) =
            (libc::itimerspec { it_interval: time(period_ns), it_value: time(first_ns) }, 0);
        // SAFETY: each structure is the one that its call takes.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo, event.sigev_notify_thread_id) =
                (libc::SIGEV_THREAD_ID, signal, tid.cast_signed());
            let timer = (libc::syscall(libc::SYS_timer_create, super::cpu_clock(tid), &event, &mut id) == 0)
                .then(|| Self(id));
            timer
                .filter(|_| libc::syscall(libc::SYS_timer_settime, id, 0, &times, 0usize) == 0)
                .ok_or_else(io::Error::last_os_error)
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

struct Timers {
    signal: i32,
    period_ns: u64,
    /// Each timer counts against the user's limit on pending signals, which the runtime needs too.
    limit: usize,
    own_tid: u32,
    /// `None` for a thread that could not have one.
    by_tid: BTreeMap<u32, Option<Timer>>,
    tids_of_managed: BTreeMap<usize, u32>,
    ended: Vec<(u32, u64)>,
    failures: u64,
}

fn own_tid() -> u32 {
    // SAFETY: it takes nothing.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

impl Timers {
    fn add(&mut self, tid: u32) {
        // A first sample at any point of the period, so that a brief thread has its fair chance.
        let tick_ns = super::read_clock(libc::CLOCK_MONOTONIC_COARSE, libc::clock_getres).unwrap_or(0);
        let first_ns =
            1 + now().wrapping_mul(0x9E37_79B9_7F4A_7C15) % (self.period_ns.saturating_sub(tick_ns) + 1);
        // One that is due at every tick must not come a moment too late for some.
        let period_ns = if self.period_ns <= tick_ns { tick_ns / 4 } else { self.period_ns };
        let timer =
            (self.by_tid.len() < self.limit).then(|| Timer::start(tid, self.signal, period_ns, first_ns));
        // The kernel says this of a thread that has exited.
        let is_gone = matches!(&timer, Some(Err(error)) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)));
        self.failures += u64::from(!is_gone && !matches!(timer, Some(Ok(_))));
        self.by_tid.insert(tid, timer.and_then(Result::ok));
    }
}

/// Call it on our own thread, which is not sampled.
pub fn begin(signal: i32, period_ns: u64) -> io::Result<()> {
    Timer::start(own_tid(), signal, 0, 0)
        .map_err(|error| io::Error::other(format!("it may not have CPU timers ({error})")))?;
    let mut pending = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it fills in the limit.
    unsafe { libc::getrlimit(libc::RLIMIT_SIGPENDING, &mut pending) };
    let (limit, (by_tid, tids_of_managed, ended)) =
        ((pending.rlim_cur / 4).min(16_384) as usize, Default::default());
    *lock(&TIMERS) = Some(Timers {
        signal,
        period_ns,
        limit,
        own_tid: own_tid(),
        by_tid,
        tids_of_managed,
        ended,
        failures: 0,
    });
    Ok(())
}

pub fn end() {
    let timers = lock(&TIMERS).take();
    drop(timers);
}

pub fn thread_started(managed: usize, tid: u32) {
    if let Some(timers) = lock(&TIMERS).as_mut() {
        timers.tids_of_managed.insert(managed, tid);
        timers.add(tid);
    }
}

pub fn thread_ended(managed: usize) {
    if let Some(timers) = lock(&TIMERS).as_mut()
        && let Some(tid) = timers.tids_of_managed.remove(&managed)
        // The runtime may also end a thread long after its id has gone to another.
        && tid == own_tid()
        && timers.by_tid.remove(&tid).is_some()
    {
        timers.ended.push((tid, now()));
    }
}

/// Gives each thread a timer and takes away those of the dead. Unless `may_signal`, it stops them all.
pub fn match_threads(may_signal: bool) {
    let known = BTreeSet::from_iter(threads());
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let alive =
        BTreeSet::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()));
    let mut timers = lock(&TIMERS);
    let Some(timers) = timers.as_mut() else { return };
    if !may_signal {
        timers.limit = 0;
        timers.failures += timers.by_tid.values_mut().filter_map(Option::take).count() as u64;
    }
    // A listing skips some threads while others exit.
    for &tid in known
        .difference(&alive)
        .filter(|&&tid| super::read_clock(super::cpu_clock(tid), libc::clock_gettime).is_none())
    {
        timers.ended.extend(timers.by_tid.remove(&tid).map(|_| (tid, now())));
    }
    for &tid in alive.difference(&known) {
        if tid != timers.own_tid && !timers.by_tid.contains_key(&tid) {
            timers.add(tid);
        }
    }
}

pub fn threads() -> Vec<u32> {
    lock(&TIMERS).iter().flat_map(|timers| timers.by_tid.keys().copied()).collect()
}

/// The threads that ended and when, and how many got no timer, since the last call.
pub fn take_news() -> (Vec<(u32, u64)>, u64) {
    lock(&TIMERS).as_mut().map_or_else(Default::default, |timers| {
        (std::mem::take(&mut timers.ended), std::mem::take(&mut timers.failures))
    })
}

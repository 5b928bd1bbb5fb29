//! Linux: each thread has a timer on its own CPU clock, so only a thread that runs is ever signalled.

mod arena;
mod handler;
mod sleepers;
mod timers;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::Duration;

use handler::{Handler, Taken};
use profiler_link::{Look, Message, now};
use sleepers::Sleepers;
pub use timers::{thread_ended, thread_started};
use zerocopy::FromBytes;

const PAUSE: Duration = Duration::from_millis(20);
const TIMELINE_PAUSE: Duration = Duration::from_millis(10);
/// The runtime tells of its managed threads at once. Others are looked for this often.
const LIST_INTERVAL_NS: u64 = 250_000_000;

/// A thread that starts now inherits the mask, so no signal that is meant for the application goes to ours.
pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are filled in before they are read.
    unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// The id and the name of the calling thread.
pub fn own_thread() -> (u32, String) {
    let (tid, name) = handler::own_thread();
    (tid, name_text(&name))
}

fn name_text(name: &[u8; 16]) -> String {
    String::from_utf8_lossy(name).trim_end_matches('\0').to_owned()
}

fn read_clock(
    clock: libc::clockid_t,
    read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32,
) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it fills in the time.
    (unsafe { read(clock, &mut time) } == 0)
        .then_some((time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned())
}

/// The kernel's id for the CPU clock of a thread of ours.
fn cpu_clock(tid: u32) -> libc::clockid_t {
    (!tid << 3 | 6).cast_signed()
}

#[derive(Default)]
struct Thread {
    /// At its last sample.
    cpu_ns: u64,
    name: [u8; 16],
    /// Whether it may have lost some since.
    has_gap: bool,
}

pub struct Sampler {
    handler: Handler,
    period_ns: u64,
    threads: BTreeMap<u32, Thread>,
    sleepers: Option<Sleepers>,
    listed_at: u64,
}

impl Sampler {
    pub fn start(period_ns: u64, is_timeline: bool) -> io::Result<Self> {
        let memory = || {
            File::open("/proc/self/mem")
                .map_err(|error| io::Error::other(format!("it cannot open its own memory ({error})")))
        };
        // The kernel looks at CPU timers only at its own tick.
        let period_ns =
            period_ns.max(read_clock(libc::CLOCK_MONOTONIC_COARSE, libc::clock_getres).unwrap_or(0));
        let (handler, sleepers) =
            (Handler::install(memory()?)?, is_timeline.then(memory).transpose()?.map(Sleepers::new));
        timers::begin(handler.signal, period_ns)?;
        Ok(Self { handler, period_ns, threads: BTreeMap::new(), sleepers, listed_at: 0 })
    }

    fn pass_on(
        &mut self,
        Taken { time, tid, cpu_ns, name, look, .. }: Taken,
        stack: &[u8],
        out: &mut Vec<u8>,
    ) {
        let thread = self.threads.entry(tid).or_default();
        // A first sample also stands for the time after the last, so that brief threads get their due on average.
        let used_ns =
            cpu_ns.checked_sub(thread.cpu_ns).filter(|_| thread.cpu_ns > 0).unwrap_or(self.period_ns);
        // The time of a lost sample is not that of the next one, whose stack may be quite another.
        let weight_ns = if thread.has_gap { used_ns.min(self.period_ns) } else { used_ns };
        if std::mem::replace(thread, Thread { cpu_ns, name, has_gap: false }).name != name {
            Message::ThreadName(&name_text(&name)).write(time, tid, out);
        }
        Message::Look(Look { weight_ns, unsampled_ns: used_ns - weight_ns, ..look }, stack)
            .write(time, tid, out);
    }

    pub fn take(&mut self, out: &mut Vec<u8>) -> Duration {
        // Before the samples are taken, since an ended thread has no more of them.
        let is_due = now() - self.listed_at >= LIST_INTERVAL_NS;
        if is_due {
            self.listed_at = now();
            timers::match_threads(self.handler.is_still_ours());
        }
        let (ended, failures) = timers::take_news();
        let lost = self.handler.buffer().drain(|bytes| {
            Taken::read_from_prefix(bytes)
                .into_iter()
                .for_each(|(taken, stack)| self.pass_on(taken, &stack[..taken.stack_len as usize], out));
        });
        self.threads.values_mut().for_each(|thread| thread.has_gap |= lost > 0);
        for (tid, time) in ended {
            self.threads.remove(&tid);
            Message::ThreadExit.write(time, tid, out);
        }
        let losses = [(lost, Message::Lost(lost)), (failures, Message::LostThreads(failures))];
        losses
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .for_each(|(_, message)| message.write(now(), 0, out));
        self.sleepers.iter_mut().for_each(|sleepers| sleepers.look(&timers::threads(), out));
        if self.sleepers.is_some() { TIMELINE_PAUSE } else { PAUSE }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        timers::end();
    }
}

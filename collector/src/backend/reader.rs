//! The thread that empties a back end's rings, so that slow work elsewhere cannot make them overflow.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::mpsc;

use super::Backend;
use crate::raw::{self, Record, RecordKind};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// An empty batch is still sent this often, as the recorder's clock tick.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// With this many unread, the thread stops reading, and the kernel counts what it then has to drop.
const MAX_WAITING_BATCHES: usize = 32;
/// A launch reads more often, since a process's code can be read only while it lives, and most
/// often just after a process starts, since many live for only milliseconds.
const LAUNCH_INTERVAL: Duration = Duration::from_millis(15);
const START_UP_INTERVAL: Duration = Duration::from_millis(2);
const START_UP: Duration = Duration::from_millis(600);

/// Records in order of time. No later batch has one from before `until`, give or take a few microseconds.
pub struct Batch {
    pub records: Vec<Record>,
    pub until: u64,
}

pub struct Reader {
    /// Closes after the last batch.
    pub batches: mpsc::Receiver<Batch>,
    stop: Option<io::PipeWriter>,
}

impl Reader {
    /// Reads until the process `pid` exits.
    pub fn spawn(backend: Box<dyn Backend>, pid: u32, is_launch: bool) -> io::Result<Self> {
        let exit = match Pid::from_raw(pid.cast_signed()).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(Errno::SRCH)) | None => io::pipe()?.0.into(),
            Some(exit) => exit?,
        };
        let (sender, batches) = mpsc::channel(MAX_WAITING_BATCHES);
        let (stopped, stop) = io::pipe()?;
        std::thread::Builder::new()
            .name("reader".into())
            .spawn(move || read(backend, is_launch, [stopped.into(), exit], sender))?;
        Ok(Self { batches, stop: Some(stop) })
    }

    /// Ends sampling. What was sampled still arrives.
    pub fn stop(&mut self) {
        self.stop = None;
    }
}

/// Stops once either of `endings` is readable or closed.
#[allow(unsafe_code, reason = "perf-event2 gives only raw descriptors")]
fn read(mut backend: Box<dyn Backend>, is_launch: bool, endings: [OwnedFd; 2], sender: mpsc::Sender<Batch>) {
    let descriptors = endings.iter().map(AsRawFd::as_raw_fd).chain(backend.wakeups());
    // SAFETY: `endings` and `backend` own these descriptors, and outlive the loop that polls them.
    let borrowed = descriptors.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
    let mut polled: Vec<_> =
        borrowed.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
    let mut last_exec = Instant::now();
    let (mut records, mut last_tidy, mut last_sent) = (Vec::<Record>::new(), Instant::now(), Instant::now());
    let mut is_last = false;
    while !is_last {
        let interval = match (is_launch, last_exec.elapsed() < START_UP) {
            (true, true) => START_UP_INTERVAL,
            (true, false) => LAUNCH_INTERVAL,
            (false, _) => HEARTBEAT,
        };
        let timeout = Timespec::try_from(interval).ok();
        is_last = poll(&mut polled, timeout.as_ref()).is_ok()
            && polled[..endings.len()].iter().any(|ending| !ending.revents().is_empty());
        let until = raw::now();
        backend.drain(&mut records);
        if records.iter().any(|record| matches!(record.kind, RecordKind::Exec { .. })) {
            last_exec = Instant::now();
        }
        if is_last || last_tidy.elapsed() >= TIDY_INTERVAL {
            backend.tidy(&mut records);
            last_tidy = Instant::now();
        }
        records.extend(is_last.then(|| backend.last_losses()));
        // A record from after the drain began may have an earlier one in a ring that was already read.
        records.sort_by_key(|record| record.time);
        let later = records.split_off(records.partition_point(|record| record.time <= until));
        let records = std::mem::replace(&mut records, later);
        if is_last || !records.is_empty() || last_sent.elapsed() >= HEARTBEAT {
            is_last |= sender.blocking_send(Batch { records, until }).is_err();
            last_sent = Instant::now();
        }
    }
    // Closing perf events takes the kernel a while, which the recorder need not wait for.
    drop(sender);
}

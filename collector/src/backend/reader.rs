//! The thread that empties a back end's rings, so that slow work elsewhere cannot make them overflow.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Backend;
use crate::host::waiter::{Orders, Waiter};
use crate::raw::{self, Moment, Record, RecordKind};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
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
    /// Set if collection began with this batch, to that time.
    pub began: Option<u64>,
    /// Whether it stopped at `until`.
    pub has_paused: bool,
}

pub struct Reader {
    /// Closes after the last batch.
    pub batches: mpsc::Receiver<Batch>,
    control: Option<Orders>,
}

/// Why the thread woke.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Read,
    /// Collection begins, or begins again.
    Begin,
    Pause,
    End,
}

/// When to read, and until when.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The process whose exit ends the reading.
    pub pid: Option<u32>,
    pub is_launch: bool,
    pub is_timeline: bool,
    /// Whether it collects nothing until it is told to begin.
    pub is_paused: bool,
    /// An empty batch is still sent this often, as the recorder's clock tick.
    pub heartbeat: Duration,
}

impl Reader {
    pub fn spawn(backend: Box<dyn Backend>, pace: Pace) -> io::Result<Self> {
        let (waiter, control) = Waiter::new(pace.pid)?;
        let (sender, batches) = mpsc::channel(MAX_WAITING_BATCHES);
        std::thread::Builder::new()
            .name("reader".into())
            .spawn(move || read(backend, pace, waiter, sender))?;
        Ok(Self { batches, control: Some(control) })
    }

    /// A batch says when it has been done.
    pub fn set_collecting(&mut self, is_on: bool) {
        self.control.iter_mut().for_each(|orders| orders.set_collecting(is_on));
    }

    /// Ends sampling. What was sampled still arrives.
    pub fn stop(&mut self) {
        self.control = None;
    }
}

fn read(
    mut backend: Box<dyn Backend>,
    Pace { is_launch, is_timeline, mut is_paused, heartbeat, .. }: Pace,
    mut waiter: Waiter,
    sender: mpsc::Sender<Batch>,
) {
    let (mut last_exec, mut until) = (Instant::now(), 0);
    let (mut records, mut last_tidy, mut last_sent) = (Vec::<Record>::new(), Instant::now(), Instant::now());
    let (mut is_last, mut is_scanning) = (false, is_timeline && is_launch && !is_paused);
    is_paused.then(|| backend.pause(&mut records));
    while !is_last {
        let interval = match (is_launch, last_exec.elapsed() < START_UP) {
            (true, true) => START_UP_INTERVAL,
            (true, false) => LAUNCH_INTERVAL,
            (false, _) => heartbeat,
        };
        let wake = waiter.wait(&*backend, interval.min(backend.interval().unwrap_or(heartbeat)));
        let (mut began, has_paused) = ((wake == Wake::Begin).then(raw::now), wake == Wake::Pause);
        if began.is_some() && std::mem::take(&mut is_paused) {
            backend.resume(&mut records);
            // A timeline begins with its first scan.
            began = is_timeline.then(raw::now).or(began);
        } else if has_paused {
            backend.pause(&mut records);
            (is_paused, is_scanning) = (true, false);
        }
        is_last = wake == Wake::End;
        if is_last {
            backend.stop(&mut records);
        }
        let is_due = is_last || has_paused || last_tidy.elapsed() >= TIDY_INTERVAL;
        if began.is_some() && is_timeline {
            backend.scan(Moment::Beginning, &mut records);
            is_scanning = true;
        } else if is_scanning && is_due {
            backend.scan(if is_last { Moment::End } else { Moment::Between }, &mut records);
        }
        until = until.max(raw::now().saturating_sub(if is_last || has_paused {
            0
        } else {
            backend.lag().as_nanos() as u64
        }));
        backend.drain(&mut records);
        if records.iter().any(|record| matches!(record.kind, RecordKind::Exec { .. })) {
            last_exec = Instant::now();
        }
        if is_due {
            backend.tidy(&mut records);
            last_tidy = Instant::now();
        }
        // A record from after the drain began may have an earlier one in a ring that was already read.
        records.sort_by_key(|record| record.time);
        let later = records.split_off(records.partition_point(|record| record.time <= until));
        let records = std::mem::replace(&mut records, later);
        if wake != Wake::Read || !records.is_empty() || last_sent.elapsed() >= heartbeat {
            is_last |= sender.blocking_send(Batch { records, until, began, has_paused }).is_err();
            last_sent = Instant::now();
        }
    }
    // Closing perf events takes the kernel a while, which the recorder need not wait for.
    drop(sender);
}

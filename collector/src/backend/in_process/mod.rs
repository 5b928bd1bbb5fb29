//! Samples or traces through the profiler library, which is loaded into each target.

mod attach;
mod connection;
mod counts;
mod launch;
mod looks;
mod slot;
mod switchboard;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use connection::{Link, News};
use launch::Launch;
use looks::Looks;
use profiler_link::Start;
use switchboard::Switchboard;

use super::{Backend, BackendKind, Scope, Started};
use crate::error::Error;
use crate::raw::{Moment, Record};
use crate::tracing::TracingOptions;

pub use attach::{check, check_tracing};

/// With this many samples unread, the libraries have to drop theirs, and count them.
const MAX_WAITING: usize = 2048;
const READ_INTERVAL: Duration = Duration::from_millis(15);
/// The library sends what it has every 20 ms.
const LAG: Duration = Duration::from_millis(50);
const LAST_WORDS_WITHIN: Duration = Duration::from_secs(1);
/// There may be millions of paths.
const LAST_COUNTS_WITHIN: Duration = Duration::from_secs(15);

const ANSWER_POLL: Duration = Duration::from_micros(500);
const LATE: &str =
    "A process did not answer when collection was started or stopped, so some of its time may be missing.";

struct InProcess {
    news: mpsc::Receiver<News>,
    link: Link,
    looks: Looks,
    launch: Option<Launch>,
}

pub fn start(
    scope: &Scope,
    period_ns: u64,
    is_timeline: bool,
    tracing: Option<TracingOptions>,
    is_paused: bool,
) -> Result<Started, Error> {
    let (sender, news) = mpsc::sync_channel(MAX_WAITING);
    let link = Link {
        news: sender,
        start: Start {
            period_ns,
            is_timeline: is_timeline.into(),
            is_paused: 0,
            is_tracing: tracing.is_some().into(),
        },
        switchboard: Arc::new(Switchboard::new(is_paused)),
        selection: if let Scope::Children(program) = scope { program.selection() } else { None },
        tracing,
        is_stopping: Arc::new(AtomicBool::new(false)),
        open: Arc::default(),
    };
    let (launch, variables) = match *scope {
        Scope::Process(pid) => attach::attach(pid, &link).map(|()| (None, Vec::new()))?,
        Scope::Children(ref program) => {
            Launch::prepare(&link, program).map(|(launch, variables)| (Some(launch), variables))?
        }
        #[cfg(unix)]
        Scope::Host(_) => {
            return Err(Error::InProcessUnavailable(
                "it records one process or a launch. Use -p, or --backend ebpf".to_owned(),
            ));
        }
    };
    let backend = InProcess { news, link, looks: Looks::new(is_timeline), launch };
    Ok(Started { variables, ..Started::new(backend, BackendKind::InProcess, None) })
}

impl Backend for InProcess {
    fn drain(&mut self, records: &mut Vec<Record>) {
        self.news.try_iter().take(MAX_WAITING).for_each(|news| self.looks.take(news, records));
    }

    fn interval(&self) -> Option<Duration> {
        Some(READ_INTERVAL)
    }

    fn lag(&self) -> Duration {
        LAG
    }

    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        self.drain(records);
        self.looks.scan(moment, records);
    }

    fn pause(&mut self, records: &mut Vec<Record>) {
        self.set_paused(true, records);
        self.looks.pause(records);
    }

    fn resume(&mut self, records: &mut Vec<Record>) {
        self.set_paused(false, records);
    }

    fn stop(&mut self, records: &mut Vec<Record>) {
        self.link.is_stopping.store(true, Ordering::Relaxed);
        self.launch.iter().for_each(Launch::stop);
        self.listen_until(|link| link.open.load(Ordering::Acquire) == 0, records);
    }
}

impl InProcess {
    /// Returns false if that did not come in time.
    fn listen_until(&mut self, is_done: impl Fn(&Link) -> bool, records: &mut Vec<Record>) -> bool {
        let deadline =
            Instant::now() + if self.link.tracing.is_some() { LAST_COUNTS_WITHIN } else { LAST_WORDS_WITHIN };
        while !is_done(&self.link) {
            if Instant::now() >= deadline {
                return false;
            }
            self.news.recv_timeout(ANSWER_POLL).into_iter().for_each(|news| self.looks.take(news, records));
        }
        self.drain(records);
        true
    }

    fn set_paused(&mut self, is_paused: bool, records: &mut Vec<Record>) {
        if !self.listen_until(|link| link.switchboard.set_paused(is_paused), records) {
            records.push(Record::note(LATE.to_owned()));
        }
    }
}

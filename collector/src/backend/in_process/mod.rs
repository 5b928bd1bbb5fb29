//! Samples or traces through the profiler library, which is loaded into each target.

mod attach;
mod connection;
mod counts;
mod launch;
mod looks;
mod slot;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use connection::{Link, News};
use launch::Launch;
use looks::Looks;
use profiler_link::Start;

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
) -> Result<Started, Error> {
    let (sender, news) = mpsc::sync_channel(MAX_WAITING);
    let link = Link {
        news: sender,
        start: Start { period_ns, is_timeline: is_timeline.into(), is_tracing: tracing.is_some().into() },
        tracing,
        is_stopping: Arc::new(AtomicBool::new(false)),
        open: Arc::default(),
    };
    let (launch, variables) = match *scope {
        Scope::Process(pid) => attach::attach(pid, &link).map(|()| (None, Vec::new()))?,
        Scope::Children => Launch::prepare(&link).map(|(launch, variables)| (Some(launch), variables))?,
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

    fn stop(&mut self, records: &mut Vec<Record>) {
        let deadline =
            Instant::now() + if self.link.tracing.is_some() { LAST_COUNTS_WITHIN } else { LAST_WORDS_WITHIN };
        self.link.is_stopping.store(true, Ordering::Relaxed);
        self.launch.iter().for_each(Launch::stop);
        while self.link.open.load(Ordering::Acquire) > 0 && Instant::now() < deadline {
            self.news
                .recv_timeout(Duration::from_millis(2))
                .into_iter()
                .for_each(|news| self.looks.take(news, records));
        }
    }
}

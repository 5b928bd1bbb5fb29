//! Sends each finished snapshot to the servers. Each has a thread and a short queue, so that one
//! which is slow or down costs a bounded amount and holds nothing else up.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use clrscope_analysis::{Detail, Snapshot};

use super::args::PushArgs;
use super::destination::{Destination, OTLP, PYROSCOPE};
use super::status::{Count, Status};
use crate::load::warn;

const MAX_QUEUED: usize = 10;
const MAX_ATTEMPTS: u32 = 8;
const MAX_DELAY: Duration = Duration::from_secs(60);
const LAST_CHANCE: Duration = Duration::from_secs(5);

pub struct Pushers {
    queues: Vec<(&'static str, mpsc::SyncSender<Arc<[u8]>>)>,
    /// Closes when every thread has ended.
    ended: mpsc::Receiver<()>,
    status: Arc<Status>,
}

/// Doubles from a second, give or take a quarter, so that a fleet does not come back all at once.
fn delay(attempt: u32) -> Duration {
    let jitter = 0.75 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0;
    Duration::from_secs(1 << (attempt - 1)).mul_f64(jitter)
}

fn deliver(destination: &Destination, body: &[u8], status: &Status, is_failing: &mut bool) {
    let name = destination.protocol.name;
    for attempt in 1..=MAX_ATTEMPTS {
        let Err(failure) = destination.send(body) else {
            if std::mem::take(is_failing) {
                say!("Pushing to {name} works again.");
            }
            return status.add(Count::Pushes(name, "sent"));
        };
        if !std::mem::replace(is_failing, true) {
            warn(&format!("cannot push to {name}: {}", failure.reason));
        }
        if !failure.may_retry || attempt == MAX_ATTEMPTS {
            break;
        }
        status.add(Count::Pushes(name, "retried"));
        std::thread::sleep(failure.retry_after.unwrap_or_else(|| delay(attempt)).min(MAX_DELAY));
    }
    status.add(Count::Pushes(name, "failed"));
}

impl Pushers {
    pub fn start(args: &PushArgs, status: &Arc<Status>) -> Result<Self> {
        let (running, ended) = mpsc::channel();
        let mut queues = Vec::new();
        for (protocol, url, headers) in
            [(PYROSCOPE, &args.pyroscope, &args.pyroscope_headers), (OTLP, &args.otlp, &args.otlp_headers)]
        {
            let Some(url) = url else { continue };
            let (name, destination) =
                (protocol.name, Destination::new(protocol, url, headers.as_deref(), args)?);
            ["sent", "retried", "failed", "dropped"]
                .iter()
                .for_each(|outcome| status.declare(Count::Pushes(name, outcome)));
            let (queue, snapshots) = mpsc::sync_channel::<Arc<[u8]>>(MAX_QUEUED);
            let (running, status, labels) = (running.clone(), status.clone(), args.label.clone());
            std::thread::Builder::new().name(name.into()).spawn(move || {
                let (_running, mut is_failing) = (running, false);
                let encode = |bytes: Arc<[u8]>| {
                    (destination.protocol.encode)(
                        &Snapshot::read(&bytes[..], Detail::Totals, |_| {}).ok()?,
                        &labels,
                    )
                };
                snapshots
                    .into_iter()
                    .filter_map(encode)
                    .for_each(|body| deliver(&destination, &body, &status, &mut is_failing));
            })?;
            queues.push((name, queue));
        }
        Ok(Self { queues, ended, status: status.clone() })
    }

    pub fn push(&self, snapshot: Vec<u8>) {
        let snapshot = Arc::<[u8]>::from(snapshot);
        for (name, _) in self.queues.iter().filter(|(_, queue)| queue.try_send(snapshot.clone()).is_err()) {
            self.status.add(Count::Pushes(name, "dropped"));
        }
    }

    /// Waits a little for what is queued.
    pub fn finish(self) {
        drop(self.queues);
        if self.ended.recv_timeout(LAST_CHANCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn("the last snapshots were not pushed, but are in the folder");
        }
    }
}

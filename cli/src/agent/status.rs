//! What the agent has done and what it costs, served as a health check and as Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use clrscope_collector::Tally;
use clrscope_snapshot::Loss;

use crate::{lock, store};

const STALLED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    SnapshotsSaved,
    SnapshotsLost,
    StoredBytes,
    DiskFailing,
    /// By cause and outcome.
    Triggers(&'static str, &'static str),
    /// By destination and outcome.
    Pushes(&'static str, &'static str),
}

/// A metric's name and help text, and the labels of one of its series.
type Series = ((&'static str, &'static str), String);

impl Count {
    fn series(self) -> Series {
        let snapshots =
            ("clrscope_snapshots_total", "Snapshots that ended, by whether all of each reached the disk");
        match self {
            Self::SnapshotsSaved => (snapshots, r#"{outcome="saved"}"#.to_owned()),
            Self::SnapshotsLost => (snapshots, r#"{outcome="lost"}"#.to_owned()),
            Self::StoredBytes => {
                (("clrscope_stored_bytes", "Disk space of the finished snapshots"), String::new())
            }
            Self::DiskFailing => {
                (("clrscope_disk_failing", "1 while snapshots cannot be written"), String::new())
            }
            Self::Triggers(cause, outcome) => (
                ("clrscope_triggers_total", "Triggers, by what became of them"),
                format!(r#"{{cause="{cause}",outcome="{outcome}"}}"#),
            ),
            Self::Pushes(destination, outcome) => (
                (
                    "clrscope_pushes_total",
                    "Snapshots that were sent or given up, and attempts that were repeated",
                ),
                format!(r#"{{destination="{destination}",outcome="{outcome}"}}"#),
            ),
        }
    }
}

#[derive(Default)]
pub struct Status {
    pub store: Arc<store::Counts>,
    counts: Mutex<BTreeMap<Count, u64>>,
    /// The last one, and when it came.
    tally: Mutex<Option<(Instant, Tally)>>,
}

fn own_cost() -> Option<[(Series, f64); 3]> {
    let own = procfs::process::Process::myself().ok()?;
    let cpu = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)).ok()?;
    let resident = own.statm().ok()?.resident * procfs::page_size();
    Some([
        ((("process_cpu_seconds_total", "CPU time of the agent"), String::new()), cpu.as_secs_f64()),
        ((("process_resident_memory_bytes", "Memory of the agent"), String::new()), resident as f64),
        ((("process_open_fds", "Open descriptors of the agent"), String::new()), own.fd_count().ok()? as f64),
    ])
}

impl Status {
    pub fn add(&self, count: Count) {
        *lock(&self.counts).entry(count).or_default() += 1;
    }

    /// Makes it show as 0 before it first happens.
    pub fn declare(&self, count: Count) {
        lock(&self.counts).entry(count).or_default();
    }

    pub fn take_tally(&self, tally: Tally) {
        *lock(&self.tally) = Some((Instant::now(), tally));
    }

    fn health(&self) -> (StatusCode, &'static str) {
        match &*lock(&self.tally) {
            Some((at, _)) if at.elapsed() < STALLED_AFTER => (StatusCode::OK, "ok\n"),
            Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "sampling has stalled\n"),
            None => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        }
    }

    fn metrics(&self) -> String {
        let tally = lock(&self.tally).as_ref().map(|(_, tally)| tally.clone()).unwrap_or_default();
        let mut series = BTreeMap::from([
            ((("clrscope_samples_total", "Samples that were recorded"), String::new()), tally.samples as f64),
            (
                (("clrscope_processes", "Processes that are being followed"), String::new()),
                tally.processes as f64,
            ),
        ]);
        series.extend(Loss::all().map(|cause| {
            let (metric, count) =
                (("clrscope_lost_total", "What was lost or cut short, by cause"), tally.losses.get(&cause));
            ((metric, format!(r#"{{cause="{}"}}"#, cause.name())), count.map_or(0.0, |&count| count as f64))
        }));
        let store::Counts { saved, lost, stored_bytes, is_failing } = &*self.store;
        let of_store = [
            (Count::SnapshotsSaved, saved),
            (Count::SnapshotsLost, lost),
            (Count::StoredBytes, stored_bytes),
            (Count::DiskFailing, is_failing),
        ];
        series.extend(
            of_store.map(|(count, value)| {
                (count.series(), value.load(std::sync::atomic::Ordering::Relaxed) as f64)
            }),
        );
        series.extend(lock(&self.counts).iter().map(|(count, &value)| (count.series(), value as f64)));
        series.extend(own_cost().into_iter().flatten());
        let (mut text, mut last_name) = (String::new(), "");
        for (((name, help), labels), value) in series {
            if std::mem::replace(&mut last_name, name) != name {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                _ = writeln!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
            }
            _ = writeln!(text, "{name}{labels} {value}");
        }
        text
    }
}

/// Serves on a thread of its own until the agent exits. Returns the address, with its port.
pub fn serve(address: SocketAddr, status: &Arc<Status>) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    listener.set_nonblocking(true)?;
    let (address, [health, metrics]) = (listener.local_addr()?, [status.clone(), status.clone()]);
    let router = Router::new().route("/healthz", get(async move || health.health())).route(
        "/metrics",
        get(async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.metrics())),
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
    std::thread::Builder::new().name("status".into()).spawn(move || runtime.block_on(serve))?;
    Ok(address)
}

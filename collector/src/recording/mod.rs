//! Runs one recording from its start to its last chunk.

mod inputs;
mod orders;
mod plan;

use std::io::Write;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use clr_symbols::NameSources;
use clrscope_snapshot::EventGroup;
pub use orders::{Order, Orders, Over, Remote, remote};
use plan::Plan;
use tokio::sync::Notify;

use crate::backend::reader::Reader;
use crate::backend::{self, Backend, BackendKind, Scope, Started};
use crate::error::Error;
use crate::host::launch::Program;
use crate::host::{self, discover};
use crate::raw;
use crate::recorder::Tally;
use crate::timeline::TimelineOptions;
use crate::tracing::TracingOptions;

/// How to record.
pub struct Options {
    /// `None` picks the best that is allowed.
    pub backend: Option<BackendKind>,
    /// Samples for each second of CPU time.
    pub frequency: u32,
    /// `None` records until the target exits or the recording is stopped.
    pub duration: Option<Duration>,
    /// Where the names of generated code may come from.
    pub name_sources: NameSources,
    /// `None` records only time on a CPU.
    pub timeline: Option<TimelineOptions>,
    /// Set to count calls in place of sampling.
    pub tracing: Option<TracingOptions>,
    /// Whether nothing is collected until [`Order::Start`].
    pub is_paused: bool,
}

/// Ends a recording from another thread.
#[derive(Clone, Default)]
pub struct Stopper(Arc<Notify>);

impl Stopper {
    /// Ends the recording, or ends it as soon as it begins.
    pub fn stop(&self) {
        self.0.notify_one();
    }

    /// Waits for that.
    pub async fn stopped(&self) {
        self.0.notified().await;
    }
}

/// What happens in a recording, for showing to the user.
pub enum Progress<'a> {
    /// Samples count from now on, unless it is paused.
    Began {
        /// The target's name and pid.
        target: &'a str,
        /// The back end in use.
        backend: BackendKind,
    },
    /// A process is being recorded. Those of a host are not reported.
    Joined {
        /// Its id.
        pid: u32,
        /// Its program.
        path: &'a Path,
    },
    /// The process with this id no longer is.
    Left(u32),
    /// It is still going.
    Running {
        /// Since it began.
        elapsed: Duration,
        /// What it has taken in, since the last [`Order::Cut`].
        tally: Tally,
    },
}

/// A back end that is sampling, with nothing written yet.
pub struct Recording {
    backend: Box<dyn Backend>,
    plan: Plan,
}

fn period_ns(options: &Options) -> u64 {
    1_000_000_000 / u64::from(options.frequency.max(1))
}

fn start_backend(scope: &Scope, options: &Options) -> Result<Started, Error> {
    if options.tracing.is_some() {
        return backend::in_process::start(scope, 0, false, options.tracing.clone(), options.is_paused);
    }
    let timeline = options
        .timeline
        .as_ref()
        .map(|timeline| clrscope_bpf::Timeline { records_io: timeline.has(EventGroup::Io) });
    backend::start(options.backend, scope, period_ns(options), timeline, options.is_paused)
}

impl Recording {
    /// Starts sampling a running process. `allow_native` accepts one that is not .NET.
    pub fn attach(pid: u32, allow_native: bool, options: Options) -> Result<Self, Error> {
        discover::check(pid, allow_native)?;
        host::raise_open_file_limit();
        Ok(Self::new(start_backend(&Scope::Process(pid), &options)?, Some(pid), options))
    }

    /// Starts sampling many processes, with those that start later.
    #[cfg(unix)]
    pub fn host(
        host: crate::Host,
        alarms: Option<Arc<crate::Alarms>>,
        mut options: Options,
    ) -> Result<Self, Error> {
        if options.timeline.is_some()
            && *options.backend.get_or_insert(BackendKind::Ebpf) == BackendKind::Perf
        {
            let reason = "they cannot record a timeline of a host or cgroup. Use --backend ebpf, or -p";
            return Err(Error::PerfUnavailable(reason.to_owned()));
        }
        host::raise_open_file_limit();
        let mut started = start_backend(&Scope::Host(host.cgroup.clone()), &options)?;
        let (verdicts, mut recording) = (started.verdicts.take(), Self::new(started, None, options));
        (recording.plan.host_name, recording.plan.alarms) =
            (host.name.clone().unwrap_or_else(host::name), alarms);
        recording.plan.census = Some(crate::census::Census::new(host, verdicts));
        Ok(recording)
    }

    /// Starts a program, sampled from its first instruction along with all its descendants. The
    /// caller waits for it.
    pub fn launch(program: Program, options: Options) -> Result<(Self, Child), Error> {
        let mut started = start_backend(&Scope::Children(program.clone()), &options)?;
        let (variables, mut recording) =
            (std::mem::take(&mut started.variables), Self::new(started, None, options));
        recording.plan.launch = Some((program.clone(), raw::now()));
        let child = program.spawn(variables)?;
        // Only now, so that the program has the limit that it would have had without us.
        host::raise_open_file_limit();
        recording.plan.pid = Some(child.id());
        Ok((recording, child))
    }

    fn new(Started { backend, kind, kernel, .. }: Started, pid: Option<u32>, options: Options) -> Self {
        let (launch, census, host_name, alarms) = Default::default();
        Self { backend, plan: Plan { options, kind, kernel, pid, census, host_name, alarms, launch } }
    }

    /// Writes the snapshot until the duration is over, the target exits or `stopper` is used.
    pub fn run(
        self,
        output: impl Write,
        stopper: &Stopper,
        progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        self.run_by_orders(output, remote().1, stopper, progress)
    }

    /// The same, but meanwhile it does as it is told.
    pub fn run_by_orders<W: Write>(
        self,
        first: W,
        orders: Orders<W>,
        stopper: &Stopper,
        progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        self.drive((first, orders), (Duration::MAX, || None), stopper, progress)
    }

    /// Like [`Recording::run`], but each time that `rotation`'s time has passed, sampling goes on in the next output that
    /// it gives. Each snapshot stands alone, and its output is dropped once it is whole. Not for a timeline.
    pub fn run_in_files<W: Write>(
        self,
        first: W,
        rotation: (Duration, impl FnMut() -> Option<W>),
        stopper: &Stopper,
        progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        self.drive((first, remote().1), rotation, stopper, progress)
    }

    fn drive<W: Write>(
        self,
        output: (W, Orders<W>),
        rotation: (Duration, impl FnMut() -> Option<W>),
        stopper: &Stopper,
        progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
        let Self { backend, plan } = self;
        let reader = Reader::spawn(backend, plan.pace()).map_err(Error::System)?;
        runtime.block_on(plan.record(reader, output, rotation, stopper, progress)).map_err(Error::Write)
    }
}

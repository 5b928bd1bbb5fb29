//! Runs one recording from its start to its last chunk.

use std::ffi::OsString;
use std::io::Write;
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clr_symbols::{KernelSymbols, NameSources};
use clrscope_snapshot::{EventGroup, Info, Writer};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::alarms::Alarms;
use crate::backend::reader::{Pace, Reader};
use crate::backend::{self, Backend, BackendKind, Scope, Started};
use crate::census::Census;
use crate::error::Error;
use crate::event_pipe::Update;
use crate::host::{self, discover, launch};
use crate::names::NameFeed;
use crate::process::Process;
use crate::processes::{Processes, Shared};
use crate::recorder::{Recorder, Tally};
use crate::timeline::TimelineOptions;
use crate::timeline::feed::EventFeed;
use crate::tracing::TracingOptions;
use crate::{notes, raw};

/// An attach begins once the runtime has listed its code, so that the listing is not in the
/// profile, or else after this long.
const MAX_PREPARATION: Duration = Duration::from_secs(2);
/// A process that exits takes its CPU account with it, so that is read this often.
const ACCOUNT_INTERVAL: Duration = Duration::from_millis(190);
/// At a low rate, reading and accounts come no more often than once in this many sampling periods.
const PERIODS_IN_HEARTBEAT: u32 = 10;
const PERIODS_IN_ACCOUNT: u32 = 500;
const HEARTBEAT: Duration = Duration::from_millis(100);
const MAX_WIND_DOWN: Duration = Duration::from_secs(3);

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
    /// Samples count from now on.
    Began {
        /// The target's name and pid.
        target: &'a str,
        /// The back end in use.
        backend: BackendKind,
        /// Whether no exit will end it.
        is_host: bool,
    },
    /// It is still going.
    Running {
        /// Since it began.
        elapsed: Duration,
        /// What it has taken in.
        tally: Tally,
    },
}

/// A back end that is sampling, with nothing written yet.
pub struct Recording {
    backend: Box<dyn Backend>,
    plan: Plan,
}

struct Plan {
    options: Options,
    kind: BackendKind,
    kernel: Option<KernelSymbols>,
    pid: Option<u32>,
    /// Set for a host.
    census: Option<Census>,
    host_name: String,
    alarms: Option<Arc<Alarms>>,
    /// The program's name, and when it was started.
    launch: Option<(String, u64)>,
}

fn period_ns(options: &Options) -> u64 {
    1_000_000_000 / u64::from(options.frequency.max(1))
}

fn start_backend(scope: &Scope, options: &Options) -> Result<Started, Error> {
    if options.tracing.is_some() {
        return backend::in_process::start(scope, 0, false, options.tracing.clone());
    }
    let timeline = options
        .timeline
        .as_ref()
        .map(|timeline| clrscope_bpf::Timeline { records_io: timeline.has(EventGroup::Io) });
    backend::start(options.backend, scope, period_ns(options), timeline)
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
    pub fn host(host: crate::Host, alarms: Option<Arc<Alarms>>, mut options: Options) -> Result<Self, Error> {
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
        recording.plan.census = Some(Census::new(host, verdicts));
        Ok(recording)
    }

    /// Starts a program, sampled from its first instruction along with all its descendants. The
    /// caller waits for it.
    pub fn launch(
        program: &OsString,
        arguments: &[OsString],
        options: Options,
    ) -> Result<(Self, Child), Error> {
        let mut started = start_backend(&Scope::Children, &options)?;
        let (variables, mut recording) =
            (std::mem::take(&mut started.variables), Self::new(started, None, options));
        recording.plan.launch = Some((program.to_string_lossy().into_owned(), raw::now()));
        let child = launch::spawn(program, arguments, variables)?;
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
        self.run_in_files(output, (Duration::MAX, || None), stopper, progress)
    }

    /// The same, but each time that `rotation`'s time has passed, sampling goes on in the next output that
    /// it gives. Each snapshot stands alone, and its output is dropped once it is whole. Not for a timeline.
    pub fn run_in_files<W: Write>(
        self,
        first: W,
        rotation: (Duration, impl FnMut() -> Option<W>),
        stopper: &Stopper,
        progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
        let Self { backend, plan } = self;
        let pace = Pace {
            pid: plan.pid,
            is_launch: plan.launch.is_some(),
            is_timeline: plan.options.timeline.is_some(),
            heartbeat: plan.on_host(PERIODS_IN_HEARTBEAT).clamp(HEARTBEAT, 5 * HEARTBEAT),
        };
        let reader = Reader::spawn(backend, pace).map_err(Error::System)?;
        runtime.block_on(plan.record(reader, first, rotation, stopper, progress)).map_err(Error::Write)
    }
}

impl Plan {
    /// The time of some sampling periods if a host is recorded, and otherwise zero.
    fn on_host(&self, periods: u32) -> Duration {
        Duration::from_nanos(period_ns(&self.options)) * periods * u32::from(self.pid.is_none())
    }

    fn info(&self, start: u64) -> Info {
        let since_start = Duration::from_nanos(raw::now().saturating_sub(start));
        let start_unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(since_start);
        Info {
            recorder: concat!("clrscope ", env!("CARGO_PKG_VERSION")).to_owned(),
            backend: self.kind.to_string(),
            frequency: if self.options.tracing.is_some() { 0 } else { self.options.frequency },
            counts_calls: self.options.tracing.is_some(),
            counts_lines: self.options.tracing.as_ref().is_some_and(|tracing| tracing.counts_lines),
            start_unix_us: start_unix.as_micros() as u64,
            start_monotonic_ns: start,
            is_timeline: self.options.timeline.is_some(),
            is_launch: self.launch.is_some(),
            lead_in_us: 0,
            host: self.host_name.clone(),
        }
    }

    /// The library samples as often as the system lets it, so the snapshot states the rate that came of that.
    fn report_rate(&self, recorder: &mut Recorder<impl Write>) {
        let (Tally { samples, weight_ns, .. }, asked) = (recorder.take_tally(), self.options.frequency);
        if self.kind == BackendKind::InProcess && weight_ns > 0 {
            let frequency = (samples as f64 * 1e9 / weight_ns as f64).round().max(1.0) as u32;
            recorder.writer.info(Info { frequency, ..self.info(recorder.start) });
            notes::about_rate(asked, frequency).into_iter().for_each(|note| recorder.writer.note(note));
        }
    }

    async fn record<W: Write>(
        mut self,
        reader: Reader,
        output: W,
        (file_time, mut next_output): (Duration, impl FnMut() -> Option<W>),
        stopper: &Stopper,
        mut progress: impl FnMut(Progress),
    ) -> std::io::Result<()> {
        let (update_sender, updates) = mpsc::channel(8);
        let writer = Writer::new(output, self.info(raw::now()))?;
        let mut processes =
            Processes::new(self.options.name_sources, self.options.timeline.clone(), update_sender);
        (processes.alarms, processes.rotates_files) = (self.alarms.take(), file_time < Duration::MAX);
        let sees_kernel = self.kernel.is_some();
        let recorder =
            Recorder::new(writer, processes, period_ns(&self.options), self.kind, self.kernel.take());
        let mut inputs = Inputs { recorder, reader, updates, stopper, has_ended: false };

        let (target, start) = match (self.launch.clone(), self.census.take(), self.pid.unwrap_or(0)) {
            (Some((program, time)), _, pid) => {
                (inputs.recorder.processes.follows_children, inputs.recorder.processes.awaited) =
                    (true, self.pid);
                (format!("{program} (pid {pid})"), time)
            }
            (None, Some(census), _) => {
                let label = census.label();
                inputs.recorder.census = Some(census);
                inputs.recorder.survey();
                inputs.wait_for_sessions(MAX_PREPARATION).await?;
                (label, raw::now())
            }
            (None, None, pid) => (prepare_attach(pid, self.kind, &mut inputs).await?, raw::now()),
        };
        if self.options.timeline.is_some() && self.launch.is_none() {
            inputs.reader.begin_timeline();
            while inputs.recorder.start == u64::MAX && !inputs.has_ended && inputs.take_next(None).await? {}
        }
        if inputs.recorder.start == u64::MAX {
            inputs.recorder.begin(start);
        }
        let start = inputs.recorder.start;
        if let Some(timeline) = &self.options.timeline {
            notes::about_timeline(self.kind, timeline, &mut inputs.recorder.writer);
        }
        inputs.recorder.writer.info(self.info(start));
        let note = notes::about_backend(self.kind, sees_kernel);
        note.iter().for_each(|note| inputs.recorder.writer.note(note.clone()));
        progress(Progress::Began { target: &target, backend: self.kind, is_host: self.pid.is_none() });

        let elapsed = || Duration::from_nanos(raw::now() - start);
        let deadline = self
            .options
            .duration
            .and_then(|duration| Instant::now().checked_add(duration.saturating_sub(elapsed())));
        let (mut last_account, mut last_progress) = (Instant::now(), Instant::now());
        while !inputs.has_ended && inputs.take_next(deadline).await? {
            let recorder = &mut inputs.recorder;
            if last_account.elapsed() >= self.on_host(PERIODS_IN_ACCOUNT).max(ACCOUNT_INTERVAL) {
                last_account = Instant::now();
                recorder.account(true);
            }
            if last_progress.elapsed() >= ACCOUNT_INTERVAL {
                last_progress = Instant::now();
                progress(Progress::Running { elapsed: elapsed(), tally: recorder.take_tally() });
            }
            let is_full =
                Duration::from_nanos(recorder.taken_until.saturating_sub(recorder.start)) >= file_time;
            if let Some(output) = is_full.then(&mut next_output).flatten() {
                self.report_rate(recorder);
                recorder.rotate(Writer::new(output, self.info(recorder.taken_until))?)?;
                note.iter().for_each(|note| recorder.writer.note(note.clone()));
            }
        }
        inputs.recorder.account(true);
        inputs.recorder.end = raw::now();
        inputs.wind_down().await?;
        self.report_rate(&mut inputs.recorder);
        if self.kind == BackendKind::InProcess && !inputs.recorder.processes.has_had_any() {
            inputs.recorder.writer.note(notes::NOBODY_JOINED.to_owned());
        } else if self.options.tracing.is_some() && inputs.recorder.take_tally().calls == 0 {
            inputs.recorder.writer.note(notes::NO_CALLS.to_owned());
        }
        inputs.recorder.finish()
    }
}

/// Returns the target's label.
async fn prepare_attach(
    pid: u32,
    kind: BackendKind,
    inputs: &mut Inputs<'_, impl Write>,
) -> std::io::Result<String> {
    if kind != BackendKind::InProcess {
        inputs.recorder.processes.attach(pid, &mut inputs.recorder.writer);
    }
    // The library's first record adds its process.
    while inputs.recorder.processes.with_pid(pid).is_none()
        && !inputs.has_ended
        && inputs.take_next(None).await?
    {}
    let Some(process) = inputs.recorder.processes.with_pid(pid).cloned() else {
        return Ok(format!("pid {pid}"));
    };
    let is_stopped = process.borrow().target.status().is_some_and(|status| status.is_stopped);
    inputs.wait_for_sessions(if is_stopped { Duration::ZERO } else { MAX_PREPARATION }).await?;
    let process = process.borrow();
    notes::about_process(&process, is_stopped).into_iter().for_each(|note| inputs.recorder.writer.note(note));
    Ok(process.label())
}

/// Everything that a recording waits for.
struct Inputs<'a, W> {
    recorder: Recorder<W>,
    updates: mpsc::Receiver<(u64, Update)>,
    reader: Reader,
    stopper: &'a Stopper,
    has_ended: bool,
}

impl<W: Write> Inputs<'_, W> {
    /// Handles one input. Returns false at the deadline.
    async fn take_next(&mut self, deadline: Option<Instant>) -> std::io::Result<bool> {
        tokio::select! {
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return Ok(false),
            () = self.stopper.stopped() => self.has_ended = true,
            Some((key, update)) = self.updates.recv() => self.recorder.take_update(key, update),
            batch = self.reader.batches.recv() => match batch {
                Some(batch) => self.recorder.take_batch(batch)?,
                None => self.has_ended = true,
            },
        }
        Ok(true)
    }

    async fn wait_for_sessions(&mut self, patience: Duration) -> std::io::Result<()> {
        let deadline = Some(Instant::now() + patience);
        let is_catching_up = |process: &Shared| {
            let Process { feed, events, .. } = &*process.borrow();
            feed.as_ref().is_some_and(NameFeed::is_catching_up)
                || events.as_ref().is_some_and(EventFeed::is_starting)
        };
        while self.recorder.processes.all().any(is_catching_up)
            && !self.has_ended
            && self.take_next(deadline).await?
        {}
        Ok(())
    }

    /// Takes the last samples, then the last events.
    async fn wind_down(&mut self) -> std::io::Result<()> {
        self.reader.stop();
        while let Some(batch) = self.reader.batches.recv().await {
            // A timeline runs up to its last scan, and tracing up to its last report.
            if self.recorder.processes.timeline.is_some()
                || batch.records.iter().any(|record| matches!(record.kind, raw::RecordKind::Traced(_)))
            {
                self.recorder.end = self.recorder.end.max(batch.until);
            }
            self.recorder.take_batch(batch)?;
        }
        for process in self.recorder.processes.all() {
            process.borrow().feed.iter().for_each(NameFeed::stop);
            process.borrow().events.iter().for_each(EventFeed::stop);
        }
        let deadline = Instant::now() + MAX_WIND_DOWN;
        while self.recorder.processes.all().any(|process| process.borrow().is_listening()) {
            let Ok(Some((key, update))) = tokio::time::timeout_at(deadline, self.updates.recv()).await else {
                break;
            };
            self.recorder.take_update(key, update);
        }
        Ok(())
    }
}

//! The course of a recording: its beginning, its orders and files, and its end.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clr_symbols::KernelSymbols;
use clrscope_snapshot::{Info, Writer};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::inputs::{Inputs, MAX_PREPARATION};
use super::{Options, Order, Orders, Progress, Stopper, period_ns};
use crate::alarms::Alarms;
use crate::backend::BackendKind;
use crate::backend::reader::{Pace, Reader};
use crate::census::Census;
use crate::host::launch::Program;
use crate::host::target::ProcTarget;
use crate::processes::Processes;
use crate::recorder::{Recorder, Tally};
use crate::{notes, raw};

/// A process that exits takes its CPU account with it, so that is read this often.
const ACCOUNT_INTERVAL: Duration = Duration::from_millis(190);
/// At a low rate, reading and accounts come no more often than once in this many sampling periods.
const PERIODS_IN_HEARTBEAT: u32 = 10;
const PERIODS_IN_ACCOUNT: u32 = 500;
const HEARTBEAT: Duration = Duration::from_millis(100);

pub struct Plan {
    pub options: Options,
    pub kind: BackendKind,
    pub kernel: Option<KernelSymbols>,
    pub pid: Option<u32>,
    /// Set for a host.
    pub census: Option<Census>,
    pub host_name: String,
    pub alarms: Option<Arc<Alarms>>,
    /// With when it was started.
    pub launch: Option<(Program, u64)>,
}

impl Plan {
    pub fn pace(&self) -> Pace {
        Pace {
            pid: self.pid,
            is_launch: self.launch.is_some(),
            is_timeline: self.options.timeline.is_some(),
            is_paused: self.options.is_paused,
            heartbeat: self.on_host(PERIODS_IN_HEARTBEAT).clamp(HEARTBEAT, 5 * HEARTBEAT),
        }
    }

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

    /// Describes a file in which collection has begun.
    fn describe(&self, recorder: &mut Recorder<impl Write>) {
        self.options
            .timeline
            .iter()
            .for_each(|timeline| notes::about_timeline(self.kind, timeline, &mut recorder.writer));
        recorder.writer.info(self.info(recorder.origin));
    }

    /// Adds what is known only at the end of a file. The library samples as often as the system lets it, so
    /// the snapshot states the rate that came of that.
    fn conclude(&self, recorder: &mut Recorder<impl Write>) {
        let (Tally { samples, weight_ns, calls, .. }, asked) =
            (recorder.take_tally(), self.options.frequency);
        if self.kind == BackendKind::InProcess && weight_ns > 0 {
            let frequency = (samples as f64 * 1e9 / weight_ns as f64).round().max(1.0) as u32;
            recorder.writer.info(Info { frequency, ..self.info(recorder.origin) });
            notes::about_rate(asked, frequency).into_iter().for_each(|note| recorder.writer.note(note));
        }
        if self.kind == BackendKind::InProcess && !recorder.processes.has_had_any() {
            recorder.writer.note(notes::NOBODY_JOINED.to_owned());
        } else if self.options.tracing.is_some() && calls == 0 {
            recorder.writer.note(notes::NO_CALLS.to_owned());
        }
    }

    /// Finds the targets and, unless it is paused, begins. Returns their label, and when that was.
    async fn prepare(&mut self, inputs: &mut Inputs<'_, impl Write>) -> io::Result<(String, u64)> {
        let (target, start) = match (&self.launch, self.census.take(), self.pid.unwrap_or(0)) {
            (Some((program, time)), _, pid) => {
                let processes = &mut inputs.recorder.processes;
                (processes.follows_children, processes.awaited, processes.selection) =
                    (true, self.pid, program.selection());
                (format!("{} (pid {pid})", program.name()), *time)
            }
            (None, Some(census), _) => {
                let label = census.label();
                inputs.recorder.census = Some(census);
                inputs.recorder.survey();
                inputs.wait_for_sessions(MAX_PREPARATION).await?;
                (label, raw::now())
            }
            (None, None, pid) => (prepare_attach(pid, self.kind, inputs).await?, raw::now()),
        };
        if self.options.is_paused {
            inputs.recorder.stand_by();
            return Ok((target, start));
        }
        if self.options.timeline.is_some() && self.launch.is_none() {
            inputs.set_collecting(true).await?;
        }
        if !inputs.recorder.is_collecting() {
            inputs.recorder.begin(start);
        }
        self.describe(&mut inputs.recorder);
        Ok((target, inputs.recorder.start))
    }

    /// Returns false if the recording ended first.
    async fn obey<W: Write>(&self, order: Order<W>, inputs: &mut Inputs<'_, W>) -> io::Result<bool> {
        match order {
            Order::Mark(pid, mark) => inputs.recorder.take_mark(pid, mark)?,
            _ if inputs.has_ended => {}
            Order::Start if inputs.recorder.is_collecting() => {}
            Order::Start => {
                if self.options.timeline.is_some() {
                    inputs.close_stretch().await?;
                    inputs.recorder.processes.resume(&mut inputs.recorder.writer);
                    inputs.wait_for_sessions(MAX_PREPARATION).await?;
                }
                inputs.set_collecting(true).await?;
                self.describe(&mut inputs.recorder);
            }
            Order::Stop => inputs.set_collecting(false).await?,
            Order::Cut(output) => {
                inputs.set_collecting(false).await?;
                inputs.close_stretch().await?;
                if !inputs.has_ended {
                    let mut next = Writer::new(output, self.info(raw::now()))?;
                    inputs.recorder.writer.notes().iter().for_each(|note| next.note(note.clone()));
                    self.conclude(&mut inputs.recorder);
                    inputs.recorder.cut(next)?;
                }
            }
        }
        Ok(!inputs.has_ended)
    }

    /// Reports the processes that have come or gone since `known`.
    fn take_roll(
        &self,
        known: &mut BTreeSet<u32>,
        processes: &Processes,
        progress: &mut impl FnMut(Progress),
    ) {
        let Some(first) = self.pid else { return };
        let present =
            BTreeSet::from_iter(processes.living().map(|process| process.borrow().target.pid).chain([first]));
        known.difference(&present).for_each(|&pid| progress(Progress::Left(pid)));
        for &pid in present.difference(known) {
            let launched =
                self.launch.as_ref().filter(|_| pid == first).map(|(program, _)| program.name().into());
            let path = ProcTarget::new(pid, None).program_path().or(launched).unwrap_or_default();
            progress(Progress::Joined { pid, path: &path });
        }
        *known = present;
    }

    pub async fn record<W: Write>(
        mut self,
        reader: Reader,
        (output, orders): (W, Orders<W>),
        (file_time, mut next_output): (Duration, impl FnMut() -> Option<W>),
        stopper: &Stopper,
        mut progress: impl FnMut(Progress),
    ) -> io::Result<()> {
        let (update_sender, updates) = mpsc::channel(8);
        let writer = Writer::new(output, self.info(raw::now()))?;
        let mut processes =
            Processes::new(self.options.name_sources, self.options.timeline.clone(), update_sender);
        (processes.alarms, processes.rotates_files) = (self.alarms.take(), file_time < Duration::MAX);
        processes.is_paused = self.options.is_paused;
        let note = notes::about_backend(self.kind, self.kernel.is_some());
        let recorder =
            Recorder::new(writer, processes, period_ns(&self.options), self.kind, self.kernel.take());
        let mut inputs =
            Inputs { recorder, reader, updates, orders, due: Default::default(), stopper, has_ended: false };

        let ((target, start), mut known) = (self.prepare(&mut inputs).await?, BTreeSet::new());
        note.iter().for_each(|note| inputs.recorder.writer.note(note.clone()));
        self.take_roll(&mut known, &inputs.recorder.processes, &mut progress);
        progress(Progress::Began { target: &target, backend: self.kind });

        let elapsed = || Duration::from_nanos(raw::now() - start);
        let deadline = self
            .options
            .duration
            .and_then(|duration| Instant::now().checked_add(duration.saturating_sub(elapsed())));
        let (mut last_account, mut last_progress) = (Instant::now(), Instant::now());
        while !inputs.has_ended && (!inputs.due.is_empty() || inputs.take_next(deadline).await?) {
            if let Some((order, done)) = inputs.due.pop_front()
                && self.obey(order, &mut inputs).await?
            {
                done.into_iter().for_each(|done| _ = done.send(()));
            }
            let recorder = &mut inputs.recorder;
            self.take_roll(&mut known, &recorder.processes, &mut progress);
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
                self.conclude(recorder);
                recorder.rotate(Writer::new(output, self.info(recorder.taken_until))?)?;
                note.iter().for_each(|note| recorder.writer.note(note.clone()));
            }
        }
        inputs.has_ended = true;
        inputs.orders.0.close();
        while let Some((order, _)) = inputs.due.pop_front().or_else(|| inputs.orders.0.try_recv().ok()) {
            self.obey(order, &mut inputs).await?;
        }
        inputs.wind_down().await?;
        self.conclude(&mut inputs.recorder);
        inputs.recorder.finish()
    }
}

/// Returns the target's label.
async fn prepare_attach(
    pid: u32,
    kind: BackendKind,
    inputs: &mut Inputs<'_, impl Write>,
) -> io::Result<String> {
    if kind != BackendKind::InProcess {
        inputs.recorder.processes.attach(pid, &mut inputs.recorder.writer);
    }
    // The library's first record adds its process.
    inputs.wait_while(None, |recorder| recorder.processes.with_pid(pid).is_none()).await?;
    let Some(process) = inputs.recorder.processes.with_pid(pid).cloned() else {
        return Ok(format!("pid {pid}"));
    };
    let is_stopped = process.borrow().target.status().is_some_and(|status| status.is_stopped);
    inputs.wait_for_sessions(if is_stopped { Duration::ZERO } else { MAX_PREPARATION }).await?;
    let process = process.borrow();
    notes::about_process(&process, is_stopped).into_iter().for_each(|note| inputs.recorder.writer.note(note));
    Ok(process.label())
}

//! Records the timeline that a trigger asks for, and puts the samples from before it in front.
//!
//! A `clrscope record` of its own does the recording, so its memory is given back, and it can be killed.

use std::io::{self, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};
use clrscope_collector::{Alarm, Alarms};
use clrscope_snapshot::{EventGroup, Info, Joined, Part, Records};
use rustix::process::{Pid, Signal, kill_process};

use super::args::Agent;
use super::triggers::LEAD_IN;
use crate::archive::{self, Entry};
use crate::store::Store;
use crate::{output, times, units};

/// Past its own duration, for starting and ending.
const GRACE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);
/// By then a sample of the continuous recording is in its file.
const SAVED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Cause {
    Cpu { percent: f64, window: Duration },
    Signal,
    Alarm(Alarm),
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu { .. } => "cpu",
            Self::Signal => "signal",
            Self::Alarm(Alarm::GcPause(_)) => "gc-pause",
            Self::Alarm(Alarm::SlowRequest(_)) => "slow-request",
        }
    }

    fn describe(self) -> String {
        let time = |time: Duration| units::time(time.as_nanos() as u64);
        match self {
            Self::Cpu { percent, window } => format!("{percent:.0}% of a CPU over {}", time(window)),
            Self::Signal => "SIGUSR1".to_owned(),
            Self::Alarm(Alarm::GcPause(pause)) => format!("a GC pause of {}", time(pause)),
            Self::Alarm(Alarm::SlowRequest(taken)) => format!("a request that took at least {}", time(taken)),
        }
    }
}

pub struct Trigger {
    pub pid: u32,
    pub cause: Cause,
    pub at: SystemTime,
}

pub struct Camera {
    pub alarms: Option<Arc<Alarms>>,
    pub is_closing: AtomicBool,
    store: Arc<Store>,
    duration: Duration,
    events: Vec<(EventGroup, bool)>,
    includes_native: bool,
    frequency: u32,
}

impl Camera {
    pub fn new(agent: &Agent, alarms: Option<Arc<Alarms>>, store: Arc<Store>) -> Self {
        let (duration, events) = (agent.triggers.capture, agent.triggers.events.clone());
        Self {
            alarms,
            is_closing: false.into(),
            store,
            duration,
            events,
            includes_native: agent.host.native,
            frequency: agent.frequency,
        }
    }

    fn command(&self, Trigger { pid, cause, .. }: &Trigger) -> Command {
        let http = matches!(cause, Cause::Alarm(Alarm::SlowRequest(_))).then_some(&(EventGroup::Http, true));
        let events = http
            .into_iter()
            .chain(&self.events)
            .map(|&(group, is_on)| format!("--events={}{}", if is_on { '+' } else { '-' }, group.name()));
        // This is our own program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.args(["record", "--mode", "timeline", "-o", "-", "-p", &pid.to_string(), "-d"]);
        command
            .arg(self.duration.as_secs_f64().to_string())
            .args(events)
            .args(self.includes_native.then_some("--native"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn supervise(&self, child: &mut Child) -> io::Result<()> {
        let (deadline, mut is_told) = (Instant::now() + self.duration + GRACE, false);
        while child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                child.kill()?;
            } else if self.is_closing.load(Ordering::Relaxed) && !std::mem::replace(&mut is_told, true) {
                kill_process(Pid::from_child(child), Signal::TERM)?;
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn record(&self, trigger: &Trigger) -> Result<Part> {
        let _paused = self.alarms.as_ref().map(|alarms| alarms.pause(trigger.pid));
        let mut child = self.command(trigger).spawn()?;
        let (output, messages) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        std::thread::scope(|scope| {
            let (part, messages) = (
                scope.spawn(|| Part::read(BufReader::new(output))),
                scope.spawn(|| io::read_to_string(messages)),
            );
            self.supervise(&mut child)?;
            let messages = messages.join().ok().and_then(Result::ok).unwrap_or_default();
            let complaint = messages
                .lines()
                .find_map(|line| line.strip_prefix("error: "))
                .unwrap_or("its recorder was killed");
            part.join().ok().and_then(Result::ok).ok_or_else(|| anyhow!("{complaint}"))
        })
    }

    /// Returns the file.
    pub fn capture(&self, trigger: &Trigger) -> Result<PathBuf> {
        say!("Recording a timeline of pid {}, for {}.", trigger.pid, trigger.cause.describe());
        let Part { tables, records, .. } = self.record(trigger)?;
        let process = tables.processes.first().ok_or_else(|| anyhow!("it has exited"))?;
        let [at_us, began_us] = [times::micros(trigger.at.try_into()?), tables.info.start_unix_us];
        let wait = (SystemTime::UNIX_EPOCH + Duration::from_micros(began_us) + SAVED_AFTER)
            .duration_since(SystemTime::now());
        std::thread::sleep(wait.unwrap_or_default().min(SAVED_AFTER));

        let lead_in = at_us.min(began_us).saturating_sub(LEAD_IN.as_micros() as u64)..began_us;
        let entries = archive::list(&self.store.folder, false).unwrap_or_default();
        let mut parts = Vec::from_iter(
            archive::covering(&entries, &lead_in).iter().filter_map(|entry| entry.read().ok()),
        );
        let start_us = parts
            .first()
            .map_or(began_us, |part| part.tables.info.start_unix_us)
            .clamp(lead_in.start, began_us);
        let start_monotonic_ns = tables.info.start_monotonic_ns.saturating_sub((began_us - start_us) * 1000);
        let mut joined = Joined::new(Info {
            start_unix_us: start_us,
            start_monotonic_ns,
            lead_in_us: began_us - start_us,
            ..tables.info.clone()
        });
        let mut all: Vec<Records> = vec![joined.add(&tables, records)];
        for Part { tables: earlier, records, .. } in &mut parts {
            records.samples.retain(|sample| {
                let owner = &earlier.processes[earlier.threads[sample.thread.index()].process as usize];
                (owner.pid, owner.start_ticks) == (process.pid, process.start_ticks)
                    && lead_in.contains(&earlier.info.start_unix_us.saturating_add(sample.time_us))
            });
            // These are of all processes, and of other times too.
            (earlier.duration_us, earlier.losses, earlier.notes) = Default::default();
            earlier.processes.iter_mut().for_each(|row| (row.accounted_cpu_ns, row.throttled_ns) = (0, 0));
            all.push(joined.add(earlier, std::mem::take(records)));
        }
        let (cause, lead_in) = (trigger.cause.describe(), units::time((began_us - start_us) * 1000));
        joined.tables.notes.insert(0, format!(
            "The trigger was {cause}, at {}. The first {lead_in} are from before the timeline, and hold only CPU time, at {} Hz.",
            times::clock(at_us),
            self.frequency
        ));
        let subject =
            format!("{}-{}-{}", output::file_name_part(&process.name), process.pid, trigger.cause.name());
        let entry = Entry::new(&self.store.folder, at_us, Some(&subject));
        let mut saver = self.store.saver(entry.clone(), drop);
        joined.write(all, &mut saver)?;
        ensure!(saver.is_saved(), "it could not be saved in full");
        Ok(entry.path)
    }
}

//! Decides when a process deserves a timeline. They are recorded one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use clrscope_collector::{Alarm, Alarms};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::args::Agent;
use super::capture::{Camera, Cause, Trigger};
use super::status::{Count, Status};
use crate::load::warn;
use crate::lock;
use crate::store::Store;

/// How much of the continuous recording goes before a timeline.
pub const LEAD_IN: Duration = Duration::from_secs(30);
/// More than this many processes wait for no turn.
const MAX_WAITING: usize = 3;

/// The samples of each pid in the last [`LEAD_IN`].
#[derive(Default)]
struct Usage(VecDeque<(Instant, BTreeMap<u32, u32>)>);

impl Usage {
    fn within(&self, window: Duration) -> BTreeMap<u32, u32> {
        let (mut sums, now) = (BTreeMap::new(), Instant::now());
        let recent = self.0.iter().rev().take_while(|(at, _)| now - *at < window);
        recent
            .flat_map(|(_, samples)| samples)
            .for_each(|(&pid, count)| *sums.entry(pid).or_default() += count);
        sums
    }
}

/// Passes triggers on to the camera, but for those of a process that is cooling down.
struct Gate {
    /// `None` ends the camera's thread.
    queue: mpsc::SyncSender<Option<Trigger>>,
    /// When each process's timeline ended, or `None` while it waits or is recorded.
    cooling: Mutex<BTreeMap<u32, Option<Instant>>>,
    cool_down: Duration,
    status: Arc<Status>,
}

impl Gate {
    /// Fails with why not.
    fn pass(&self, pid: u32, cause: Cause) -> Result<(), &'static str> {
        let mut cooling = lock(&self.cooling);
        cooling.retain(|_, ended| ended.is_none_or(|ended| ended.elapsed() < self.cool_down));
        let outcome = match cooling.contains_key(&pid) {
            true => Err("cooling-down"),
            false => {
                self.queue.try_send(Some(Trigger { pid, cause, at: SystemTime::now() })).map_err(|_| "busy")
            }
        };
        outcome
            .map(|()| _ = cooling.insert(pid, None))
            .inspect_err(|why| self.status.add(Count::Triggers(cause.name(), why)))
    }
}

pub struct Triggers {
    gate: Arc<Gate>,
    usage: Arc<Mutex<Usage>>,
    camera: Arc<Camera>,
    camera_thread: JoinHandle<()>,
    /// The percentage, and the time that it is averaged over.
    cpu_limit: Option<(f64, Duration)>,
    frequency: u32,
    last_look: Instant,
}

/// Takes SIGUSR1 from this thread and from those that it starts.
pub fn catch_signal() -> Result<SignalFd> {
    let signals = SigSet::from(Signal::SIGUSR1);
    signals.thread_block()?;
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?)
}

fn answer_signals(signals: &SignalFd, gate: &Gate, usage: &Mutex<Usage>) {
    loop {
        let Ok(Some(signal)) = signals.read_signal() else { continue };
        let named = (signal.ssi_code == nix::libc::SI_QUEUE).then_some(signal.ssi_int.cast_unsigned());
        let busiest = || {
            lock(usage).within(LEAD_IN).into_iter().max_by_key(|&(_, samples)| samples).map(|(pid, _)| pid)
        };
        match named.or_else(busiest).map(|pid| (pid, gate.pass(pid, Cause::Signal))) {
            Some((pid, Err(why))) => warn(&format!("SIGUSR1 is ignored for pid {pid}: {why}")),
            Some(_) => {}
            None => warn(
                "SIGUSR1 is ignored: no process has run lately. Name one with `/bin/kill -USR1 -q PID AGENT`",
            ),
        }
    }
}

impl Triggers {
    pub fn start(agent: &Agent, signals: SignalFd, store: &Arc<Store>, status: &Arc<Status>) -> Result<Self> {
        let (args, (queue, waiting)) = (&agent.triggers, mpsc::sync_channel(MAX_WAITING));
        let gate = Arc::new(Gate {
            queue,
            cooling: Mutex::default(),
            cool_down: args.cool_down,
            status: status.clone(),
        });
        let alarms = args.on_gc_pause.or(args.on_slow_request).map(|_| {
            let gate = gate.clone();
            Alarms::new(args.on_gc_pause, args.on_slow_request, move |pid, alarm: Alarm| {
                _ = gate.pass(pid, Cause::Alarm(alarm))
            })
        });
        if args.on_slow_request.is_some() {
            say!(
                "Note: --on-slow-request replaces the DiagnosticSource rules of any other tool, such as dotnet-monitor, in each process."
            );
        }
        let (camera, usage) =
            (Arc::new(Camera::new(agent, alarms, store.clone())), Arc::<Mutex<Usage>>::default());
        let (signal_gate, signal_usage) = (gate.clone(), usage.clone());
        std::thread::Builder::new()
            .name("trigger".into())
            .spawn(move || answer_signals(&signals, &signal_gate, &signal_usage))?;
        let (own_gate, own_camera) = (gate.clone(), camera.clone());
        let camera_thread = std::thread::Builder::new().name("camera".into()).spawn(move || {
            for trigger in waiting
                .iter()
                .map_while(|trigger| trigger)
                .filter(|_| !own_camera.is_closing.load(Ordering::Relaxed))
            {
                let outcome = own_camera.capture(&trigger);
                own_gate.status.add(Count::Triggers(
                    trigger.cause.name(),
                    if outcome.is_ok() { "recorded" } else { "failed" },
                ));
                lock(&own_gate.cooling).insert(trigger.pid, Some(Instant::now()));
                match outcome {
                    Ok(path) => say!("Saved {}.", path.display()),
                    Err(error) => warn(&format!("the timeline of pid {} failed: {error:#}", trigger.pid)),
                }
            }
        })?;
        let cpu_limit = args.on_cpu.map(|percent| (percent, args.cpu_window));
        Ok(Self {
            gate,
            usage,
            camera,
            camera_thread,
            cpu_limit,
            frequency: agent.frequency,
            last_look: Instant::now(),
        })
    }

    pub fn alarms(&self) -> Option<Arc<Alarms>> {
        self.camera.alarms.clone()
    }

    /// Takes each pid's samples since the last call.
    pub fn take_samples(&mut self, samples: BTreeMap<u32, u32>) {
        let mut usage = lock(&self.usage);
        while usage.0.pop_front_if(|(at, _)| at.elapsed() > LEAD_IN).is_some() {}
        usage.0.push_back((Instant::now(), samples));
        let Some((limit, window)) =
            self.cpu_limit.filter(|_| self.last_look.elapsed() >= Duration::from_secs(1))
        else {
            return;
        };
        self.last_look = Instant::now();
        for (pid, samples) in usage.within(window) {
            let percent = 100.0 * f64::from(samples) / f64::from(self.frequency) / window.as_secs_f64();
            if percent >= limit {
                // One that is turned away is counted there.
                let _ = self.gate.pass(pid, Cause::Cpu { percent, window });
            }
        }
    }

    /// Ends a timeline that is being recorded, and saves it.
    pub fn finish(self) {
        self.camera.is_closing.store(true, Ordering::Relaxed);
        if self.gate.queue.send(None).is_ok() && self.camera_thread.join().is_err() {
            warn("the last timeline was lost");
        }
    }
}

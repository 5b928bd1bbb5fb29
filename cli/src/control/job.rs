//! Attaches or launches, and runs the recording under its controller.

use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use clrscope_collector::{
    self as collector, Door, Doorstop, Options, Orders, Program, Progress, Recording, Stopper,
    TimelineOptions, TracingOptions,
};

use super::{Controller, Files, News, Saved, Sink, Status, api, drive};

/// How long a program gets to end by itself, once it has been asked to.
const GRACE: Duration = Duration::from_secs(5);
const EXIT_POLL: Duration = Duration::from_millis(10);

pub enum Subject {
    Process {
        pid: u32,
        allows_native: bool,
    },
    #[cfg(unix)]
    Host(collector::Host),
    Program(Program),
}

/// What the application's own calls may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Regions,
    Control,
    /// Likewise, but it started us, and talks over our standard streams.
    Parent,
}

pub struct Job {
    pub subject: Subject,
    pub options: Options,
    pub files: Files,
    /// Collection starts by itself after this long.
    pub warm_up: Option<Duration>,
    pub api: Api,
}

/// A job that is attached, with nothing written yet.
pub struct Running {
    pub controller: Arc<Controller>,
    pub launched: Launched,
    recording: Recording,
    orders: Orders<Sink>,
    sink: Sink,
    doorstop: Option<Doorstop>,
}

/// The program, if one was launched.
pub struct Launched(Option<Child>);

impl Job {
    /// What the user should know before it begins.
    pub fn side_effects(&self) -> Vec<&'static str> {
        let attaches_tracer =
            self.options.tracing.is_some() && matches!(self.subject, Subject::Process { .. });
        let events = self.options.timeline.iter().flat_map(TimelineOptions::side_effects);
        events.chain(attaches_tracer.then_some(TracingOptions::SIDE_EFFECT)).collect()
    }

    pub fn begin(
        mut self,
        stopper: &Stopper,
        listener: impl Fn(News) + Send + Sync + 'static,
    ) -> Result<Running> {
        self.files.check()?;
        let hottest = self.files.watch(&self.files.sink);
        let Self { subject, mut options, mut files, warm_up, api } = self;
        options.is_paused |= warm_up.is_some() || api != Api::Regions;
        options.duration =
            options.duration.map(|duration| duration.saturating_add(warm_up.unwrap_or_default()));
        let is_collecting = !options.is_paused;
        if is_collecting {
            files.open()?;
        }
        let (mut parent, mut child) = (None, None);
        let (recording, door) = match subject {
            Subject::Process { pid, allows_native } => {
                let recording = Recording::attach(pid, allows_native, options)?;
                parent = (api == Api::Parent).then_some(pid);
                let door = match api {
                    Api::Control => Some(Door::for_process(pid)?),
                    Api::Regions if Door::is_expected_by(pid) => Door::for_process(pid)
                        .inspect_err(|error| crate::load::warn(&format!("it will have no regions: {error}")))
                        .ok(),
                    _ => None,
                };
                (recording, door)
            }
            #[cfg(unix)]
            Subject::Host(host) => (Recording::host(host, None, options)?, None),
            Subject::Program(mut program) => {
                // Regions alone are not worth failing the recording for.
                let door = Door::for_launch(&mut program)
                    .map(Some)
                    .or_else(|error| if api == Api::Regions { Ok(None) } else { Err(error) })?;
                let (recording, launched) = Recording::launch(program, options)?;
                child = Some(launched);
                (recording, door)
            }
        };
        let ((remote, orders), (door, doorstop)) = (collector::remote(), door.unzip());
        let sink = files.sink.clone();
        let controller = Arc::new(Controller {
            remote,
            stopper: stopper.clone(),
            files: Mutex::new(files),
            status: Mutex::new(Status {
                is_collecting,
                has_data: is_collecting,
                hottest,
                ..Status::default()
            }),
            over: Default::default(),
            listener: Box::new(listener),
            is_launch: child.is_some(),
        });
        if let Some(door) = door {
            drive(&controller, "api", move |controller| api::admit(door, api, controller))?;
        }
        if let Some(pid) = parent {
            drive(&controller, "api", move |controller| api::serve_parent(pid, controller))?;
        }
        if let Some(warm_up) = warm_up {
            drive(&controller, "warm-up", move |controller| {
                (!controller.wait_for_end(warm_up)).then(|| controller.start().inspect_err(crate::complain));
            })?;
        }
        Ok(Running { controller, launched: Launched(child), recording, orders, sink, doorstop })
    }
}

impl Running {
    /// Records to the end, and returns the last snapshot, unless all was saved or dropped before.
    pub fn record(self, progress: impl FnMut(Progress)) -> (Result<Option<Saved>>, Launched) {
        let Self { controller, mut launched, recording, orders, sink, doorstop } = self;
        let recorded = recording.run_by_orders(sink, orders, &controller.stopper, progress);
        drop(doorstop);
        let saved = controller.finish(recorded.is_ok());
        if controller.status().kills {
            launched.end();
        }
        (recorded.map(|()| saved).map_err(Into::into), launched)
    }
}

impl Launched {
    pub fn pid(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }

    pub fn is_running(&mut self) -> bool {
        self.0.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    fn end(&mut self) {
        let asked = Instant::now();
        #[cfg(unix)]
        if let Some(child) = self.is_running().then_some(self.0.as_ref()).flatten() {
            // It may be exiting already.
            let _ = rustix::process::kill_process(
                rustix::process::Pid::from_child(child),
                rustix::process::Signal::TERM,
            );
        }
        while cfg!(unix) && self.is_running() && asked.elapsed() < GRACE {
            std::thread::sleep(EXIT_POLL);
        }
        self.0.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
    }

    /// Its exit code as a shell gives it, or 0 if there is no program.
    pub fn wait(self) -> Result<i32> {
        let Some(mut child) = self.0 else { return Ok(0) };
        let status = child.wait()?;
        let signal: Option<i32> = cfg_select! {
            unix => std::os::unix::process::ExitStatusExt::signal(&status),
            _ => None,
        };
        Ok(status.code().or(signal.map(|signal| 128 + signal)).unwrap_or(1))
    }
}

//! The home page: what there is to record or to open, and the one recording that it controls.
//!
//! The page sends only pids and names. What is launched or opened is always looked up here.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::time::SystemTime;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::ValueEnum;
use clrscope_analysis::printable;
use clrscope_collector::{self as collector, Progress, Stopper};
use serde_json::{Value, json};

use super::Opened;
use super::query::Recent;
use crate::args::View;
use crate::configurations::{self, Configuration};
use crate::control::{Controller, Job, News, Subject};
use crate::record::args::{Mode, Record};
use crate::{lock, record};

const LISTED_SNAPSHOTS: usize = 50;

#[derive(Default)]
struct Active {
    controller: Option<Arc<Controller>>,
    target: String,
    progress: String,
    notes: Vec<&'static str>,
    fault: Option<String>,
}

pub struct Home {
    args: View,
    opened: Recent<Opened>,
    active: Mutex<Active>,
    /// Held while a recording is being set up.
    beginning: Mutex<()>,
}

struct File {
    name: String,
    bytes: u64,
    modified: SystemTime,
}

/// Those in the current folder, the newest first.
fn snapshots() -> Vec<File> {
    let file = |entry: std::fs::DirEntry| {
        let (name, metadata) = (entry.file_name().into_string().ok()?, entry.path().metadata().ok()?);
        let is_snapshot = metadata.is_file()
            && [".csnap", ".dtp", ".dtt"].iter().any(|ending| name.to_lowercase().ends_with(ending));
        is_snapshot.then_some(File { name, bytes: metadata.len(), modified: metadata.modified().ok()? })
    };
    let mut files = Vec::from_iter(std::fs::read_dir(".").into_iter().flatten().flatten().filter_map(file));
    files.sort_by_key(|file| std::cmp::Reverse(file.modified));
    files
}

fn mode_name(mode: Mode) -> Option<String> {
    Some(mode.to_possible_value()?.get_name().to_owned())
}

fn describe(configuration: &Configuration) -> Value {
    let Record { mode, events, .. } = &configuration.settings;
    let words =
        |program: &collector::Program| printable(&program.command.join(" ".as_ref()).to_string_lossy());
    json!({
        "name": configuration.full_name(),
        "command": configuration.program.as_ref().ok().map(words),
        "fault": configuration.program.as_ref().err().map(|fault| format!("{fault:#}")),
        "mode": mode.or((!events.is_empty()).then_some(Mode::Timeline)).and_then(mode_name),
    })
}

fn choices() -> Value {
    let ((configurations, faults), listing) = (configurations::list(), collector::list_processes());
    let process = |process: &collector::DotnetProcess| {
        let container = process.membership.container.get(..12);
        json!({ "pid": process.pid, "name": printable(&process.name), "runtime": process.runtime.to_string(), "container": container })
    };
    let snapshot = |file: &File| {
        let time = file.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        json!({ "name": file.name, "bytes": file.bytes, "time": crate::times::clock(time.as_micros() as u64) })
    };
    let mode = |&mode: &Mode| json!({ "name": mode_name(mode), "title": mode.to_possible_value().and_then(|value| Some(value.get_help()?.to_string())) });
    json!({
        "folder": std::env::current_dir().unwrap_or_default().to_string_lossy(),
        "processes": Value::from_iter(listing.processes.iter().map(process)),
        "hasHiddenProcesses": listing.unreadable > 0 && !collector::is_elevated(),
        "configurations": Value::from_iter(configurations.iter().map(describe)),
        "faults": Value::from_iter(faults.iter().map(|fault| format!("{fault:#}"))),
        "snapshots": Value::from_iter(snapshots().iter().take(LISTED_SNAPSHOTS).map(snapshot)),
        "modes": Value::from_iter(Mode::value_variants().iter().map(mode)),
    })
}

fn job(pairs: &[(String, String)]) -> Result<Job> {
    let text = |name: &str| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone());
    let (process, config) = (text("pid").filter(|pid| pid.parse::<u32>().is_ok()), text("configuration"));
    ensure!(process.is_some() != config.is_some(), "choose one process or one run configuration");
    let mode = text("mode").map(|mode| Mode::from_str(&mode, true)).transpose().map_err(Error::msg)?;
    let mut job = record::job(Record { process, config, mode, ..Record::default() }, None)?;
    if let Subject::Program(program) = &mut job.subject {
        program.lacks_input = true;
    }
    job.files.is_watched = true;
    Ok(job)
}

impl Home {
    pub fn new(args: View) -> Self {
        Self { args, opened: Recent::default(), active: Mutex::default(), beginning: Mutex::default() }
    }

    pub fn open(&self, name: &str) -> Result<Arc<Opened>> {
        let file = snapshots()
            .into_iter()
            .find(|file| file.name == name)
            .context("this folder has no such snapshot")?;
        self.opened.get(format!("{:?}", (name, file.bytes, file.modified)), || {
            Opened::read(&self.args, &[PathBuf::from(name)])
        })
    }

    fn controller(&self) -> Option<Arc<Controller>> {
        lock(&self.active).controller.clone().filter(|controller| !controller.status().is_over)
    }

    fn recording(&self) -> Value {
        let Active { controller, target, progress, notes, fault } = &*lock(&self.active);
        let Some(controller) = controller else { return Value::Null };
        let status = controller.status();
        json!({
            "target": printable(target),
            "progress": progress,
            "notes": notes,
            "fault": fault,
            "isLaunch": controller.is_launch,
            "isCollecting": status.is_collecting,
            "hasData": status.has_data,
            "isOver": status.is_over,
            "hottest": status.hottest.list(),
            "saved": status.last_path.map(|path| path.to_string_lossy().into_owned()),
        })
    }

    pub fn answer(&self, question: &str) -> Result<Value> {
        Ok(match question {
            "about" => json!({ "isHome": true }),
            "choices" => choices(),
            "recording" => self.recording(),
            _ => bail!("there is no such question"),
        })
    }

    /// Sends on `begun` once there is a recording to show.
    fn record(&self, job: Job, begun: &mpsc::Sender<()>) -> Result<()> {
        let notes = job.side_effects();
        let running = job.begin(&Stopper::default(), |news| {
            if let News::Saved(saved, _) = news {
                record::say_saved(saved)
            }
        })?;
        let controller = running.controller.clone();
        let (recorded, launched) = running.record(|progress| match progress {
            Progress::Began { target, .. } => {
                let (controller, target) = (Some(controller.clone()), target.to_owned());
                *lock(&self.active) =
                    Active { controller, target, notes: notes.clone(), ..Active::default() };
                // Nobody waits for it any more if the viewer is closing.
                let _ = begun.send(());
            }
            Progress::Running { elapsed, tally } => {
                lock(&self.active).progress = record::progress_text(elapsed, &tally)
            }
            Progress::Joined { .. } | Progress::Left(_) => {}
        });
        std::thread::Builder::new().name("reaper".into()).spawn(|| launched.wait())?;
        recorded.map(drop).inspect_err(|error| lock(&self.active).fault = Some(format!("{error:#}")))
    }

    fn begin(self: &Arc<Self>, pairs: &[(String, String)]) -> Result<()> {
        let _alone = lock(&self.beginning);
        ensure!(self.controller().is_none(), "a recording is running already. Detach from it first");
        let (job, own, (begun, has_begun)) = (job(pairs)?, self.clone(), mpsc::channel());
        let recorder =
            std::thread::Builder::new().name("recorder".into()).spawn(move || own.record(job, &begun))?;
        has_begun.recv().or_else(|_| {
            recorder.join().unwrap_or_else(|_| bail!("the recorder failed; its terminal has the details"))
        })
    }

    /// Answers with the state of the recording afterwards.
    pub fn obey(self: &Arc<Self>, order: &str, pairs: &[(String, String)]) -> Result<Value> {
        let controller = || self.controller().context("the recording is over");
        match order {
            "record" => self.begin(pairs)?,
            "start" => controller()?.start()?,
            "stop" => controller()?.stop()?,
            "snapshot" => drop(controller()?.save(None)?),
            "drop" => controller()?.discard()?,
            "detach" => controller()?.detach(),
            "kill" => controller()?.kill()?,
            _ => bail!("there is no such order"),
        }
        Ok(self.recording())
    }

    /// Saves what a recording has, as the viewer exits.
    pub fn close(&self) {
        self.controller().iter().for_each(|controller| controller.detach());
    }
}

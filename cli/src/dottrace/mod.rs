//! `clrscope start` and `clrscope attach`: dotTrace's command line.

mod args;
mod input;
mod messages;
#[cfg(all(test, unix))]
mod tests;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
pub use args::{Attach, Start, reordered};
use args::{Framework, Shared};
use clrscope_collector::{self as collector, Progress};
use input::Input;
use messages::Command;
use serde_json::{Value, json};

use crate::control::{Controller, Job, News, Subject, drive};
use crate::record::{self, ProgressLine, args::Record};
use crate::{configurations, lock};

/// Prints service messages.
struct Announcer {
    is_on: bool,
    /// The processes that are connected.
    pids: Mutex<BTreeSet<u32>>,
}

impl Announcer {
    fn send(&self, name: &str, fields: &[(&str, Value)]) {
        // A script that no longer listens does not end the recording.
        self.is_on.then(|| std::io::stdout().write_all(messages::format(name, fields).as_bytes()));
    }

    /// One snapshot holds all processes, so what happens to one happens to each.
    fn send_for_each(&self, name: &str, field: Option<(&str, Value)>) {
        for &pid in lock(&self.pids).iter() {
            self.send(name, &Vec::from_iter([("pid", json!(pid))].into_iter().chain(field.clone())));
        }
    }

    fn take_news(&self, news: News) {
        match news {
            News::Started => self.send_for_each("started", None),
            News::Stopped => self.send_for_each("stopped", None),
            News::Dropped => {}
            News::Saved(saved, _) => {
                record::say_saved(saved);
                let path =
                    saved.path.as_ref().and_then(|path| std::path::absolute(path).ok()).unwrap_or_default();
                self.send_for_each("snapshot-saved", Some(("filename", json!(path.to_string_lossy()))))
            }
        }
    }

    fn obey(&self, command: Command, pid: Option<u32>, controller: &Controller) -> Result<()> {
        ensure!(pid.is_none_or(|pid| lock(&self.pids).contains(&pid)), "that process is not being recorded");
        match command {
            // A script may wait for the answer.
            Command::Start if controller.status().is_collecting => self.take_news(News::Started),
            Command::Start => controller.start()?,
            Command::Stop => controller.stop()?,
            Command::GetSnapshot => drop(controller.save(None)?),
            Command::Drop => controller.discard()?,
            Command::Disconnect if controller.is_launch => controller.kill()?,
            Command::Disconnect => controller.detach(),
        }
        Ok(())
    }

    fn take_line(&self, line: &str, controller: &Controller) {
        let (command, pid, reason) = match messages::parse(line)
            .map(|(command, pid)| (command, pid, self.obey(command, pid, controller)))
        {
            Ok((.., Ok(()))) => return,
            Ok((command, pid, Err(error))) => (Some(command), pid, format!("{error:#}")),
            Err((command, reason)) => (command, None, reason),
        };
        let pid = pid.or_else(|| lock(&self.pids).first().copied());
        self.send(&messages::error_name(command), &[("pid", json!(pid)), ("message", json!(reason))]);
        crate::complain(&anyhow::anyhow!("{}: {reason}", console::truncate_str(line, 80, "...")));
    }

    fn listen(self: &Arc<Self>, input: Input, controller: &Arc<Controller>) -> Result<()> {
        let own = self.clone();
        drive(controller, "messages", move |controller| {
            let read = input
                .read(|patience| controller.wait_for_end(patience), |line| own.take_line(line, controller));
            drop(
                read.context("cannot read --service-input, so no more messages are taken")
                    .inspect_err(crate::complain),
            );
        })
    }
}

fn run(shared: &Shared, job: Job) -> Result<ExitCode> {
    shared.idle_options().for_each(|note| say!("Note: {note}."));
    let announcer = Arc::new(Announcer { is_on: shared.prints_messages(), pids: Mutex::default() });
    let (mut line, mut input, listener) = (ProgressLine::new(&job), shared.input(), announcer.clone());
    let running = record::begin(job, move |news| listener.take_news(news))?;
    let controller = running.controller.clone();
    announcer.send("ready", &[]);
    let (recorded, launched) = running.record(|progress| {
        match progress {
            Progress::Joined { pid, path } => {
                lock(&announcer.pids).insert(pid);
                announcer.send("connected", &[("pid", json!(pid)), ("path", json!(path.to_string_lossy()))]);
                controller.status().is_collecting.then(|| announcer.send("started", &[("pid", json!(pid))]));
            }
            Progress::Left(pid) => {
                lock(&announcer.pids).remove(&pid);
                announcer.send("disconnected", &[("pid", json!(pid))]);
            }
            Progress::Began { .. } => drop(
                input.take().map(|input| announcer.listen(input, &controller).inspect_err(crate::complain)),
            ),
            Progress::Running { .. } => {}
        }
        line.show(&progress)
    });
    drop(line);
    let has_failed = recorded.inspect_err(crate::complain).is_err();
    if !has_failed && controller.status().last_path.is_none() {
        say!("{}", record::NOTHING_SAVED);
    }
    announcer.send_for_each("disconnected", None);
    let code = Some(record::wait_for(launched)?).filter(|&code| code != 0 && shared.propagate_exit_code);
    Ok(record::exit_with(code.unwrap_or(has_failed.into())))
}

pub fn attach(Attach { process, with_max_mem, shared }: Attach) -> Result<ExitCode> {
    shared.log_file.as_deref().map(crate::log::also_to).transpose()?;
    if shared.propagate_exit_code {
        say!(
            "Note: --propagate-exit-code has no effect, since only a process's parent learns its exit code."
        );
    }
    let process = if with_max_mem { collector::find_largest_process(&process)?.to_string() } else { process };
    run(&shared, record::job(Record { process: Some(process), ..shared.record()? }, shared.place()?)?)
}

pub fn start(Start { shared, framework, profile_child, work_dir, mut command }: Start) -> Result<ExitCode> {
    shared.log_file.as_deref().map(crate::log::also_to).transpose()?;
    ensure!(
        !(framework == Some(Framework::Mono) && shared.counts_calls()),
        "Mono cannot be traced. Use --profiling-type=Sampling or Timeline"
    );
    ensure!(
        work_dir.as_ref().is_none_or(|folder| folder.is_dir()),
        "--work-dir is not a folder. Check its path"
    );
    framework.iter().for_each(|_| say!("Note: --framework has no effect, since the runtime is recognised."));
    if work_dir.is_some() && std::path::Path::new(&command[0]).is_file() {
        command[0] = std::path::absolute(&command[0])?.into();
    }
    let children = profile_child
        .as_deref()
        .unwrap_or("none")
        .split(';')
        .filter(|mask| !mask.is_empty())
        .map(String::from)
        .collect();
    let mut job = record::job(
        Record { command: configurations::runnable(command), children, ..shared.record()? },
        shared.place()?,
    )?;
    if let Subject::Program(program) = &mut job.subject {
        (program.folder, program.lacks_input) = (work_dir, matches!(shared.input(), Some(Input::Standard)));
    }
    run(&shared, job)
}

//! `clrscope record`

pub mod args;
mod keys;
mod options;
mod panel;
mod progress;

use std::io::{self, BufReader, IsTerminal, Seek, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use args::Record;
use clrscope_analysis::{CallTree, Detail, Filters, Measure, Profile, Selection, Snapshot, printable};
use clrscope_collector::{self as collector, Stopper};
use indicatif::DecimalBytes;
#[cfg(unix)]
pub use keys::abandon_terminal;
pub use options::job;
pub use progress::{ProgressLine, progress_text};

use crate::args::View;
use crate::control::{Api, Job, Launched, News, Running, Saved, Subject};
use crate::{output, report, signals, view};

const TOP_METHODS: usize = 10;
/// The summary of a larger timeline leaves out its events, so that the recorder's memory stays small.
const MAX_DETAILED_BYTES: u64 = 1 << 20;
/// As a shell reports a command that it cannot find, or cannot run.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;

pub const NOTHING_SAVED: &str = "Nothing was saved, since nothing was collected.";

/// Says what must be said first, begins, and lets signals end it.
pub fn begin(job: Job, listener: impl Fn(News) + Send + Sync + 'static) -> Result<Running> {
    let stopper = Stopper::default();
    job.side_effects().iter().for_each(|effect| say!("Note: {effect}."));
    if !matches!(job.subject, Subject::Program(_)) {
        signals::stop_on_signal(&stopper, None)?;
    }
    let running = job.begin(&stopper, listener)?;
    // Whatever goes wrong from here on, a launched program runs to its own end.
    running
        .launched
        .pid()
        .map(|pid| signals::stop_on_signal(&stopper, Some(pid)).inspect_err(crate::complain));
    Ok(running)
}

/// For an error that has one of its own.
pub fn exit_code_of(error: &anyhow::Error) -> Option<u8> {
    let collector::Error::Launch { cause, .. } = error.downcast_ref()? else { return None };
    Some(if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE })
}

/// On Windows a code can be larger than an `ExitCode` holds.
pub fn exit_with(code: i32) -> ExitCode {
    u8::try_from(code).unwrap_or_else(|_| std::process::exit(code)).into()
}

pub fn wait_for(mut launched: Launched) -> Result<i32> {
    if let Some(pid) = launched.pid().filter(|_| launched.is_running()) {
        say!("\nThe recording is over. Waiting for the program (pid {pid}) to exit; Ctrl-C interrupts it.");
    }
    launched.wait()
}

fn shown(path: &Path) -> String {
    printable(&output::quoted(&path.to_string_lossy()))
}

pub fn say_saved(saved: &Saved) {
    saved.path.iter().for_each(|path| say!("Saved {}.", shown(path)));
}

/// Whether keys are taken. A launched program keeps its input unless it is asked for.
fn takes_keys(args: &mut Record) -> Result<bool> {
    let is_launch = !args.command.is_empty() || args.config.is_some();
    args.keys |= args.paused && !args.use_api;
    ensure!(
        !args.keys || keys::are_possible(),
        "--keys and --paused need a terminal. In a script, use --warm-up, --use-api or `clrscope attach --service-input=stdin`"
    );
    Ok(args.keys || (!is_launch && keys::are_possible()))
}

pub fn run(mut args: Record) -> Result<ExitCode> {
    let (takes_keys, opens) = (takes_keys(&mut args)?, args.open);
    let uses_stdout = args.output.as_deref().is_some_and(output::is_standard_stream);
    let mut job = job(args, None)?;
    let (is_launch, is_timeline, api) =
        (matches!(job.subject, Subject::Program(_)), job.options.timeline.is_some(), job.api);
    ensure!(
        !(uses_stdout && is_launch),
        "a launched program keeps standard output, so -o - cannot use it. Give -o a file"
    );
    ensure!(
        !(uses_stdout && io::stdout().is_terminal()),
        "a snapshot is binary, and standard output is a terminal. Redirect it, or give -o a file"
    );
    job.files.is_watched = takes_keys;
    ensure!(!(job.files.check()? && opens), "--open needs a snapshot that it can read back. Give -o a file");
    let mut line = ProgressLine::new(&job);
    let running = begin(job, |news| match news {
        News::Saved(saved, false) => say_saved(saved),
        News::Dropped => say!("Dropped what was collected."),
        _ => {}
    })?;
    let controller = running.controller.clone();
    let keys = takes_keys.then(|| keys::listen(&controller).inspect_err(crate::complain).ok()).flatten();
    line.panel = keys.as_ref().map(|_| panel::Panel::new(controller.clone()));
    let (recorded, launched) = running.record(move |progress| line.show(&progress));
    drop(keys);
    let summarised = recorded.and_then(|saved| match saved {
        Some(saved) if api != Api::Parent => summarise(saved, is_timeline, !is_launch && !uses_stdout),
        None if controller.status().last_path.is_none() => {
            say!("{NOTHING_SAVED}");
            Ok(())
        }
        _ => Ok(()),
    });
    let has_failed = summarised.inspect_err(crate::complain).is_err();
    let code = Some(wait_for(launched)?).filter(|&code| code != 0).unwrap_or(has_failed.into());
    if let Some(path) = controller.status().last_path.filter(|_| opens && !has_failed) {
        view::run(View { files: vec![path], ..View::default() })?;
    }
    Ok(exit_with(code))
}

fn summarise(Saved { path, file }: Saved, is_timeline: bool, may_use_stdout: bool) -> Result<()> {
    let Some(mut saved) = file else { return Ok(()) };
    saved.rewind()?;
    let size = saved.metadata()?.len();
    let detail = if is_timeline && size <= MAX_DETAILED_BYTES { Detail::All } else { Detail::Totals };
    let snapshot = Snapshot::read(BufReader::new(&saved), detail, |_| {})?;
    let selection = Selection::new(&snapshot, &Filters::default()).map_err(anyhow::Error::msg)?;
    let (profile, mut text) = (Profile::new(&selection, Measure::default_in(&snapshot.tables)), Vec::new());
    report::write_summary(&mut text, &selection, &profile, false, None)?;
    report::write_top(&mut text, &selection, &profile, &CallTree::new(&profile), TOP_METHODS)?;
    say!("");
    if may_use_stdout {
        io::stdout().write_all(&text)?
    } else {
        io::stderr().write_all(&text)?
    }
    if let Some(path) = path {
        let (file, graph) = (shown(&path), shown(&path.with_extension("svg")));
        say!("\nSaved {file} ({}). Next:", DecimalBytes(size));
        let measure = if is_timeline { " --measure wall" } else { "" };
        say!("  clrscope view {file}\n  clrscope report {file}{measure} --tree");
        say!("  clrscope export {file} --format svg -o {graph}");
    }
    Ok(())
}

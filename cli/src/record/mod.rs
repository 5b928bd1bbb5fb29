//! `clrscope record`

mod options;
mod progress;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use clrscope_analysis::{CallTree, Detail, Filters, Measure, Profile, Selection, Snapshot, printable};
use clrscope_collector::{self as collector, Recording, Stopper, TimelineOptions, TracingOptions};
use indicatif::DecimalBytes;
use progress::ProgressLine;

use crate::args::{Record, View};
use crate::output::{self, Output};
use crate::{report, signals, view};

const TOP_METHODS: usize = 10;
/// The summary of a larger timeline leaves out its events, so that the recorder's memory stays small.
const MAX_DETAILED_BYTES: u64 = 1 << 20;
/// As a shell reports a command that it cannot find, or cannot run.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;

/// The snapshot's destination. A stream cannot be read back for the summary, so it gets a copy.
struct Sink {
    output: Output,
    copy: Option<File>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.file.write_all(bytes)?;
        // The summary is not worth failing the recording for.
        self.copy.take_if(|copy| copy.write_all(bytes).is_err());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.publish()
    }
}

/// `NAME-20270102-153000.csnap`, in UTC, with a number added if that is taken.
fn default_path(name: &str) -> PathBuf {
    let name = output::file_name_part(name);
    let time = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(['-', ':', 'Z'], "")
        .replace('T', "-");
    let numbered = |number| {
        PathBuf::from(if number == 1 {
            format!("{name}-{time}.csnap")
        } else {
            format!("{name}-{time}-{number}.csnap")
        })
    };
    (1..).map(numbered).find(|path| !path.exists()).unwrap_or_default()
}

fn launch_name(command: &[std::ffi::OsString]) -> String {
    let assembly = command
        .iter()
        .take(3)
        .map(Path::new)
        .find(|path| path.extension().is_some_and(|extension| extension == "dll"));
    assembly.unwrap_or(Path::new(&command[0])).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn run(args: Record) -> Result<ExitCode> {
    let options = options::of(&args)?;
    let pid = args.process.as_deref().map(collector::find_process).transpose()?;
    let name = match pid {
        Some(pid) => collector::process_name(pid),
        None if options::is_host(&args) => "host".to_owned(),
        None => launch_name(&args.command),
    };
    let path = args.output.clone().unwrap_or_else(|| default_path(&name));
    let uses_stdout = output::is_standard_stream(&path);
    if uses_stdout {
        ensure!(
            args.command.is_empty(),
            "a launched program keeps standard output, so -o - cannot use it. Give -o a file"
        );
        ensure!(
            !io::stdout().is_terminal(),
            "a snapshot is binary, and standard output is a terminal. Redirect it, or give -o a file"
        );
    }
    let output = Output::create(&path, args.overwrite, 0o600)?;
    ensure!(
        !args.open || output.path.is_some(),
        "--open needs a snapshot that it can read back. Give -o a file"
    );
    let open_viewer = || match args.open {
        true => view::run(&View { files: vec![path.clone()], ..View::default() }),
        false => Ok(()),
    };
    let mut sink = Sink { copy: output.path.is_none().then(|| tempfile::tempfile().ok()).flatten(), output };
    let stopper = Stopper::default();
    options
        .timeline
        .iter()
        .flat_map(TimelineOptions::side_effects)
        .for_each(|effect| say!("Note: {effect}."));
    if options.tracing.is_some() && pid.is_some() {
        say!("Note: {}.", TracingOptions::SIDE_EFFECT);
    }
    let is_timeline = options.timeline.is_some();

    if args.command.is_empty() {
        signals::stop_on_signal(&stopper, None)?;
        let recording = match pid {
            Some(pid) => Recording::attach(pid, args.host.native, options)?,
            #[cfg(unix)]
            None => Recording::host(args.host.host()?, None, options)?,
            #[cfg(windows)]
            None => bail!(collector::Error::LinuxOnly("recording a host or a container".to_owned())),
        };
        record(recording, &mut sink, &stopper, ProgressLine::new(args.duration, false))?;
        summarise(sink, is_timeline, !uses_stdout)?;
        open_viewer()?;
        return Ok(ExitCode::SUCCESS);
    }
    let (recording, child) = match Recording::launch(&args.command[0], &args.command[1..], options) {
        Ok(launched) => launched,
        Err(error @ collector::Error::Launch { .. }) => {
            let is_missing = matches!(&error, collector::Error::Launch { cause, .. } if cause.kind() == io::ErrorKind::NotFound);
            crate::complain(&error.into());
            return Ok(if is_missing { NOT_FOUND } else { NOT_RUNNABLE }.into());
        }
        Err(error) => bail!(error),
    };
    // Whatever goes wrong from here on, the program runs to its own end.
    let recorded = signals::stop_on_signal(&stopper, Some(child.id()))
        .and_then(|()| record(recording, &mut sink, &stopper, ProgressLine::new(args.duration, true)))
        .and_then(|()| summarise(sink, is_timeline, false))
        .inspect_err(crate::complain);
    let code = Some(wait_for(child)?).filter(|&code| code != 0).unwrap_or(recorded.is_err().into());
    recorded.iter().try_for_each(|()| open_viewer())?;
    // On Windows a code can be larger than an `ExitCode` holds.
    Ok(u8::try_from(code).unwrap_or_else(|_| std::process::exit(code)).into())
}

fn record(recording: Recording, sink: &mut Sink, stopper: &Stopper, mut line: ProgressLine) -> Result<()> {
    Ok(recording.run(sink, stopper, |progress| line.show(&progress))?)
}

fn wait_for(mut child: Child) -> Result<i32> {
    if child.try_wait()?.is_none() {
        say!(
            "\nThe recording is over. Waiting for the program (pid {}) to exit; Ctrl-C interrupts it.",
            child.id()
        );
    }
    let status = child.wait()?;
    let signal: Option<i32> = cfg_select! {
        unix => std::os::unix::process::ExitStatusExt::signal(&status),
        _ => None,
    };
    Ok(status.code().or(signal.map(|signal| 128 + signal)).unwrap_or(1))
}

fn summarise(sink: Sink, is_timeline: bool, may_use_stdout: bool) -> Result<()> {
    let Sink { output: Output { file, path, .. }, copy } = sink;
    let Some(mut saved) = copy.or(path.is_some().then_some(file)) else { return Ok(()) };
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
        let quoted = |path: &Path| printable(&output::quoted(&path.to_string_lossy()));
        let (file, graph) = (quoted(&path), quoted(&path.with_extension("svg")));
        say!("\nSaved {file} ({}). Next:", DecimalBytes(size));
        let measure = if is_timeline { " --measure wall" } else { "" };
        say!("  clrscope view {file}\n  clrscope report {file}{measure} --tree");
        say!("  clrscope export {file} --format svg -o {graph}");
    }
    Ok(())
}

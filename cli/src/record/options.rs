//! The job that a command line asks for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clrscope_analysis::{glob, method_matcher};
use clrscope_collector::{
    self as collector, BackendKind, NameSources, Options, Patterns, Program, TimelineOptions, TracingOptions,
};
use clrscope_snapshot::EventGroup;

use super::args::{Mode, NameSource, Record};
use crate::configurations;
use crate::control::{Api, Files, Job, Place, Subject};

const FREQUENCY: u32 = 999;

fn timeline(args: &Record) -> Result<Option<TimelineOptions>> {
    match (args.mode, args.events.is_empty()) {
        (Some(Mode::Timeline), _) | (None, false) => {}
        (_, false) => bail!("only a timeline has events. Use --mode timeline, or leave out --events"),
        (_, true) => return Ok(None),
    }
    let last_word = |group| args.events.iter().rfind(|change| change.0 == group).map(|change| change.1);
    let groups = EventGroup::all().filter(|&group| last_word(group).unwrap_or(group.is_default())).collect();
    Ok(Some(TimelineOptions { groups, keeps_sensitive: args.keep_sensitive }))
}

fn patterns(globs: &[String]) -> Option<Patterns> {
    let matchers = Vec::from_iter(globs.iter().map(|glob| method_matcher(glob.trim())));
    (!globs.is_empty()).then(|| Arc::new(move |name: &str| matchers.iter().any(|matches| matches(name))) as _)
}

fn tracing(args: &Record) -> Result<Option<TracingOptions>> {
    let (include, exclude) = (patterns(&args.include), patterns(&args.exclude));
    let Some(mode @ (Mode::Tracing | Mode::LineByLine)) = args.mode else {
        ensure!(
            include.is_none() && exclude.is_none(),
            "--include and --exclude choose what to trace. Add --mode tracing, or filter the report with --method"
        );
        return Ok(None);
    };
    ensure!(!is_host(args), "tracing takes one process or a launch. Use -p, or give a command");
    ensure!(
        args.backend.kind().is_none_or(|kind| kind == BackendKind::InProcess),
        "only the in-process back end can trace. Leave out --backend"
    );
    Ok(Some(TracingOptions { counts_lines: matches!(mode, Mode::LineByLine), include, exclude }))
}

fn is_host(args: &Record) -> bool {
    args.process.is_none() && args.command.is_empty() && args.config.is_none()
}

fn options(args: &Record) -> Result<Options> {
    let (timeline, tracing) = (timeline(args)?, tracing(args)?);
    // A host's processes get no session of ours unless their events are wanted anyway.
    let has_events = timeline.as_ref().is_some_and(|timeline| timeline.runtime_groups().next().is_some());
    let is_default = |source| source != NameSource::Events || !is_host(args) || has_events;
    let allows = |source| {
        tracing.is_none()
            && if args.names.is_empty() { is_default(source) } else { args.names.contains(&source) }
    };
    let name_sources = NameSources {
        events: allows(NameSource::Events),
        memory: allows(NameSource::Memory),
        perf_map: allows(NameSource::PerfMap),
    };
    Ok(Options {
        backend: args.backend.kind(),
        timeline,
        tracing,
        frequency: args.frequency.unwrap_or(FREQUENCY),
        is_paused: args.paused,
        duration: args.duration,
        name_sources,
    })
}

/// Takes globs for the names to keep, and after `-` for those to leave out.
fn children(globs: &[String]) -> Option<Patterns> {
    let matcher = |text: &String| {
        let name = text.trim().trim_start_matches(['+', '-', ':']).to_lowercase();
        let is_none = name == "none";
        (
            is_none || text.trim().starts_with('-'),
            glob(if is_none { "*" } else { name.trim_end_matches(".exe").trim_end_matches(".dll") }),
        )
    };
    let (unwanted, wanted): (Vec<_>, Vec<_>) =
        globs.iter().map(matcher).partition(|(is_unwanted, _)| *is_unwanted);
    let is_kept = move |name: &str| {
        (wanted.is_empty() || wanted.iter().any(|(_, fits)| fits(name)))
            && !unwanted.iter().any(|(_, fits)| fits(name))
    };
    (!globs.is_empty()).then(|| Arc::new(is_kept) as _)
}

fn launch_name(command: &[OsString]) -> String {
    let assembly = command.iter().take(3).map(Path::new).find(|path| configurations::is_assembly(path));
    assembly.unwrap_or(Path::new(&command[0])).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// `place` stands in for `-o`.
pub fn job(mut args: Record, place: Option<Place>) -> Result<Job> {
    let configured =
        args.config.clone().map(|name| configurations::find(&name)?.apply(&mut args)).transpose()?;
    let options = options(&args)?;
    let (name, subject) = match args.process.as_deref().map(collector::find_process).transpose()? {
        Some(pid) => {
            (collector::process_name(pid), Subject::Process { pid, allows_native: args.host.native })
        }
        #[cfg(unix)]
        None if is_host(&args) => ("host".to_owned(), Subject::Host(args.host.host()?)),
        #[cfg(windows)]
        None if is_host(&args) => {
            bail!(collector::Error::LinuxOnly("recording a host or a container".to_owned()))
        }
        None => {
            let mut program = configured.unwrap_or_else(|| Program::new(args.command));
            (program.children, program.lacks_input) = (children(&args.children), args.keys);
            (launch_name(&program.command), Subject::Program(program))
        }
    };
    let place = place.or(args.output.map(Place::File)).unwrap_or(Place::Folder(PathBuf::new()));
    let api = match (args.for_parent, args.use_api) {
        (true, _) => Api::Parent,
        (_, true) => Api::Control,
        _ => Api::Regions,
    };
    let warm_up = args.warm_up.filter(|time| !time.is_zero() && !args.paused && api == Api::Regions);
    Ok(Job { subject, options, files: Files::new(place, &name, args.overwrite), warm_up, api })
}

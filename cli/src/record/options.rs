//! What the command line asks of the collector.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clrscope_analysis::method_matcher;
use clrscope_collector::{BackendKind, NameSources, Options, Patterns, TimelineOptions, TracingOptions};
use clrscope_snapshot::EventGroup;

use crate::args::{Mode, NameSource, Record};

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

pub fn is_host(args: &Record) -> bool {
    args.process.is_none() && args.command.is_empty()
}

pub fn of(args: &Record) -> Result<Options> {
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
        frequency: args.frequency,
        duration: args.duration,
        name_sources,
    })
}

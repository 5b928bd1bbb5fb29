//! The report for a terminal.

use std::io::{self, Write};

use clrscope_analysis::{
    CallTree, Detail, Grouping, HotSpot, Measure, Named, ProcessWeights, Profile, Quality, Selection,
    Snapshot, accuracy_of, findings, group_of, hot_spots, printable,
};
use clrscope_snapshot::Accuracy;
use indicatif::HumanCount;

use super::{calls, timeline};
use crate::times::clock;
use crate::units::{from_ms, percent, share, time};

/// Deeper than this, the tree prints the depth in place of more indentation.
const MAX_INDENT: u32 = 48;
const TOP_PROCESSES: usize = 10;

pub fn write_heading(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let (info, duration) = (&snapshot.tables.info, time(snapshot.tables.collected_us().saturating_mul(1000)));
    let duration = match snapshot.tables.pauses_us.len() {
        0 => duration,
        pauses => format!("{duration} (in {} stretches)", pauses + 1),
    };
    // Only an import has no recorder.
    if info.recorder.is_empty() {
        return writeln!(out, "{}: imported from {}", snapshot.subject(), printable(&info.backend));
    }
    if info.counts_calls {
        return writeln!(
            out,
            "{}: {duration} of {}",
            snapshot.subject(),
            if info.counts_lines { "line-by-line tracing" } else { "tracing" }
        );
    }
    let (mode, backend) = (if info.is_timeline { " timeline" } else { "" }, printable(&info.backend));
    let is_dated = !info.host.is_empty() || info.lead_in_us > 0;
    let from = if is_dated { format!(" from {}", clock(info.start_unix_us)) } else { String::new() };
    writeln!(
        out,
        "{}: {duration}{mode}{from} at {} Hz, {backend} back end",
        snapshot.subject(),
        info.frequency
    )
}

fn write_total(out: &mut dyn Write, profile: &Profile, is_filtered: bool) -> io::Result<()> {
    let (tables, measure, quality) = (&profile.snapshot.tables, profile.measure, Quality::of(profile));
    let qualifier = match measure.event_kind().and_then(|kind| accuracy_of(group_of(kind), tables)) {
        Some(Accuracy::LowerBound) => "at least ",
        Some(Accuracy::Estimate) => "an estimate of ",
        _ => "",
    };
    let (total, parts) = (
        profile.unit.text(profile.total()),
        if measure.event_kind().is_some() { "events" } else { "samples" },
    );
    write!(out, "{}: {qualifier}{total} in {} {parts}", measure.title(), HumanCount(quality.samples))?;
    match tables.processes.iter().fold(0u64, |sum, process| sum.saturating_add(process.accounted_cpu_ns)) {
        _ if is_filtered => writeln!(out, " that pass the filters")?,
        accounted if measure == Measure::Cpu && accounted > 0 && tables.info.lead_in_us == 0 => {
            writeln!(out, " (the kernel counted {})", time(accounted))?
        }
        _ => writeln!(out)?,
    }
    if quality.samples > 0 {
        let [rooted, unknown] =
            [quality.reach_root, quality.with_unknown_frame].map(|count| percent(count, quality.samples));
        writeln!(out, "Stacks: {rooted:.2}% reach their thread's root, {unknown:.2}% hold an unknown frame")?;
    }
    Ok(())
}

pub fn write_summary(
    out: &mut dyn Write,
    selection: &Selection,
    profile: &Profile,
    is_filtered: bool,
    ui_thread: Option<&str>,
) -> io::Result<()> {
    let (tables, measure) = (&profile.snapshot.tables, profile.measure);
    write_heading(out, profile.snapshot)?;
    if tables.info.is_timeline {
        timeline::write_wall_time(out, selection)?;
        if profile.snapshot.detail == Detail::All {
            timeline::write_events(out, selection, ui_thread)?;
        }
        writeln!(out)?;
    } else if profile.snapshot.detail == Detail::All {
        timeline::write_regions(out, selection)?;
    }
    if tables.info.counts_calls {
        calls::write_total(out, profile, is_filtered)?
    } else {
        write_total(out, profile, is_filtered)?
    }
    for (cause, &count) in &tables.losses {
        writeln!(out, "Lost: {} {}", HumanCount(count), cause.describe())?;
    }
    tables.notes.iter().try_for_each(|note| writeln!(out, "Note: {}", printable(note)))?;
    let has_all_evidence = profile.snapshot.detail == Detail::All || !tables.info.is_timeline;
    for finding in if has_all_evidence { findings(selection, ui_thread) } else { Vec::new() } {
        let method = finding.method.as_ref().map(|method| format!(" in {method}")).unwrap_or_default();
        writeln!(out, "Finding: {}{method}, {}. {}", finding.title, from_ms(finding.cost), finding.evidence)?;
    }
    if profile.stacks.is_empty() && profile.calls.is_empty() {
        writeln!(
            out,
            "\n{}",
            if is_filtered {
                "No sample passes the filters."
            } else if measure == Measure::Cpu {
                "The target used no CPU while it was recorded."
            } else {
                "Nothing of this kind was recorded."
            }
        )?;
    }
    Ok(())
}

fn remark(spot: &HotSpot) -> String {
    let part = |label, ns| match percent(ns, spot.own) {
        99.5.. => Some(format!("  ({label})")),
        part @ 20.0.. => Some(format!("  ({part:.0}% {label})")),
        _ => None,
    };
    part("unoptimised", spot.unoptimised()).or(part("inlined", spot.inlined)).unwrap_or_default()
}

/// `limit` is 0 for all, here and below.
pub fn write_groups(
    out: &mut dyn Write,
    selection: &Selection,
    profile: &Profile,
    grouping: Grouping,
    limit: usize,
) -> io::Result<()> {
    let (groups, total) = (ProcessWeights::new(selection, profile.measure).by(grouping), profile.total());
    let (shown, rest) = groups.split_at(if limit == 0 { groups.len() } else { limit.min(groups.len()) });
    if !shown.is_empty() {
        writeln!(out, "\n{:>16}  By {}", "Total", grouping.name())?;
    }
    shown.iter().try_for_each(|group| {
        writeln!(out, "{}  {}", share(group.weight, total, profile.unit), group.label)
    })?;
    match rest.iter().map(|group| group.weight).sum() {
        0 => Ok(()),
        weight => writeln!(out, "{}  [{} more]", share(weight, total, profile.unit), rest.len()),
    }
}

/// The hot spots, after the busiest processes if a host was recorded.
pub fn write_top(
    out: &mut dyn Write,
    selection: &Selection,
    profile: &Profile,
    tree: &CallTree,
    limit: usize,
) -> io::Result<()> {
    if !profile.snapshot.tables.info.host.is_empty() {
        write_groups(out, selection, profile, Grouping::Process, limit.min(TOP_PROCESSES))?;
    }
    write_hot_spots(out, profile, tree, limit)
}

fn write_hot_spots(out: &mut dyn Write, profile: &Profile, tree: &CallTree, limit: usize) -> io::Result<()> {
    let (spots, total) = (hot_spots(profile, tree), profile.total());
    let shown = if limit == 0 {
        spots.len()
    } else {
        spots.iter().take(limit).filter(|spot| spot.own + spot.calls > 0).count()
    };
    if shown > 0 {
        writeln!(out, "\n{:>16}  {:>16}  {}Method", "Self", "Total", calls::cells(profile, None))?;
    }
    spots[..shown].iter().try_for_each(|spot| {
        let name = &profile.snapshot.methods[spot.method].name;
        writeln!(
            out,
            "{}  {}  {}{name}{}",
            share(spot.own, total, profile.unit),
            share(spot.total, total, profile.unit),
            calls::cells(profile, Some((spot.calls, spot.total))),
            remark(spot)
        )
    })
}

pub fn write_tree(
    out: &mut dyn Write,
    profile: &Profile,
    tree: &CallTree,
    min_percent: f64,
) -> io::Result<()> {
    let total = profile.total();
    if !tree.nodes.is_empty() {
        writeln!(out, "\n{:>16}  {:>16}  {}Method", "Total", "Self", calls::cells(profile, None))?;
    }
    for node in tree.nodes.iter().filter(|node| percent(node.total, total) >= min_percent) {
        let own = if node.own == 0 { String::new() } else { share(node.own, total, profile.unit) };
        let (indent, name) =
            (node.depth.min(MAX_INDENT) as usize, &profile.snapshot.methods[node.method].name);
        let depth = if node.depth > MAX_INDENT { format!("[{}] ", node.depth) } else { String::new() };
        let inlined = if node.is_inlined { "  (inlined)" } else { "" };
        writeln!(
            out,
            "{}  {own:16}  {}{:indent$}{depth}{name}{inlined}",
            share(node.total, total, profile.unit),
            calls::cells(profile, Some((node.calls, node.total))),
            ""
        )?;
    }
    Ok(())
}

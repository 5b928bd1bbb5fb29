//! The report for a terminal.

use std::io::{self, Write};

use clrscope_analysis::{CallTree, HotSpot, Profile, Quality, hot_spots, printable};
use clrscope_snapshot::Tables;
use indicatif::HumanCount;

use crate::units::{percent, share, time};

/// Deeper than this, the tree prints the depth in place of more indentation.
const MAX_INDENT: u32 = 48;

/// What was recorded, in a few words.
pub fn subject(tables: &Tables) -> String {
    // A launch may begin in a shell or `env`, and it is the .NET process that the user means.
    let Some(main) =
        tables.processes.iter().find(|process| !process.runtime.is_empty()).or(tables.processes.first())
    else {
        return "no process".to_owned();
    };
    let runtime = if main.runtime.is_empty() { String::new() } else { format!(", {}", main.runtime) };
    let pids = std::collections::BTreeSet::from_iter(tables.processes.iter().map(|process| process.pid));
    let others = match pids.len() - 1 {
        0 => String::new(),
        1 => " and 1 other process".to_owned(),
        count => format!(" and {count} other processes"),
    };
    printable(&format!("{} (pid {}{runtime}){others}", main.name, main.pid))
}

pub fn write_summary(out: &mut dyn Write, profile: &Profile, is_filtered: bool) -> io::Result<()> {
    let (tables, quality) = (&profile.tables, Quality::of(profile));
    let (duration, backend) =
        (time(tables.duration_us.saturating_mul(1000)), printable(&tables.info.backend));
    writeln!(out, "{}: {duration} at {} Hz, {backend} back end", subject(tables), tables.info.frequency)?;
    write!(out, "CPU time: {} in {} samples", time(profile.total_ns()), HumanCount(quality.samples))?;
    match tables.processes.iter().fold(0u64, |sum, process| sum.saturating_add(process.accounted_cpu_ns)) {
        _ if is_filtered => writeln!(out, " that pass the filters")?,
        accounted => writeln!(out, " (the kernel counted {})", time(accounted))?,
    }
    if quality.samples > 0 {
        let [rooted, unknown] =
            [quality.reach_root, quality.with_unknown_frame].map(|count| percent(count, quality.samples));
        writeln!(out, "Stacks: {rooted:.2}% reach their thread's root, {unknown:.2}% hold an unknown frame")?;
    }
    for (cause, &count) in &tables.losses {
        writeln!(out, "Lost: {} {}", HumanCount(count), cause.describe())?;
    }
    tables.notes.iter().try_for_each(|note| writeln!(out, "Note: {}", printable(note)))?;
    if profile.stacks.is_empty() {
        writeln!(
            out,
            "\n{}",
            if is_filtered {
                "No sample passes the filters."
            } else {
                "The target used no CPU while it was recorded."
            }
        )?;
    }
    Ok(())
}

fn remark(spot: &HotSpot) -> String {
    let part = |label, ns| match percent(ns, spot.self_ns) {
        99.5.. => Some(format!("  ({label})")),
        part @ 20.0.. => Some(format!("  ({part:.0}% {label})")),
        _ => None,
    };
    part("unoptimised", spot.unoptimised_ns()).or(part("inlined", spot.inlined_ns)).unwrap_or_default()
}

/// `limit` is 0 for all.
pub fn write_hot_spots(out: &mut dyn Write, profile: &Profile, limit: usize) -> io::Result<()> {
    let (spots, total_ns) = (hot_spots(profile, &CallTree::new(profile)), profile.total_ns());
    let shown = if limit == 0 {
        spots.len()
    } else {
        spots.iter().take(limit).filter(|spot| spot.self_ns > 0).count()
    };
    if shown > 0 {
        writeln!(out, "\n{:>15}  {:>15}  Method", "Self", "Total")?;
    }
    spots[..shown].iter().try_for_each(|spot| {
        let name = &profile.methods[spot.method].name;
        writeln!(
            out,
            "{}  {}  {name}{}",
            share(spot.self_ns, total_ns),
            share(spot.total_ns, total_ns),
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
    let total_ns = profile.total_ns();
    if !tree.nodes.is_empty() {
        writeln!(out, "\n{:>15}  {:>15}  Method", "Total", "Self")?;
    }
    for node in tree.nodes.iter().filter(|node| percent(node.total_ns, total_ns) >= min_percent) {
        let own = if node.self_ns == 0 { String::new() } else { share(node.self_ns, total_ns) };
        let (indent, name) = (node.depth.min(MAX_INDENT) as usize, &profile.methods[node.method].name);
        let depth = if node.depth > MAX_INDENT { format!("[{}] ", node.depth) } else { String::new() };
        let inlined = if node.is_inlined { "  (inlined)" } else { "" };
        writeln!(out, "{}  {own:15}  {:indent$}{depth}{name}{inlined}", share(node.total_ns, total_ns), "")?;
    }
    Ok(())
}

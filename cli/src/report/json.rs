//! The report for a program. `docs/commands.md` lists its fields.

use std::io::{self, Write};

use clrscope_analysis::{CallTree, FileTimes, HotSpot, Node, Profile, Quality, hot_spots};
use clrscope_snapshot::{Ending, Loss, Process, Tier};
use serde_json::{Map, Value, json};

use crate::units::{milliseconds, percent};

fn tier_name(tier: Tier) -> &'static str {
    match tier {
        Tier::Unknown => "unknown",
        Tier::ReadyToRun => "ready-to-run",
        Tier::MinOpts => "min-opts",
        Tier::Tier0 => "tier-0",
        Tier::Tier1 => "tier-1",
        Tier::Osr => "osr",
        Tier::FullOpts => "full-opts",
    }
}

fn loss_name(cause: Loss) -> &'static str {
    match cause {
        Loss::BufferFull => "buffer-full",
        Loss::Throttled => "throttled",
        Loss::ProcessEventsLost => "process-events",
        Loss::RuntimeEventsLost => "runtime-events",
        Loss::TooManyProcesses => "too-many-processes",
        Loss::CutByKernel => "cut-by-kernel",
        Loss::CutTooDeep => "cut-too-deep",
        Loss::CutUnreadableStack => "cut-unreadable-stack",
        Loss::CutNoUnwindInfo => "cut-no-unwind-info",
        Loss::Uncertain => "uncertain",
    }
}

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    with_tree: bool,
    lines: Option<&[FileTimes]>,
) -> io::Result<()> {
    let Profile { tables, methods, .. } = profile;
    let (tree, quality) = (CallTree::new(profile), Quality::of(profile));
    let method = |spot: &HotSpot| {
        let tiers: Map<_, _> = spot
            .tiers
            .iter()
            .map(|(&tier, &ns)| (tier_name(tier).to_owned(), milliseconds(ns).into()))
            .collect();
        json!({
            "name": methods[spot.method].name,
            "self": milliseconds(spot.self_ns),
            "total": milliseconds(spot.total_ns),
            "module": methods[spot.method].module.map(|module| &tables.modules[module as usize].name),
            "inlined": milliseconds(spot.inlined_ns),
            "tiers": tiers,
        })
    };
    let process = |process: &Process| json!({ "pid": process.pid, "name": process.name, "runtime": process.runtime, "kernel_cpu": milliseconds(process.accounted_cpu_ns) });
    let mut report = json!({
        "measure": "cpu",
        "unit": "ms",
        "total": milliseconds(profile.total_ns()),
        "duration": tables.duration_us as f64 / 1e3,
        "backend": tables.info.backend,
        "frequency": tables.info.frequency,
        "processes": Value::from_iter(tables.processes.iter().map(process)),
        "quality": {
            "complete": profile.ending == Ending::Complete,
            "samples": quality.samples,
            "reach_root_percent": percent(quality.reach_root, quality.samples),
            "unknown_frame_percent": percent(quality.with_unknown_frame, quality.samples),
            "lost": Value::from_iter(tables.losses.iter().map(|(&cause, &count)| (loss_name(cause), count))),
            "notes": tables.notes,
        },
        "methods": Value::from_iter(hot_spots(profile, &tree).iter().map(method)),
    });
    if with_tree {
        let node = |node: &Node| {
            let (own, total) = (milliseconds(node.self_ns), milliseconds(node.total_ns));
            json!({ "name": methods[node.method].name, "depth": node.depth, "self": own, "total": total, "inlined": node.is_inlined })
        };
        report["tree"] = tree.nodes.iter().map(node).collect();
    }
    if let Some(files) = lines {
        let lines = files.iter().flat_map(|times| {
            times.lines.iter().map(|(line, time)| {
                let (file, line) = times.file.map(|file| (&file.path, line)).unzip();
                let (own, total) = (milliseconds(time.self_ns), milliseconds(time.total_ns));
                json!({ "name": methods[times.method].name, "file": file, "line": line, "self": own, "total": total })
            })
        });
        report["lines"] = lines.collect();
    }
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

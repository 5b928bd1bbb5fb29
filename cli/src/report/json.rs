//! The report for a program. `docs/commands.md` lists its fields.

use std::io::{self, Write};

use clrscope_analysis::{
    Activity, CallTree, FileTimes, Grouping, HotSpot, LineTime, Named, Node, ProcessGroup, ProcessWeights,
    Profile, Quality, Row, Selection, Snapshot, Subsystems, Summary, Table, ThreadKind, Times, Unit, Vitals,
    WallTime, findings, freezes, hot_spots, wakers,
};
use clrscope_snapshot::{Ending, Process, Tier};
use serde_json::{Map, Value, json};

use crate::args::Report;
use crate::units::percent;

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

fn states(times: &Times) -> Value {
    let ms = |activity: Activity| Unit::Time.value(times[activity]);
    let reasons = Activity::all()
        .filter(|activity| activity.is_waiting())
        .map(|activity| (activity.name(), ms(activity)));
    json!({
        "running": ms(Activity::Running),
        "ready": ms(Activity::Ready),
        "waiting": Unit::Time.value(times.sum(Activity::is_waiting)),
        "idle": ms(Activity::Idle),
        "reasons": Value::from_iter(reasons),
    })
}

/// The weight of each process, container, pod and unit. The viewer gets the same.
pub fn groups(selection: &Selection, profile: &Profile) -> Value {
    let weights = ProcessWeights::new(selection, profile.measure);
    let group = |group: ProcessGroup| json!({ "key": group.key, "label": group.label, "total": profile.unit.value(group.weight) });
    Grouping::all()
        .map(|grouping| (grouping.name(), Value::from_iter(weights.by(grouping).into_iter().map(group))))
        .collect()
}

fn timeline(selection: &Selection, ui_thread: Option<&str>) -> Value {
    let (snapshot, wall) = (selection.snapshot, WallTime::of(selection));
    let tables = &snapshot.tables;
    let threads = tables.threads.iter().zip(&wall.threads).filter(|(_, times)| times.sum(|_| true) > 0).map(|(thread, times)| {
        let (pid, kind) = (tables.processes[thread.process as usize].pid, ThreadKind::of(thread, tables));
        json!({ "pid": pid, "tid": thread.tid, "name": thread.name, "kind": kind, "states": states(times) })
    });
    let events = Table::all().filter_map(|table| Some((table.name(), json!(Summary::of(table, selection)?))));
    let wakers = wakers(selection).into_iter().map(|(waiter, waker, ns)| {
        let [tid, waker] = [waiter, waker].map(|thread| tables.threads[thread.index()].tid);
        json!({ "tid": tid, "waker": waker, "duration": Unit::Time.value(ns) })
    });
    json!({
        "states": states(&wall.all),
        "threads": Value::from_iter(threads),
        "wakers": Value::from_iter(wakers),
        "events": Value::from_iter(events),
        "vitals": Vitals::of(selection),
        "freezes": freezes(selection, ui_thread),
    })
}

pub fn write(
    out: &mut dyn Write,
    selection: &Selection,
    profile: &Profile,
    tree: &CallTree,
    args: &Report,
    lines: Option<&[FileTimes]>,
) -> io::Result<()> {
    let Snapshot { tables, methods, .. } = profile.snapshot;
    let value = |weight| profile.unit.value(weight);
    let quality = Quality::of(profile);
    let with_calls = |mut row: Value, calls: u64, total: u64| {
        if tables.info.counts_calls {
            row["calls"] = calls.into();
            row["per_call"] =
                (calls > 0 && profile.unit == Unit::Time).then(|| total as f64 / calls as f64 / 1e6).into();
        }
        row
    };
    let method = |spot: &HotSpot| {
        let tiers: Map<_, _> =
            spot.tiers.iter().map(|(&tier, &ns)| (tier_name(tier).to_owned(), value(ns).into())).collect();
        let row = json!({
            "name": methods[spot.method].name,
            "self": value(spot.own),
            "total": value(spot.total),
            "module": methods[spot.method].module.map(|module| &tables.modules[module as usize].name),
            "inlined": value(spot.inlined),
            "tiers": tiers,
        });
        with_calls(row, spot.calls, spot.total)
    };
    let process = |process: &Process| {
        json!({
            "pid": process.pid,
            "name": process.name,
            "runtime": process.runtime,
            "container": process.short_container(),
            "pod": process.pod(),
            "pod_uid": process.pod_uid,
            "unit": process.unit,
            "kernel_cpu": Unit::Time.value(process.accounted_cpu_ns),
        })
    };
    let subsystems = Subsystems::new(profile.snapshot, &args.input.filters.define);
    let mut report = json!({
        "measure": profile.measure,
        "unit": profile.unit,
        "total": value(profile.total()),
        "duration": tables.duration_us as f64 / 1e3,
        "collected": tables.collected_us() as f64 / 1e3,
        "regions": Summary::of(Table::Regions, selection),
        "start": (tables.info.start_unix_us > 0).then(|| crate::times::timestamp(tables.info.start_unix_us).to_string()),
        "backend": tables.info.backend,
        "frequency": tables.info.frequency,
        "processes": Value::from_iter(tables.processes.iter().map(process)),
        "groups": groups(selection, profile),
        "quality": {
            "complete": profile.snapshot.ending == Ending::Complete,
            "samples": quality.samples,
            "reach_root_percent": percent(quality.reach_root, quality.samples),
            "unknown_frame_percent": percent(quality.with_unknown_frame, quality.samples),
            "lost": Value::from_iter(tables.losses.iter().map(|(&cause, &count)| (cause.name(), count))),
            "notes": tables.notes,
        },
        "subsystems": Value::from_iter(subsystems.weights(selection, profile.measure).into_iter().map(|(name, weight)| (name, value(weight)))),
        "findings": findings(selection, args.ui_thread.as_deref()),
        "methods": Value::from_iter(hot_spots(profile, tree).iter().map(method)),
    });
    if tables.info.is_timeline {
        report["timeline"] = timeline(selection, args.ui_thread.as_deref());
    }
    if tables.info.counts_calls {
        report["untraced"] = tables
            .untraced
            .iter()
            .map(|row| json!({ "pid": row.pid, "name": row.method, "reason": row.reason }))
            .collect();
    }
    if let Some(table) = args.list {
        report["list"] =
            selection.events(table.kind()).map(|event| json!(Row::of(event, profile.snapshot))).collect();
    }
    if args.tree {
        let node = |node: &Node| {
            let (own, total) = (value(node.own), value(node.total));
            let row = json!({ "name": methods[node.method].name, "depth": node.depth, "self": own, "total": total, "inlined": node.is_inlined });
            with_calls(row, node.calls, node.total)
        };
        report["tree"] =
            CallTree::shaped(profile, &args.folds.shape(true, args.input.filters.focus_in(profile.snapshot)))
                .nodes
                .iter()
                .map(node)
                .collect();
    }
    if let Some(files) = lines {
        let lines = files.iter().flat_map(|times| {
            times.lines.iter().map(|(&number, time)| {
                let (file, line) = times.file.map(|file| (&file.path, number)).unzip();
                let (own, total) = (value(time.own), value(time.total));
                let mut row = json!({ "name": methods[times.method].name, "file": file, "line": line, "self": own, "total": total });
                if tables.info.counts_lines {
                    let statements = times.statements.range((number, 0, 0)..=(number, u32::MAX, u32::MAX));
                    let statement = |(place, time): (&(_, _, u32), &LineTime)| json!({ "il_offset": place.2, "hits": time.hits, "self": value(time.own), "total": value(time.total) });
                    (row["hits"], row["statements"]) = (time.hits.into(), statements.map(statement).collect());
                }
                row
            })
        });
        report["lines"] = lines.collect();
    }
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

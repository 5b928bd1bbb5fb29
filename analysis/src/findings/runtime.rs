//! Findings about what the runtime and the host take from a program.

use clrscope_snapshot::{EventKind, FunctionKind, Tier};

use super::{Finding, Weights, time};
use crate::events::{Summary, Table};
use crate::measure::{Measure, Unit};
use crate::selection::Selection;

/// Below this, a share of the CPU time says little.
const LEAST_CPU_NS: u64 = 200_000_000;

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn duration_ns(selection: &Selection) -> u64 {
    selection.timeline_us().saturating_mul(1000)
}

pub fn gc_pressure(selection: &Selection, cpu: &Weights) -> Option<Finding> {
    let collecting =
        cpu.within(&selection.snapshot.stacks_with(|method| method.kind == FunctionKind::UnnamedGc));
    let paused: u64 = selection
        .events(EventKind::GcPause)
        .map(|pause| selection.overlap(pause.time_us, pause.duration_ns))
        .sum();
    let (of_time, of_cpu) =
        (percent(paused, duration_ns(selection)), percent(collecting.total(), cpu.total()));
    ((of_time >= 10.0 && paused >= LEAST_CPU_NS / 2)
        || (of_cpu >= 20.0 && collecting.total() >= LEAST_CPU_NS))
        .then_some(())?;
    let mut evidence = format!("The collector used {of_cpu:.0}% of the CPU time");
    if paused > 0 {
        evidence += &format!(
            ", and paused the program for {of_time:.0}% of the recording in {} collections",
            selection.events(EventKind::Gc).count()
        );
    }
    let allocations =
        Summary::of(Table::Allocations, selection).and_then(|summary| summary.groups.into_iter().next());
    let (allocators, filters) = match &allocations {
        Some(group) => {
            evidence +=
                &format!(". The most allocated type is {}, at {}", group.name, Unit::Bytes.text(group.bytes));
            (
                Weights::of_measure(selection, Measure::Allocations),
                vec![("measure", "allocations".to_owned())],
            )
        }
        // A collection runs under whichever allocation sets it off, so those are a fair sample.
        None => (
            Weights(collecting.0.clone()),
            vec![("measure", "cpu".to_owned()), ("subsystem", "GC".to_owned())],
        ),
    };
    Some(Finding {
        kind: "gc-pressure",
        title: "GC pressure",
        cost: Unit::Time.value(paused.max(collecting.total())),
        evidence: evidence + ".",
        method: allocators.culprit(selection),
        advice: "Allocate less on this path, or keep fewer of the objects alive: reuse buffers, and avoid copies.",
        view: "hot-spots",
        filters,
    })
}

pub fn exception_storm(selection: &Selection, cpu: &Weights) -> Option<Finding> {
    let summary = Summary::of(Table::Exceptions, selection)?;
    let (count, commonest) = (summary.total?.count, summary.groups.into_iter().next()?);
    let rate = count as f64 * 1e9 / duration_ns(selection).max(1) as f64;
    // Before .NET 9 they are handled in native code, which shows as time in the runtime under the thrower.
    let snapshot = selection.snapshot;
    let throwers = rustc_hash::FxHashSet::from_iter(
        selection
            .events(EventKind::Exception)
            .filter_map(|event| snapshot.user_method(clrscope_snapshot::StackId(event.stack?))),
    );
    let is_handling = snapshot.innermost(|frame| {
        let method = snapshot.methods.of_frame(frame);
        let name = &snapshot.methods[method].name;
        (name.starts_with("System.Runtime.EH.")
            || name.contains("__cxa_throw")
            || name.contains("_Unwind_")
            || snapshot.methods[method].is_user_code)
            .then(|| !snapshot.methods[method].is_user_code || throwers.contains(&method))
    });
    let handling = cpu.within(&Vec::from_iter(is_handling.into_iter().map(|found| found == Some(true))));
    (count >= 500 && rate >= 100.0).then(|| Finding {
        kind: "exception-storm",
        title: "Exception storm",
        cost: Unit::Time.value(handling.total()),
        evidence: format!(
            "{}{} exceptions were thrown, {rate:.0} a second, mostly {}. Their handling and the methods that threw used {} of CPU time.",
            if summary.accuracy == "exact" { "" } else { "At least " },
            Unit::Count.text(count),
            commonest.name,
            time(handling.total())
        ),
        method: commonest.method,
        advice: "Test for the case, with a Try method, in place of catching it.",
        view: "tree",
        filters: vec![("measure", "exceptions".into())],
    })
}

/// The kernel counts throttling for the whole recording, so a part of it gets no finding.
pub fn throttling(selection: &Selection, cpu: &Weights) -> Option<Finding> {
    let tables = &selection.snapshot.tables;
    let processes = selection
        .selected_threads()
        .into_iter()
        .map(|thread| &tables.processes[tables.threads[thread].process as usize]);
    let throttled = processes
        .map(|process| process.throttled_ns)
        .max()
        .filter(|_| selection.duration_us() == tables.collected_us())?;
    (throttled >= 100_000_000 && percent(throttled, duration_ns(selection)) >= 5.0).then(|| Finding {
        kind: "cpu-throttling",
        title: "CPU throttling",
        cost: Unit::Time.value(throttled),
        evidence: format!(
            "The CPU limit of its cgroup held it back for {}, added up over CPUs, while it used {}.",
            time(throttled),
            time(cpu.total())
        ),
        method: cpu.culprit(selection),
        advice: "Raise the container's CPU limit, or use less CPU in bursts.",
        view: "hot-spots",
        filters: vec![if tables.info.is_timeline {
            ("state", "ready".into())
        } else {
            ("measure", "cpu".into())
        }],
    })
}

pub fn debug_build(selection: &Selection, cpu: &Weights) -> Option<Finding> {
    let snapshot = selection.snapshot;
    let tiers = snapshot.innermost(|frame| {
        let method = &snapshot.methods[snapshot.methods.of_frame(frame)];
        method.is_user_code.then(|| snapshot.tables.codes[frame.code.index()].tier)
    });
    let unoptimised = cpu.within(&Vec::from_iter(tiers.iter().map(|tier| *tier == Some(Tier::MinOpts))));
    let share =
        percent(unoptimised.total(), cpu.within(&Vec::from_iter(tiers.iter().map(Option::is_some))).total());
    let method =
        unoptimised.culprit(selection).filter(|_| share >= 50.0 && unoptimised.total() >= LEAST_CPU_NS)?;
    Some(Finding {
        kind: "debug-build",
        title: "Debug build",
        cost: Unit::Time.value(unoptimised.total()),
        evidence: format!(
            "{share:.0}% of the application's CPU time is under code that the JIT was told not to optimise."
        ),
        advice: "Build with -c Release.",
        view: "hot-spots",
        filters: vec![("measure", "cpu".into())],
        method: Some(method),
    })
}

//! The parts of a report that only a timeline has, for a terminal.

use std::io::{self, Write};

use clrscope_analysis::{
    Activity, Group, Named, Row, Selection, Summary, Table, Unit, Vitals, WallTime, freezes, wakers,
};
use clrscope_snapshot::{Event, EventKind};

use crate::units::{from_ms, percent, share, time};

const GROUPS_SHOWN: usize = 3;
const ROWS_SHOWN: usize = 5;
const NAME_WIDTH: usize = 110;

pub fn write_wall_time(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    let WallTime { all, threads } = WallTime::of(selection);
    let total = all.sum(|activity| selection.shows(activity));
    let busy = threads.iter().filter(|times| times.sum(|activity| selection.shows(activity)) > 0).count();
    write!(out, "\nWall time: {} on {busy} thread{}", time(total), if busy == 1 { "" } else { "s" })?;
    match all[Activity::Idle] {
        idle @ 1.. if !selection.shows(Activity::Idle) => writeln!(out, ", besides {} idle", time(idle))?,
        _ => writeln!(out)?,
    }
    let mut shown = Vec::from_iter(
        Activity::all()
            .filter(|&activity| selection.shows(activity) && percent(all[activity], total) >= 0.05),
    );
    shown.sort_by_key(|&activity| std::cmp::Reverse(all[activity]));
    for activity in shown {
        writeln!(out, "{}  {}", share(all[activity], total, Unit::Time), activity.description())?;
    }
    for (waiter, waker, ns) in
        wakers(selection).into_iter().take(GROUPS_SHOWN).filter(|waker| percent(waker.2, total) >= 5.0)
    {
        let [waiter, waker] = [waiter, waker].map(|thread| selection.snapshot.thread_label(thread.0));
        writeln!(out, "{waiter} waited {} to be woken by {waker}", time(ns))?;
    }
    Ok(())
}

fn figures(group: &Group, table: Table) -> String {
    let mut parts = Vec::from_iter((table != Table::Allocations).then(|| Unit::Count.text(group.count)));
    parts.extend(
        (table.has_duration() && group.count > 0).then(|| format!("{} in all", from_ms(group.duration))),
    );
    if table.has_duration() && group.count > 1 {
        let [median, _, _, longest] = group.percentiles.map(from_ms);
        parts.push(format!("median {median}, longest {longest}"));
    }
    parts.extend((table.has_bytes() && table != Table::Jit).then(|| Unit::Bytes.text(group.bytes)));
    parts.extend((group.unfinished > 0).then(|| format!("{} unfinished", group.unfinished)));
    parts.join(", ")
}

fn write_table(out: &mut dyn Write, table: Table, summary: &Summary, groups_shown: usize) -> io::Result<()> {
    let remarks =
        if summary.remarks.is_empty() { String::new() } else { format!(" ({})", summary.remarks.join("; ")) };
    let Some(total) = &summary.total else {
        return writeln!(out, "{}: unavailable{remarks}", table.description());
    };
    let qualifier = match summary.accuracy {
        "lower-bound" => "at least ",
        "estimate" => "an estimate of ",
        _ => "",
    };
    writeln!(out, "{}: {qualifier}{}{remarks}", table.description(), figures(total, table))?;
    for group in summary.groups.iter().take(groups_shown) {
        let method = group
            .method
            .iter()
            .filter(|method| **method != group.name)
            .map(|method| format!(", in {method}"));
        let owner = group.owner.iter().map(|owner| format!(", held by {owner}"));
        let name = console::truncate_str(&group.name, NAME_WIDTH, "...");
        writeln!(out, "  {name}: {}{}", figures(group, table), String::from_iter(method.chain(owner)))?;
    }
    Ok(())
}

/// Any mode can have these.
pub fn write_regions(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    Summary::of(Table::Regions, selection)
        .iter()
        .try_for_each(|summary| write_table(out, Table::Regions, summary, ROWS_SHOWN))
}

fn write_vitals(out: &mut dyn Write, vitals: &Vitals) -> io::Result<()> {
    let heap = [
        vitals.heap_bytes.map(|bytes| format!("{} after the last collection", Unit::Bytes.text(bytes))),
        vitals.allocation_rate.map(|rate| format!("{} allocated each second", Unit::Bytes.text(rate))),
        None,
    ];
    let has_pool = vitals.pool_threads.is_some_and(|[_, most]| most > 0);
    let pool = [
        vitals.pool_threads.map(|[fewest, most]| {
            if fewest == most { format!("{most} threads") } else { format!("{fewest} to {most} threads") }
        }),
        vitals.longest_queue.map(|length| format!("up to {} items queued", Unit::Count.text(length))),
        vitals
            .starvations
            .filter(|&count| count > 0)
            .map(|count| format!("grew {count} times because its threads were stuck")),
    ];
    for (label, parts) in [("Heap", heap)].into_iter().chain(has_pool.then_some(("Thread pool", pool))) {
        if parts.iter().any(Option::is_some) {
            writeln!(out, "{label}: {}", Vec::from_iter(parts.into_iter().flatten()).join(", "))?;
        }
    }
    Ok(())
}

/// An async hang shows on no thread, so these get their stacks.
fn write_unfinished_awaits(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    let mut by_stack = std::collections::BTreeMap::<_, Vec<&Event>>::new();
    for event in selection.events(EventKind::Await).filter(|event| event.unfinished) {
        by_stack.entry(event.stack).or_default().push(event);
    }
    let mut stacks = Vec::from_iter(by_stack.into_values());
    stacks.sort_by_key(|events| events[0].time_us);
    for events in stacks.iter().take(ROWS_SHOWN) {
        let mut row = Row::of(events[0], selection.snapshot);
        row.stack.retain(|name| {
            !name.starts_with("System.Runtime.CompilerServices.") && !name.starts_with("System.Threading.")
        });
        row.stack.dedup();
        writeln!(
            out,
            "Unfinished await: {} for up to {}, in {}",
            events.len(),
            from_ms(row.duration),
            row.stack.join("\n    from ")
        )?;
    }
    Ok(())
}

pub fn write_events(out: &mut dyn Write, selection: &Selection, ui_thread: Option<&str>) -> io::Result<()> {
    writeln!(out)?;
    for (table, summary) in Table::all().filter_map(|table| Some((table, Summary::of(table, selection)?))) {
        let groups_shown = if matches!(table, Table::Jit | Table::GcPauses) { 0 } else { GROUPS_SHOWN };
        let is_in_vitals = matches!(table, Table::PoolChanges | Table::Counters);
        if summary.accuracy != "exact" || !(is_in_vitals || summary.groups.is_empty()) {
            write_table(out, table, &summary, if is_in_vitals { 0 } else { groups_shown })?;
        }
    }
    write_vitals(out, &Vitals::of(selection))?;
    let mut freezes = freezes(selection, ui_thread);
    freezes.sort_by(|left, right| right.duration.total_cmp(&left.duration));
    for freeze in freezes.iter().take(ROWS_SHOWN) {
        let (duration, start, activity) =
            (from_ms(freeze.duration), from_ms(freeze.start), freeze.activity.name());
        writeln!(
            out,
            "UI freeze: {duration} at {start} on thread {}, in {} ({activity})",
            freeze.tid, freeze.method
        )?;
    }
    write_unfinished_awaits(out, selection)
}

/// One table: its groups, then its most telling events. `limit` is 0 for all.
pub fn write_list(out: &mut dyn Write, selection: &Selection, table: Table, limit: usize) -> io::Result<()> {
    let limit = if limit == 0 { usize::MAX } else { limit };
    writeln!(out)?;
    Summary::of(table, selection).iter().try_for_each(|summary| write_table(out, table, summary, limit))?;
    let mut events = Vec::from_iter(selection.events(table.kind()));
    events.sort_by_key(|event| std::cmp::Reverse(table.rank(event)));
    if !events.is_empty() {
        writeln!(out, "\n{:>10}  {:>8}  {:>7}  Event", "Start", "Duration", "Thread")?;
    }
    for row in events.iter().take(limit).map(|event| Row::of(event, selection.snapshot)) {
        let known = row.fields.iter().filter(|(_, value)| !value.is_null());
        let mut fields = Vec::from_iter(known.map(|(name, value)| {
            format!("  {name}={}", value.as_str().map_or_else(|| value.to_string(), String::from))
        }));
        fields.extend(row.request.map(|request| format!("  request=#{request}")));
        fields.extend(row.unfinished.then(|| "  unfinished".to_owned()));
        writeln!(
            out,
            "{:8.3} s  {:>8}  {:>7}  {}{}",
            row.start / 1e3,
            from_ms(row.duration),
            row.tid,
            row.name,
            fields.concat()
        )?;
    }
    Ok(())
}

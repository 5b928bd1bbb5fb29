//! Chrome's Trace Event format, which Perfetto opens: stacks as nested slices, and events beside them.

use std::io::{self, Write};

use clrscope_snapshot::EventKind;
use serde_json::{Value, json};

use super::paths::{Item, Paths};
use crate::events::{Row, Table};
use crate::named::Named;
use crate::profile::Profile;
use crate::selection::Selection;

/// Samples that are nearer than this belong to one slice.
const MAX_GAP_US: u64 = 500;

/// Passes on each slice of a thread as its node, start and end, outer ones before inner ones.
fn slices(items: &[Item], paths: &Paths) -> Vec<(u32, u64, u64)> {
    let (mut slices, mut open, mut now) = (Vec::<(u32, u64, u64)>::new(), Vec::<usize>::new(), 0);
    for item in items.iter().filter(|item| item.sample.is_some()) {
        let (path, start) = (paths.to(item.node), item.time_us.max(now));
        let shared = open.iter().zip(&path).take_while(|(slice, node)| slices[**slice].0 == **node).count();
        open.truncate(if start - now <= MAX_GAP_US { shared } else { 0 });
        now = start.saturating_add(item.weight / 1000);
        for &node in &path[open.len()..] {
            open.push(slices.len());
            slices.push((node, start, now));
        }
        open.iter().for_each(|&slice| slices[slice].2 = now);
    }
    slices
}

/// Writes each thread's stacks over time, and the selected events.
pub fn write_chrome(selection: &Selection, profile: &Profile, mut output: impl Write) -> io::Result<()> {
    let (paths, snapshot, mut separator) = (Paths::new(selection, profile), profile.snapshot, "");
    let tables = &snapshot.tables;
    write!(output, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut write = |thread: usize, mut event: Value| {
        let thread = &tables.threads[thread];
        (event["pid"], event["tid"]) =
            (tables.processes[thread.process as usize].pid.into(), thread.tid.into());
        write!(output, "{}\n{event}", std::mem::replace(&mut separator, ","))
    };
    for (thread, items) in &paths.threads {
        let (own, process) =
            (&tables.threads[*thread], &tables.processes[tables.threads[*thread].process as usize]);
        write(*thread, json!({ "ph": "M", "name": "process_name", "args": { "name": process.name } }))?;
        write(*thread, json!({ "ph": "M", "name": "thread_name", "args": { "name": own.name } }))?;
        for (node, start, end) in slices(items, &paths) {
            write(
                *thread,
                json!({ "ph": "X", "cat": "stack", "name": snapshot.methods[paths.method(node)].name, "ts": start, "dur": end - start }),
            )?;
        }
    }
    let events =
        Table::all().flat_map(|table| selection.events(table.kind()).map(move |event| (table, event)));
    for (id, (table, event)) in events.enumerate() {
        let (Row { name, fields, .. }, thread, category) =
            (Row::of(event, snapshot), event.thread as usize, table.name());
        if event.kind() == EventKind::Counter {
            write(thread, json!({ "ph": "C", "name": name, "ts": event.time_us, "args": fields }))?;
        } else if table.has_duration() {
            // They need not nest with the stacks, so they are async slices.
            write(
                thread,
                json!({ "ph": "b", "cat": category, "id": id, "name": name, "ts": event.time_us, "args": fields }),
            )?;
            write(
                thread,
                json!({ "ph": "e", "cat": category, "id": id, "name": name, "ts": event.end_us() }),
            )?;
        } else {
            write(
                thread,
                json!({ "ph": "i", "cat": category, "name": name, "ts": event.time_us, "args": fields }),
            )?;
        }
    }
    writeln!(output, "\n]}}")
}

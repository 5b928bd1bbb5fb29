//! The viewer's questions about time: the tracks that are on screen, and one moment of one thread.

use anyhow::{Context, Result};
use clrscope_analysis::{
    Activity, Columns, Filters, Snapshot, ThreadKind, Unit, WallTime, freezes, printable,
};
use clrscope_snapshot::{EventKind, Sample};
use serde_json::{Value, json};

use super::query::Query;

const MAX_THREADS: usize = 200;

pub fn tracks(query: &Query) -> Result<Value> {
    let (snapshot, tables, filters) = (query.snapshot(), &query.snapshot().tables, query.filters());
    // The tracks are what ranges and threads are picked from, so they show the rest too.
    let broad =
        Filters { from: None, to: None, threads: Vec::new(), activities: Vec::new(), ..filters.clone() };
    let selection = query.select(&broad)?;
    let picked = query.select(&Filters { threads: filters.threads, ..Filters::default() })?;
    let order = query.viewed.thread_orders.get(format!("{:?}", (query.side(), &broad)), || {
        let times = WallTime::of(&selection).threads;
        let mut rows = Vec::from_iter((0..times.len()).filter(|&row| times[row].sum(|_| true) > 0));
        let weight = |row: usize| times[row].sum(|activity| activity != Activity::Idle);
        rows.sort_by_cached_key(|&row| (tables.threads[row].process, std::cmp::Reverse(weight(row))));
        Ok(rows)
    })?;

    let [start, end] = [("start", 0.0), ("end", tables.duration_us as f64)]
        .map(|(name, default)| query.number::<f64>(name).map_or(default, |ms| ms * 1e3));
    let columns = Columns::new(start..end, query.number("columns").unwrap_or(1000));
    let (first, picked_rows) = (query.number("first").unwrap_or(0), picked.selected_threads());
    let thread = |&row: &usize| {
        let (thread, process) =
            (&tables.threads[row], &tables.processes[tables.threads[row].process as usize]);
        json!({
            "row": row,
            "tid": thread.tid,
            "name": printable(&thread.name),
            "kind": ThreadKind::of(thread, tables),
            "process": printable(&format!("{} ({})", process.name, process.pid)),
            "isPicked": picked_rows.binary_search(&row).is_ok(),
            "track": columns.thread(&selection, row),
        })
    };
    let threads = Value::from_iter(
        order.iter().skip(first).take(query.number("count").unwrap_or(40).min(MAX_THREADS)).map(thread),
    );
    let unfiltered = query.select(&broad.of_processes())?;
    let requests = query.select(&Filters { request: broad.request.clone(), ..broad.of_processes() })?;
    let has = |kind| !snapshot.events(kind).is_empty();
    let rounded = |values: Vec<f32>| {
        Vec::from_iter(values.into_iter().map(|value| (f64::from(value) * 1e3).round() / 1e3))
    };
    Ok(json!({
        "start": start / 1e3,
        "end": end / 1e3,
        "first": first,
        "threadCount": order.len(),
        "threads": threads,
        "cpu": rounded(columns.cpu(&selection)),
        "gc": has(EventKind::GcPause).then(|| rounded(columns.load(unfiltered.events(EventKind::GcPause)))),
        "heap": has(EventKind::Gc).then(|| columns.heap(snapshot)),
        "requests": has(EventKind::Request).then(|| rounded(columns.load(requests.events(EventKind::Request)))),
        "freezes": freezes(&unfiltered, query.text("ui-thread")),
    }))
}

fn describe(sample: &Sample, snapshot: &Snapshot) -> Value {
    let request = snapshot
        .events(EventKind::Request)
        .iter()
        .find(|request| sample.context != 0 && request.context == sample.context);
    json!({
        "thread": snapshot.thread_label(sample.thread.0),
        "activity": Activity::of(sample),
        "start": sample.time_us as f64 / 1e3,
        "duration": Unit::Time.value(sample.weight_ns),
        "stack": snapshot.names_in(sample.stack),
        "request": request.map(|request| json!({ "number": request.context, "name": printable(snapshot.tables.text(request.name)) })),
    })
}

pub fn moment(query: &Query) -> Result<Value> {
    let snapshot = query.snapshot();
    let row = query
        .number("row")
        .filter(|&row: &usize| row < snapshot.tables.threads.len())
        .context("there is no such thread")?;
    let [time, slack] = ["time", "slack"].map(|name| (query.number::<f64>(name).unwrap_or(0.0) * 1e3) as u64);
    let Some(sample) = snapshot.sample_at(row, time, slack) else { return Ok(Value::Null) };
    let mut moment = describe(&sample, snapshot);
    if let Some(waker) = sample.waker {
        let last_seen =
            snapshot.sample_before(waker.index(), sample.end_us()).map(|sample| describe(sample, snapshot));
        moment["waker"] = json!({ "thread": snapshot.thread_label(waker.0), "lastSeen": last_seen });
    }
    Ok(moment)
}

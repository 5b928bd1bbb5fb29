//! The questions that the viewer asks. `viewer/src/types.ts` has the shapes of their answers.

use anyhow::{Context, Result, bail};
use clrscope_analysis::{
    Activity, Measure, Named, Quality, Row, Subsystems, Summary, Table, Times, Unit, Vitals, accuracy_of,
    findings, group_of, printable,
};
use clrscope_snapshot::Ending;
use serde_json::{Value, json};

use super::query::Query;
use super::{Viewed, stacks, timeline};
use crate::units::percent;

const ROWS: usize = 200;

pub fn answer(viewed: &Viewed, question: &str, pairs: Vec<(String, String)>) -> Result<Value> {
    let query = Query::parse(viewed, question, pairs)?;
    match question {
        "about" => Ok(about(&query)),
        "overview" => overview(&query),
        "findings" => Ok(json!(findings(&query.select(&query.filters())?, query.text("ui-thread")))),
        "table" => table(&query),
        "tree" => stacks::tree(&query),
        "matched" => stacks::matched(&query),
        "hot-spots" => stacks::hot_spots(&query),
        "method" => stacks::method(&query),
        "compare" => stacks::compare(&query),
        "tracks" => timeline::tracks(&query),
        "moment" => timeline::moment(&query),
        _ => bail!("there is no such question"),
    }
}

fn choice(choice: impl Named) -> Value {
    json!({ "name": choice.name(), "title": choice.description() })
}

fn about(query: &Query) -> Value {
    let (snapshot, tables) = (query.snapshot(), &query.snapshot().tables);
    let measures = Measure::all().filter(|measure| measure.require_in(tables).is_ok());
    let recorded = Table::all().filter(|table| accuracy_of(group_of(table.kind()), tables).is_some());
    let mut warnings = Vec::from_iter(
        (snapshot.ending != Ending::Complete)
            .then(|| "The file is cut short or damaged, so only its start is shown.".to_owned()),
    );
    warnings.extend(tables.notes.iter().map(|note| printable(note)));
    warnings.extend(crate::report::untraced(tables));
    json!({
        "countsCalls": tables.info.counts_calls,
        "files": Value::from_iter(query.viewed.snapshots.iter().map(|(name, _)| printable(name))),
        "subject": snapshot.subject(),
        "duration": tables.duration_us as f64 / 1e3,
        "start": (tables.info.start_unix_us > 0).then(|| crate::times::clock(tables.info.start_unix_us)),
        "backend": printable(&tables.info.backend),
        "isTimeline": tables.info.is_timeline,
        "hasUserCode": snapshot.methods.has_user_code(),
        "measures": Value::from_iter(measures.map(|measure| json!({ "name": measure, "title": measure.title() }))),
        "tables": Value::from_iter(recorded.map(choice)),
        "activities": Value::from_iter(Activity::all().map(choice)),
        "warnings": warnings,
        "losses": Value::from_iter(tables.losses.iter().map(|(cause, &count)| format!("{} {}", Unit::Count.text(count), cause.describe()))),
    })
}

fn overview(query: &Query) -> Result<Value> {
    let analysed = stacks::analysed(query, query.side())?;
    let stacks::Analysed { selection, profile, .. } = &*analysed;
    let subsystems = Subsystems::new(profile.snapshot, &query.args.define);
    let weights = subsystems.weights(selection, profile.measure);
    let (wall, quality) =
        (profile.snapshot.tables.info.is_timeline.then(|| Times::of(selection)), Quality::of(profile));
    let states = wall
        .iter()
        .flat_map(|wall| Activity::all().map(|activity| (activity, wall[activity])))
        .filter(|(_, ns)| *ns > 0);
    Ok(json!({
        "unit": profile.unit,
        "states": Value::from_iter(states.map(|(activity, ns)| json!({ "name": activity, "value": Unit::Time.value(ns) }))),
        "subsystems": Value::from_iter(weights.iter().map(|&(name, weight)| json!({ "name": name, "value": profile.unit.value(weight) }))),
        "groups": (profile.snapshot.tables.processes.len() > 1).then(|| crate::report::groups(selection, profile)),
        "vitals": Vitals::of(selection),
        "calls": profile.calls.iter().map(|calls| calls.weight).sum::<u64>(),
        "samples": if profile.snapshot.tables.info.counts_calls { 0 } else { quality.samples },
        "reachRoot": percent(quality.reach_root, quality.samples),
        "unknown": percent(quality.with_unknown_frame, quality.samples),
    }))
}

fn table(query: &Query) -> Result<Value> {
    let table = query.text("kind").and_then(Table::from_name).context("there is no such table")?;
    clrscope_analysis::require(group_of(table.kind()), &query.snapshot().tables)
        .map_err(anyhow::Error::msg)?;
    let selection = query.select(&query.filters())?;
    let mut summary = Summary::of(table, &selection).context("these events were not recorded")?;
    let (mut events, groups) = (Vec::from_iter(selection.events(table.kind())), summary.groups.len());
    summary.groups.truncate(ROWS);
    let (count, order) = (events.len(), |event: &&clrscope_snapshot::Event| {
        (std::cmp::Reverse(table.rank(event)), event.time_us)
    });
    if count > ROWS {
        events.select_nth_unstable_by_key(ROWS, order);
        events.truncate(ROWS);
    }
    events.sort_by_key(order);
    Ok(json!({
        "summary": summary,
        "groupCount": groups,
        "rowCount": count,
        "hasDuration": table.has_duration(),
        "hasBytes": table.has_bytes(),
        "rows": Value::from_iter(events.iter().map(|event| json!(Row::of(event, selection.snapshot)))),
    }))
}

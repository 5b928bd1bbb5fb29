//! Finds requests that ask for many things one by one.

use clrscope_snapshot::{Event, EventKind, StackId};
use rustc_hash::FxHashMap;

use super::{Finding, time};
use crate::events;
use crate::measure::Unit;
use crate::selection::Selection;

const LEAST_REPEATS: usize = 10;
const MAX_FINDINGS: usize = 3;

/// A glob for the addresses that differ from this one only in a segment with a digit.
fn address_shape(call: &str) -> String {
    let address = call.split('?').next().unwrap_or_default();
    let general = |(index, segment): (usize, &str)| {
        if index > 2 && segment.contains(|character: char| character.is_ascii_digit()) {
            "*"
        } else {
            segment
        }
        .to_owned()
    };
    Vec::from_iter(address.split('/').enumerate().map(general)).join("/")
}

fn repeated_in(kind: EventKind, selection: &Selection) -> Vec<Finding> {
    let snapshot = selection.snapshot;
    let mut shapes = FxHashMap::<u32, String>::default();
    for event in selection.events(kind).filter(|event| event.context != 0) {
        let text = snapshot.tables.text(event.name);
        shapes
            .entry(event.name)
            .or_insert_with(|| if kind == EventKind::Sql { text.to_owned() } else { address_shape(text) });
    }
    let mut by_request = FxHashMap::<_, Vec<&Event>>::default();
    for event in selection.events(kind).filter(|event| event.context != 0) {
        by_request.entry((&shapes[&event.name], event.context)).or_default().push(event);
    }
    let mut by_shape = FxHashMap::<_, Vec<_>>::default();
    for ((shape, _), calls) in by_request.into_iter().filter(|(_, calls)| calls.len() >= LEAST_REPEATS) {
        by_shape.entry(shape).or_default().push(calls);
    }
    let finding = |(shape, requests): (&String, Vec<Vec<&Event>>)| {
        let calls = || requests.iter().flatten();
        let (ns, mut counts) =
            (calls().map(|call| call.duration_ns).sum(), Vec::from_iter(requests.iter().map(Vec::len)));
        counts.sort_unstable();
        let route = snapshot
            .events(EventKind::Request)
            .iter()
            .find(|request| request.context == requests[0][0].context);
        let route = route.map(|request| events::group_name(request, snapshot)).unwrap_or("?".into());
        let method = events::heaviest(
            calls().filter_map(|call| Some((snapshot.user_method(StackId(call.stack?))?, 1))),
        );
        let is_sql = kind == EventKind::Sql;
        Finding {
            kind: "n-plus-one",
            title: if is_sql { "N+1 queries" } else { "N+1 calls" },
            cost: Unit::Time.value(ns),
            evidence: crate::printable(&format!(
                "{} requests, such as {route}, each made about {} of these, which took {} in all: {shape}",
                requests.len(),
                counts[counts.len() / 2],
                time(ns)
            )),
            method: method.map(|method| snapshot.methods[method].name.clone()),
            advice: "Fetch them in one go, with a join, an IN list or a batch.",
            view: if is_sql { "sql" } else { "http-calls" },
            filters: vec![("name", if is_sql { format!("={shape}") } else { format!("{shape}*") })],
        }
    };
    let mut findings = Vec::from_iter(by_shape.into_iter().map(finding));
    findings.sort_by(|left, right| right.cost.total_cmp(&left.cost));
    findings.truncate(MAX_FINDINGS);
    findings
}

pub fn repeated(selection: &Selection) -> impl Iterator<Item = Finding> {
    [EventKind::Sql, EventKind::HttpCall].into_iter().flat_map(|kind| repeated_in(kind, selection))
}

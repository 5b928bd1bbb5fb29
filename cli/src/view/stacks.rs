//! The viewer's questions about stacks: trees, hot spots, one method, and what changed.

use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use clrscope_analysis::{
    self as analysis, Basis, CallTree, Comparison, FileTimes, MethodId, Named, Neighbours, Profile,
    Selection, Shape, Side, printable,
};
use clrscope_snapshot::FunctionKind;
use serde_json::{Value, json};

use super::query::Query;
use crate::{load, source_files};

const ROWS: usize = 300;
const MAX_NODES: usize = 6000;
/// A node with less of the asked-for node's weight is thinner than a pixel, and is sent only on request.
const FINEST_SHARE: u64 = 2000;

pub struct Analysed<'a> {
    pub selection: Selection<'a>,
    pub profile: Profile<'a>,
    pub tree: CallTree,
}

impl Analysed<'_> {
    fn side(&self) -> Side<'_> {
        Side { profile: &self.profile, tree: &self.tree, selection: &self.selection }
    }

    fn method(&self, method: MethodId) -> Value {
        let analysis::Method { name, kind, is_user_code, .. } = &self.profile.snapshot.methods[method];
        let kind = match kind {
            _ if *is_user_code => "user",
            FunctionKind::Managed => "framework",
            FunctionKind::Kernel => "kernel",
            FunctionKind::Native | FunctionKind::Unnamed | FunctionKind::UnnamedGc | FunctionKind::Stub => {
                "native"
            }
            _ => "marker",
        };
        json!({ "name": name, "kind": kind })
    }

    /// A method, with some weights in the profile's unit.
    fn row(&self, method: MethodId, weights: &[(&str, u64)]) -> Value {
        let mut row = self.method(method);
        weights.iter().for_each(|&(name, weight)| row[name] = self.profile.unit.value(weight).into());
        row
    }

    fn spot(&self, spot: &analysis::HotSpot) -> Value {
        let mut row = self.row(
            spot.method,
            &[
                ("own", spot.own),
                ("total", spot.total),
                ("awaited", spot.awaited),
                ("unoptimised", spot.unoptimised()),
            ],
        );
        row["calls"] = spot.calls.into();
        row
    }
}

pub fn analysed<'a>(query: &Query<'_, 'a>, side: usize) -> Result<Arc<Analysed<'a>>> {
    let folds = query.text("fold").unwrap_or_default();
    let (folds_framework, folds_recursion) =
        (folds.contains("framework"), folds.contains("recursion") && query.question == "tree");
    query.viewed.trees.get(format!("{:?}", (side, &query.flags, folds_framework, folds_recursion)), || {
        let snapshot = &query.viewed.snapshots[side].1;
        let (selection, profile) = load::select(snapshot, &query.args)?;
        let profile = profile.with_awaits(&selection);
        let focus = query.args.focus_in(snapshot);
        let shape = Shape { folds_framework, folds_recursion, focus };
        Ok(Analysed { tree: CallTree::shaped(&profile, &shape), selection, profile })
    })
}

fn search_matcher(query: &Query) -> impl Fn(&str) -> bool {
    let search = query.text("search").unwrap_or_default().to_lowercase();
    move |name| search.is_empty() || name.to_lowercase().contains(&search)
}

fn with_comparison<T>(query: &Query, use_it: impl FnOnce(&Comparison, Basis) -> T) -> Result<T> {
    ensure!(
        query.viewed.snapshots.len() == 2,
        "there is nothing to compare with. Run `clrscope view BEFORE AFTER`"
    );
    let (before, after) = (analysed(query, 0)?, analysed(query, 1)?);
    let basis = query
        .text("per")
        .and_then(Basis::from_name)
        .unwrap_or_else(|| Basis::fitting(&before.selection, &after.selection));
    Ok(use_it(&Comparison::new(before.side(), after.side(), basis).map_err(Error::msg)?, basis))
}

/// The callees of `root`, and what is wide enough to see below them.
pub fn tree(query: &Query) -> Result<Value> {
    let analysed = analysed(query, query.side())?;
    let tree = &analysed.tree;
    let root = query.number::<u32>("root").filter(|&root| (root as usize) < tree.nodes.len());
    let least = root.map_or(tree.total(), |root| tree.nodes[root as usize].total) / FINEST_SHARE;
    let changes = query
        .text("diff")
        .map(|_| with_comparison(query, |comparison, _| comparison.paths(query.side())))
        .transpose()?;

    // The heaviest go first, so that a limit cuts what matters least.
    let entry = |index: u32, parent| (tree.nodes[index as usize].total, std::cmp::Reverse(index), parent);
    let mut due = std::collections::BinaryHeap::from_iter(
        tree.children(root).take(ROWS).map(|index| entry(index, root)),
    );
    let mut nodes = Vec::new();
    while let Some((_, std::cmp::Reverse(index), parent)) = due.pop() {
        let node = &tree.nodes[index as usize];
        let wide = tree.children(Some(index)).take_while(|&child| tree.nodes[child as usize].total > least);
        due.extend(
            wide.take(MAX_NODES.saturating_sub(nodes.len() + due.len()))
                .map(|child| entry(child, Some(index))),
        );
        let mut row =
            analysed.row(node.method, &[("own", node.own), ("total", node.total), ("awaited", node.awaited)]);
        (row["id"], row["parent"], row["inlined"]) = (index.into(), parent.into(), node.is_inlined.into());
        (row["callees"], row["change"]) = (
            tree.children(Some(index)).count().into(),
            json!(changes.as_ref().map(|changes| changes[index as usize])),
        );
        row["calls"] = node.calls.into();
        nodes.push(row);
    }
    let unit = analysed.profile.unit;
    Ok(json!({ "unit": unit, "total": unit.value(tree.total()), "nodes": nodes }))
}

/// The share of the tree that passes through a method that matches the search.
pub fn matched(query: &Query) -> Result<Value> {
    let (analysed, matches) = (analysed(query, query.side())?, search_matcher(query));
    let is_match =
        Vec::from_iter(analysed.profile.snapshot.methods.all().iter().map(|method| matches(&method.name)));
    Ok(crate::units::percent(
        analysed.tree.total_through(|node| is_match[node.method as usize]),
        analysed.tree.total(),
    )
    .into())
}

pub fn hot_spots(query: &Query) -> Result<Value> {
    let analysed = analysed(query, query.side())?;
    let (Analysed { profile, tree, .. }, matches) = (&*analysed, search_matcher(query));
    let mut spots = analysis::hot_spots(profile, tree);
    spots.retain(|spot| matches(&profile.snapshot.methods[spot.method].name));
    match query.text("sort") {
        Some("total") => spots.sort_by_key(|spot| std::cmp::Reverse(spot.total)),
        Some("calls") => spots.sort_by_key(|spot| std::cmp::Reverse(spot.calls)),
        Some("awaited") => spots.sort_by_key(|spot| std::cmp::Reverse(spot.awaited)),
        _ => {}
    }
    let rows =
        spots.iter().take(query.number("limit").unwrap_or(ROWS).min(ROWS)).map(|spot| analysed.spot(spot));
    Ok(
        json!({ "unit": profile.unit, "total": profile.unit.value(tree.total()), "count": spots.len(), "methods": Value::from_iter(rows) }),
    )
}

fn source(times: &FileTimes, analysed: &Analysed, query: &Query) -> Option<Value> {
    let file = times.file?;
    let found = source_files::read(file, query.viewed.source_root.as_deref());
    let lines = source_files::excerpt(times, found.as_ref().map_or("", |found| &found.text)).into_iter().map(
        |(number, time, code)| {
            let [own, total] = [time.own, time.total].map(|weight| analysed.profile.unit.value(weight));
            json!({ "number": number, "own": own, "total": total, "hits": time.hits, "code": code })
        },
    );
    let path = found.as_ref().ok().map(|found| &found.path);
    let solution = path.and_then(|path| source_files::solution_of(path));
    Some(json!({
        "file": printable(&file.path),
        "path": path.map(|path| path.to_string_lossy()),
        "solution": solution,
        "problem": found.as_ref().err(),
        "lines": Value::from_iter(lines),
    }))
}

pub fn method(query: &Query) -> Result<Value> {
    let analysed = analysed(query, query.side())?;
    let Analysed { profile, tree, .. } = &*analysed;
    let name = query.text("of").unwrap_or_default();
    let method = profile.snapshot.methods.find(name).context("this snapshot has no such method")?;
    let spot =
        analysis::hot_spots(profile, tree).into_iter().find(|spot| spot.method == method).unwrap_or_default();
    let Neighbours { callers, callees } = Neighbours::of(method, tree);
    let rows = |neighbours: Vec<(MethodId, u64)>| {
        Value::from_iter(
            neighbours.iter().take(ROWS).map(|&(method, total)| analysed.row(method, &[("total", total)])),
        )
    };
    let files = analysis::line_times(profile, &format!("={name}"));
    Ok(json!({
        "unit": profile.unit,
        "total": profile.unit.value(tree.total()),
        "method": analysed.spot(&analysis::HotSpot { method, ..spot }),
        "module": profile.snapshot.methods[method].module.map(|module| printable(&profile.snapshot.tables.modules[module as usize].name)),
        "callers": rows(callers),
        "callees": rows(callees),
        "sources": Value::from_iter(files.iter().filter_map(|times| source(times, &analysed, query))),
    }))
}

pub fn compare(query: &Query) -> Result<Value> {
    let (unit, matches) = (analysed(query, 0)?.profile.unit, search_matcher(query));
    with_comparison(query, |comparison, basis| {
        let changes = comparison.methods().into_iter().filter(|change| matches(change.name)).take(ROWS);
        let rows =
            changes.map(|change| json!({ "name": change.name, "own": change.own, "total": change.total, "calls": change.calls }));
        json!({ "unit": unit, "per": basis, "total": comparison.total(), "methods": Value::from_iter(rows) })
    })
}

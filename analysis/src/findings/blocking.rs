//! Findings about threads that are held up.

use clrscope_snapshot::{EventKind, Sample};

use super::{Finding, Weights, from_ms, time};
use crate::activity::Activity;
use crate::events::{self, Group, Summary, Table};
use crate::freezes::freezes;
use crate::measure::Unit;
use crate::selection::Selection;
use crate::vitals::Vitals;
use crate::wall_time::ThreadKind;

const MAX_LOCKS: usize = 3;
/// The longest waits for a lock, in which its holder is looked at.
const EXAMINED_WAITS: usize = 200;

/// Blocked time matters from 100 ms, and from a twentieth of the recording.
fn matters(ns: u64, selection: &Selection) -> bool {
    ns >= 100_000_000 && ns / 1000 >= selection.timeline_us() / 20
}

fn on_pool_threads(selection: &Selection, keep: impl Fn(&Sample) -> bool + Sync) -> Option<Weights> {
    let tables = &selection.snapshot.tables;
    let is_pool = Vec::from_iter(
        tables.threads.iter().map(|thread| ThreadKind::of(thread, tables) == ThreadKind::Pool),
    );
    (tables.info.is_timeline && is_pool.contains(&true))
        .then(|| Weights::of_samples(selection, |sample| is_pool[sample.thread.index()] && keep(sample)))
}

pub fn sync_over_async(selection: &Selection) -> Option<Finding> {
    const WAIT: &str = "System.Threading.Tasks.Task.*Wait*";
    let is_wait = crate::filter::glob(WAIT);
    let waits = selection.snapshot.stacks_with(|method| is_wait(&method.name));
    // A parallel loop waits for its own parts, and that is what it is for.
    let loops =
        selection.snapshot.stacks_with(|method| method.name.starts_with("System.Threading.Tasks.Parallel."));
    let blocked = on_pool_threads(selection, |sample| {
        Activity::of(sample) == Activity::Task && waits[sample.stack.index()] && !loops[sample.stack.index()]
    })?;
    matters(blocked.total(), selection).then(|| Finding {
        kind: "sync-over-async",
        title: "Sync over async",
        cost: Unit::Time.value(blocked.total()),
        evidence: format!("Threads of the pool were blocked on tasks for {}.", time(blocked.total())),
        method: blocked.culprit(selection),
        advice: "Await the task in place of .Result, .Wait() or .GetResult().",
        view: "tree",
        filters: vec![("state", "task".into()), ("thread", ".NET T*".into()), ("method", WAIT.into())],
    })
}

pub fn starvation(selection: &Selection) -> Option<Finding> {
    let vitals = Vitals::of(selection);
    let (count, [fewest, most]) = (vitals.starvations.filter(|&count| count >= 2)?, vitals.pool_threads?);
    let blocked = on_pool_threads(selection, |sample| Activity::of(sample).is_waiting())?;
    let queue = vitals
        .longest_queue
        .filter(|&length| length > 0)
        .map(|length| format!(", with up to {length} items queued"));
    matters(blocked.total(), selection).then(|| Finding {
        kind: "starvation",
        title: "Thread-pool starvation",
        cost: Unit::Time.value(blocked.total()),
        evidence: format!(
            "The pool grew {count} times, from {fewest} to {most} threads{}, because its threads were blocked for {}.",
            queue.unwrap_or_default(),
            time(blocked.total())
        ),
        method: blocked.culprit(selection),
        advice: "Make the blocking call asynchronous, or move it to a thread of its own.",
        view: "tree",
        filters: vec![("state", "waiting".into()), ("thread", ".NET T*".into())],
    })
}

/// The method that the holders of a lock were in, while others waited for it.
fn holder(selection: &Selection, group: &Group) -> Option<String> {
    let snapshot = selection.snapshot;
    let mut waits = Vec::from_iter(
        selection.events(EventKind::Lock).filter(|event| events::group_name(event, snapshot) == group.name),
    );
    waits.sort_by_key(|event| std::cmp::Reverse(event.duration_ns));
    let held = waits.iter().take(EXAMINED_WAITS).filter_map(|event| Some((event, event.owner?))).flat_map(
        |(event, owner)| {
            // The runtime names the owner at the start of a wait, and the lock may change hands later.
            let first = snapshot.sample_at(owner as usize, event.time_us.saturating_add(500), 500);
            first.filter(|sample| Activity::of(sample) != Activity::Lock).map(|sample| {
                ((snapshot.caller_name(sample.stack), Activity::of(&sample)), event.duration_ns)
            })
        },
    );
    events::heaviest(held).map(|(method, activity)| format!("{method} ({})", crate::Named::name(activity)))
}

pub fn contended_locks(selection: &Selection) -> impl Iterator<Item = Finding> {
    let groups = Summary::of(Table::Locks, selection).into_iter().flat_map(|summary| summary.groups);
    groups.filter(|group| matters((group.duration * 1e6) as u64, selection)).take(MAX_LOCKS).map(|group| {
        let owner = group.owner.as_ref().map(|owner| format!(" It was mostly held by {owner}"));
        let place = holder(selection, &group).map(|place| format!(", in {place}")).unwrap_or_default();
        Finding {
            kind: "contended-lock",
            title: "Contended lock",
            cost: group.duration,
            evidence: format!(
                "Threads waited {} times for a lock, {} in all.{}",
                group.count,
                from_ms(group.duration),
                owner.map(|owner| format!("{owner}{place}.")).unwrap_or_default()
            ),
            advice: "Do the slow work outside the lock, or split the lock.",
            view: "tree",
            filters: vec![("state", "lock".into()), ("method", format!("={}", group.name))],
            method: Some(group.name),
        }
    })
}

pub fn freeze(selection: &Selection, ui_thread: Option<&str>) -> Option<Finding> {
    let freezes = freezes(selection, ui_thread);
    let longest = freezes.iter().max_by(|left, right| left.duration.total_cmp(&right.duration))?;
    let [from, to] = [longest.start, longest.start + longest.duration].map(|ms| format!("{:.3}", ms / 1e3));
    Some(Finding {
        kind: "ui-freeze",
        title: "Blocking work on a UI thread",
        cost: freezes.iter().map(|freeze| freeze.duration).sum(),
        evidence: format!(
            "An event loop was away for over 200 ms on {} occasions, the longest {}.",
            freezes.len(),
            from_ms(longest.duration)
        ),
        method: Some(longest.method.clone()),
        advice: "Move the work to another thread, and await it.",
        view: "tree",
        filters: vec![
            ("measure", "wall".into()),
            ("thread", longest.tid.to_string()),
            ("from", from),
            ("to", to),
        ],
    })
}

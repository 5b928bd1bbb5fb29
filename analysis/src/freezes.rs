//! The times when a thread that serves an event loop stayed away from it.

use std::collections::BTreeMap;

use clrscope_snapshot::{EventKind, Sample, StackId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::activity::Activity;
use crate::filter;
use crate::measure::Unit;
use crate::methods::MethodId;
use crate::selection::Selection;
use crate::snapshot::Snapshot;
use crate::wall_time::ThreadKind;

const SHORTEST_FREEZE_US: u64 = 200_000;

/// A time in which an event loop took no event. Times are in milliseconds.
#[derive(Clone, Debug, Serialize)]
pub struct Freeze {
    /// The thread's id.
    pub tid: u32,
    /// When it began.
    pub start: f64,
    /// How long it lasted.
    pub duration: f64,
    /// The application's method that took the most of it.
    pub method: String,
    /// What that mostly did.
    pub activity: Activity,
}

/// The methods of a stack that tell one loop from another, root first.
fn path(snapshot: &Snapshot, stack: StackId) -> Vec<MethodId> {
    let methods = snapshot.tables.frames_of(stack).map(|frame| snapshot.methods.of_frame(frame));
    let mut path = Vec::from_iter(methods.filter(|&method| snapshot.methods[method].is_user_code));
    path.reverse();
    path
}

/// Whether each stack is that of the loop's own wait: the outermost wait for events or, on a thread
/// that the user named, of any kind. Deeper ones belong to the work that the loop hands out.
fn loop_waits(snapshot: &Snapshot, samples: &[&Sample], is_named: bool) -> FxHashMap<StackId, bool> {
    let waits_of = |kinds: &[Activity]| {
        let waits = samples.iter().filter(|sample| kinds.contains(&Activity::of(sample)));
        let stacks = rustc_hash::FxHashSet::from_iter(waits.map(|sample| sample.stack));
        Vec::from_iter(stacks.into_iter().map(|stack| (stack, path(snapshot, stack))))
    };
    let mut waits = waits_of(&[Activity::EventLoop]);
    for kinds in [&[Activity::Task, Activity::Lock, Activity::Pipe, Activity::Socket][..], &[Activity::Sleep]]
    {
        if is_named && waits.is_empty() {
            waits = waits_of(kinds);
        }
    }
    let depth = waits.iter().map(|(_, path)| path.len()).min();
    waits.into_iter().map(|(stack, path)| (stack, Some(path.len()) == depth)).collect()
}

fn freeze(snapshot: &Snapshot, samples: &[&Sample], start_us: u64, end_us: u64) -> Option<Freeze> {
    let mut times = BTreeMap::<_, u64>::new();
    for sample in samples {
        *times.entry((snapshot.caller_name(sample.stack), Activity::of(sample))).or_default() +=
            sample.weight_ns;
    }
    let ((method, activity), _) = times.into_iter().max_by_key(|(_, time)| *time)?;
    let [start, duration] =
        [start_us, end_us - start_us].map(|time| Unit::Time.value(time.saturating_mul(1000)));
    Some(Freeze {
        tid: snapshot.tables.threads[samples[0].thread.index()].tid,
        start,
        duration,
        method: method.to_owned(),
        activity,
    })
}

fn freezes_of(snapshot: &Snapshot, samples: &[&Sample], is_named: bool) -> Vec<Freeze> {
    let is_loop = loop_waits(snapshot, samples, is_named);
    let is_at_loop =
        |sample: &&Sample| Activity::of(sample).is_waiting() && is_loop.get(&sample.stack) == Some(&true);
    let (mut freezes, mut left_at) = (Vec::new(), None);
    for stretch in samples.split_inclusive(is_at_loop).filter(|_| !is_loop.is_empty()) {
        let last = stretch[stretch.len() - 1];
        let (away, end) = if is_at_loop(&last) {
            (&stretch[..stretch.len() - 1], last.time_us)
        } else {
            (stretch, last.end_us())
        };
        // Before a launched program first reaches its loop it is starting, and after it leaves it for good, ending.
        let start = left_at.or((!snapshot.tables.info.is_launch).then_some(stretch[0].time_us));
        if let Some(start) = start.filter(|start| end.saturating_sub(*start) > SHORTEST_FREEZE_US) {
            freezes.extend(freeze(snapshot, away, start, end));
        }
        left_at = Some(last.end_us());
    }
    freezes
}

/// Those of a thread with a window, whose messages were recorded. A wait for one counts at any depth, as in a dialog.
fn freezes_between_messages(snapshot: &Snapshot, row: usize, messages: Vec<u64>) -> Vec<Freeze> {
    let samples = &snapshot.samples[row];
    let waits = samples
        .iter()
        .filter(|sample| Activity::of(sample) == Activity::EventLoop)
        .map(|wait| (wait.time_us, wait.end_us()));
    let end = samples.iter().map(Sample::end_us).max().map(|end| (end, end));
    let pauses = snapshot.tables.pauses_us.iter().map(|pause| (pause.start, pause.end));
    let mut answering =
        Vec::from_iter(messages.into_iter().map(|time| (time, time)).chain(waits).chain(pauses).chain(end));
    answering.sort_unstable();
    let (mut freezes, mut left_at) = (Vec::new(), answering[0].0);
    for (start, end) in answering {
        if start.saturating_sub(left_at) > SHORTEST_FREEZE_US {
            let away =
                snapshot.samples_in(row, &(left_at..start)).iter().filter(|sample| sample.end_us() > left_at);
            freezes.extend(freeze(snapshot, &Vec::from_iter(away), left_at, start));
        }
        left_at = left_at.max(end);
    }
    freezes
}

/// The freezes of threads with windows, of main threads, and of those that `ui_thread` names by id or glob, in order of time.
pub fn freezes(selection: &Selection, ui_thread: Option<&str>) -> Vec<Freeze> {
    let (snapshot, tables) = (selection.snapshot, &selection.snapshot.tables);
    let is_named = filter::id_or_name_matcher(ui_thread.unwrap_or_default());
    let mut freezes = Vec::new();
    for row in selection.selected_threads().into_iter().filter(|_| tables.info.is_timeline) {
        let thread = &tables.threads[row];
        let is_named = ui_thread.is_some() && is_named(thread.tid, &thread.name);
        let messages = snapshot.events(EventKind::Pump).iter().filter(|event| event.thread as usize == row);
        let messages = Vec::from_iter(messages.map(|event| event.time_us));
        if !messages.is_empty() {
            freezes.extend(freezes_between_messages(snapshot, row, messages));
        } else if is_named || ThreadKind::of(thread, tables) == ThreadKind::Main {
            for stretch in tables.stretches_us() {
                let samples = snapshot
                    .samples_in(row, &stretch)
                    .iter()
                    .filter(|sample| sample.time_us >= stretch.start);
                freezes.extend(freezes_of(snapshot, &Vec::from_iter(samples), is_named));
            }
        }
    }
    freezes
        .retain(|freeze| selection.overlap((freeze.start * 1e3) as u64, (freeze.duration * 1e6) as u64) > 0);
    freezes.sort_by(|left, right| left.start.total_cmp(&right.start));
    freezes
}

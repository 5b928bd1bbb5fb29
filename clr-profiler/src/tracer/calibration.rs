//! Measures what the probes themselves add to the times that they take.
//!
//! A processor's speed varies with its load and its neighbour's, so the threads that make many calls
//! do this themselves, now and then.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::probes::{self, on_enter, on_leave, on_step};
use crate::lock;

/// No recorder gives a method one of these numbers, so it leaves their paths out, with their time.
const TRIAL: [u32; 3] = [u32::MAX, u32::MAX - 1, u32::MAX - 2];
const TRIAL_CALLS: u64 = 100;
/// A path runs a trial each time that it has had this many more calls.
const CALLS_BETWEEN: u64 = 1 << 16;
const LEAST_TRIALS: usize = 15;
const MOST_TRIALS: usize = 4096;

/// Since the last report.
static TRIALS: Mutex<Vec<[f64; 3]>> = Mutex::new(Vec::new());

/// Takes the frame of a trial, and the ticks that it gave to a callee, a caller and a statement.
fn measure(frame: u64) -> Option<[f64; 3]> {
    let (paths, root) = probes::own_root().filter(|_| frame != 0)?;
    let caller = paths.thread(root).current().load(Relaxed);
    let nodes = [paths.child(root, caller, TRIAL[1])?, caller, paths.child(root, caller, TRIAL[2])?];
    // This gives the time so far to the caller, before that is read.
    on_leave(on_enter(TRIAL[1]));
    let before = nodes.map(|node| paths.read(node).ticks);
    (0..TRIAL_CALLS).for_each(|_| on_leave(on_enter(TRIAL[1])));
    (0..=TRIAL_CALLS).for_each(|_| on_step(TRIAL[2], frame));
    Some([0, 1, 2].map(|index| {
        paths.read(nodes[index]).ticks.saturating_sub(before[index]) as f64 / TRIAL_CALLS as f64
    }))
}

#[cold]
#[inline(never)]
fn trial() {
    let frame = on_enter(TRIAL[0]);
    if let (Some(ticks), Ok(mut trials)) = (measure(frame), TRIALS.try_lock())
        && trials.len() < trials.capacity()
    {
        trials.push(ticks);
    }
    on_leave(frame);
}

/// Takes a probe, and how often its path has now been entered.
#[inline(always)]
pub fn after_call(probe: u32, calls: u64) {
    if calls.is_multiple_of(CALLS_BETWEEN) && probe < TRIAL[2] {
        trial();
    }
}

/// The ticks that the probes of a call add to the callee and to the caller, and those of a statement. The
/// probes must be on. Only this allocates.
pub fn costs() -> [f64; 3] {
    let mut trials = std::mem::replace(&mut *lock(&TRIALS), Vec::with_capacity(MOST_TRIALS));
    if trials.is_empty() {
        (0..LEAST_TRIALS).for_each(|_| trial());
        trials.append(&mut lock(&TRIALS));
    }
    [0, 1, 2].map(|index| {
        trials.sort_by(|left, right| left[index].total_cmp(&right[index]));
        trials.get(trials.len() / 2).map_or(0.0, |trial| trial[index])
    })
}

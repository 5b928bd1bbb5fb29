//! Where the wall time went, in all and for each thread.

use clrscope_snapshot::{Tables, Thread, ThreadId};

use crate::activity::{ACTIVITIES, Activity};
use crate::selection::Selection;

named! {
    /// What a thread is for.
    pub enum ThreadKind {
        /// The first thread of its process
        Main = "main",
        /// Started by the application
        User = "user",
        /// A worker of the thread pool
        Pool = "pool",
        /// A thread of the garbage collector
        Gc = "gc",
        /// The finalizer
        Finalizer = "finalizer",
        /// The background compiler
        Jit = "jit",
        /// Another thread of the runtime
        Runtime = "runtime",
    }
}

impl ThreadKind {
    /// Goes by the names that the runtime gives its threads.
    pub fn of(thread: &Thread, tables: &Tables) -> Self {
        match thread.name.strip_prefix(".NET ") {
            _ if thread.tid == tables.processes[thread.process as usize].pid => Self::Main,
            Some("TP Worker" | "ThreadPool") => Self::Pool,
            Some("BGC" | "Server GC") => Self::Gc,
            Some("Finalizer") => Self::Finalizer,
            Some(name) if name.starts_with("Tiered") => Self::Jit,
            Some(name) if !name.starts_with("Long") => Self::Runtime,
            _ => Self::User,
        }
    }
}

/// Nanoseconds in each activity.
#[derive(Clone, Copy, Default)]
pub struct Times([u64; ACTIVITIES]);

impl Times {
    /// Of all the threads of a selection, whichever activities its filters show.
    pub fn of(selection: &Selection) -> Self {
        let sums = selection.sum_by_stack(ACTIVITIES, |sample| {
            (Activity::of(sample) as usize, selection.is_in_timeline(sample))
        });
        Self(std::array::from_fn(|activity| sums[activity].weight))
    }

    /// The time in the activities that pass `test`.
    pub fn sum(&self, test: impl Fn(Activity) -> bool) -> u64 {
        <Activity as crate::Named>::all()
            .filter(|&activity| test(activity))
            .map(|activity| self[activity])
            .sum()
    }
}

impl std::ops::Index<Activity> for Times {
    type Output = u64;

    fn index(&self, activity: Activity) -> &u64 {
        &self.0[activity as usize]
    }
}

/// The selected time in every activity, whichever the filters show.
pub struct WallTime {
    /// Of all threads.
    pub all: Times,
    /// By row.
    pub threads: Vec<Times>,
}

impl WallTime {
    /// Adds up a selection.
    pub fn of(selection: &Selection) -> Self {
        let slots = selection.snapshot.tables.threads.len() * ACTIVITIES;
        let sums = selection.sum_by(slots, |sample| {
            (
                sample.thread.index() * ACTIVITIES + Activity::of(sample) as usize,
                selection.is_in_timeline(sample),
            )
        });
        let threads = Vec::from_iter(
            sums.as_chunks::<ACTIVITIES>().0.iter().map(|sums| Times(sums.map(|sum| sum.weight))),
        );
        Self {
            all: Times(std::array::from_fn(|activity| threads.iter().map(|times| times.0[activity]).sum())),
            threads,
        }
    }
}

/// Each thread that waited, the thread that woke it, and the time of those waits, the longest first.
pub fn wakers(selection: &Selection) -> Vec<(ThreadId, ThreadId, u64)> {
    let mut times = rustc_hash::FxHashMap::<_, u64>::default();
    selection.for_each_sample(|sample, weight| {
        if let Some(waker) = sample.waker.filter(|_| selection.shows(Activity::of(sample))) {
            *times.entry((sample.thread, waker)).or_default() += weight;
        }
    });
    let mut wakers = Vec::from_iter(times.into_iter().map(|((waiter, waker), time)| (waiter, waker, time)));
    wakers.sort_by_key(|&(waiter, waker, time)| (std::cmp::Reverse(time), waiter, waker));
    wakers
}

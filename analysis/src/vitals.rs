//! A few figures on the heap and the thread pool.

use clrscope_snapshot::{Event, EventKind, names};
use serde::Serialize;

use crate::selection::Selection;

const LONG_QUEUE: u64 = 10;

/// Each is `None` if it was not recorded. The counters come once a second.
#[derive(Debug, Serialize)]
pub struct Vitals {
    /// Bytes a second.
    pub allocation_rate: Option<u64>,
    /// After the last collection.
    pub heap_bytes: Option<u64>,
    /// The fewest and the most threads in the pool.
    pub pool_threads: Option<[u64; 2]>,
    /// The most work items that waited for one.
    pub longest_queue: Option<u64>,
    /// How often the pool grew because its threads were stuck.
    pub starvations: Option<usize>,
}

impl Vitals {
    /// Of the selected time and processes.
    pub fn of(selection: &Selection) -> Self {
        let tables = &selection.snapshot.tables;
        let named = |kind, name: &'static str| {
            selection.events(kind).filter(move |event| tables.text(event.name) == name)
        };
        let amount = |event: &Event| event.amount;
        // Other changes give only the size that the pool may grow to.
        let sizes = || {
            named(EventKind::Counter, names::POOL_THREADS)
                .chain(named(EventKind::PoolChange, names::STARVATION))
                .map(amount)
        };
        let (bytes, ns) = named(EventKind::Counter, names::ALLOCATED)
            .fold((0, 0), |sums, event| (sums.0 + event.amount, sums.1 + event.duration_ns));
        let last_collection = selection.events(EventKind::Gc).filter(|event| !event.sizes.is_empty()).last();
        let longest_queue = named(EventKind::Counter, names::POOL_QUEUE).map(amount).max();
        // The pool makes up for each blocked task at once, and that is starvation only if work was left waiting.
        let [starved, blocked] =
            [names::STARVATION, names::BLOCKING].map(|name| named(EventKind::PoolChange, name).count());
        let stuck = starved + if longest_queue >= Some(LONG_QUEUE) { blocked } else { 0 };
        Self {
            allocation_rate: (ns > 0).then(|| (bytes as f64 * 1e9 / ns as f64) as u64),
            heap_bytes: last_collection.map(|event| event.sizes.iter().copied().fold(0, u64::saturating_add)),
            pool_threads: sizes().min().zip(sizes().max()).map(Into::into),
            longest_queue,
            starvations: crate::measure::require(clrscope_snapshot::EventGroup::ThreadPool, tables)
                .ok()
                .map(|()| stuck),
        }
    }
}

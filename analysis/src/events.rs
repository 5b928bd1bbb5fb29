//! Tables of events: each by itself, and added up by what they have in common.

use std::borrow::Cow;

use clrscope_snapshot::{Accuracy, Event, EventKind, StackId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::measure::{self, Unit};
use crate::printable;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

named! {
    /// A table of events.
    pub enum Table {
        /// Regions
        Regions = "regions",
        /// Requests
        Requests = "requests",
        /// Outgoing requests
        HttpCalls = "http-calls",
        /// SQL commands
        Sql = "sql",
        /// Activities
        Activities = "activities",
        /// Awaits
        Awaits = "awaits",
        /// Lock contention
        Locks = "locks",
        /// Exceptions
        Exceptions = "exceptions",
        /// Allocations
        Allocations = "allocations",
        /// Collections
        Gc = "gc",
        /// GC pauses
        GcPauses = "gc-pauses",
        /// File I/O
        Files = "files",
        /// Socket I/O
        Sockets = "sockets",
        /// JIT compilations
        Jit = "jit",
        /// Thread pool changes
        PoolChanges = "pool-changes",
        /// Counters
        Counters = "counters",
    }
}

impl Table {
    /// The events in it.
    pub fn kind(self) -> EventKind {
        match self {
            Self::Regions => EventKind::Region,
            Self::Requests => EventKind::Request,
            Self::HttpCalls => EventKind::HttpCall,
            Self::Sql => EventKind::Sql,
            Self::Activities => EventKind::Activity,
            Self::Awaits => EventKind::Await,
            Self::Locks => EventKind::Lock,
            Self::Exceptions => EventKind::Exception,
            Self::Allocations => EventKind::Allocation,
            Self::Gc => EventKind::Gc,
            Self::GcPauses => EventKind::GcPause,
            Self::Files => EventKind::File,
            Self::Sockets => EventKind::Socket,
            Self::Jit => EventKind::Jit,
            Self::PoolChanges => EventKind::PoolChange,
            Self::Counters => EventKind::Counter,
        }
    }

    /// Whether its events move or make bytes.
    pub fn has_bytes(self) -> bool {
        matches!(self, Self::Allocations | Self::Files | Self::Sockets | Self::Jit)
    }

    /// Whether its events take time.
    pub fn has_duration(self) -> bool {
        !matches!(self, Self::Allocations | Self::Exceptions | Self::PoolChanges | Self::Counters)
    }

    /// What puts the most telling events first.
    pub fn rank(self, event: &Event) -> u64 {
        match self {
            Self::Allocations => event.amount,
            _ if self.has_duration() => event.duration_ns,
            _ => 1,
        }
    }
}

/// Events that have something in common. Times are in milliseconds.
#[derive(Debug, Default, Serialize)]
pub struct Group {
    /// What they have in common: a route, type, path, peer, command or method.
    pub name: String,
    /// The filter, as the command line names it, that keeps them.
    pub filter: (&'static str, String),
    /// How many there were. For allocations, how many were sampled.
    pub count: u64,
    /// Their time.
    pub duration: f64,
    /// The 50th, 95th and 99th percentile of their times, and the longest. Summed operations count as equal.
    pub percentiles: [f64; 4],
    /// Their bytes.
    pub bytes: u64,
    /// How many had not ended.
    pub unfinished: u64,
    /// The application's method behind the most of them.
    pub method: Option<String>,
    /// The thread that held their lock for the longest.
    pub owner: Option<String>,
    #[serde(skip)]
    rank: u64,
}

/// One table, added up.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// `exact`, `estimate`, `lower-bound` or `unavailable`.
    pub accuracy: &'static str,
    /// Why it is not exact, or what its events lack.
    pub remarks: Vec<String>,
    /// All its events, or `None` if they were unavailable.
    #[serde(flatten)]
    pub total: Option<Group>,
    /// The heaviest first.
    pub groups: Vec<Group>,
}

pub(crate) fn heaviest<K: Ord + std::hash::Hash>(weights: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = FxHashMap::<K, u64>::default();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.into_iter().map(|(key, weight)| (weight, key)).max().map(|(_, key)| key)
}

impl Group {
    fn of(name: &str, events: &[&Event], table: Table, snapshot: &Snapshot) -> Self {
        let sum = |value: &dyn Fn(&Event) -> u64| events.iter().map(|event| value(event)).sum::<u64>();
        let count = sum(&|event| event.count.into());
        let mut times = Vec::from_iter(
            events.iter().map(|event| (event.duration_ns / u64::from(event.count.max(1)), event.count)),
        );
        times.sort_unstable();
        let percentile = |percent: u64| {
            let mut left = (count * percent).div_ceil(100);
            let reaches = |(_, count): &&(u64, u32)| {
                left = left.saturating_sub((*count).into());
                left == 0
            };
            times.iter().find(reaches).map_or(0.0, |(time, _)| Unit::Time.value(*time))
        };
        let method = heaviest(
            events
                .iter()
                .filter_map(|event| Some((snapshot.user_method(StackId(event.stack?))?, table.rank(event)))),
        );
        let owner = heaviest(events.iter().filter_map(|event| Some((event.owner?, event.duration_ns))));
        Self {
            name: printable(name),
            filter: match table {
                Table::Regions => ("region", format!("={name}")),
                Table::Requests => ("request", format!("={name}")),
                Table::Locks | Table::Awaits => ("method", format!("={name}")),
                _ => ("name", format!("={name}")),
            },
            count,
            duration: Unit::Time.value(sum(&|event| event.duration_ns)),
            percentiles: [50, 95, 99, 100].map(percentile),
            bytes: if table.has_bytes() { sum(&|event| event.amount) } else { 0 },
            unfinished: sum(&|event| event.unfinished.into()),
            method: method.map(|method| snapshot.methods[method].name.clone()),
            owner: owner.map(|owner| snapshot.thread_label(owner)),
            rank: sum(&|event| table.rank(event)),
        }
    }
}

/// What an event has in common with the others of its group.
pub fn group_name<'a>(event: &Event, snapshot: &'a Snapshot) -> Cow<'a, str> {
    let [name, detail] = [event.name, event.detail].map(|row| snapshot.tables.text(row));
    match event.kind() {
        EventKind::Request if !detail.is_empty() => {
            format!("{} {detail}", name.split(' ').next().unwrap_or_default()).into()
        }
        EventKind::Gc | EventKind::GcPause => format!("generation {}", event.code).into(),
        EventKind::Lock | EventKind::Await => {
            event.stack.map_or("", |stack| snapshot.caller_name(StackId(stack))).into()
        }
        _ => name.into(),
    }
}

impl Summary {
    /// `None` if its events were not asked for.
    pub fn of(table: Table, selection: &Selection) -> Option<Self> {
        let (snapshot, group) = (selection.snapshot, measure::group_of(table.kind()));
        let accuracy = measure::accuracy_of(group, &snapshot.tables)?;
        let events = Vec::from_iter(selection.events(table.kind()));
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        events.iter().for_each(|&event| by_name.entry(group_name(event, snapshot)).or_default().push(event));
        let mut groups =
            Vec::from_iter(by_name.iter().map(|(name, events)| Group::of(name, events, table, snapshot)));
        groups.sort_by(|left, right| (right.rank, &left.name).cmp(&(left.rank, &right.name)));
        Some(Self {
            accuracy: ["exact", "estimate", "lower-bound", "unavailable"][accuracy as usize],
            remarks: measure::remarks_on(group, &snapshot.tables),
            total: (accuracy != Accuracy::Unavailable)
                .then(|| Group::of(crate::Named::description(table), &events, table, snapshot)),
            groups,
        })
    }
}

/// One event, with its fields under the names that fit its kind. Times are in milliseconds.
#[derive(Debug, Serialize)]
pub struct Row<'a> {
    /// When it began.
    pub start: f64,
    /// How long it took.
    pub duration: f64,
    /// What it was about.
    pub name: String,
    /// The id of the thread that it began on.
    pub tid: u32,
    /// The number of the request that it was for, which `--request '#N'` takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<u32>,
    /// Whether it had not ended when the recording did.
    pub unfinished: bool,
    /// What its kind has besides.
    #[serde(flatten)]
    pub fields: serde_json::Map<String, serde_json::Value>,
    /// From the leaf to the root.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// Spells out an event.
    pub fn of(event: &Event, snapshot: &'a Snapshot) -> Self {
        let [name, detail, tag] =
            [event.name, event.detail, event.tag].map(|row| printable(snapshot.tables.text(row)));
        let &Event { code, amount, count, .. } = event;
        let fields = match event.kind() {
            EventKind::Gc => {
                let parts =
                    ["gen0", "gen1", "gen2", "large", "pinned"].into_iter().zip(event.sizes.iter().copied());
                let heap = serde_json::Value::from_iter(parts);
                serde_json::json!({ "generation": code, "reason": name, "type": tag, "pause": Unit::Time.value(amount), "heap": heap })
            }
            EventKind::Jit | EventKind::Allocation => serde_json::json!({ "bytes": amount }),
            EventKind::Lock => {
                serde_json::json!({ "owner": event.owner.map(|owner| snapshot.thread_label(owner)) })
            }
            EventKind::Exception if !detail.is_empty() => serde_json::json!({ "message": detail }),
            EventKind::File | EventKind::Socket => {
                serde_json::json!({ "operation": tag, "count": count, "bytes": amount })
            }
            EventKind::Request => {
                serde_json::json!({ "route": detail, "status": (code != 0).then_some(code), "trace": tag })
            }
            EventKind::HttpCall => serde_json::json!({ "status": tag, "failed": code != 0 }),
            EventKind::Sql => serde_json::json!({ "library": tag, "failed": code != 0 }),
            EventKind::Activity => serde_json::json!({ "source": detail, "trace": tag }),
            EventKind::PoolChange => serde_json::json!({ "threads": amount }),
            EventKind::Counter | EventKind::Pump => serde_json::json!({ "value": amount }),
            EventKind::GcPause | EventKind::Await | EventKind::Exception | EventKind::Region => {
                serde_json::json!({})
            }
        };
        Self {
            start: event.time_us as f64 / 1e3,
            duration: Unit::Time.value(event.duration_ns),
            name: if event.kind() == EventKind::Request {
                name
            } else {
                printable(&group_name(event, snapshot))
            },
            tid: snapshot.tables.threads[event.thread as usize].tid,
            request: (event.context != 0).then_some(event.context),
            unfinished: event.unfinished,
            fields: if let serde_json::Value::Object(fields) = fields { fields } else { Default::default() },
            stack: event.stack.map(|stack| snapshot.names_in(StackId(stack))).unwrap_or_default(),
        }
    }
}

//! The events that say what a process is doing, from the runtime and from its libraries.
//!
//! Layouts: `ClrEtwAll.man`, `TplEventSource.cs`, `CounterPayload.cs` and
//! `DiagnosticSourceEventSource.cs` in dotnet/runtime.

use crate::events::{CodeEvent, RUNTIME_PROVIDER};
use crate::nettrace::Event;
use crate::wire::Cursor;

/// The provider of task events.
pub const TASK_PROVIDER: &str = "System.Threading.Tasks.TplEventSource";
/// The provider of the runtime's counters.
pub const COUNTER_PROVIDER: &str = "System.Runtime";
/// The provider that forwards `DiagnosticSource` events and `Activity` spans.
pub const BRIDGE_PROVIDER: &str = "Microsoft-Diagnostics-DiagnosticSource";

/// On average, .NET 10 samples one byte in this many.
const ALLOCATION_SAMPLE_BYTES: f64 = 102_400.0;

/// An event that the bridge forwarded.
#[derive(Debug, Default, PartialEq)]
pub struct Forwarded {
    /// The `DiagnosticListener` or `ActivitySource`.
    pub source: String,
    /// The event or operation.
    pub name: String,
    /// Whether it is the end of an `Activity`.
    pub is_span: bool,
    /// The values that its rule asked for.
    pub fields: Vec<(String, String)>,
}

impl Forwarded {
    /// The value of a field, or empty.
    pub fn field(&self, name: &str) -> &str {
        self.fields.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }
}

/// One event. Numbers such as reasons are the runtime's own.
#[derive(Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields are those of the runtime's manifest")]
pub enum TimelineEvent {
    GcStart {
        number: u32,
        generation: u32,
        reason: u32,
        is_background: bool,
    },
    GcEnd {
        number: u32,
    },
    /// Generations 0, 1 and 2, the large objects and the pinned ones, after the collection that just ended.
    HeapSizes([u64; 5]),
    SuspendBegin {
        is_for_gc: bool,
    },
    SuspendEnd,
    RestartBegin,
    RestartEnd,
    CompileStart {
        method: u64,
    },
    Code(CodeEvent),
    /// `bytes` is how much allocation it stands for.
    Allocation {
        type_name: String,
        bytes: u64,
    },
    /// The owner is a thread id, or 0.
    ContentionStart {
        owner: u64,
    },
    ContentionStop,
    Exception {
        type_name: String,
        message: String,
    },
    PoolAdjustment {
        threads: u32,
        reason: u32,
    },
    /// `interval` is in seconds, for a counter of something that adds up.
    Counter {
        name: String,
        value: f64,
        interval: f64,
    },
    /// The thread now works for this activity.
    ActivityChange([u8; 16]),
    /// An async method is about to wait for the first time. `task` is its own.
    AsyncStart {
        task: u32,
    },
    AsyncEnd {
        task: u32,
    },
    Await {
        task: u32,
        awaited: u32,
    },
    Resume {
        task: u32,
    },
    Suspend,
    Forwarded(Forwarded),
}

impl TimelineEvent {
    /// Returns `None` for any other event, and for one that is too short.
    pub fn parse(event: &Event) -> Option<Self> {
        let fields = Cursor(event.payload);
        match event.kind.provider.as_str() {
            RUNTIME_PROVIDER => {
                runtime_event(event.kind.id, fields).or_else(|| CodeEvent::parse(event).map(Self::Code))
            }
            TASK_PROVIDER => task_event(event.kind.id, fields),
            COUNTER_PROVIDER if event.kind.name == "EventCounters" => counter(fields),
            BRIDGE_PROVIDER => forwarded(&event.kind.name, fields).map(Self::Forwarded),
            _ => None,
        }
    }
}

fn runtime_event(id: u32, mut fields: Cursor) -> Option<TimelineEvent> {
    Some(match id {
        1 => TimelineEvent::GcStart {
            number: fields.u32()?,
            generation: fields.u32()?,
            reason: fields.u32()?,
            is_background: fields.u32()? == 1,
        },
        2 => TimelineEvent::GcEnd { number: fields.u32()? },
        3 => TimelineEvent::RestartEnd,
        4 => {
            let mut size = || Some((fields.u64()?, fields.u64()?).0);
            let [young, middle, old, large] = [size()?, size()?, size()?, size()?];
            TimelineEvent::HeapSizes([
                young,
                middle,
                old,
                large,
                fields.take(30).and(fields.u64()).unwrap_or(0),
            ])
        }
        7 => TimelineEvent::RestartBegin,
        8 => TimelineEvent::SuspendEnd,
        9 => TimelineEvent::SuspendBegin { is_for_gc: matches!(fields.u32()?, 1 | 6) },
        10 => {
            let (bytes, _type) = (fields.take(10).and(fields.u64())?, fields.u64()?);
            TimelineEvent::Allocation { type_name: fields.terminated_text()?, bytes }
        }
        55 => {
            TimelineEvent::PoolAdjustment { threads: fields.f64().and(fields.u32())?, reason: fields.u32()? }
        }
        80 => TimelineEvent::Exception {
            type_name: fields.terminated_text()?,
            message: fields.terminated_text()?,
        },
        81 => TimelineEvent::ContentionStart { owner: fields.take(19).and(fields.u64()).unwrap_or(0) },
        91 => TimelineEvent::ContentionStop,
        145 => TimelineEvent::CompileStart { method: fields.u64()? },
        303 => {
            let type_name = fields.take(14).and(fields.terminated_text())?;
            let size = fields.u64().and(fields.u64()).filter(|&size| size > 0)? as f64;
            let objects = -1.0 / (-size / ALLOCATION_SAMPLE_BYTES).exp_m1();
            TimelineEvent::Allocation { type_name, bytes: (size * objects) as u64 }
        }
        _ => return None,
    })
}

fn task_event(id: u32, mut fields: Cursor) -> Option<TimelineEvent> {
    const ASYNCHRONOUS: u32 = 2;
    const EXECUTION: u32 = 2;
    Some(match id {
        10 => {
            let (awaited, behaviour) = (fields.take(8).and(fields.u32())?, fields.u32()?);
            TimelineEvent::Await { task: fields.u32().filter(|_| behaviour == ASYNCHRONOUS)?, awaited }
        }
        14 => {
            let (task, name) = (fields.u32()?, fields.terminated_text()?);
            name.starts_with("Async: ").then_some(TimelineEvent::AsyncStart { task })?
        }
        15 => TimelineEvent::AsyncEnd { task: fields.u32()? },
        17 => {
            let task = fields.u32()?;
            (fields.u32()? == EXECUTION).then_some(TimelineEvent::Resume { task })?
        }
        18 => (fields.u32()? == EXECUTION).then_some(TimelineEvent::Suspend)?,
        25 => TimelineEvent::ActivityChange(fields.guid()?),
        _ => return None,
    })
}

fn counter(mut fields: Cursor) -> Option<TimelineEvent> {
    let (name, _display_name) = (fields.terminated_text()?, fields.terminated_text()?);
    let (value, interval) = match name.as_str() {
        "threadpool-thread-count" | "threadpool-queue-length" => (fields.f64()?, 0.0),
        "alloc-rate" => (fields.terminated_text().and(fields.f64())?, f32::from_bits(fields.u32()?).into()),
        _ => return None,
    };
    Some(TimelineEvent::Counter { name, value, interval })
}

/// The bridge describes its events as it sends them, so their numbers vary.
fn forwarded(carrier: &str, mut fields: Cursor) -> Option<Forwarded> {
    matches!(carrier, "Event" | "Activity1Start" | "Activity1Stop" | "ActivityStop").then_some(())?;
    let (source, name) = (fields.terminated_text()?, fields.terminated_text()?);
    let pairs = (0..fields.u16()?).map(|_| Some((fields.terminated_text()?, fields.terminated_text()?)));
    Some(Forwarded {
        source,
        name,
        is_span: carrier == "ActivityStop",
        fields: pairs.collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::put_terminated_text;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn forwarded_fields_come_back_and_a_cut_event_is_refused(
            fields in prop::collection::vec(("\\PC{0,8}", "\\PC{0,8}"), 0..5),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut payload = Vec::new();
            ["Source", "Name"].iter().for_each(|text| put_terminated_text(&mut payload, text));
            payload.extend((fields.len() as u16).to_le_bytes());
            fields.iter().flat_map(|(key, value)| [key, value]).for_each(|text| put_terminated_text(&mut payload, text));
            prop_assert_eq!(forwarded("Event", Cursor(&payload)).unwrap().fields, fields);
            prop_assert_eq!(forwarded("Event", Cursor(&payload[..cut.index(payload.len())])), None);
        }

        /// An object is sampled if any of its bytes is, so its weight must undo that chance.
        #[test]
        fn a_sampled_allocation_weighs_its_size_on_average(size in 24..100_000_000u64) {
            let payload = [&[0; 24][..], &size.to_le_bytes()].concat();
            let Some(TimelineEvent::Allocation { bytes, .. }) = runtime_event(303, Cursor(&payload)) else { panic!() };
            let chance = 1.0 - (1.0 - 1.0 / ALLOCATION_SAMPLE_BYTES).powf(size as f64);
            prop_assert!((bytes as f64 * chance / size as f64 - 1.0).abs() < 1e-4);
        }
    }
}

//! Which EventPipe sessions a timeline opens. Each sort of event has its own, so that it can be shed,
//! and pays for stacks, by itself.

use clrscope_snapshot::EventGroup::{self, *};
use diagnostics_ipc::client::Provider;
use diagnostics_ipc::events::{JIT_KEYWORD, RUNTIME_PROVIDER, VERBOSE};
use diagnostics_ipc::timeline_events::{BRIDGE_PROVIDER, COUNTER_PROVIDER, TASK_PROVIDER};

use super::{TimelineOptions, calls, requests};

const ERROR: u32 = 2;
const INFORMATIONAL: u32 = 4;
/// Events a second that a session may keep up: one that is on by default, and one that was asked for.
const DEFAULT_RATE: f64 = 20_000.0;
const REQUESTED_RATE: f64 = 500_000.0;

#[derive(Clone)]
pub struct Subscription {
    /// The groups that are incomplete without it.
    pub groups: Vec<EventGroup>,
    provider: Provider<'static>,
    pub arguments: String,
    pub with_stacks: bool,
}

impl Subscription {
    pub fn provider(&self) -> Provider<'_> {
        Provider { arguments: &self.arguments, ..self.provider }
    }

    pub fn is_counters(&self) -> bool {
        self.groups == [Counters]
    }

    pub fn max_rate(&self) -> f64 {
        if self.groups.iter().all(|group| group.is_default()) { DEFAULT_RATE } else { REQUESTED_RATE }
    }
}

/// Takes the runtime's major version.
pub fn plan(options: &TimelineOptions, major: u32) -> Vec<Subscription> {
    let provider =
        |name, keywords, level, only_events| Provider { only_events, ..Provider::new(name, keywords, level) };
    let runtime = |keywords, level, only_events| provider(RUNTIME_PROVIDER, keywords, level, only_events);
    let allocations = match major {
        10.. => runtime(0x800_0000_0000, INFORMATIONAL, &[303]),
        _ => runtime(0x1, VERBOSE, &[10]),
    };
    // Says which task a thread runs and, for requests, each change of its activity id.
    let flow_keywords = if options.has(Http) { 0x20 | 0x80 | 0x4_0000 } else { 0x20 };
    let wanted: [(&[EventGroup], _, _); 10] = [
        (&[Exceptions], runtime(0x8000, ERROR, &[80]), true),
        (&[Gc], runtime(0x1, INFORMATIONAL, &[1, 2, 3, 4, 7, 8, 9]), false),
        (&[Locks], runtime(0x4000, INFORMATIONAL, &[81, 91]), true),
        (&[Jit], runtime(JIT_KEYWORD, VERBOSE, &[143, 145]), false),
        (&[ThreadPool], runtime(0x1_0000, INFORMATIONAL, &[55]), false),
        (&[Allocations], allocations, true),
        (&[Http, Async], provider(TASK_PROVIDER, flow_keywords, INFORMATIONAL, &[17, 18, 25]), false),
        (&[Async], provider(TASK_PROVIDER, 0x1 | 0x8, INFORMATIONAL, &[10, 14, 15]), true),
        (
            &[Http, Sql, Activities],
            provider(BRIDGE_PROVIDER, 0x2 | 0x800, INFORMATIONAL, &[]),
            options.has(Sql),
        ),
        // Last, since a runtime that is starting takes long over it, and it covers all time anyway.
        (&[Counters], provider(COUNTER_PROVIDER, 0, INFORMATIONAL, &[]), false),
    ];
    let subscribe = |(groups, provider, with_stacks): (&[EventGroup], Provider<'static>, bool)| {
        let groups = Vec::from_iter(groups.iter().copied().filter(|&group| options.has(group)));
        let arguments = match provider.name {
            COUNTER_PROVIDER => "EventCounterIntervalSec=1".to_owned(),
            BRIDGE_PROVIDER => {
                let rules = [requests::rules(options), calls::rules(options)].concat();
                format!("FilterAndPayloadSpecs=\"{}\"", rules.join("\n"))
            }
            _ => String::new(),
        };
        (!groups.is_empty()).then_some(Subscription { groups, provider, arguments, with_stacks })
    };
    wanted.into_iter().filter_map(subscribe).collect()
}

//! A request for OTLP's profiles signal: `profiles/v1development/profiles.proto` in
//! open-telemetry/opentelemetry-proto. Row 0 of each table in its dictionary is empty.

use prost::Message;

use super::numbered::Numbered;
use super::services::services;
use crate::snapshot::Snapshot;
use crate::tree::CallTree;

#[derive(Message)]
struct Request(
    #[prost(message, repeated, tag = 1)] Vec<ResourceProfiles>,
    #[prost(message, required, tag = 2)] Dictionary,
);

#[derive(Message)]
struct Dictionary {
    #[prost(message, repeated, tag = 1)]
    mappings: Vec<()>,
    #[prost(message, repeated, tag = 2)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 3)]
    functions: Vec<Index>,
    #[prost(message, repeated, tag = 4)]
    links: Vec<Link>,
    #[prost(string, repeated, tag = 5)]
    strings: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    attributes: Vec<()>,
    #[prost(message, repeated, tag = 7)]
    stacks: Vec<Stack>,
}

/// The first field of a `Function` or a `Line`.
#[derive(Message)]
struct Index(#[prost(uint32, tag = 1)] u32);

#[derive(Message)]
struct Location(#[prost(message, repeated, tag = 3)] Vec<Index>);

/// A trace id and a span id.
#[derive(Message)]
struct Link(#[prost(bytes = "vec", tag = 1)] Vec<u8>, #[prost(bytes = "vec", tag = 2)] Vec<u8>);

/// Locations, leaf first.
#[derive(Message)]
struct Stack(#[prost(uint32, repeated, tag = 1)] Vec<u32>);

#[derive(Message)]
struct ResourceProfiles(
    #[prost(message, required, tag = 1)] Resource,
    #[prost(message, required, tag = 2)] ScopeProfiles,
);

#[derive(Message)]
struct Resource(#[prost(message, repeated, tag = 1)] Vec<Attribute>);

#[derive(Message)]
struct Attribute(#[prost(string, tag = 1)] String, #[prost(message, required, tag = 2)] Text);

/// An `AnyValue` that is a string, or the name of an `InstrumentationScope`.
#[derive(Message)]
struct Text(#[prost(string, tag = 1)] String);

#[derive(Message)]
struct ScopeProfiles(#[prost(message, required, tag = 1)] Text, #[prost(message, required, tag = 2)] Profile);

#[derive(Message)]
struct Profile {
    #[prost(message, required, tag = 1)]
    sample_type: ValueType,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(fixed64, tag = 3)]
    time_unix_nano: u64,
    #[prost(uint64, tag = 4)]
    duration_nano: u64,
    #[prost(message, required, tag = 5)]
    period_type: ValueType,
    #[prost(uint64, tag = 6)]
    period: u64,
}

/// The strings of a type and a unit.
#[derive(Message)]
struct ValueType(#[prost(uint32, tag = 1)] u32, #[prost(uint32, tag = 2)] u32);

/// A stack and its values.
#[derive(Message)]
struct Sample(#[prost(uint32, tag = 1)] u32, #[prost(uint64, repeated, tag = 4)] Vec<u64>);

/// Counts of samples with a period are what OpenTelemetry's own profiler sends, so servers know them as CPU time.
const TYPES: [&str; 5] = ["", "samples", "count", "cpu", "nanoseconds"];

fn table<T: Default>(rows: impl IntoIterator<Item = T>) -> Vec<T> {
    [T::default()].into_iter().chain(rows).collect()
}

/// The body of a request with each service's CPU time, or `None` if there was none.
pub fn otlp_request(snapshot: &Snapshot, extra_labels: &[(String, String)]) -> Option<Vec<u8>> {
    let (tables, mut methods, mut stacks) = (&snapshot.tables, Numbered::default(), Numbered::default());
    let period = tables.info.period_ns();
    let resources = Vec::from_iter(services(snapshot, 1, extra_labels).map(|(labels, profile)| {
        let mut samples = Vec::new();
        CallTree::new(&profile).for_each_path(|path, weight| {
            let stack =
                stacks.number(Vec::from_iter(path.iter().rev().map(|&method| methods.number(method))));
            samples.push(Sample(stack, vec![(weight + period / 2) / period]));
        });
        let profile = Profile {
            sample_type: ValueType(1, 2),
            period_type: ValueType(3, 4),
            period,
            samples,
            time_unix_nano: tables.info.start_unix_us.saturating_mul(1000),
            duration_nano: tables.duration_us.saturating_mul(1000),
        };
        let attributes =
            labels.into_iter().map(|(name, value)| Attribute(name.to_owned(), Text(value.to_owned())));
        ResourceProfiles(Resource(attributes.collect()), ScopeProfiles(Text("clrscope".to_owned()), profile))
    }));
    let (numbers, names) =
        (1..=methods.rows.len() as u32, methods.rows.iter().map(|&method| &*snapshot.methods[method].name));
    let dictionary = Dictionary {
        mappings: vec![()],
        locations: table(numbers.clone().map(|number| Location(vec![Index(number)]))),
        functions: table(numbers.map(|number| Index(TYPES.len() as u32 - 1 + number))),
        links: vec![Link(vec![0; 16], vec![0; 8])],
        strings: TYPES.into_iter().chain(names).map(String::from).collect(),
        attributes: vec![()],
        stacks: table(stacks.rows.into_iter().map(Stack)),
    };
    (!resources.is_empty()).then(|| Request(resources, dictionary).encode_to_vec())
}

//! pprof's format: `proto/profile.proto` in google/pprof, compressed with gzip.

use std::io::{self, Write};

use prost::Message;

use super::numbered::Numbered;
use crate::measure::{Measure, Unit};
use crate::named::Named;
use crate::profile::Profile;
use crate::tree::CallTree;

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    /// Each is an id and a name.
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    period_type: Option<Pair>,
    #[prost(uint64, tag = 12)]
    period: u64,
}

/// A `ValueType`, or the first two fields of a `Function` or a `Line`.
#[derive(Message)]
struct Pair(#[prost(uint64, tag = 1)] u64, #[prost(uint64, tag = 2)] u64);

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Pair>,
}

/// Writes a sample for each call path.
pub fn write_pprof(profile: &Profile, output: impl Write) -> io::Result<()> {
    let (tables, mut methods) = (&profile.snapshot.tables, Numbered::default());
    let unit = if profile.unit == Unit::Time { "nanoseconds" } else { profile.unit.name() };
    let mut samples = Vec::new();
    CallTree::new(profile).for_each_path(|path, weight| {
        samples.push(Sample {
            locations: path.iter().rev().map(|&method| methods.number(method).into()).collect(),
            values: vec![weight],
        });
    });
    // Ids count from 1, as do the strings after the empty one, so a method has one number for all three.
    let (ids, names) = (
        1..=methods.rows.len() as u64,
        methods.rows.iter().map(|&method| &*profile.snapshot.methods[method].name),
    );
    let measure = || Pair(ids.end() + 1, ids.end() + 2);
    let is_periodic = profile.measure == Measure::Cpu && profile.unit == Unit::Time;
    let file = File {
        sample_types: vec![measure()],
        period_type: is_periodic.then(measure),
        period: if is_periodic { tables.info.period_ns() } else { 0 },
        samples,
        locations: ids.clone().map(|id| Location { id, lines: vec![Pair(id, 0)] }).collect(),
        functions: ids.clone().map(|id| Pair(id, id)).collect(),
        strings: [""]
            .into_iter()
            .chain(names)
            .chain([profile.measure.name(), unit])
            .map(String::from)
            .collect(),
        time_nanos: tables.info.start_unix_us.saturating_mul(1000),
        duration_nanos: tables.duration_us.saturating_mul(1000),
    };
    let mut output = flate2::write::GzEncoder::new(output, flate2::Compression::fast());
    output.write_all(&file.encode_to_vec())?;
    output.finish().map(drop)
}

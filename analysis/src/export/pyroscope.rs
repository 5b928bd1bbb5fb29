//! A request for Grafana Pyroscope's push API: `api/push/v1/push.proto` in grafana/pyroscope.

use prost::Message;

use super::services::services;
use super::write_pprof;
use crate::snapshot::Snapshot;

#[derive(Message)]
struct Request(#[prost(message, repeated, tag = 1)] Vec<Series>);

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = 2)]
    profiles: Vec<Pprof>,
}

#[derive(Message)]
struct Label(#[prost(string, tag = 1)] String, #[prost(string, tag = 2)] String);

#[derive(Message)]
struct Pprof(#[prost(bytes = "vec", tag = 1)] Vec<u8>);

/// The body of a request with each service's CPU time, or `None` if there was none.
pub fn pyroscope_request(snapshot: &Snapshot, extra_labels: &[(String, String)]) -> Option<Vec<u8>> {
    let series = services(snapshot, 0, extra_labels).filter_map(|(mut labels, profile)| {
        let mut pprof = Vec::new();
        write_pprof(&profile, &mut pprof).ok()?;
        labels.insert("__name__", "process_cpu");
        let labels = labels.into_iter().map(|(name, value)| Label(name.replace('.', "_"), value.to_owned()));
        Some(Series { labels: labels.collect(), profiles: vec![Pprof(pprof)] })
    });
    Some(Request(series.collect()).encode_to_vec()).filter(|body| !body.is_empty())
}

//! A host's snapshot as a CPU profile for each service, which is what profiling servers take.

use std::collections::BTreeMap;

use crate::filter::Filters;
use crate::measure::Measure;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

/// Each label's name in Pyroscope and in OpenTelemetry.
pub const LABELS: [[&str; 2]; 7] = [
    ["service_name", "service.name"],
    ["hostname", "host.name"],
    ["container_id", "container.id"],
    ["namespace", "k8s.namespace.name"],
    ["pod", "k8s.pod.name"],
    ["pod_uid", "k8s.pod.uid"],
    ["systemd_unit", "systemd.unit"],
];

/// The names and values of labels, by name.
pub type Labels<'a> = BTreeMap<&'a str, &'a str>;

/// The processes that have the same labels are one service. `dialect` is a column of [`LABELS`], and
/// the user's `extra` labels replace ours.
pub fn services<'a>(
    snapshot: &'a Snapshot,
    dialect: usize,
    extra: &'a [(String, String)],
) -> impl Iterator<Item = (Labels<'a>, Profile<'a>)> {
    let (tables, mut threads) = (&snapshot.tables, BTreeMap::<Labels, Vec<bool>>::new());
    for (row, thread) in tables.threads.iter().enumerate() {
        let process = &tables.processes[thread.process as usize];
        let (namespace, pod) = process.pod_name.split_once('/').unwrap_or_default();
        let values = [
            &process.name,
            &tables.info.host,
            &process.container,
            namespace,
            pod,
            &process.pod_uid,
            &process.unit,
        ];
        let own =
            LABELS.iter().map(|names| names[dialect]).zip(values).filter(|(_, value)| !value.is_empty());
        let labels = own.chain(extra.iter().map(|(name, value)| (&**name, &**value))).collect();
        threads.entry(labels).or_insert_with(|| vec![false; tables.threads.len()])[row] = true;
    }
    threads.into_iter().filter_map(|(labels, threads)| {
        let mut selection = Selection::new(snapshot, &Filters::default()).ok()?;
        selection.threads = threads;
        Some((labels, Profile::new(&selection, Measure::Cpu)))
            .filter(|(_, profile)| !profile.stacks.is_empty())
    })
}

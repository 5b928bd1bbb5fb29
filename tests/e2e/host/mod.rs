//! Whole hosts and the agent. Each test records only a cgroup or a pid namespace of its own.

mod agent;
mod containers;
mod hostile;
mod processes;
mod push;
mod triggers;

use std::process::Command;
use std::time::Duration;

use clrscope_testkit::agent::{Agent, eventually};
use clrscope_testkit::recorder::{Recorder, stdout};
use clrscope_testkit::sandbox::{Sandbox, push};
use clrscope_testkit::{run, wrapped};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::*;

const POD_UID: &str = "2c48913c-b29f-11e7-9350-020968147796";
const SAVED: &str = r#"clrscope_snapshots_total{outcome="saved"}"#;

fn container_id(digit: char) -> String {
    digit.to_string().repeat(64)
}

/// The cgroup that containerd gives a container of a pod, under systemd.
fn in_pod(digit: char) -> String {
    format!(
        "kubepods.slice/kubepods-pod{}.slice/cri-containerd-{}.scope",
        POD_UID.replace('-', "_"),
        container_id(digit)
    )
}

fn as_user(config: &mut Value, id: u32) {
    config["process"]["user"] = json!({ "uid": id, "gid": id });
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A field of each process in a report, sorted.
fn of_processes(report: &Value, field: &str) -> Vec<String> {
    let text = |process: &Value| process[field].as_str().map_or(process[field].to_string(), String::from);
    let mut values = Vec::from_iter(report["processes"].as_array().unwrap().iter().map(text));
    values.sort();
    values
}

/// The share of a part of a snapshot that holds an unknown frame, in percent.
fn unknown(snapshot: &Snapshot, filters: &[&str]) -> f64 {
    number(&snapshot.json(filters)["quality"]["unknown_frame_percent"])
}

/// A place for an agent's folder.
fn archive() -> Snapshot {
    let mut archive = Snapshot::new(CLRSCOPE);
    archive.name = "profiles".into();
    archive
}

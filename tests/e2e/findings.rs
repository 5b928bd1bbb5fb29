//! Each finding appears for a target that has its cause, and not for one that is healthy.

use std::path::PathBuf;
use std::time::Duration;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs;
use serde_json::Value;

use crate::*;

fn kinds(snapshot: &Snapshot) -> Vec<String> {
    let report = snapshot.json(&[]);
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap().to_owned())
        .collect()
}

/// Also checks that its filters lead to a view that has something to show.
#[track_caller]
fn expect(snapshot: &Snapshot, kind: &str, method: &str) -> Value {
    let findings = snapshot.json(&[])["findings"].clone();
    let finding = findings
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {findings:#}"));
    assert!(
        finding["method"].as_str().unwrap().starts_with(method) && number(&finding["cost"]) > 0.0,
        "{finding:#}"
    );
    let flags = finding["filters"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| format!("--{}={}", pair[0].as_str().unwrap(), pair[1].as_str().unwrap()));
    let flags = Vec::from_iter(flags.chain((finding["view"] == "sql").then(|| "--measure=sql".to_owned())));
    assert!(
        number(&snapshot.json(&Vec::from_iter(flags.iter().map(String::as_str)))["total"]) > 0.0,
        "{finding:#}"
    );
    finding.clone()
}

fn step(name: &str, options: &[&str]) -> Snapshot {
    let mut target = Target::start(&mut programs::timeline(10));
    let recorder = CLRSCOPE.attach(target.pid(), &[&["--mode", "timeline"], options].concat());
    target.step(name);
    recorder.interrupt()
}

#[test]
fn the_orders_api_s_planted_causes_are_found_and_its_fixes_are_clean() {
    let (slow, fixed) = &*ORDERS;
    assert!(
        expect(slow, "n-plus-one", "Orders.Shop.GetOrder")["evidence"]
            .as_str()
            .unwrap()
            .contains("about 25 of these")
    );
    assert!(
        expect(slow, "contended-lock", "Orders.Shop.Checkout")["evidence"]
            .as_str()
            .unwrap()
            .contains("(sleep)")
    );
    expect(slow, "sync-over-async", "Orders.Shop.ExchangeRate");
    assert_eq!(kinds(fixed), [""; 0]);

    let markdown = fixed.output(&[
        "report",
        "--markdown",
        "--measure",
        "wall",
        "--baseline",
        slow.path().to_str().unwrap(),
    ]);
    assert!(
        markdown.contains("| `POST /checkout` |")
            && markdown.split_once("Before and after").unwrap().1.contains("`Orders.Shop.ExchangeRate`"),
        "{markdown}"
    );
    assert!(slow.output(&["report", "--markdown"]).contains("- **N+1 queries**"));
}

#[test]
fn starvation_storms_and_freezes_are_found() {
    expect(&step("starve", &[]), "starvation", "Runtime.StarvePool");
    expect(&step("exceptions", &[]), "exception-storm", "Runtime.Parse");
    expect(&step("freeze", &[]), "ui-freeze", "Waits.OnSave");
    assert_eq!(kinds(&step("ping-pong", &[])), [""; 0]);
}

#[test]
fn gc_pressure_names_who_allocates_with_or_without_allocation_events() {
    for options in [&[][..], &["--events", "+allocations"]] {
        expect(&step("churn", options), "gc-pressure", "Runtime.Churn");
    }
}

#[test]
fn a_debug_build_is_told_from_a_release_build() {
    let folder = tempfile::tempdir().unwrap();
    let mut debug = Part::Runtime(10).get().unwrap().exec(&programs::debug_scenarios(folder.path()));
    expect(&CLRSCOPE.record(&Target::start(debug.arg("split")), 600, &[]), "debug-build", "Split.");
    assert_eq!(kinds(&record(10, "split", 600)), [""; 0]);
}

/// A cgroup of our own with a fifth of a CPU.
struct Limit(PathBuf);

impl Limit {
    fn around(pid: u32) -> Self {
        let is_v1 = std::path::Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
        let (folder, file) = if is_v1 { ("cpu/", "cpu.cfs_quota_us") } else { ("", "cpu.max") };
        let limit = Self(format!("/sys/fs/cgroup/{folder}clrscope-test-{pid}").into());
        std::fs::create_dir(&limit.0).unwrap();
        std::fs::write(limit.0.join(file), "20000").unwrap();
        std::fs::write(limit.0.join("cgroup.procs"), pid.to_string()).unwrap();
        limit
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cpu_limit_shows_as_ready_time_and_as_throttling() {
    let target = Target::start(&mut scenario(10, "split"));
    let _limit = Limit::around(target.pid());
    let recorder = CLRSCOPE.attach(target.pid(), &["--mode", "timeline"]);
    target.wait_for_cpu(Duration::from_millis(500));
    let snapshot = recorder.interrupt();
    drop(target);
    expect(&snapshot, "cpu-throttling", "Split.Sixty");
    let duration_us = number(&snapshot.json(&[])["duration"]) * 1e3;
    assert!(snapshot.stacks(&["--state", "ready"]).time("Split.Round") > 0.7 * duration_us);
}

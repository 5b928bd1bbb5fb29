//! Timeline mode. Times are compared with what the target itself measured, so a busy machine changes both.

mod io;
mod requests;
mod runtime;
mod threads;

use clrscope_testkit::dotnet::TIMELINE_RUNTIMES;
use clrscope_testkit::programs;
use serde_json::Value;

use crate::*;

fn on_each_runtime(test: impl Fn(u32)) {
    for major in TIMELINE_RUNTIMES {
        println!("On .NET {major}");
        test(major);
    }
}

/// Records one step of a target, and returns the snapshot with what the target measured.
pub fn record_on(clrscope: Clrscope, target: &mut Target, step: &str, options: &[&str]) -> (Snapshot, Value) {
    let recorder = clrscope.attach(target.pid(), &[&["--mode", "timeline"], options].concat());
    let facts = target.step(step);
    (recorder.interrupt(), facts)
}

fn record(major: u32, step: &str, options: &[&str]) -> (Snapshot, Value) {
    record_on(CLRSCOPE, &mut Target::start(&mut programs::timeline(major)), step, &[EBPF, options].concat())
}

fn list(snapshot: &Snapshot, table: &str, filters: &[&str]) -> Vec<Value> {
    snapshot.json(&[&["--list", table], filters].concat())["list"].as_array().unwrap().clone()
}

pub fn table(snapshot: &Snapshot, table: &str) -> Value {
    snapshot.json(&[])["timeline"]["events"][table].clone()
}

#[track_caller]
pub fn named<'a>(rows: &'a Value, name: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row["name"].as_str().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {rows:#}"))
}

#[track_caller]
pub fn assert_within(percent: f64, value: f64, expected: f64) {
    assert!(
        (value / expected - 1.0).abs() * 100.0 <= percent,
        "{value} is not within {percent}% of {expected}"
    );
}

fn holds_text(snapshot: &Snapshot, text: &str) -> bool {
    let mut reader = clrscope_snapshot::Reader::new(std::fs::File::open(snapshot.path()).unwrap()).unwrap();
    while reader.next_records().unwrap().is_some() {}
    format!("{:?}", reader.finish().0).contains(text)
}

//! Recordings that people and scripts control.

pub mod api;
mod configurations;
mod dottrace;
mod gate;
mod keys;

use std::path::Path;
use std::process::{Command, Output};

use clrscope_testkit::programs::{CONTROLLED, controlled};
use clrscope_testkit::recorder::stdout;
use serde_json::Value;

use crate::*;

fn files_in(folder: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

fn total(report: &Value, name: &str) -> f64 {
    report["methods"]
        .as_array()
        .unwrap()
        .iter()
        .find(|method| method["name"] == name)
        .map_or(0.0, |method| number(&method["total"]))
}

/// Panics unless a snapshot is whole, and has these milliseconds in the steps `first`, `second` and `third`.
#[track_caller]
fn assert_holds(snapshot: &Snapshot, filters: &[&str], expected: [f64; 3]) -> Value {
    let report = snapshot.json(filters);
    let found = ["Jobs.First", "Jobs.Second", "Jobs.Third"].map(|name| total(&report, name));
    // Tracing measures wall time, which a busy machine stretches.
    let most = if report["measure"] == "wall" { 2.0 } else { 1.2 };
    let fits = |(found, expected): (&f64, f64)| (0.8 * expected..=most * expected).contains(found);
    assert!(
        found.iter().zip(expected).all(fits),
        "{found:?} in place of {expected:?}\n{}",
        snapshot.output(&["report"])
    );
    assert_eq!(report["quality"]["complete"], true);
    report
}

#[track_caller]
fn assert_file_holds(path: impl AsRef<Path>, expected: [f64; 3]) -> Value {
    assert_holds(&Snapshot::copy_of(CLRSCOPE, path), &[], expected)
}

#[track_caller]
fn assert_fails(output: Output, code: i32, message: &str) {
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && text.contains(message),
        "{}, with no {message:?} in: {text}",
        output.status
    );
}

/// `clrscope ARGUMENTS` in a folder, where `dotnet` is on the path.
fn clrscope_in(folder: &Path, arguments: &[&str]) -> Command {
    let (dotnet, mut command) = (controlled(10, ""), CLRSCOPE.command(arguments));
    let path = format!(
        "{}:{}",
        Path::new(dotnet.get_program()).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    command
        .current_dir(folder)
        .env("PATH", path)
        .envs(dotnet.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

#[test]
fn the_home_page_records_a_process_and_a_configuration_in_a_browser() {
    let (target, folder) = (Target::start(&mut scenario(10, "split")), tempfile::tempdir().unwrap());
    let dotnet = controlled(10, "").get_program().to_owned();
    let text = format!(
        "[\"<b>job\"]\nprogram = {dotnet:?}\narguments = [{:?}, \"minute\"]\nmode = \"tracing\"\n",
        *CONTROLLED
    );
    std::fs::write(folder.path().join("clrscope.toml"), text).unwrap();
    crate::viewer::run_in_node(
        "home.check.js",
        &[("HOME_FOLDER", &folder.path()), ("PID", &target.pid().to_string())],
    );
}

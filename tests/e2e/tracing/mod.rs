//! Tracing and line-by-line modes.

mod attach;
pub mod behaviour;
pub mod chaining;

use std::process::Command;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::{self, calls};
use clrscope_testkit::recorder::stdout;
use serde_json::Value;

use crate::*;

pub const TRACING: &[&str] = &["--mode", "tracing"];
pub const LINES: &[&str] = &["--mode", "line-by-line"];

#[track_caller]
pub fn assert_calls(report: &Value, expected: &[(&str, u64)]) {
    for &(name, calls) in expected {
        assert_eq!(method(report, name)["calls"], calls, "{name}");
    }
}

/// Why a method is not counted in full, or nothing.
pub fn reason(report: &Value, name: &str) -> String {
    let rows = report["untraced"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"].as_str().unwrap().starts_with(name));
    rows.map(|row| row["reason"].as_str().unwrap()).collect()
}

fn has_method(report: &Value, name: &str) -> bool {
    report["methods"].as_array().unwrap().iter().any(|method| method["name"] == name)
}

/// The calls that end in these frames.
fn calls_by(paths: &Stacks, frames: &str) -> f64 {
    paths.0.iter().filter(|(path, _)| path.ends_with(&format!(";{frames};"))).map(|(_, calls)| calls).sum()
}

/// Checks a recording of the step `counts`.
#[track_caller]
pub fn check_counts(snapshot: &Snapshot) {
    let report = snapshot.json(&[]);
    assert_eq!(report["measure"], "wall");
    assert_calls(
        &report,
        &[
            ("Counts.Fibonacci", 21_891),
            ("Counts.Inlinable", 3_000_150),
            ("Counts.Fall", 140),
            ("Counts.Same<T>", 4),
            ("Counts.Box<T>..ctor", 3),
            ("Counts.Numbers", 3),
            ("Counts.Later", 4),
            ("Counts.Resumed", 20),
        ],
    );
    let paths = snapshot.stacks(&["--measure", "calls"]);
    assert_eq!(calls_by(&paths, "Counts.All;Counts.Catch;Counts.AfterCatch"), 7.0);
    assert_eq!(calls_by(&paths, "Counts.All;Counts.Numbers;Counts.Inlinable"), 150.0);
    assert_eq!(calls_by(&paths, "Counts.All;Counts.Fibonacci;Counts.Fibonacci"), 2.0);
    for calls in [100_000, 250_000] {
        assert_calls(
            &snapshot.json(&["--thread", &format!("Worker {calls}")]),
            &[("Counts.OnThread", calls)],
        );
    }
}

#[test]
fn a_launch_counts_every_call_by_path_and_thread_in_either_mode() {
    on_each_runtime(|major| {
        for mode in [TRACING, LINES] {
            let snapshot = CLRSCOPE.unprivileged().launch(calls(major).arg("counts"), mode);
            check_counts(&snapshot);
            assert_calls(&snapshot.json(&[]), &[("Program.Main", 1), ("Counts.Box<T>..cctor", 2)]);
            assert!(!has_method(&snapshot.json(&[]), "System.Linq.Enumerable.Range"));
        }
    });
}

#[test]
fn the_scope_can_be_narrowed_and_can_take_in_precompiled_framework_code() {
    on_each_runtime(|major| {
        let scope = [
            "--include",
            "counts.*",
            "--include",
            "System.Linq",
            "--include",
            "Uri.EscapeDataString(string)",
            "--exclude",
            "Inlinable",
        ];
        let report = CLRSCOPE.launch(calls(major).arg("counts"), &[TRACING, &scope].concat()).json(&[]);
        assert_calls(
            &report,
            &[
                ("Counts.Fall", 140),
                ("System.Linq.Enumerable.Range", 11),
                ("System.Uri.EscapeDataString", 11),
            ],
        );
        assert!(!has_method(&report, "Counts.Inlinable") && !has_method(&report, "Program.Main"));
    });
    let nothing = CLRSCOPE.launch(calls(10).arg("lines"), &[TRACING, &["--include", "Nothing"]].concat());
    assert!(nothing.output(&["report"]).contains("No traced method was called"));
}

#[test]
fn the_probes_own_time_is_taken_out_of_many_tiny_calls() {
    let report = CLRSCOPE.launch(calls(10).arg("split"), TRACING).json(&[]);
    assert_calls(&report, &[("Costs.Divide", 800 * 30_002)]);
    let totals =
        ["Sixty", "Thirty", "Ten"].map(|name| number(&method(&report, &format!("Costs.{name}"))["total"]));
    for (total, expected) in totals.iter().zip([60.0, 30.0, 10.0]) {
        assert!((100.0 * total / totals.iter().sum::<f64>() - expected).abs() < 5.0, "{totals:?}");
    }
}

/// Checks a line-by-line recording of the step `lines`.
pub fn check_lines(snapshot: &Snapshot) {
    let (report, source) = (
        snapshot.json(&["--source", "Collatz"]),
        std::fs::read_to_string(programs::source("Calls/Lines.cs")).unwrap(),
    );
    let line = |mark: &str| {
        let number = 1 + source.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap();
        report["lines"].as_array().unwrap().iter().find(|row| row["line"] == number).unwrap()
    };
    assert_eq!(
        ["once", "test", "choice", "odd"].map(|mark| number(&line(mark)["hits"])),
        [1.0, 112.0, 111.0, 41.0]
    );
    assert_eq!(line("choice")["statements"][1]["hits"], 70);
    assert!(number(&line("slow")["self"]) >= 199.0 && number(&line("test")["self"]) < 50.0, "{report}");
}

#[test]
fn each_statement_has_its_hits_and_time() {
    on_each_runtime(|major| check_lines(&CLRSCOPE.launch(calls(major).arg("lines"), LINES)));
}

#[test]
fn a_missing_or_mismatched_pdb_is_named_and_calls_are_still_counted() {
    let (folder, built) = (tempfile::tempdir().unwrap(), programs::CALLS.parent().unwrap());
    for name in ["Calls.dll", "Calls.runtimeconfig.json"] {
        std::fs::copy(built.join(name), folder.path().join(name)).unwrap();
    }
    let pdb = folder.path().join("Calls.pdb");
    for fault in ["is missing", "is from another build"] {
        let snapshot = CLRSCOPE.launch(
            Part::Runtime(10).get().unwrap().exec(&folder.path().join("Calls.dll")).arg("lines"),
            LINES,
        );
        assert!(snapshot.output(&["report"]).contains(&format!("{} {fault}", pdb.display())));
        assert_calls(&snapshot.json(&[]), &[("Lines.Collatz", 1)]);
        std::fs::copy(programs::SCENARIOS.with_extension("pdb"), &pdb).unwrap();
    }
}

#[test]
fn past_the_limit_on_paths_each_method_s_calls_stay_exact() {
    let snapshot = CLRSCOPE.launch(calls(10).args(["paths", "unloadable"]), TRACING);
    let report = snapshot.json(&[]);
    assert_calls(&report, &[("Counts.Branch", (1 << 21) - 1), ("Counts.Left", (1 << 20) - 1)]);
    assert!(report["quality"]["notes"][0].as_str().unwrap().contains("over 2,000,000 call paths"));
    assert!(reason(&report, "Every method of Plugin.dll").contains("can be unloaded"));
}

#[test]
fn compare_and_the_viewer_show_calls_and_hits() {
    let [before, after] = [&["lines"][..], &["lines", "lines", "counts"]]
        .map(|steps| CLRSCOPE.launch(calls(10).args(steps), LINES));
    let changes: Value =
        serde_json::from_str(&after.output(&["compare", "--json", before.path().to_str().unwrap()])).unwrap();
    let change = method(&changes, "Lines.Collatz");
    assert_eq!([&change["before"]["calls"], &change["after"]["calls"], &change["calls"]], [1.0, 2.0, 1.0]);
    assert!((200.0..260.0).contains(&number(&change["after"]["per_call"])), "{change}");
    assert!(after.output(&["compare", before.path().to_str().unwrap()]).contains("0 -> 21,891"));
    assert!(after.output(&["report", "--source", "Collatz"]).contains(" 224 "));
    crate::viewer::run_in_node("calls.check.js", &[("BEFORE", &before.path()), ("AFTER", &after.path())]);
}

#[test]
fn options_and_measures_that_do_not_fit_are_explained() {
    let traced = CLRSCOPE.launch(calls(10).arg("shapes"), TRACING);
    let record = |options: &[&str]| CLRSCOPE.command(&[&["record", "-o", "-"], options].concat());
    for (mut command, expected) in [
        (record(&["-a", "--mode", "tracing"]), "one process or a launch"),
        (record(&["--include", "A", "--", "true"]), "Add --mode tracing"),
        (record(&["--mode", "tracing", "--backend", "ebpf", "--", "true"]), "Leave out --backend"),
        (traced.command(&["report", "--measure", "cpu"]), "tracing measures wall time"),
        (traced.command(&["report", "--source", "Shapes.All"]), "--mode line-by-line"),
    ] {
        let message = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(message.contains(expected), "{message}");
    }
}

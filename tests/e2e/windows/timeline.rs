//! Waits, events and freezes on Windows.

use clrscope_testkit::programs::TIMELINE;
use serde_json::Value;

use super::*;
use crate::in_process::check_waits;
use crate::timeline::{assert_within, table};

fn record_step(wine: &Wine, name: &str, target: &mut Target, step: &str) -> (Snapshot, Value) {
    let recorder = wine.clrscope.start(&["-p", name, "--mode", "timeline"]);
    let facts = target.step(step);
    (recorder.interrupt(), facts)
}

#[test]
fn waits_keep_their_reason_and_stack_and_events_are_counted() {
    let wine = Wine::start();
    for major in wine::RUNTIMES {
        let mut target = Target::start(&mut wine::exec(major, &TIMELINE));
        let (snapshot, facts) = record_step(&wine, "Timeline", &mut target, "waits");
        check_waits(&snapshot, &facts);
        if major == wine::WITH_EXCEPTIONS {
            let (snapshot, _) = record_step(&wine, "Timeline", &mut target, "exceptions");
            assert_eq!(method(&snapshot.json(&["--measure", "exceptions"]), "Runtime.Parse")["self"], 700.0);
            assert_eq!(table(&snapshot, "exceptions")["accuracy"], "exact");
        }
        assert!(target.finish());
    }
}

fn check_freezes(toolkit: &str) {
    let wine = Wine::start();
    let (snapshot, facts) =
        record_step(&wine, "Desktop", &mut Target::start(&mut wine::desktop(toolkit)), "round");
    let report = snapshot.json(&[]);
    let freezes = report["timeline"]["freezes"].as_array().unwrap();
    assert_eq!(freezes.len(), 2, "{freezes:#?}");
    for (freeze, (fact, handler, activity)) in freezes
        .iter()
        .zip([("save", "Program.OnSave", "sleep"), ("recalculate", "Program.OnRecalculate", "running")])
    {
        assert_eq!(freeze["activity"], activity);
        assert_within(10.0, number(&freeze["duration"]), number(&facts[fact]));
        let [from, to] = [0.0, number(&freeze["duration"])]
            .map(|after| format!("{:.0}ms", number(&freeze["start"]) + after));
        let filters =
            ["--measure", "wall", "--thread", &freeze["tid"].to_string(), "--from", &from, "--to", &to];
        snapshot.stacks(&filters).assert_has(handler, 70.0);
    }
}

#[test]
fn a_winforms_window_s_freezes_are_found_with_their_stacks() {
    check_freezes("winforms");
}

#[test]
#[ignore = "fails in most runs: much of the freeze has no stack"]
fn so_are_a_wpf_window_s() {
    check_freezes("wpf");
}

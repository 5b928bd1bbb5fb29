//! Tracing a process that is already running.

use clrscope_testkit::library::{Footprint, cycle_recorders, wait_until};
use clrscope_testkit::sandbox::Sandbox;
use clrscope_testkit::target::send;
use nix::sys::signal::Signal;

use super::*;

#[test]
fn an_attach_counts_exactly_again_and_again_and_lists_what_was_running() {
    on_each_runtime(|major| {
        let mut target = Target::start(&mut calls(major));
        // By now the optimiser has inlined what it can.
        ["blocked", "counts", "counts", "counts"].iter().for_each(|step| _ = target.step(step));
        for mode in [TRACING, LINES] {
            let recorder = CLRSCOPE.attach(target.pid(), mode);
            target.step("counts");
            let snapshot = recorder.interrupt();
            check_counts(&snapshot);
            let report = snapshot.json(&[]);
            assert!(
                ["Counts.Block(", "Program.Main("]
                    .iter()
                    .all(|name| reason(&report, name).contains("already running")),
                "{report}"
            );
            assert_eq!(reason(&report, "Counts.All"), "");
            target.step("counts");
        }
        assert!(target.finish());
    });
}

/// A probe that is off still costs ten times the call, so the share of samples in the library tells.
fn assert_no_probes(target: &mut Target) {
    let sampler = CLRSCOPE.attach(target.pid(), EBPF);
    target.step("split");
    let stacks = sampler.interrupt().stacks(&["--method", "Costs.Thirty"]);
    assert!(
        stacks.total() > 50_000.0 && stacks.0.iter().all(|(path, _)| !path.contains("clrscope")),
        "{}",
        stacks.heaviest(|_| true)
    );
}

#[test]
fn the_original_code_is_back_after_the_recorder_ends_or_is_killed() {
    let mut target = Target::start(&mut calls(10));
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let recorder = CLRSCOPE.attach(target.pid(), TRACING);
        target.step("split");
        send(&recorder.child, signal);
        recorder.wait();
        wait_until(|| (Footprint::at_rest(&target).own_threads == 1).then_some(()));
        assert_no_probes(&mut target);
    }
}

#[test]
fn a_target_that_is_killed_keeps_its_earlier_calls_and_says_what_is_missing() {
    let mut target = Target::start(&mut calls(10));
    let recorder = CLRSCOPE.attach(target.pid(), TRACING);
    target.step("counts");
    let reports_calls = || CLRSCOPE.command(&["report"]).arg(recorder.path()).output().unwrap().stdout;
    wait_until(|| String::from_utf8(reports_calls()).unwrap().contains("350,000").then_some(()));
    target.signal(Signal::SIGKILL);
    let (snapshot, _) = recorder.wait();
    check_counts(&snapshot);
    assert!(snapshot.output(&["report"]).contains("was killed, crashed"));
}

#[test]
fn time_in_a_call_that_has_not_returned_is_counted() {
    let mut target = Target::start(&mut calls(8));
    let recorder = CLRSCOPE.attach(target.pid(), TRACING);
    target.step("blocked");
    assert!(number(&method(&recorder.interrupt().json(&[]), "Counts.Block")["self"]) >= 299.0);
}

#[test]
fn it_works_into_a_container_and_beside_our_own_sampler() {
    let sandbox = Sandbox::create();
    let mut container = sandbox.run("docker", &calls(9), |_| {});
    let sampler = CLRSCOPE.attach(container.target.pid(), crate::in_process::IN_PROCESS);
    let recorder = CLRSCOPE.attach(container.target.pid(), LINES);
    ["lines", "counts"].iter().for_each(|step| _ = container.target.step(step));
    check_lines(&recorder.interrupt());
    sampler.interrupt().stacks(&[]).assert_has("Program.Main;*;Counts.All", 30.0);
}

#[test]
fn a_churning_target_survives_tracers_that_come_go_and_are_killed() {
    cycle_recorders(CLRSCOPE, 10, 20, LINES);
}

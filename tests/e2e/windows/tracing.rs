//! Tracing and chaining on Windows.

use clrscope_testkit::other_profiler::{CLASS, OtherProfiler};
use clrscope_testkit::programs::CALLS;

use super::*;
use crate::tracing::behaviour::recorded_output;
use crate::tracing::{LINES, TRACING, assert_calls, chaining, check_counts, check_lines, reason};

fn calls() -> Command {
    wine::exec(wine::WITH_EXCEPTIONS, &CALLS)
}

#[test]
fn a_launch_and_an_attach_count_calls_and_lines_and_change_nothing() {
    let wine = Wine::start();
    let alone = stdout(calls().arg("shapes").output().unwrap());
    let (output, snapshot) =
        recorded_output(wine.clrscope, calls().args(["shapes", "counts", "lines"]), LINES);
    assert_eq!(output, alone);
    check_counts(&snapshot);
    check_lines(&snapshot);

    let mut target = Target::start(&mut calls());
    target.step("counts");
    let recorder = wine.clrscope.start(&[&["-p", "Calls"], TRACING].concat());
    target.step("counts");
    let snapshot = recorder.interrupt();
    check_counts(&snapshot);
    assert!(reason(&snapshot.json(&[]), "Program.Main").contains("already running") && target.finish());
}

#[test]
fn another_profiler_wins_each_conflict_and_sees_the_same_callbacks() {
    let (wine, agent) = (Wine::start(), OtherProfiler::rewriting(true));
    chaining::check_withdrawal(wine.clrscope, &agent, calls(), TRACING);
    chaining::check_refusal(wine.clrscope, &agent, calls());
    chaining::check_same_callbacks(wine.clrscope, &agent, calls);
}

#[test]
fn sampling_attaches_beside_another_profiler() {
    let (wine, agent) = (Wine::start(), OtherProfiler::rewriting(true));
    let mut target = Target::start(agent.load_into(&mut calls()));
    let recorder = wine.clrscope.start(&["-p", "Calls"]);
    target.step("split");
    recorder.interrupt().stacks(&[]).assert_has("Costs.Split", 80.0);
    assert_eq!(target.step("agent")["answers"], 5221);
}

#[test]
fn with_only_net_framework_s_interfaces_and_variables_it_still_traces_and_chains() {
    let (wine, agent, mut program) = (Wine::start(), OtherProfiler::rewriting(true), calls());
    program
        .args(["answers", "counts"])
        .env("CLRSCOPE_INTERFACES", "framework")
        .env("DOTNET_TieredCompilation", "0")
        .env("AGENT_LOG", agent.path_of("log"));
    program
        .env("COR_ENABLE_PROFILING", "1")
        .env("COR_PROFILER", CLASS)
        .env("COR_PROFILER_PATH_64", agent.path_of("agent.dll"));
    let (output, snapshot) = recorded_output(wine.clrscope, &program, TRACING);
    assert_eq!(output.trim(), "5 2 2 1");
    assert_calls(&snapshot.json(&[]), &[("Agent.ByRejit", 5)]);
    check_counts(&snapshot);
}

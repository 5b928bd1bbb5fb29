//! Beside other profilers. `native/agent.c` is one, which shares no code with ours.

use clrscope_testkit::other_profiler::{CLASS, OtherProfiler, WATCHES_MODULES};
use clrscope_testkit::recorder::Clrscope;
use clrscope_testkit::wrapped;

use super::behaviour::recorded_output;
use super::*;
use crate::in_process::IN_PROCESS;

/// What `Agent.Answers` gives once the other profiler has made both of its changes.
const REWRITTEN: &str = "5 2 2 1";

/// We change the methods first, and must give way.
pub fn check_withdrawal(clrscope: Clrscope, agent: &OtherProfiler, mut program: Command, mode: &[&str]) {
    let (output, snapshot) = recorded_output(clrscope, agent.load_into(&mut program).arg("answers"), mode);
    let report = snapshot.json(&[]);
    assert_eq!((output.trim(), &agent.log()["changed bodies"]), (REWRITTEN, &0.into()));
    assert_calls(&report, &[("Agent.ByRejit", 5), ("Agent.Untouched", 1), ("Agent.Trigger", 1)]);
    for name in ["Agent.AtJit", "Agent.ByRejit"] {
        assert!(reason(&report, name).contains("changed it during the recording"), "{}", report["untraced"]);
    }
    assert!(
        !has_method(&report, "Agent.AtJit")
            && snapshot.output(&["report"]).contains("Not counted in full, because another profiler")
    );
}

/// It has changed them first, and they are refused to us.
pub fn check_refusal(clrscope: Clrscope, agent: &OtherProfiler, mut program: Command) {
    agent.load_into(&mut program);
    let mut target = Target::start(&mut agent.chained(clrscope, program));
    assert_eq!(target.step("agent")["answers"], 5221);
    let process = if clrscope.is_for_windows() { "Calls".to_owned() } else { target.pid().to_string() };
    for _ in 0..2 {
        let recorder = clrscope.start(&[&["-p", &process], TRACING].concat());
        assert_eq!(target.step("agent")["answers"], 10221);
        let report = recorder.interrupt().json(&[]);
        assert_calls(&report, &[("Agent.Untouched", 1)]);
        assert_eq!(
            ["Agent.AtJit", "Agent.ByRejit"].map(|name| reason(&report, name)),
            ["another profiler has changed it"; 2]
        );
        assert_eq!(target.step("agent")["answers"], 10221);
    }
    assert!(target.finish() && agent.log()["changed bodies"] == 0);
}

/// With our side dormant, it gets the very callbacks that it gets alone.
pub fn check_same_callbacks(clrscope: Clrscope, agent: &OtherProfiler, program: impl Fn() -> Command) {
    let logs = [false, true].map(|is_chained| {
        let mut command = program();
        agent.load_into(&mut command).arg("answers").env("DOTNET_TieredCompilation", "0");
        let mut command = if is_chained { agent.chained(clrscope, command) } else { command };
        assert_eq!(stdout(command.output().unwrap()).trim(), REWRITTEN);
        agent.log()
    });
    assert_eq!(logs[0], logs[1]);
    assert!(
        ["14", "23", "28", "54", "84"].iter().all(|slot| number(&logs[0][slot]) > 0.0)
            && logs[0]["wrong masks"] == 0,
        "{}",
        logs[0]
    );
}

#[test]
fn a_launch_chains_the_profiler_in_its_environment_which_wins_each_conflict() {
    let agent = OtherProfiler::rewriting(false);
    on_each_runtime(|major| {
        [TRACING, LINES].iter().for_each(|mode| check_withdrawal(CLRSCOPE, &agent, calls(major), mode))
    });
}

#[test]
fn a_method_that_it_has_changed_is_refused_to_us() {
    let agent = OtherProfiler::rewriting(false);
    on_each_runtime(|major| check_refusal(CLRSCOPE, &agent, calls(major)));
}

#[test]
fn it_gets_the_same_callbacks_alone_and_chained() {
    let agent = OtherProfiler::rewriting(false);
    on_each_runtime(|major| check_same_callbacks(CLRSCOPE, &agent, || calls(major)));
}

#[test]
fn sampling_needs_no_slot_and_tracing_says_who_has_it_and_how_to_share() {
    let agent = OtherProfiler::rewriting(false);
    let mut target = Target::start(agent.load_into(&mut calls(10)));
    for backend in [EBPF, IN_PROCESS] {
        let recorder = CLRSCOPE.attach(target.pid(), backend);
        target.step("split");
        recorder.interrupt().stacks(&[]).assert_has("Costs.Split", 80.0);
    }
    let (pid, other) = (target.pid().to_string(), format!("OTHER_CORECLR_PROFILER={CLASS}"));
    for arguments in [&["record", "--mode", "tracing", "-o", "-", "-p", &pid][..], &["doctor", &pid]] {
        let output = CLRSCOPE.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            text.contains(&format!("the profiler {CLASS} ({})", agent.path())) && text.contains(&other),
            "{text}"
        );
    }
    assert_eq!(target.step("agent")["answers"], 5221);
    let settings = stdout(
        CLRSCOPE
            .command(&["env", "--tracing", "-p", &pid, "--install", &agent.path_of("ours")])
            .output()
            .unwrap(),
    );
    let mut restarted =
        Target::start(&mut wrapped(&["sh", "-c", &format!(r#"{settings} exec "$@""#), "sh"], &calls(10)));
    let recorder = CLRSCOPE.attach(restarted.pid(), TRACING);
    assert_eq!(restarted.step("agent")["answers"], 5221);
    assert_calls(&recorder.interrupt().json(&[]), &[("Agent.Untouched", 1)]);

    for backend in [EBPF, IN_PROCESS] {
        let (output, snapshot) =
            recorded_output(CLRSCOPE, agent.load_into(&mut calls(10)).args(["answers", "split"]), backend);
        assert_eq!(output.trim(), REWRITTEN);
        snapshot.stacks(&[]).assert_has("Costs.Split", 80.0);
    }
}

#[test]
fn several_run_at_once_each_with_its_own_events_and_those_that_cannot_are_explained() {
    let (rewriter, old) =
        (OtherProfiler::rewriting(false), OtherProfiler::build(false, WATCHES_MODULES | 0x80, 2, "0"));
    let [failing, declining] =
        ["0x80004005", "0x80131375"].map(|result| OtherProfiler::build(false, 0x20, 9, result));
    let foreign = OtherProfiler::rewriting(true);
    let others = [
        (CLASS, failing.path(), "failed to initialise (0x80004005)"),
        (CLASS, declining.path(), ""),
        (CLASS, "/missing.so".to_owned(), "/missing.so cannot be loaded"),
        (CLASS, foreign.path(), "that the file is for 64-bit linux"),
        ("{11111111-0000-0000-0000-000000000000}", old.path(), "has no such class"),
        ("agent", old.path(), "that is not a class id"),
        (&CLASS.to_lowercase(), old.path(), ""),
        (CLASS, rewriter.path(), ""),
    ];
    let mut program = calls(10);
    program
        .args(["answers", "shapes"])
        .env("AGENT_LOG", rewriter.path_of("log"))
        .env("OTHER_CORECLR_PROFILER_PATH", "/overruled.so");
    program.env("OTHER_CORECLR_PROFILER", others.each_ref().map(|other| other.0).join(";"));
    program.env("OTHER_CORECLR_PROFILER_PATH_64", others.each_ref().map(|other| &*other.1).join(";"));
    let (output, snapshot) = recorded_output(CLRSCOPE, &program, TRACING);
    let notes = snapshot.json(&[])["quality"]["notes"].clone();
    assert!(
        output.starts_with(REWRITTEN) && others.iter().all(|other| notes.to_string().contains(other.2)),
        "{output} {notes}"
    );
    assert_eq!(notes.as_array().unwrap().len(), 5);
    let (first, second) = (rewriter.log(), old.log_beside(&rewriter));
    // Modules come to both, collections only to the one and compilations only to the other.
    assert!(
        first["14"] == second["14"] && first["73"].is_null() && second["73"] != 0 && second["23"].is_null(),
        "{first} {second}"
    );
    assert_eq!([&first["wrong masks"], &second["wrong masks"]], [0, 0]);
}

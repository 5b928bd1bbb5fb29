//! Long runs, for `cargo xtask test --full`.

mod faults;
mod fuzzing;
mod install;
mod old_kernel;

use std::time::Duration;

use clrscope_testkit::agent::Agent;
use clrscope_testkit::dotnet::RUNTIMES;
use clrscope_testkit::programs::{self, scenario};
use clrscope_testkit::recorder::Clrscope;
use clrscope_testkit::sandbox::Sandbox;
use clrscope_testkit::target::{Target, send};
use clrscope_testkit::wine::Wine;
use clrscope_testkit::{library, run};
use nix::sys::signal::Signal;

const CLRSCOPE: Clrscope = Clrscope { program: env!("CARGO_BIN_EXE_clrscope"), is_unprivileged: false };

/// These live for tens of milliseconds. With only events to go by, a session opens at some moment
/// of the runtime's start-up or shutdown.
#[test]
fn short_programs_survive_hundreds_of_launches() {
    for major in RUNTIMES {
        let (mut samples, mut unknown) = (0.0, 0.0);
        for _ in 0..60 {
            CLRSCOPE.launch(scenario(major, "split").arg("0"), &["--names", "events"]);
            let quality = &CLRSCOPE.launch(scenario(major, "split").arg("0"), &[]).json(&[])["quality"];
            samples += quality["samples"].as_f64().unwrap();
            unknown += quality["samples"].as_f64().unwrap()
                * quality["unknown_frame_percent"].as_f64().unwrap()
                / 100.0;
        }
        println!(".NET {major}: {unknown:.0} of {samples} samples hold an unknown frame");
        assert!(unknown / samples < 0.03);
    }
}

/// The runtime allows 64 sessions, so more recorders than that show whether any is left behind.
#[test]
fn a_churning_target_survives_recorders_that_come_go_and_are_killed() {
    for major in RUNTIMES {
        let mut target = Target::start(&mut scenario(major, "reuse"));
        for round in 0..140 {
            let recorder = CLRSCOPE.attach(target.pid(), &[]);
            target.wait_for_cpu(Duration::from_millis(20));
            send(&recorder.child, if round % 2 == 0 { Signal::SIGKILL } else { Signal::SIGINT });
            recorder.wait();
        }
        let snapshot = CLRSCOPE.record(&target, 500, &["--names", "events"]);
        snapshot.stacks(&[]).assert_has("Even;Generated.CalledByEven", 5.0);
        assert!(target.finish(), ".NET {major}");
    }
}

#[test]
fn a_long_recording_finds_the_split_within_half_a_point() {
    let stacks = CLRSCOPE.record(&Target::start(&mut scenario(10, "split")), 60_000, &[]).stacks(&[]);
    for (method, expected) in [("Split.Sixty", 60.0), ("Split.Thirty", 30.0), ("Split.Ten", 10.0)] {
        assert!((stacks.percent(method) - expected).abs() < 0.5, "{method}: {}", stacks.percent(method));
    }
}

#[test]
fn a_long_compilation_is_whole_and_named() {
    let folder = tempfile::tempdir().unwrap();
    let (rooted, unknown) = CLRSCOPE.launch(&programs::compiler(folder.path(), 300), &[]).quality();
    println!("{rooted:.3}% reach their root, {unknown:.3}% hold an unknown frame");
    assert!(rooted > 99.9 && unknown < 0.05);
}

#[test]
fn the_agent_stays_flat_over_a_thousand_process_starts() {
    let (sandbox, folder) = (Sandbox::create(), tempfile::tempdir().unwrap());
    let agent = Agent::start(Agent::command(
        CLRSCOPE,
        &sandbox,
        folder.path(),
        &["--rotate", "5s", "-F", "99", "--on-gc-pause", "1m"],
    ));
    let after_starts = |count: usize| {
        for (number, major) in RUNTIMES.into_iter().cycle().take(count).enumerate() {
            let mut command = scenario(major, "names");
            command.arg(if number % 50 == 0 { "0.7" } else { "0.02" }).env("TMPDIR", folder.path());
            match number % 4 {
                0 => run(&mut sandbox
                    .bundle(&format!("docker/{number:064x}"), command.env("TMPDIR", "/tmp"), |_| {})
                    .command()),
                _ => run(&mut sandbox.enter("", &command)),
            }
            .unwrap();
        }
        agent.wait_for_more(r#"clrscope_snapshots_total{outcome="saved"}"#, 2.0);
        ["process_resident_memory_bytes", "process_open_fds", "clrscope_processes"]
            .map(|name| agent.metric(name))
    };
    let (early, late) = (after_starts(200), after_starts(800));
    println!("Bytes, descriptors and processes after 200 starts: {early:?}; after 1,000: {late:?}");
    assert!(late[0] < 1.1 * early[0] && late[1] <= early[1] + 1.0 && late[2] == 0.0);
    println!("{} exited unread", agent.metric(r#"clrscope_lost_total{cause="exited-unread"}"#));
    agent.stop();
}

#[test]
fn two_hundred_attaches_of_the_library_leave_nothing_behind() {
    for major in [6, 10] {
        library::cycle_recorders(CLRSCOPE, major, 200, &["--backend", "in-process"]);
    }
    library::cycle_recorders(CLRSCOPE, 10, 200, &["--mode", "line-by-line"]);
}

#[test]
fn two_hundred_attaches_under_wine_leave_the_target_working() {
    library::cycle_recorders_under_wine(&Wine::start(), 200);
}

/// Each comparison has a baseline of its own, as it would in CI. Only a third of the work gets slower.
#[test]
fn the_gate_passes_an_unchanged_program_and_catches_a_fifth_more_work() {
    let launch =
        |rounds| CLRSCOPE.launch(&programs::controlled(10, &format!("steady:1200 varied:{rounds}")), &[]);
    let mut failures = [0, 0];
    for _ in 0..20 {
        let base = launch(600);
        for (rounds, failures) in [600, 720].into_iter().zip(&mut failures) {
            let new = launch(rounds);
            let output = base
                .command(&["compare"])
                .arg(new.path())
                .args(["--fail-on", "Orders.*:+10%"])
                .output()
                .unwrap();
            assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
            *failures += u32::from(!output.status.success());
        }
    }
    println!("Of 20, it failed {} unchanged runs and {} slower ones", failures[0], failures[1]);
    assert!(failures[0] <= 1 && failures[1] == 20);
}

#[test]
fn hundreds_of_starts_and_stops_keep_every_count() {
    let steps = "start calls:3 throw:1 stop calls:1 throw:1 ";
    let launch = |times, options: &[&str]| {
        CLRSCOPE.launch(&programs::controlled(10, &steps.repeat(times)), &[options, &["--use-api"]].concat())
    };
    assert_eq!(launch(500, &["--mode", "tracing"]).stacks(&["--measure", "calls"]).time("Jobs.Leaf"), 1500.0);
    for backend in ["ebpf", "perf", "in-process"] {
        assert_eq!(launch(500, &["--backend", backend]).json(&[])["quality"]["complete"], true);
        assert_eq!(
            launch(50, &["--backend", backend, "--mode", "timeline"]).json(&["--measure", "exceptions"])["total"],
            50.0
        );
    }
}

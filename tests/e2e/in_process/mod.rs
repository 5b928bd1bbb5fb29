//! The profiler library on Linux.

mod harm;
pub mod services;

use std::process::Command;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::sandbox::Sandbox;
use clrscope_testkit::{cross, programs, run, wrapped};
use serde_json::json;

use crate::accuracy::record_and_check_total;
use crate::timeline::{assert_within, named, record_on, table};
use crate::*;

pub const IN_PROCESS: &[&str] = &["--backend", "in-process"];

#[test]
fn it_attaches_to_each_runtime_and_finds_nothing_in_500_sleeping_threads() {
    on_each_runtime(|major| {
        let snapshot =
            record_and_check_total(CLRSCOPE.unprivileged(), major, "parked", IN_PROCESS, "in-process");
        snapshot.assert_clean();
        snapshot.stacks(&[]).assert_has("Program.Main;Split.Round", 95.0);
        assert_eq!(snapshot.json(&["--thread", "Parked", "--to", "2.5s"])["total"], 0.0);
    });
}

#[test]
fn the_known_split_comes_out_within_three_points_at_the_rate_that_is_reported() {
    let snapshot = CLRSCOPE.record(&Target::start(&mut scenario(10, "uneven")), 12_000, IN_PROCESS);
    assert_split(&snapshot.stacks(&[]), 3.0);
    let report = snapshot.json(&[]);
    assert_within(
        2.0,
        number(&report["frequency"]),
        1e3 * number(&report["quality"]["samples"]) / number(&report["total"]),
    );
}

#[test]
fn brief_threads_and_awkward_stacks_are_whole() {
    let stacks = record_and_check_total(CLRSCOPE, 8, "threads", IN_PROCESS, "in-process")
        .stacks(&["--thread", "Brief"]);
    assert!(stacks.total() > 2.7e6, "{}", stacks.total());
    for name in ["frameless", "deep", "osr", "handlers", "callback", "gc", "generated"] {
        println!("{name}");
        CLRSCOPE.record(&Target::start(&mut scenario(10, name)), 1000, IN_PROCESS).assert_clean();
    }
}

#[test]
fn a_launch_follows_children_to_their_end() {
    let snapshot = CLRSCOPE.launch(scenario(8, "child").arg("0"), IN_PROCESS);
    assert_eq!(snapshot.json(&[])["processes"].as_array().unwrap().len(), 2);
    snapshot.stacks(&[]).assert_has("Program.Main;Split.Round", 50.0);
    let stranger = CLRSCOPE.launch(&Command::new("true"), IN_PROCESS);
    assert!(stranger.output(&["report"]).contains("No process loaded the profiler library"));
}

#[test]
fn a_container_that_forbids_both_kernel_back_ends_gets_this_one() {
    let (sandbox, snapshot) = (Sandbox::create(), Snapshot::new(CLRSCOPE));
    let script = r#""$@" | { read ready; "$0" record -p Scenarios -d 1500ms -o -; }"#;
    let mut command = wrapped(&["sh", "-c", script, CLRSCOPE.program], scenario(10, "split").arg("4"));
    let bundle = sandbox.bundle("docker", command.env("HOME", "/"), |config| {
        config["process"]["user"] = json!({ "uid": 1654, "gid": 1654 });
        let forbidden = ["bpf", "perf_event_open", "ptrace", "process_vm_readv"];
        config["linux"]["seccomp"] = json!({
            "defaultAction": "SCMP_ACT_ALLOW",
            "syscalls": [{ "names": forbidden, "action": "SCMP_ACT_ERRNO" }],
        });
    });
    stdout(bundle.command().stdout(std::fs::File::create(snapshot.path()).unwrap()).output().unwrap());
    assert_eq!(snapshot.json(&[])["backend"], "in-process");
    snapshot.stacks(&[]).assert_has("Program.Main;Split.Round", 90.0);
}

#[test]
fn it_reaches_into_a_container_from_the_host() {
    let sandbox = Sandbox::create();
    let container = sandbox.run("docker", &scenario(9, "split"), |config| {
        config["process"]["user"] = json!({ "uid": 1654, "gid": 1654 });
    });
    CLRSCOPE
        .record(&container.target, 800, IN_PROCESS)
        .stacks(&[])
        .assert_has("Program.Main;Split.Round", 90.0);
}

/// Waits are seen at intervals, so each end of one may be off by that much.
pub fn check_waits(snapshot: &Snapshot, facts: &serde_json::Value) {
    let (report, wall) = (snapshot.json(&[]), snapshot.stacks(&["--measure", "wall"]));
    let threads = &report["timeline"]["threads"];
    for (thread, reason) in
        [("Sleeper", "sleep"), ("Contender", "lock"), ("Blocker", "task"), ("Receiver", "socket")]
    {
        let states = &named(threads, thread)["states"];
        assert_within(12.0, number(&states["reasons"][reason]), number(&facts[reason]));
    }
    assert_within(12.0, number(&named(threads, "Burner")["states"]["running"]), 300.0);
    assert_within(12.0, wall.time("Waits.Timed;Waits.Nap") / 1e3, number(&facts["sleep"]));
    assert_within(12.0, wall.time("Waits.Timed;Waits.Enter") / 1e3, number(&facts["lock"]));
    assert_within(
        5.0,
        number(&named(&table(snapshot, "locks")["groups"], "Waits.Enter")["duration"]),
        number(&facts["lock"]),
    );
}

#[test]
fn a_timeline_has_waits_with_their_stacks_and_the_runtime_s_events() {
    let mut target = Target::start(&mut programs::timeline(10));
    let (snapshot, facts) = record_on(CLRSCOPE, &mut target, "waits", IN_PROCESS);
    check_waits(&snapshot, &facts);
    let (snapshot, _) = record_on(CLRSCOPE, &mut target, "exceptions", IN_PROCESS);
    assert_eq!(method(&snapshot.json(&["--measure", "exceptions"]), "Runtime.Parse")["self"], 700.0);
}

#[test]
fn the_library_for_musl_samples_and_its_absence_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let (host, loader) = (folder.path().join("host"), folder.path().join("ld-musl-x86_64.so.1"));
    std::fs::copy("/lib/ld-musl-x86_64.so.1", &loader).unwrap();
    run(Command::new("musl-gcc")
        .args(["-w", "-std=gnu11", "-rdynamic", "-o"])
        .arg(&host)
        .arg(programs::source("native/host.c")))
    .unwrap();
    let start = |library: &std::path::Path| {
        Target::start(
            Command::new(&loader)
                .env("LD_LIBRARY_PATH", cross::link_folder(cross::MUSL).unwrap())
                .arg(&host)
                .arg(library),
        )
    };

    let target = start(&cross::library(cross::MUSL, folder.path()).unwrap());
    CLRSCOPE
        .record(&target, 500, &[IN_PROCESS, &["--native"]].concat())
        .stacks(&[])
        .assert_has("main;spin", 95.0);

    let target = start(&Part::Runtime(10).get().unwrap().folder.join("libcoreclr.so"));
    let mut record =
        CLRSCOPE.command(&["record", "--backend", "in-process", "-o", "-", "-p", &target.pid().to_string()]);
    let refusal = String::from_utf8(record.output().unwrap().stderr).unwrap();
    assert!(refusal.contains("libclrscope_profiler-musl.so is missing"), "{refusal}");
}

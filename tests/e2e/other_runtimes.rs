//! Mono, Unity's Mono, and musl.

use std::path::Path;
use std::process::Command;

use clrscope_testkit::programs::source;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::run;

use crate::*;

fn mono(folder: &Path, options: &[&str], seconds: &str) -> Command {
    let program = folder.join("Spin.exe");
    run(Command::new("mcs")
        .arg("-optimize")
        .arg(format!("-out:{}", program.display()))
        .arg(source("mono/Spin.cs")))
    .unwrap();
    let mut command = Command::new("mono");
    command.args(options).arg(program).arg(seconds);
    command
}

fn assert_mono_split(snapshot: &Snapshot) {
    let report = snapshot.json(&[]);
    std::fs::remove_file(format!("/tmp/perf-{}.map", report["processes"][0]["pid"])).unwrap();
    assert_eq!(report["processes"][0]["runtime"], "Mono");
    snapshot.assert_clean();
    snapshot.stacks(&[]).assert_has("Spin.Main;Spin.Heavy;Spin.Burn", 65.0);
    snapshot.stacks(&[]).assert_has("Spin.Main;Spin.Light;Spin.Burn", 20.0);
}

#[test]
fn mono_is_launched_with_what_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    assert_mono_split(&CLRSCOPE.launch(&mono(folder.path(), &[], "2"), EBPF));
}

#[test]
fn mono_is_attached_to_through_its_jitmap_with_no_frame_pointers() {
    let folder = tempfile::tempdir().unwrap();
    assert_mono_split(&CLRSCOPE.record(
        &Target::start(&mut mono(folder.path(), &["--jitmap"], "100")),
        1000,
        EBPF,
    ));
    let without_map = Target::start(&mut mono(folder.path(), &[], "100"));
    assert!(
        CLRSCOPE.record(&without_map, 100, EBPF).output(&["report"]).contains("MONO_ENV_OPTIONS=--jitmap")
    );
}

/// Unity cannot be had here. A library with its file name and entry point stands in for it.
#[test]
fn doctor_recognises_unitys_mono() {
    let folder = tempfile::tempdir().unwrap();
    let [code, library, program] =
        ["mono.c", "libmonobdwgc-2.0.so", "Game"].map(|name| folder.path().join(name));
    std::fs::write(&code, "void mono_jit_init(void) {}").unwrap();
    run(Command::new("cc").args(["-shared", "-o"]).arg(&library).arg(&code)).unwrap();
    run(Command::new("cc").arg("-o").arg(&program).arg(source("native/sorter.c"))).unwrap();
    let target = Target::start(Command::new(program).env("LD_PRELOAD", library));
    let findings = stdout(CLRSCOPE.command(&["doctor", &target.pid().to_string()]).output().unwrap());
    assert!(
        findings.contains("runs on Unity (Mono)") && findings.contains("C# methods are not"),
        "{findings}"
    );
}

#[test]
fn musl_unwinds_with_neither_frame_pointers_nor_unwind_data() {
    for linkage in ["-pie", "-static"] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("sorter");
        run(Command::new("musl-gcc")
            .args(["-O2", "-fomit-frame-pointer", linkage, "-o"])
            .arg(&program)
            .arg(source("native/sorter.c")))
        .unwrap();
        let snapshot = CLRSCOPE.record(&Target::start(&mut Command::new(program)), 1500, &["--native"]);
        snapshot.assert_clean();
        let stacks = snapshot.stacks(&[]);
        stacks.assert_always("worker;work;*;compare");
        stacks.assert_always("worker;work;memchr");
        stacks.assert_always("worker;work;raise;*;[signal];on_signal");
        stacks.assert_has("main;worker", 20.0);
    }
}

//! However a recording ends, the target is unharmed and what was recorded is kept.

use std::process::Stdio;
use std::time::Duration;

use clrscope_testkit::recorder::stdout;
use clrscope_testkit::target::send;
use clrscope_testkit::wrapped;
use nix::sys::signal::Signal;

use crate::*;

#[test]
fn a_duration_ends_it_with_the_top_methods_and_what_to_run_next() {
    let (mut target, folder) = (Target::start(&mut scenario(10, "split")), tempfile::tempdir().unwrap());
    let output = CLRSCOPE
        .command(&["record", "-p", &target.pid().to_string(), "-d", "1s"])
        .current_dir(&folder)
        .output()
        .unwrap();
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(stdout(output).contains("Split.Sixty"));
    let advice: Vec<_> = messages.lines().filter_map(|line| line.strip_prefix("  clrscope ")).collect();
    assert!(advice.len() == 3 && advice[0].starts_with("view "), "{messages}");
    for line in &advice[1..] {
        stdout(CLRSCOPE.command(&Vec::from_iter(line.split(' '))).current_dir(&folder).output().unwrap());
    }
    let graph = folder
        .path()
        .read_dir()
        .unwrap()
        .flatten()
        .find(|entry| entry.path().extension().unwrap() == "svg")
        .unwrap();
    assert!(std::fs::read_to_string(graph.path()).unwrap().contains("Split.Sixty"));
    assert!(target.finish());
}

#[test]
fn the_targets_death_ends_it_with_names_intact() {
    on_each_runtime(|major| {
        let target = Target::start(&mut scenario(major, "split"));
        let recorder = CLRSCOPE.attach(target.pid(), &[]);
        target.wait_for_cpu(Duration::from_millis(800));
        target.signal(Signal::SIGKILL);
        let (snapshot, code) = recorder.wait();
        assert_eq!(code, Some(0));
        assert!(snapshot.quality().1 < 1.0);
        assert_split(&snapshot.stacks(&[]), 6.0);
    });
}

#[test]
fn a_killed_recorder_leaves_a_named_snapshot_and_a_healthy_target() {
    let mut target = Target::start(&mut scenario(8, "split"));
    let recorder = CLRSCOPE.attach(target.pid(), &[]);
    while recorder.path().metadata().unwrap().len() < 1000 {
        target.wait_for_cpu(Duration::from_millis(100));
    }
    send(&recorder.child, Signal::SIGKILL);
    let (snapshot, _) = recorder.wait();
    assert_split(&snapshot.stacks(&[]), 8.0);
    assert!(
        String::from_utf8(snapshot.command(&["report"]).output().unwrap().stderr)
            .unwrap()
            .contains("cut short")
    );
    CLRSCOPE.record(&target, 300, &[]).assert_clean();
    assert!(target.finish());
}

#[test]
fn a_stopped_target_holds_nothing_up_and_is_named_once_it_runs() {
    let target = Target::start(&mut scenario(9, "split"));
    target.signal(Signal::SIGSTOP);
    let (snapshot, code) = CLRSCOPE.attach(target.pid(), &["-d", "200ms"]).wait();
    assert!(code == Some(0) && snapshot.output(&["report"]).contains("kill -CONT"));

    let recorder = CLRSCOPE.attach(target.pid(), &["--names", "events"]);
    target.signal(Signal::SIGCONT);
    target.wait_for_cpu(Duration::from_millis(1500));
    recorder.interrupt().assert_clean();
}

#[test]
fn a_snapshot_streams_through_a_pipe() {
    let target = Target::start(&mut scenario(10, "split"));
    let mut record = CLRSCOPE.command(&["record", "-p", &target.pid().to_string(), "-d", "1s", "-o", "-"]);
    let mut recorder = record.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let report = CLRSCOPE.command(&["report", "-"]).stdin(recorder.stdout.take().unwrap()).output().unwrap();
    assert!(report.stderr.is_empty() && stdout(report).contains("Split.Sixty"));
    assert!(String::from_utf8(recorder.wait_with_output().unwrap().stderr).unwrap().contains("Split.Sixty"));
}

#[test]
fn a_full_disk_ends_it_and_keeps_what_fitted() {
    let (target, snapshot) = (Target::start(&mut scenario(10, "names")), Snapshot::new(CLRSCOPE));
    let disk = tempfile::tempdir().unwrap();
    let (disk, kept) = (disk.path().display(), snapshot.path());
    let script = format!(
        "mount -t tmpfs -o size=32k none {disk} && \"$@\"; code=$?; cp {disk}/a {}; exit $code",
        kept.display()
    );
    let record = CLRSCOPE.command(&[
        "record",
        "-p",
        &target.pid().to_string(),
        "-F",
        "4000",
        "-o",
        &format!("{disk}/a"),
    ]);
    let output = wrapped(&["unshare", "--mount", "sh", "-c", &script, "sh"], &record).output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("No space left"),
        "{output:?}"
    );
    snapshot.stacks(&[]).assert_has("Shapes.Burn", 10.0);
}

//! `clrscope record -- COMMAND`

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};

use clrscope_testkit::recorder::{Recorder, stdout};
use clrscope_testkit::target::send;
use nix::sys::signal::Signal;

use crate::*;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

#[test]
fn a_program_and_its_children_are_recorded_from_their_start() {
    on_each_runtime(|major| {
        for clrscope in [CLRSCOPE, CLRSCOPE.unprivileged()] {
            let snapshot = clrscope.launch(scenario(major, "child").arg("0"), &[]);
            snapshot.assert_clean();
            let report = snapshot.json(&[]);
            let processes = report["processes"].as_array().unwrap();
            let pids: Vec<_> = processes
                .iter()
                .filter(|process| process["runtime"] != "")
                .map(|process| process["pid"].to_string())
                .collect();
            assert_eq!(pids.len(), 2, "{processes:?}");
            snapshot.stacks(&["--process", &pids[0]]).assert_has("coreclr_initialize", 1.0);
            assert_split(&snapshot.stacks(&["--process", &pids[1]]), 6.0);
        }
    });
}

#[test]
fn the_program_keeps_its_streams_and_exit_code() {
    let snapshot = Snapshot::new(CLRSCOPE);
    let mut command = CLRSCOPE.launch_command(scenario(10, "echo").args(["0", "42"]), &[], &snapshot.path());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"from standard input").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(42), &b"ready\n"[..]));
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(
        messages.contains("from standard input") && messages.contains("Next:") && !messages.contains('\x1b'),
        "{messages}"
    );

    let killed = CLRSCOPE
        .launch_command(&shell("kill -KILL $$"), &["--overwrite"], &snapshot.path())
        .output()
        .unwrap();
    assert_eq!(killed.status.code(), Some(128 + 9));
}

#[test]
fn a_duration_ends_the_recording_but_not_the_program() {
    let snapshot = Snapshot::new(CLRSCOPE);
    let mut recorder = Recorder::start(
        CLRSCOPE.launch_command(&shell("read line; exit 7"), &["-d", "200ms"], &snapshot.path()),
        snapshot,
    );
    recorder.wait_for_message("Waiting for the program");
    let (snapshot, code) = recorder.wait();
    assert_eq!((code, &snapshot.json(&[])["quality"]["complete"]), (Some(7), &true.into()));
}

#[test]
fn a_signal_to_the_recorder_reaches_the_program() {
    let snapshot = Snapshot::new(CLRSCOPE);
    let recorder =
        Recorder::start(CLRSCOPE.launch_command(&shell("exec sleep 100"), &[], &snapshot.path()), snapshot);
    send(&recorder.child, Signal::SIGTERM);
    assert_eq!(recorder.wait().1, Some(128 + 15));
}

#[test]
fn under_sudo_the_program_and_the_snapshot_belong_to_the_invoking_user() {
    let snapshot = Snapshot::new(CLRSCOPE);
    let mut command = CLRSCOPE.launch_command(
        &shell("id -u; id -G; grep CapEff /proc/self/status"),
        EBPF,
        &snapshot.path(),
    );
    let output = stdout(command.env("SUDO_UID", "65534").env("SUDO_GID", "65534").output().unwrap());
    assert_eq!(output, "65534\n65534\nCapEff:\t0000000000000000\n");
    let metadata = snapshot.path().metadata().unwrap();
    assert_eq!((metadata.uid(), metadata.permissions().mode() & 0o777), (65534, 0o600));
}

#[test]
fn arguments_and_environment_stay_out_of_the_snapshot() {
    let snapshot = CLRSCOPE
        .launch(scenario(10, "split").args(["0.2", "0", "--password=hunter2"]).env("TOKEN", "hunter2"), &[]);
    let mut reader = clrscope_snapshot::Reader::new(std::fs::File::open(snapshot.path()).unwrap()).unwrap();
    while reader.next_records().unwrap().is_some() {}
    let everything = format!("{:?}", reader.finish().0);
    assert!(everything.contains("Split.Sixty") && !everything.contains("hunter2"));
}

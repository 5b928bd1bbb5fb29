//! Each mistake gets a message that names the cause and the fix.

use std::os::unix::net::UnixListener;
use std::process::Command;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::event_pipe::socket_of;
use clrscope_testkit::programs::SCENARIOS;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::*;

/// Also checks that the failure leaves no file behind.
#[track_caller]
fn assert_fails(mut command: Command, cause: &str, fix: &str) {
    let folder = tempfile::tempdir().unwrap();
    let output = command.current_dir(&folder).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains(cause) && message.contains(fix), "{message}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

fn attach(pid: impl ToString, options: &[&str]) -> Command {
    CLRSCOPE.command(&[&["record", "-d", "100ms", "-p", &pid.to_string()], options].concat())
}

#[test]
fn a_wrong_process() {
    assert_fails(attach(4_194_305, &[]), "no process has pid 4194305", "clrscope ps");
    assert_fails(attach("NoSuchService", &[]), "no .NET process is called 'NoSuchService'", "clrscope ps");
    assert_fails(attach(std::process::id(), &[]), "is not a .NET process", "--native");
    assert_fails(
        CLRSCOPE.command(&["record", "--", "no-such-program"]),
        "cannot start 'no-such-program'",
        "path",
    );

    let target = Target::start(&mut scenario(10, "split"));
    let pid = target.pid().to_string();
    let thread = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().nth(1).unwrap().unwrap().file_name();
    assert_fails(attach(thread.display(), &[]), "is a thread of process", &format!("-p {pid}"));
    assert_fails(CLRSCOPE.unprivileged().command(&["record", "-p", &pid]), "no permission", "sudo");
    assert_fails(
        CLRSCOPE.unprivileged().command(&["record", "--backend", "ebpf", "--", "true"]),
        "CAP_BPF",
        "sudo",
    );
    target.signal(Signal::SIGKILL);
    waitid(
        Id::Pid(nix::unistd::Pid::from_raw(target.pid().cast_signed())),
        WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
    )
    .unwrap();
    assert_fails(attach(pid, &[]), "has already exited", "launch it");
}

#[test]
fn a_name_must_match_one_process() {
    let (folder, name) = (tempfile::tempdir().unwrap(), format!("Twin{}", std::process::id()));
    for extension in ["dll", "runtimeconfig.json"] {
        std::fs::copy(
            SCENARIOS.with_extension(extension),
            folder.path().join(&name).with_extension(extension),
        )
        .unwrap();
    }
    let start = || {
        Target::start(
            Part::Runtime(10)
                .get()
                .unwrap()
                .exec(&folder.path().join(&name).with_extension("dll"))
                .arg("split"),
        )
    };
    let _first = start();
    clrscope_testkit::recorder::stdout(
        attach(name.to_lowercase(), &[]).current_dir(&folder).output().unwrap(),
    );
    let second = start();
    assert_fails(attach(&name, &[]), "matches several processes", &second.pid().to_string());
}

#[test]
fn a_stale_or_false_socket_is_reported_and_names_still_come() {
    let target = Target::start(&mut scenario(10, "split"));
    let socket = socket_of(&target);
    for keep_listening in [false, true] {
        std::fs::remove_file(&socket).unwrap();
        let _impostor = Some(UnixListener::bind(&socket).unwrap()).filter(|_| keep_listening);
        let snapshot = CLRSCOPE.record(&target, 300, &[]);
        snapshot.assert_clean();
        assert!(
            snapshot.output(&["report"]).contains("is stale (delete the file"),
            "{}",
            snapshot.output(&["report"])
        );
    }
}

#[test]
fn an_output_that_cannot_or_must_not_be_written() {
    let target = Target::start(&mut scenario(10, "split"));
    assert_fails(
        attach(target.pid(), &["-o", "/no/such/folder/a.csnap"]),
        "cannot write /no/such/folder/a.csnap",
        "-o",
    );
    assert_fails(attach(target.pid(), &["-o", "/tmp"]), "is a folder", "-o");
    assert_fails(CLRSCOPE.command(&["record", "-o", "-", "--", "true"]), "keeps standard output", "-o");

    let snapshot = CLRSCOPE.record(&target, 100, &[]);
    let (path, bytes) = (snapshot.path().display().to_string(), std::fs::read(snapshot.path()).unwrap());
    assert_fails(attach(target.pid(), &["-o", &path]), "already exists", "--overwrite");
    assert_fails(snapshot.command(&["export", "-o", &path]), "already exists", "--overwrite");
    assert_fails(attach(4_194_305, &["-o", &path, "--overwrite"]), "no process", "");
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_damaged_snapshot() {
    let target = Target::start(&mut scenario(10, "split"));
    let snapshot = CLRSCOPE.record(&target, 2500, &[]);
    let (whole, total) = (std::fs::read(snapshot.path()).unwrap(), number(&snapshot.json(&[])["total"]));
    let with_bytes = |bytes: &[u8]| {
        std::fs::write(snapshot.path(), bytes).unwrap();
        snapshot.command(&["report"])
    };
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    assert_fails(with_bytes(b"hello"), "not a clrscope snapshot", "clrscope record");
    assert_fails(with_bytes(&whole[..20]), "cut off", "copy it again");
    assert_fails(with_bytes(&flipped(9)), "format version", "upgrade");
    assert_fails(with_bytes(&flipped(50)), "damaged at byte 12", "copy it again");
    let output = with_bytes(&flipped(whole.len() - 1)).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("is damaged at byte"));
    let partial = snapshot.json(&[]);
    assert!(partial["quality"]["complete"] == false && (1.0..=total).contains(&number(&partial["total"])));
    assert_fails(CLRSCOPE.command(&["report", "missing.csnap"]), "cannot open missing.csnap", "path");
}

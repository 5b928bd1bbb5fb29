//! The target goes on as before, whatever becomes of the recorder.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use clrscope_testkit::library::{Footprint, cycle_recorders};
use clrscope_testkit::target::send;
use nix::sys::signal::Signal;

use super::services::loaded_at_start;
use super::*;

#[test]
fn the_application_s_signals_and_system_calls_are_left_alone() {
    for name in ["signals", "urgent-signals"] {
        let mut target = Target::start(&mut scenario(10, name));
        let before = Footprint::of(&target).caught_signals;
        CLRSCOPE.record(&target, 1500, IN_PROCESS).stacks(&[]).assert_has("Shapes.Burn", 20.0);
        assert_eq!(Footprint::at_rest(&target).caught_signals, before);
        assert!(target.finish(), "{name}");
    }
}

#[test]
fn attaches_under_churn_leave_nothing_behind() {
    cycle_recorders(CLRSCOPE, 10, 40, IN_PROCESS);
}

#[test]
fn a_stopped_recorder_holds_up_neither_the_work_nor_the_exit() {
    let mut target = Target::start(&mut scenario(10, "deep"));
    let recorder = CLRSCOPE.attach(target.pid(), IN_PROCESS);
    send(&recorder.child, Signal::SIGSTOP);
    target.wait_for_cpu(Duration::from_secs(2));
    assert!(target.finish());
    send(&recorder.child, Signal::SIGCONT);
    assert_eq!(recorder.wait().1, Some(0));
}

#[test]
fn a_second_recorder_is_refused_and_the_first_goes_on() {
    let target = Target::start(&mut scenario(10, "split"));
    let first = CLRSCOPE.attach(target.pid(), IN_PROCESS);
    let mut second =
        CLRSCOPE.command(&["record", "--backend", "in-process", "-o", "-", "-p", &target.pid().to_string()]);
    let refusal = String::from_utf8(second.output().unwrap().stderr).unwrap();
    assert!(refusal.contains("another recorder"), "{refusal}");
    target.wait_for_cpu(Duration::from_millis(500));
    first.interrupt().stacks(&[]).assert_has("Program.Main;Split.Round", 90.0);
}

#[test]
fn another_user_cannot_connect_even_to_a_socket_that_is_open_to_all() {
    let folder = tempfile::tempdir().unwrap();
    let target = Target::start(&mut loaded_at_start(scenario(10, "split"), folder.path(), &[]));
    let socket = target.folder.path().join(format!("clrscope-{}-sampler", target.pid()));
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for path in [target.folder.path(), &socket] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    }
    let greeting_bytes = |uid| {
        let listen = || {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
            UnixStream::connect(&socket).unwrap().read(&mut [0]).unwrap()
        };
        std::thread::scope(|scope| scope.spawn(listen).join().unwrap())
    };
    assert_eq!([greeting_bytes(65534), greeting_bytes(0)], [0, 1]);
}

#[test]
fn a_sample_never_overflows_the_stack_on_which_the_runtime_handles_a_fault() {
    on_each_runtime(|major| {
        let mut target = Target::start(&mut scenario(major, "faults"));
        let snapshot = CLRSCOPE.record(&target, 2000, IN_PROCESS);
        assert!(number(&snapshot.json(&[])["total"]) > 1600.0 && target.finish());
    });
}

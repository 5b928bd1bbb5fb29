//! Time goes to the right methods, and adds up to what the kernel counted.

use std::time::Duration;

use clrscope_testkit::recorder::Clrscope;
use clrscope_testkit::unprivileged;
use nix::sys::signal::Signal;

use crate::*;

/// Records a scenario, checks the total against the kernel's clock for the process, and returns the snapshot.
pub fn record_and_check_total(
    clrscope: Clrscope,
    major: u32,
    name: &str,
    options: &[&str],
    backend: &str,
) -> Snapshot {
    let target = Target::start(&mut unprivileged(&scenario(major, name)));
    let recorder = clrscope.attach(target.pid(), options);
    let before = target.cpu_time();
    target.wait_for_cpu(Duration::from_secs(3));
    target.signal(Signal::SIGSTOP);
    let counted_ms = (target.cpu_time() - before).as_secs_f64() * 1e3;
    let snapshot = recorder.interrupt();
    let report = snapshot.json(&[]);
    assert_eq!(report["backend"], backend);
    let sampled_ms = number(&report["total"]);
    assert!((sampled_ms / counted_ms - 1.0).abs() < 0.05, "sampled {sampled_ms} ms of {counted_ms} ms");
    snapshot
}

fn check_split_beside_sleepers(clrscope: Clrscope, backend: &str) {
    on_each_runtime(|major| {
        let snapshot = record_and_check_total(clrscope, major, "parked", &[], backend);
        snapshot.assert_clean();
        snapshot.stacks(&[]).assert_has("Program.Main;Split.Round", 95.0);
        assert_split(&snapshot.stacks(&[]), 3.0);
        // Stopping the target, at the end, wakes every thread.
        assert_eq!(snapshot.json(&["--thread", "Parked", "--to", "2.5s"])["total"], 0.0);
    });
}

#[test]
fn ebpf_finds_a_known_split_and_nothing_in_500_sleeping_threads() {
    check_split_beside_sleepers(CLRSCOPE, "ebpf");
}

#[test]
fn perf_is_chosen_without_privilege_and_finds_the_same() {
    check_split_beside_sleepers(CLRSCOPE.unprivileged(), "perf");
}

#[test]
fn system_time_has_kernel_frames_under_its_managed_caller() {
    let stacks = record_and_check_total(CLRSCOPE, 10, "syscalls", &[], "ebpf").stacks(&[]);
    stacks.assert_has("Split.SystemCalls;*;do_syscall_64 [kernel]", 10.0);
}

#[test]
fn system_time_is_unattributed_without_kernel_access() {
    let snapshot = record_and_check_total(CLRSCOPE.unprivileged(), 10, "syscalls", &[], "perf");
    snapshot.stacks(&[]).assert_has("[unattributed: system time]", 10.0);
    assert!(snapshot.output(&["report"]).contains("cannot see the kernel"));
}

#[test]
fn threads_that_come_and_go_are_counted_once_and_named() {
    for (clrscope, backend) in [(CLRSCOPE, "ebpf"), (CLRSCOPE.unprivileged(), "perf")] {
        let stacks =
            record_and_check_total(clrscope, 8, "threads", &[], backend).stacks(&["--thread", "Brief"]);
        assert!(stacks.total() > 2.7e6, "{backend}: {}", stacks.total());
        assert_split(&stacks, 3.0);
    }
}

#[test]
fn samples_that_a_stalled_recorder_misses_are_counted() {
    for backend in ["ebpf", "perf"] {
        let target = Target::start(&mut scenario(10, "split"));
        let recorder = CLRSCOPE.attach(target.pid(), &["--backend", backend, "-F", "5000"]);
        let before = target.cpu_time();
        clrscope_testkit::target::send(&recorder.child, Signal::SIGSTOP);
        target.wait_for_cpu(Duration::from_secs(3));
        clrscope_testkit::target::send(&recorder.child, Signal::SIGCONT);
        target.wait_for_cpu(Duration::from_millis(500));
        target.signal(Signal::SIGSTOP);
        let expected = (target.cpu_time() - before).as_secs_f64() * 5000.0;
        let snapshot = recorder.interrupt();
        let quality = &snapshot.json(&[])["quality"];
        let (kept, lost) = (number(&quality["samples"]), number(&quality["lost"]["buffer-full"]));
        assert!(
            lost > 1000.0 && ((kept + lost) / expected - 1.0).abs() < 0.05,
            "{backend}: {kept} + {lost} of {expected}"
        );
        snapshot.stacks(&[]).assert_always("Program.Main;Split.Round;Split.Sixty");
    }
}

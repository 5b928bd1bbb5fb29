//! The states of threads, why they wait, and who wakes them.

use clrscope_testkit::{unprivileged, wrapped};

use super::{on_each_runtime, record, *};

fn lifetime(thread: &Value) -> f64 {
    ["running", "ready", "waiting", "idle"].iter().map(|state| number(&thread["states"][state])).sum()
}

fn check_waits(snapshot: &Snapshot, facts: &Value) -> Value {
    let report = snapshot.json(&[]);
    let threads = &report["timeline"]["threads"];
    for (thread, fact, reason) in [
        ("Sleeper", "sleep", "sleep"),
        ("Contender", "lock", "lock"),
        ("Blocker", "task", "task"),
        ("Pulsed", "pulse", "task"),
        ("Joiner", "join", "task"),
        ("Receiver", "socket", "socket"),
    ] {
        // What the thread's own clock counted includes the time that it was ready, or spinning.
        let states = &named(threads, thread)["states"];
        let blocked = number(&states["reasons"][reason]);
        assert!(blocked >= 0.9 * number(&states["waiting"]), "{thread}: {states}");
        assert_within(
            5.0,
            blocked + number(&states["ready"]) + number(&states["running"]),
            number(&facts[fact]),
        );
    }
    for thread in threads
        .as_array()
        .unwrap()
        .iter()
        .filter(|thread| ["main", "finalizer"].contains(&thread["kind"].as_str().unwrap()))
    {
        assert_within(1.0, lifetime(thread), number(&report["duration"]));
    }
    assert_within(5.0, number(&named(threads, "Burner")["states"]["running"]), 300.0);
    assert_eq!(named(threads, "Finalizer")["states"]["reasons"]["other"], 0.0);
    report
}

fn check_wakers_and_stacks(snapshot: &Snapshot, facts: &Value) {
    let report = check_waits(snapshot, facts);
    let tid = |name| &named(&report["timeline"]["threads"], name)["tid"];
    let wakers = report["timeline"]["wakers"].as_array().unwrap();
    for waiter in ["Contender", "Blocker"] {
        let longest = wakers.iter().find(|waker| waker["tid"] == *tid(waiter)).unwrap();
        assert_eq!(longest["waker"], *tid("Holder"), "{waiter}");
    }
    assert!(
        wakers.iter().all(|waker| waker["tid"] != *tid("Sleeper") || number(&waker["duration"]) < 20.0),
        "a timer has no thread"
    );

    let wall = snapshot.stacks(&["--measure", "wall"]);
    assert_within(5.0, wall.time("Waits.Timed;Waits.Nap") / 1e3, number(&facts["sleep"]));
    assert_eq!(wall.time("System.Net.Sockets.SocketAsyncEngine.EventLoop;*;[unsampled]"), 0.0);
    let lock = named(&table(snapshot, "locks")["groups"], "Waits.Enter").clone();
    assert_eq!((&lock["count"], &lock["owner"]), (&1.into(), &format!("Holder ({})", tid("Holder")).into()));
    assert_within(5.0, number(&lock["duration"]), number(&facts["lock"]));
}

#[test]
fn each_wait_has_its_time_reason_stack_and_waker() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "waits", &[]);
        check_wakers_and_stacks(&snapshot, &facts);
        assert!(snapshot.output(&["report"]).lines().nth(2).unwrap().starts_with("Wall time: "));
    });
}

#[test]
fn a_container_s_own_thread_ids_and_clock_are_translated() {
    let namespaces =
        ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--time", "--monotonic=5000"];
    let mut target = Target::start(&mut wrapped(&namespaces, &programs::timeline(10)));
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.pid())).unwrap();
    let recorder = CLRSCOPE.attach(children.trim().parse().unwrap(), &["--mode", "timeline"]);
    let facts = target.step("waits");
    check_wakers_and_stacks(&recorder.interrupt(), &facts);
}

#[test]
fn perf_events_give_the_waits_without_privilege_and_say_what_they_lack() {
    let mut target = Target::start(&mut unprivileged(&programs::timeline(10)));
    let (snapshot, facts) = record_on(CLRSCOPE.unprivileged(), &mut target, "waits", &[]);
    assert_eq!(check_waits(&snapshot, &facts)["timeline"]["events"]["files"]["accuracy"], "unavailable");
    assert!(snapshot.output(&["report"]).contains("do not show who woke a thread"));
    let refusal = snapshot.command(&["report", "--measure", "file-io"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("only the eBPF back end"));
}

#[test]
fn a_process_that_hung_before_the_recording_shows_where() {
    on_each_runtime(|major| {
        let mut target = Target::start(&mut programs::timeline(major));
        target.step("hang");
        let (snapshot, _) = CLRSCOPE.attach(target.pid(), &["--mode", "timeline", "-d", "1.5s"]).wait();
        let duration_us = number(&snapshot.json(&[])["duration"]) * 1e3;
        assert_within(3.0, snapshot.stacks(&["--state", "lock"]).time("Waits.LockBoth"), 2.0 * duration_us);
        assert_within(1.0, snapshot.stacks(&["--state", "sleep"]).time("Waits.SleepForever"), duration_us);
        let part =
            snapshot.stacks(&["--state", "waiting", "--thread", "Forever", "--from", "0.9s", "--to", "1.2s"]);
        assert_within(0.1, part.total(), 300_000.0);
        // The pool's idle worker is there, but only for those who ask.
        let idle = |filters: &[&str]| snapshot.stacks(&[&["--thread", ".NET TP*"], filters].concat()).total();
        assert!(
            idle(&["--measure", "wall"]) < 0.1 * duration_us
                && idle(&["--state", "idle"]) > 0.9 * duration_us
        );
    });
}

#[test]
fn waits_far_below_a_millisecond_keep_their_total_and_their_stack() {
    let (snapshot, facts) = record(10, "ping-pong", &[]);
    for (name, work_ms) in [("Ping", 250.0), ("Pong", 750.0)] {
        let stacks = snapshot.stacks(&["--measure", "wall", "--thread", name]);
        assert_within(3.0, stacks.time("Waits.Answer") / 1e3, number(&facts[name]));
        assert!(snapshot.stacks(&["--thread", name]).total() / 1e3 > work_ms);
        snapshot
            .stacks(&["--state", "waiting", "--thread", name])
            .assert_has("Waits.Answer;*;System.Net.Sockets.SocketAsyncContext.ReceiveFrom", 90.0);
    }
}

#[test]
fn threads_that_share_a_cpu_are_ready_where_they_were_running() {
    let (snapshot, facts) = record(10, "compete", &[]);
    let ready = snapshot.stacks(&["--state", "ready", "--thread", "Rival"]);
    assert_within(5.0, ready.time("Waits.Timed") / 1e3, number(&facts["rivals"]) - 3.0 * 400.0);
    ready.assert_has("Work.Burn", 90.0);
}

#[test]
fn a_handler_that_keeps_a_thread_from_its_loop_is_a_freeze() {
    let (snapshot, facts) = record(10, "freeze", &[]);
    for (options, threads) in [(&[][..], 1), (&["--ui-thread", "ui"], 2)] {
        let report = snapshot.json(options);
        let freezes = Vec::from_iter(
            report["timeline"]["freezes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|freeze| freeze["activity"] == "sleep"),
        );
        assert_eq!(freezes.len(), threads, "{}", report["timeline"]["freezes"]);
        for freeze in freezes {
            assert_eq!(freeze["method"], "Waits.OnSave [lambda]");
            assert_within(5.0, number(&freeze["duration"]), number(&facts["freeze"]) / 2.0);
        }
    }
    assert_eq!(record(10, "waits", &[]).0.json(&[])["timeline"]["freezes"], Value::Array(Vec::new()));
}

#[test]
fn a_launch_is_followed_from_its_first_instruction_to_its_last() {
    for backend in ["ebpf", "perf"] {
        let snapshot = CLRSCOPE.launch(
            programs::timeline(10).args(["waits", "exceptions"]),
            &["--mode", "timeline", "--backend", backend],
        );
        let report = snapshot.json(&[]);
        let main = report["timeline"]["threads"]
            .as_array()
            .unwrap()
            .iter()
            .find(|thread| thread["kind"] == "main")
            .unwrap();
        assert_within(3.0, lifetime(main), number(&report["duration"]));
        assert_eq!(report["timeline"]["events"]["exceptions"]["count"], 1000);
    }
}

//! The timelines that the agent records by itself.

use clrscope_testkit::programs;
use clrscope_testkit::target::send;

use super::*;

fn start(sandbox: &Sandbox, archive: &Snapshot, options: &[&str]) -> Agent {
    Agent::start(Agent::command(
        CLRSCOPE,
        sandbox,
        &archive.path(),
        &[&["--capture", "2s", "--rotate", "2s"], options].concat(),
    ))
}

fn next_capture(agent: &mut Agent) -> Snapshot {
    let mut capture = Snapshot::new(CLRSCOPE);
    capture.name = agent.wait_for_message("Saved ")["Saved ".len()..].trim_end_matches('.').into();
    capture
}

/// A session adds a second thread of this name.
fn wait_for_session(pid: u32) {
    eventually("a session opened", || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads
            .filter(|thread| {
                std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b".NET EventPipe\n")
            })
            .count()
            > 1
    });
}

#[test]
fn high_cpu_gives_a_timeline_with_the_samples_before_it_and_then_cools_down() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let _idle = Target::start(&mut sandbox.enter("", &programs::timeline(8)));
    let mut agent = start(&sandbox, &archive, &["--on-cpu", "50", "--cpu-window", "6s", "-F", "99"]);
    let busy = sandbox.run("busy", &scenario(9, "split"), |config| as_user(config, 1654));
    let capture = next_capture(&mut agent);
    agent.wait_for_more(r#"clrscope_triggers_total{cause="cpu",outcome="cooling-down"}"#, 2.0);
    assert_eq!(agent.metric(r#"clrscope_triggers_total{cause="cpu",outcome="recorded"}"#), 1.0);
    agent.stop();

    let report = capture.json(&[]);
    assert_eq!(of_processes(&report, "pid"), [busy.target.pid().to_string()]);
    assert!(
        report["quality"]["notes"][0].as_str().unwrap().contains("% of a CPU over 6"),
        "{}",
        report["quality"]
    );
    let timeline_start = format!("{}ms", (number(&report["duration"]) - 2200.0).round());
    let before = capture.stacks(&["--to", &timeline_start]);
    assert_split(&before, 9.0);
    assert!(before.total() > 2.5e6 && number(&report["total"]) > 4000.0);
    // No wait was recorded before the trigger, so that time would make the thread look busier than it was.
    assert!(
        (1000.0..2200.0).contains(&number(&report["timeline"]["states"]["running"])),
        "{}",
        report["timeline"]["states"]
    );
    assert!(archive.output(&["report"]).contains(capture.name.to_str().unwrap()));
}

#[test]
fn a_signal_takes_the_busiest_process_or_the_one_that_it_names() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let idle = Target::start(&mut sandbox.enter("", &programs::timeline(8)));
    let busy = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let mut agent = start(&sandbox, &archive, &[]);
    agent.wait_for_more("clrscope_samples_total", 10.0);
    send(&agent.child, Signal::SIGUSR1);
    assert_eq!(of_processes(&next_capture(&mut agent).json(&[]), "pid"), [busy.pid().to_string()]);
    send(&agent.child, Signal::SIGUSR1);
    agent.wait_for_message("cooling-down");
    run(Command::new("kill").args(["-USR1", "-q", &idle.pid().to_string(), &agent.child.id().to_string()]))
        .unwrap();
    let report = next_capture(&mut agent).json(&[]);
    assert_eq!(of_processes(&report, "pid"), [idle.pid().to_string()]);
    assert!(number(&report["timeline"]["states"]["idle"]) > 2000.0);
    agent.stop();
}

#[test]
fn only_a_long_gc_pause_is_a_trigger() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let [mut brief, mut long] =
        [8, 10].map(|major| Target::start(&mut sandbox.enter("", &programs::timeline(major))));
    let mut agent = start(&sandbox, &archive, &["--on-gc-pause", "100ms"]);
    [&brief, &long].iter().for_each(|target| wait_for_session(target.pid()));
    brief.step("allocations");
    long.step("long-pause");
    let report = next_capture(&mut agent).json(&[]);
    assert_eq!(of_processes(&report, "pid"), [long.pid().to_string()]);
    assert!(report["quality"]["notes"][0].as_str().unwrap().contains("a GC pause of"));
    assert!(!agent.stop().contains("Recording a timeline"));
}

#[test]
fn a_slow_request_is_caught_while_it_runs_and_again_after_the_cool_down() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let service = Target::start(&mut sandbox.enter("", &programs::web_service()));
    let get = |path: &str| {
        drop(
            ureq::Agent::new_with_config(ureq::config::Config::builder().proxy(None).build())
                .get(format!("{}{path}", service.greeting))
                .call()
                .unwrap(),
        )
    };
    get("/ping");
    let mut agent = start(&sandbox, &archive, &["--on-slow-request", "700ms", "--cool-down", "0s"]);
    for round in 1..=2 {
        wait_for_session(service.pid());
        (0..200).for_each(|_| get("/ping"));
        get("/slow?ms=2500");
        let report = next_capture(&mut agent).json(&["--measure", "wall"]);
        assert!(number(&method(&report, "Shop.OrderService.Stall")["total"]) > 200.0);
        assert!(report["timeline"]["events"]["requests"].is_object());
        assert_eq!(
            agent.metric(r#"clrscope_triggers_total{cause="slow-request",outcome="recorded"}"#),
            f64::from(round)
        );
    }
    assert!(!agent.stop().contains("Recording a timeline"));
}

//! Processes that come, go and change while a host is recorded.

use clrscope_testkit::programs;
use clrscope_testkit::target::send;

use super::*;

const SPIN: &str = "i=0; while [ $i -lt 150000 ]; do i=$((i+1)); done";

/// Records `-a` in a pid namespace that holds only a script. In that, `"$@"` runs the scenario `split`.
fn record_script(options: &str, script: &str) -> Snapshot {
    let snapshot = Snapshot::new(CLRSCOPE);
    let script = format!(
        r#"cd "$TMPDIR"; mkfifo messages; "$0" record -a {options} -o test.csnap 2> messages & recorder=$!
        exec 3< messages; read began <&3; {script}; kill $recorder; cat <&3 >&2; wait $recorder"#
    );
    let mut split = scenario(8, "split");
    let wrapper =
        ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", &script, CLRSCOPE.program];
    stdout(wrapped(&wrapper, split.env("TMPDIR", snapshot.folder.path())).output().unwrap());
    snapshot
}

#[test]
fn brief_processes_are_all_taken_and_named_and_others_only_on_request() {
    let script = format!(r#"for run in 1 2 3 4 5 6 7 8; do "$@" 0.1; done; sh -c '{SPIN}'"#);
    let snapshot = record_script("", &script);
    let report = snapshot.json(&[]);
    assert_eq!(of_processes(&report, "name"), ["Scenarios"; 8]);
    assert!(unknown(&snapshot, &[]) < 2.0, "{}", snapshot.stacks(&[]).heaviest(|path| path.contains("[unk")));
    assert_split(&snapshot.stacks(&[]), 6.0);
    // From their first milliseconds, before the runtime is loaded.
    snapshot.stacks(&[]).assert_has("[libhostpolicy.so]", 50.0);

    let snapshot = record_script("--native", &script);
    let names = of_processes(&snapshot.json(&[]), "name");
    assert!(
        names.iter().filter(|name| *name == "Scenarios").count() == 8 && !names.contains(&"clrscope".into()),
        "{names:?}"
    );
    assert!(
        number(&snapshot.json(&["--process", "*sh"])["total"]) > 50.0
            && unknown(&snapshot, &["--process", "*sh"]) < 5.0
    );
}

#[test]
fn a_reused_pid_and_an_exec_each_begin_a_new_process() {
    // The first is ignored by the time that it calls exec, and the last has the pid of a .NET process.
    let script = format!(
        r#"as_500() {{ echo 499 > /proc/sys/kernel/ns_last_pid; "$@"; }}
        as_500 sh -c 'sleep 1.2; {SPIN}; {SPIN}; exec "$@" 0.4' sh "$@"
        as_500 sh -c 'exec "$1" "$2" "$3" "$4" frameless 0.4' sh "$@"
        as_500 sh -c '{SPIN}'"#
    );
    let snapshot = record_script("", &script);
    let report = snapshot.json(&[]);
    assert_eq!(
        (of_processes(&report, "pid"), of_processes(&report, "name")),
        (vec!["500".into(); 2], vec!["Scenarios".into(); 2])
    );
    for group in report["groups"]["process"].as_array().unwrap() {
        assert!((250.0..600.0).contains(&number(&group["total"])), "{group}");
    }
    assert!(unknown(&snapshot, &[]) < 2.0);
    snapshot.stacks(&[]).assert_has("Split.Round", 30.0);
    snapshot.stacks(&[]).assert_has("Shapes.Frameless", 30.0);
}

#[test]
fn a_process_that_exits_before_it_is_read_keeps_its_samples_as_unknown() {
    let sandbox = Sandbox::create();
    let recorder = CLRSCOPE.start(&["--cgroup", &sandbox.path]);
    send(&recorder.child, Signal::SIGSTOP);
    run(&mut sandbox.enter("", scenario(9, "split").arg("0.4"))).unwrap();
    run(&mut sandbox.enter("", Command::new("sh").args(["-c", SPIN]))).unwrap();
    send(&recorder.child, Signal::SIGCONT);
    let snapshot = recorder.interrupt();
    let report = snapshot.json(&[]);
    assert_eq!(
        (of_processes(&report, "name"), &report["quality"]["lost"]["exited-unread"]),
        (vec!["dotnet".into()], &json!(1))
    );
    assert!(number(&report["total"]) > 300.0 && unknown(&snapshot, &[]) > 70.0, "{report}");
    assert_eq!(snapshot.stacks(&[]).time("Split.Sixty"), 0.0);
}

#[test]
fn a_timeline_of_a_cgroup_has_the_waits_and_events_of_early_and_late_processes() {
    let sandbox = Sandbox::create();
    let mut early = Target::start(&mut sandbox.enter("", &programs::timeline(8)));
    let _native =
        Target::start(&mut sandbox.enter("", Command::new("sh").args(["-c", "echo ready; read line"])));
    let recorder = CLRSCOPE.start(&["--cgroup", &sandbox.path, "--mode", "timeline"]);
    let mut late = sandbox.run(&in_pod('f'), &programs::timeline(10), |config| as_user(config, 1654));
    for target in [&mut early, &mut late.target] {
        target.step("waits");
        target.step("exceptions");
    }
    let snapshot = recorder.interrupt();
    assert_eq!(of_processes(&snapshot.json(&[]), "name"), ["Timeline"; 2]);
    let [early, late] =
        [early.pid(), late.target.pid()].map(|pid| snapshot.json(&["--process", &pid.to_string()]));
    for report in [&early, &late] {
        let main = report["timeline"]["threads"]
            .as_array()
            .unwrap()
            .iter()
            .find(|thread| thread["kind"] == "main")
            .unwrap();
        let wall: f64 =
            ["running", "ready", "waiting", "idle"].iter().map(|state| number(&main["states"][state])).sum();
        assert!(
            wall <= 1.01 * number(&report["duration"]) && wall > 0.6 * number(&report["duration"]),
            "{main}"
        );
    }
    let sleep = |report: &Value| number(&report["timeline"]["states"]["reasons"]["sleep"]);
    let thrown = |report: &Value| number(&report["timeline"]["events"]["exceptions"]["count"]);
    assert!(sleep(&early) > 100.0 && (sleep(&late) / sleep(&early) - 1.0).abs() < 0.2, "{early}\n{late}");
    assert!(
        thrown(&early) > 0.0 && thrown(&late) == thrown(&early),
        "{}\n{}",
        early["timeline"]["events"]["exceptions"],
        late["timeline"]["events"]["exceptions"]
    );
}

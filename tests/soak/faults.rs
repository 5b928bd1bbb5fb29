//! In every mode and back end, whatever happens, the target goes on and the snapshot tells the truth.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use clrscope_testkit::library::{Footprint, wait_until};
use clrscope_testkit::programs::{WAYS, controlled, scenario};
use clrscope_testkit::recorder::Recorder;
use clrscope_testkit::report::Snapshot;
use clrscope_testkit::target::{Target, send};
use clrscope_testkit::wrapped;
use nix::sys::signal::Signal;

use crate::CLRSCOPE;

/// Afterwards the target must still work, with no timer or waking thread of ours, and exit cleanly.
fn in_each_way(fault: impl Fn(&mut Target, &[&str])) {
    for options in WAYS {
        println!("With {options:?}");
        let mut target = Target::start(&mut controlled(10, ""));
        fault(&mut target, options);
        assert_eq!(target.step("third:20 throw:1 echo:alive"), "alive");
        Footprint::at_rest(&target);
        assert!(target.finish());
    }
}

#[track_caller]
fn assert_has(snapshot: &Snapshot, method: &str, least_ms: f64) {
    let stacks = snapshot.stacks(&[]);
    assert!(
        stacks.time(method) >= least_ms * 1e3,
        "{} µs in {method}\n{}",
        stacks.time(method),
        snapshot.output(&["report"])
    );
}

/// The snapshot of a recorder that had a fault, whatever it says of that.
fn end(recorder: Recorder) -> Snapshot {
    send(&recorder.child, Signal::SIGINT);
    recorder.wait().0
}

#[test]
fn a_killed_recorder_loses_only_its_last_seconds() {
    in_each_way(|target, options| {
        let recorder = CLRSCOPE.attach(target.pid(), options);
        target.step("first:500 sleep:2600");
        send(&recorder.child, Signal::SIGKILL);
        let (snapshot, _) = recorder.wait();
        assert_has(&snapshot, "Jobs.First", 400.0);
        assert_eq!(snapshot.json(&[])["quality"]["complete"], false);
    });
}

#[test]
fn a_stopped_recorder_holds_nothing_up_and_counts_what_its_full_buffers_lost() {
    in_each_way(|target, options| {
        let recorder = CLRSCOPE.attach(target.pid(), options);
        target.step("first:200");
        send(&recorder.child, Signal::SIGSTOP);
        target.step("deep:3000 throw:1000");
        send(&recorder.child, Signal::SIGCONT);
        target.step("sleep:500 second:300");
        let snapshot = end(recorder);
        assert_has(&snapshot, "Jobs.First", 150.0);
        assert_has(&snapshot, "Jobs.Second", 220.0);
        let is_timeline = options.contains(&"timeline") && !options.contains(&"perf");
        let (second, total) =
            (snapshot.stacks(&[]).time("Jobs.Second") / 1e3, snapshot.json(&[])["total"].as_f64().unwrap());
        assert!(second < 400.0 && (!is_timeline || total > 3300.0), "{second} of {total} ms");
        let (kept, lost) =
            (snapshot.stacks(&[]).time("Faults.Deep") / 1e3, &snapshot.json(&[])["quality"]["lost"]);
        println!("{kept} ms kept, and lost {lost}");
        assert!(kept > 2700.0 || lost["buffer-full"].as_u64() > Some(0));
    });
}

#[test]
fn a_target_may_be_stopped_fork_and_exec() {
    in_each_way(|target, options| {
        let recorder = CLRSCOPE.attach(target.pid(), options);
        target.step("first:200 fork fork");
        target.signal(Signal::SIGSTOP);
        let stopped = end(recorder);
        target.signal(Signal::SIGCONT);
        // The library cannot say its last words.
        if !options.contains(&"--mode") || options.contains(&"timeline") {
            assert_has(&stopped, "Jobs.First", 150.0);
        }
        let recorder = CLRSCOPE.attach(target.pid(), options);
        assert_eq!(target.step("second:200 sleep:1200 exec"), "again");
        target.step("third:200");
        let snapshot = end(recorder);
        assert_has(&snapshot, "Jobs.Second", 150.0);
        let says_so = snapshot.output(&["report"]).contains("was killed, crashed or ran another program");
        assert!(
            says_so || snapshot.stacks(&[]).time("Jobs.Third") > 150e3,
            "{}",
            snapshot.output(&["report"])
        );
    });
}

#[test]
fn a_killed_target_keeps_its_names() {
    for options in WAYS {
        let mut target = Target::start(&mut controlled(10, ""));
        let recorder = CLRSCOPE.attach(target.pid(), options);
        target.step("first:300 sleep:1200");
        target.signal(Signal::SIGKILL);
        let (snapshot, code) = recorder.wait();
        assert_has(&snapshot, "Jobs.First", 240.0);
        assert!(code == Some(0) && snapshot.json(&[])["quality"]["complete"] == true, "{options:?}");
    }
}

#[test]
fn a_second_recorder_gets_the_same_or_is_refused() {
    in_each_way(|target, options| {
        let first = CLRSCOPE.attach(target.pid(), options);
        let uses_library = !options.contains(&"ebpf") && !options.contains(&"perf");
        let second = (!uses_library).then(|| CLRSCOPE.attach(target.pid(), options));
        if uses_library {
            let refusal = CLRSCOPE
                .command(&["record", "-p", &target.pid().to_string(), "-o", "/dev/null"])
                .args(options)
                .output()
                .unwrap();
            assert!(String::from_utf8_lossy(&refusal.stderr).contains("another recorder"), "{refusal:?}");
        }
        target.step("first:300");
        [first]
            .into_iter()
            .chain(second)
            .for_each(|recorder| assert_has(&recorder.interrupt(), "Jobs.First", 240.0));
    });
}

#[test]
fn a_closed_pipe_or_a_full_disk_ends_only_the_recording() {
    in_each_way(|target, options| {
        let record = |output| {
            CLRSCOPE.command(&[&["record", "-p", &target.pid().to_string(), "-o", output], options].concat())
        };
        let mut piped = record("-").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        piped.stdout.take().unwrap().read_exact(&mut [0; 20]).unwrap();
        let script = "mount -t tmpfs -o size=4k none /mnt && \"$@\"";
        let mut on_small_disk = wrapped(&["unshare", "--mount", "sh", "-c", script, "sh"], &record("/mnt/a"));
        let refusal = piped.wait_with_output().unwrap();
        assert!(
            refusal.status.code() == Some(1)
                && String::from_utf8_lossy(&refusal.stderr).contains("Broken pipe"),
            "{refusal:?}"
        );
        let mut filling = on_small_disk.stderr(Stdio::piped()).spawn().unwrap();
        while filling.try_wait().unwrap().is_none() {
            target.step("first:20 second:20 throw:100 allocate:5 calls:9 regions:1000 park:20");
        }
        let refusal = filling.wait_with_output().unwrap();
        assert!(
            refusal.status.code() == Some(1)
                && String::from_utf8_lossy(&refusal.stderr).contains("No space left"),
            "{refusal:?}"
        );
    });
}

#[test]
fn five_thousand_threads_hide_nothing() {
    in_each_way(|target, options| {
        target.step("park:4500");
        let (began, recorder) = (Instant::now(), CLRSCOPE.attach(target.pid(), options));
        let attaching = began.elapsed();
        target.step("park:500 first:1000");
        let snapshot = recorder.interrupt();
        println!(
            "{attaching:.1?} to begin, {:.1?} in all, and lost {}",
            began.elapsed(),
            snapshot.json(&[])["quality"]["lost"]
        );
        assert_has(&snapshot, "Jobs.First", 800.0);
    });
}

#[test]
fn code_may_be_compiled_and_unloaded_all_the_time() {
    for options in WAYS {
        let mut target = Target::start(&mut scenario(10, "churn"));
        let stacks = CLRSCOPE.record(&target, 1500, options).stacks(&[]);
        assert!(
            stacks.time("Generated.CalledByEven") > 0.0 && stacks.time("Odd;Generated.CalledByEven") == 0.0,
            "{options:?}"
        );
        assert!(target.finish(), "{options:?}");
    }
}

/// The program lives for about 60 ms, and each attach comes a little later in that than the last.
#[test]
fn an_attach_may_come_at_any_moment_of_start_up_or_shutdown() {
    for (options, delay) in
        WAYS.into_iter().flat_map(|options| (0..80).step_by(4).map(move |delay| (options, delay)))
    {
        let snapshot = Snapshot::new(CLRSCOPE);
        let mut program =
            controlled(10, "first:20 exit:7").env("TMPDIR", snapshot.folder.path()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(delay));
        let mut record =
            CLRSCOPE.command(&[&["record", "-p", &program.id().to_string()], options, &["-o"]].concat());
        let recorder =
            record.arg(snapshot.path()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(
            wait_until(|| program.try_wait().unwrap()).code(),
            Some(7),
            "{options:?} after {delay} ms"
        );
        let output = recorder.wait_with_output().unwrap();
        match output.status.code() {
            Some(0) => assert_eq!(snapshot.json(&[])["quality"]["complete"], true),
            code => assert!(
                code == Some(1) && !snapshot.path().exists(),
                "{options:?} after {delay} ms: {output:?}"
            ),
        }
    }
}

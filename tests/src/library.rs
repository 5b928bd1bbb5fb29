//! What the profiler library leaves in a target.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::programs::{SCENARIOS, scenario};
use crate::recorder::Clrscope;
use crate::target::{Target, send};
use crate::wine::{self, Wine};

/// As `/proc` shows it.
#[derive(Debug)]
pub struct Footprint {
    /// The mask of the signals that have a handler.
    pub caught_signals: String,
    /// The library's threads.
    pub own_threads: usize,
    /// How often those have woken.
    pub own_wakeups: Vec<String>,
    timers: usize,
    descriptors: usize,
    resident_kb: u64,
}

fn field(status: &str, name: &str) -> String {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1));
    value.unwrap_or_default().to_owned()
}

/// Polls for what gives no signal.
#[track_caller]
pub fn wait_until<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match probe() {
            Some(found) => return found,
            None => assert!(began.elapsed() < Duration::from_secs(30), "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Footprint {
    /// Now.
    pub fn of(target: &Target) -> Self {
        let process = Path::new("/proc").join(target.pid().to_string());
        let read = |path: &Path, name| fs::read_to_string(path.join(name)).unwrap_or_default();
        let threads =
            process.join("task").read_dir().unwrap().flatten().map(|thread| read(&thread.path(), "status"));
        let own = Vec::from_iter(threads.filter(|status| field(status, "Name") == "clrscope"));
        Self {
            caught_signals: field(&read(&process, "status"), "SigCgt"),
            own_threads: own.len(),
            own_wakeups: own.iter().map(|status| field(status, "voluntary_ctxt_switches")).collect(),
            timers: read(&process, "timers").matches("ID:").count(),
            descriptors: process.join("fd").read_dir().unwrap().count(),
            resident_kb: field(&read(&process, "status"), "RssAnon").parse().unwrap(),
        }
    }

    /// Once it has no timers, and its threads have ended or stopped waking.
    pub fn at_rest(target: &Target) -> Self {
        let mut before = None;
        wait_until(|| {
            let now = Self::of(target);
            (before.replace(now.own_wakeups.clone()).as_ref() == Some(&now.own_wakeups) && now.timers == 0)
                .then_some(now)
        })
    }
}

/// Waits until the recorder that the library started has saved its last file in `folder`, and gone.
pub fn wait_for_kept_snapshot(folder: &Path) {
    wait_until(|| {
        let names = Vec::from_iter(folder.read_dir().ok()?.flatten().map(|entry| entry.path()));
        let is_saved =
            names.iter().any(|name| name.extension().is_some_and(|extension| extension == "csnap"));
        let is_free = fs::File::open(folder.join(".lock")).ok()?.try_lock().is_ok();
        (is_saved && is_free).then_some(())
    });
}

/// Runs `cycles` recorders in turn, and kills every second one.
fn cycle(clrscope: Clrscope, target: &Target, cycles: usize, options: &[&str]) {
    for cycle in 0..cycles {
        let recorder = clrscope.start(options);
        target.wait_for_cpu(Duration::from_millis(20));
        send(&recorder.child, if cycle % 2 == 0 { Signal::SIGKILL } else { Signal::SIGINT });
        recorder.wait();
    }
}

/// Attaches `cycles` times to a churning target on Windows, which must then still record and end cleanly.
pub fn cycle_recorders_under_wine(wine: &Wine, cycles: usize) {
    // Under Wine 8, .NET 10 crashes as it frees a dynamic method, with or without a profiler.
    let mut target = Target::start(wine::exec(8, &SCENARIOS).arg("churn"));
    cycle(wine.clrscope, &target, cycles, &["-p", "Scenarios"]);
    let (snapshot, _) = wine.clrscope.start(&["-p", "Scenarios", "-d", "2s"]).wait();
    snapshot.stacks(&[]).assert_has("Even;Generated.CalledByEven", 1.0);
    assert!(target.finish());
}

/// The same on Linux, where it also checks that nothing grows.
pub fn cycle_recorders(clrscope: Clrscope, major: u32, cycles: usize, options: &[&str]) {
    let mut target = Target::start(&mut scenario(major, "churn"));
    let is_tracing = options.contains(&"--mode");
    let after = |cycles| {
        cycle(clrscope, &target, cycles, &[&["-p", &target.pid().to_string()], options].concat());
        wait_until(|| {
            Some(Footprint::at_rest(&target))
                .filter(|footprint| footprint.own_threads == usize::from(is_tracing))
        })
    };
    let (early, late) = (after(cycles / 4), after(cycles - cycles / 4));
    // The runtime never frees code that it has compiled again.
    let kept_kb = if is_tracing { 100 * cycles as u64 } else { 0 };
    println!(".NET {major}: {early:?}, then {late:?}");
    assert!(
        late.descriptors <= early.descriptors + 4 && late.resident_kb < early.resident_kb + 4000 + kept_kb
    );
    clrscope
        .record(&target, 500, &["--backend", "in-process"])
        .stacks(&[])
        .assert_has("Even;Generated.CalledByEven", 1.0);
    assert!(target.finish());
}

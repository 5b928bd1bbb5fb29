//! The time that each profiler takes from a busy thread, as that thread itself measures it.

use std::time::Duration;

use clrscope_testkit::event_pipe::{socket_of, with_session};
use clrscope_testkit::programs::scenario;
use clrscope_testkit::target::{Target, send};
use diagnostics_ipc::client::{Provider, SessionConfig};
use nix::sys::signal::Signal;

use crate::cgroup::Cgroup;
use crate::{CLRSCOPE, median, perf_record, start_perf, verdict};

const ROUNDS: usize = 31;
/// The median of many short windows shuts out the rare long gaps that the machine itself causes.
const WINDOWS: usize = 13;
const WINDOW: Duration = Duration::from_millis(40);
/// Lets the work that an attach sets off, such as tiering, die down.
const SETTLE: Duration = Duration::from_millis(300);

type Measure = fn(&mut Target) -> f64;

/// The percentage of its time that the target lost to gaps.
pub fn window(target: &mut Target) -> f64 {
    std::thread::sleep(SETTLE);
    target.gaps();
    let measure = |_| {
        std::thread::sleep(WINDOW);
        let [taken, _, elapsed] = target.gaps();
        100.0 * taken / elapsed
    };
    median((0..WINDOWS).map(measure).collect())
}

fn under_clrscope(target: &mut Target, backend: &str) -> f64 {
    let recorder = CLRSCOPE.attach(target.pid(), &["--backend", backend]);
    let taken = window(target);
    recorder.interrupt();
    taken
}

fn under_perf(target: &mut Target, scope: &[&str]) -> f64 {
    let mut perf = start_perf(perf_record(scope, &target.folder.path().join("perf.data")));
    let taken = window(target);
    send(&perf, Signal::SIGINT);
    perf.wait().unwrap();
    taken
}

fn under_event_pipe(target: &mut Target) -> f64 {
    let providers = [Provider::new("Microsoft-DotNETCore-SampleProfiler", 0, 4)];
    let config =
        SessionConfig { buffer_mb: 256, providers: &providers, rundown_keywords: 0, with_stacks: true };
    with_session(socket_of(target), &config, |_| {}, || window(target))
}

pub fn run() {
    println!("Time taken from a busy thread at 999 Hz, with 200 threads parked (median of {ROUNDS} rounds)");
    let mut target = Target::start(&mut scenario(10, "gaps"));
    let profilers: [(&str, Measure); 7] = [
        ("no profiler", window),
        ("empty eBPF program (the floor)", |target| {
            let _running = clrscope_collector::run_empty_program(1_000_000_000 / 999).unwrap();
            window(target)
        }),
        ("clrscope, eBPF", |target| under_clrscope(target, "ebpf")),
        ("clrscope, perf events", |target| under_clrscope(target, "perf")),
        ("perf record -g -t", |target| under_perf(target, &["-t", &target.pid().to_string()])),
        ("perf record -g -a -G", |target| under_perf(target, &Cgroup::around(target).perf_scope())),
        ("EventPipe", under_event_pipe),
    ];
    let rounds: Vec<_> = (0..ROUNDS).map(|_| profilers.map(|(_, measure)| measure(&mut target))).collect();
    let medians: [f64; 7] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()));
    let added = medians.map(|taken| taken - medians[0]);
    println!("  {:32} {:6.3}%, which is taken off the rest", profilers[0].0, medians[0]);
    for ((name, _), added) in profilers.iter().zip(added).skip(1) {
        println!("  {name:32} {added:6.3}%");
    }
    verdict("clrscope / perf", added[2] / added[4].min(added[5]), 1.0);
    verdict("clrscope / EventPipe", added[2] / added[6], 0.1);
}

/// The kernel's tick sets our rate, and EventPipe is given the same.
pub fn in_process() {
    let snapshot =
        CLRSCOPE.record(&Target::start(&mut scenario(10, "gaps")), 2000, &["--backend", "in-process"]);
    let rate = snapshot.json(&[])["frequency"].as_f64().unwrap();
    println!(
        "Time taken from a busy thread at {rate} Hz, with 200 threads parked (median of {ROUNDS} rounds)"
    );
    let period_ms = (1e3 / rate).round().to_string();
    let mut target = Target::start(scenario(10, "gaps").env("DOTNET_EventPipeThreadSamplingRate", period_ms));
    let profilers: [Measure; 3] = [window, |target| under_clrscope(target, "in-process"), under_event_pipe];
    let rounds: Vec<_> = (0..ROUNDS).map(|_| profilers.map(|measure| measure(&mut target))).collect();
    let [alone, ours, theirs] =
        [0, 1, 2].map(|index| median(rounds.iter().map(|round| round[index]).collect()));
    println!("  clrscope {:.3}%, EventPipe {:.3}%, each less {alone:.3}%", ours - alone, theirs - alone);
    verdict("clrscope / EventPipe", (ours - alone) / (theirs - alone), 0.2);
}

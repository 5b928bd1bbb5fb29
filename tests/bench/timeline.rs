//! What a timeline costs: a server that switches context all the time, and each kind of event.

use std::process::Command;

use clrscope_testkit::programs;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::target::{Target, send};
use nix::sys::signal::Signal;

use crate::cgroup::Cgroup;
use crate::{CLRSCOPE, median, perf_record, start_perf, verdict};

const ROUNDS: usize = 15;
const SECONDS: u32 = 3;

pub fn requests_per_second(service: &Target, seconds: u32) -> f64 {
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c32", &format!("-d{seconds}s"), &format!("{}/ping", service.greeting)]);
    let report = stdout(wrk.output().unwrap());
    report.split_once("Requests/sec:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn context_switches() -> f64 {
    <procfs::KernelStats as procfs::CurrentSI>::current().unwrap().ctxt as f64
}

/// The throughput, the file's kilobytes, and how many records were lost.
fn under_clrscope(service: &Target, events: &[&str]) -> [f64; 3] {
    let recorder =
        CLRSCOPE.attach(service.pid(), &[&["--backend", "ebpf", "--mode", "timeline"], events].concat());
    let throughput = requests_per_second(service, SECONDS);
    let snapshot = recorder.interrupt();
    let report = snapshot.json(&[]);
    let dropped = ["buffer-full", "timeline-records"]
        .map(|cause| report["quality"]["lost"][cause].as_f64().unwrap_or(0.0));
    let inexact = report["timeline"]["events"]
        .as_object()
        .unwrap()
        .values()
        .filter(|table| table["accuracy"] != "exact");
    [
        throughput,
        snapshot.path().metadata().unwrap().len() as f64 / 1e3,
        dropped.iter().sum::<f64>() + inexact.count() as f64,
    ]
}

fn under_perf(service: &Target, cgroup: &Cgroup) -> [f64; 2] {
    let file = service.folder.path().join("perf.data");
    let mut perf = start_perf(perf_record(
        &[&["-e", "context-switches/period=1/"], &cgroup.perf_scope()[..]].concat(),
        &file,
    ));
    let throughput = requests_per_second(service, SECONDS);
    send(&perf, Signal::SIGINT);
    perf.wait().unwrap();
    [throughput, file.metadata().unwrap().len() as f64 / 1e3]
}

pub fn under_load() {
    let service = Target::start(&mut programs::web_service());
    let cgroup = Cgroup::around(&service);
    // The runtime compiles its side of the sessions once, and that is not what is measured.
    requests_per_second(&service, 15);
    (0..3).for_each(|_| _ = under_clrscope(&service, &[]));
    let round = |_| {
        let [ours, our_size, lost] = under_clrscope(&service, &[]);
        let before = context_switches();
        let alone = requests_per_second(&service, SECONDS);
        let switches = (context_switches() - before) / f64::from(SECONDS);
        let [theirs, their_size] = under_perf(&service, &cgroup);
        [
            alone,
            switches,
            100.0 * (1.0 - ours / alone),
            100.0 * (1.0 - theirs / alone),
            our_size,
            their_size,
            lost,
        ]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [alone, switches, ours, theirs, our_size, their_size] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()));
    println!(
        "Kestrel at full load: {alone:.0} requests and {switches:.0} context switches a second (median of {ROUNDS} rounds of {SECONDS} s)"
    );
    println!("  clrscope --mode timeline              {ours:5.1}% of its throughput  {our_size:8.0} kB");
    println!("  perf record -g at each context switch {theirs:5.1}% of its throughput  {their_size:8.0} kB");
    verdict("throughput lost, clrscope / perf", ours / theirs, 0.25);
    verdict("file, clrscope / perf", our_size / their_size, 0.05);
    verdict("records lost and events shed", rounds.iter().map(|round| round[6]).sum(), 0.0);

    // Last, since it leaves activity ids flowing.
    let with_http = median((0..5).map(|_| under_clrscope(&service, &["--events", "+http"])[0]).collect());
    println!("  --events +http adds {:.1} µs to each request, at full load", 1e6 / with_http - 1e6 / alone);
}

pub fn cost_of_events() {
    println!("What a timeline adds to the work behind one event (median of 7 runs)");
    for (step, events) in [
        ("exception", "+exceptions"),
        ("megabyte", "+allocations"),
        ("await", "+async"),
        ("command", "+sql"),
        ("span", "+activities"),
        ("write", "+io"),
    ] {
        let mut target = Target::start(&mut programs::timeline(10));
        let microseconds = |target: &mut Target| {
            median(
                (0..7)
                    .map(|_| target.step(&format!("cost-of-{step}"))["nanoseconds"].as_f64().unwrap() / 1e3)
                    .collect(),
            )
        };
        // The first runs of each kind are for tiering.
        let alone = (0..5).map(|_| microseconds(&mut target)).last().unwrap();
        let recorder = CLRSCOPE.attach(target.pid(), &["--events", events]);
        let recorded = microseconds(&mut target);
        recorder.interrupt();
        println!(
            "  {events:13} {:6.1} µs for each {step}, which takes {alone:.1} µs alone",
            recorded - alone
        );
    }
}

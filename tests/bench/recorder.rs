//! The recorder's own CPU, memory and file.

use std::path::Path;
use std::process::Command;

use clrscope_testkit::programs::{LoadedService, scenario};
use clrscope_testkit::target::Target;
use clrscope_testkit::{run, wrapped};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::cgroup::Cgroup;
use crate::{CLRSCOPE, median, perf_record, verdict};

const SECONDS: u32 = 15;
const ROUNDS: usize = 3;

/// The CPU seconds of some commands, run in turn.
fn cpu_of(commands: &mut [&mut Command]) -> f64 {
    let children = || {
        getrusage(UsageWho::RUSAGE_CHILDREN)
            .map(|usage| (usage.user_time() + usage.system_time()).num_microseconds())
            .unwrap()
    };
    let before = children();
    commands.iter_mut().for_each(|command| run(command).unwrap());
    (children() - before) as f64 / 1e6
}

fn record(pid: u32, seconds: u32, output: &Path) -> Command {
    let mut command = CLRSCOPE.command(&[
        "record",
        "--backend",
        "ebpf",
        "--overwrite",
        "-p",
        &pid.to_string(),
        "-d",
        &seconds.to_string(),
        "-o",
    ]);
    command.arg(output);
    command
}

fn compare(label: &str, target: &Target, perf_scope: &[&str]) {
    let [ours, theirs] = ["a.csnap", "perf.data"].map(|name| target.folder.path().join(name));
    let kilobytes = |path: &Path| path.metadata().unwrap().len() as f64 / 1e3;
    let round = |_| {
        let our_cpu = cpu_of(&mut [
            &mut record(target.pid(), SECONDS, &ours),
            CLRSCOPE.command(&["report"]).arg(&ours),
        ]);
        let their_cpu = cpu_of(&mut [
            perf_record(perf_scope, &theirs).args(["--", "sleep", &SECONDS.to_string()]),
            Command::new("perf").args(["report", "--stdio", "-i"]).arg(&theirs),
        ]);
        [our_cpu, their_cpu, kilobytes(&ours), kilobytes(&theirs)]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [our_cpu, their_cpu, our_size, their_size] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()));
    println!("{label}, {SECONDS} s at 999 Hz, from attach to printed report (median of {ROUNDS} rounds)");
    println!("  clrscope record + report   {our_cpu:6.3} s of CPU  {our_size:8.0} kB");
    println!("  perf record {} + report    {their_cpu:6.3} s of CPU  {their_size:8.0} kB", perf_scope[0]);
    verdict("CPU, clrscope / perf", our_cpu / their_cpu, 0.5);
    verdict("file, clrscope / perf", our_size / their_size, 0.1);
}

/// Waits until tiering has settled.
fn warm_service(seconds: u32) -> LoadedService {
    let service = LoadedService::start(seconds + 60, &[]);
    service.target.wait_for_cpu(std::time::Duration::from_secs(30));
    service
}

pub fn cpu_and_size() {
    let target = Target::start(&mut scenario(10, "split"));
    compare("One busy thread", &target, &["-t", &target.pid().to_string()]);
    drop(target);
    // perf's -p burns a core, so -a is its cheapest way to cover a thread pool.
    let service = warm_service(ROUNDS as u32 * 3 * SECONDS);
    compare("ASP.NET Core under wrk", &service.target, &Cgroup::around(&service.target).perf_scope());
}

pub fn memory() {
    println!("Peak memory of the recorder, on ASP.NET Core under wrk");
    let service = warm_service(12 * SECONDS);
    let [snapshot, peak] = ["a.csnap", "peak"].map(|name| service.target.folder.path().join(name));
    let [short, long] = [SECONDS, 10 * SECONDS].map(|seconds| {
        run(&mut wrapped(
            &["/usr/bin/time", "-f", "%M", "-o", peak.to_str().unwrap()],
            &record(service.target.pid(), seconds, &snapshot),
        ))
        .unwrap();
        let megabytes = std::fs::read_to_string(&peak).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
        println!("  {seconds:3} s  {megabytes:5.1} MB");
        megabytes
    });
    verdict("megabytes", short.max(long), 50.0);
    verdict("long / short", long / short, 1.1);
}

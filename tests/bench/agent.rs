//! What the agent costs a host, and how fast its folder opens.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clrscope_testkit::agent::Agent;
use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::{scenario, web_service};
use clrscope_testkit::report::Snapshot;
use clrscope_testkit::sandbox::{Container, Sandbox, push};
use clrscope_testkit::target::Target;
use serde_json::json;

use crate::time_taken::window;
use crate::{CLRSCOPE, median, verdict};

const RATE: f64 = 20.0;
const IDLE: Duration = Duration::from_secs(30);
/// Two rotations. In the first such time the services tier up, and nearly every frame is new.
const LOADED: Duration = Duration::from_secs(120);

/// The seconds that one sample takes from the thread that it interrupts. At the agent's own rate, noise hides it.
fn cost_of_a_sample() -> f64 {
    let sandbox = Sandbox::create();
    let mut target = Target::start(&mut sandbox.enter("a/b/c", &scenario(10, "gaps")));
    let round = |_| {
        let (alone, recorder) = (window(&mut target), CLRSCOPE.start(&["--cgroup", &sandbox.path]));
        let recorded = window(&mut target);
        recorder.interrupt();
        (recorded - alone) / 100.0 / 999.0
    };
    median((0..9).map(round).collect())
}

/// As from one image: each sees the same runtime through an overlay of its own.
fn service(sandbox: &Sandbox, number: usize) -> Container {
    let root = Part::AspNetCore(10).get().unwrap().root;
    sandbox.run(&format!("docker/{number:a<64}"), &web_service(), |config| {
        let layers = format!("lowerdir={}:/usr/share/misc", root.display());
        push(
            &mut config["mounts"],
            json!({ "type": "overlay", "source": "overlay", "destination": root, "options": [layers] }),
        );
        config["linux"]["namespaces"]
            .as_array_mut()
            .unwrap()
            .retain(|namespace| namespace["type"] != "network");
    })
}

/// Its peak, and the kernel's memory for its eBPF maps and programs.
fn megabytes(agent: &Agent) -> f64 {
    let process = procfs::process::Process::new(agent.child.id().cast_signed()).unwrap();
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", process.pid)).unwrap().flatten();
    let locked = descriptors.filter_map(|entry| {
        std::fs::read_to_string(entry.path())
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("memlock:")?.trim().parse::<u64>().ok())
    });
    (process.status().unwrap().vmhwm.unwrap() * 1024 + locked.sum::<u64>()) as f64 / 1e6
}

fn with_services(count: usize, sample_seconds: f64) -> Snapshot {
    let (sandbox, mut archive) = (Sandbox::create(), Snapshot::new(CLRSCOPE));
    archive.name = "profiles".into();
    let services = Vec::from_iter((0..count).map(|number| service(&sandbox, number)));
    let agent = Agent::start(Agent::command(CLRSCOPE, &sandbox, &archive.path(), &["-F", &RATE.to_string()]));
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    let percent_of_machine = |time: Duration| {
        let before = agent.metric("process_cpu_seconds_total");
        std::thread::sleep(time);
        100.0 * (agent.metric("process_cpu_seconds_total") - before) / time.as_secs_f64() / cpus
    };
    let (start_up, idle) = (agent.metric("process_cpu_seconds_total"), percent_of_machine(IDLE));
    let wrk = |service: &Container| {
        let (duration, url) =
            (format!("-d{}s", 2 * LOADED.as_secs()), format!("{}/orders", service.target.greeting));
        Command::new("wrk").args(["-t1", "-c2", &duration, &url]).stdout(Stdio::null()).spawn().unwrap()
    };
    let load = Vec::from_iter(services.iter().map(wrk));
    let (cold, loaded, memory, descriptors) = (
        percent_of_machine(LOADED),
        percent_of_machine(LOADED),
        megabytes(&agent),
        agent.metric("process_open_fds"),
    );
    load.into_iter().for_each(|mut wrk| assert!(wrk.wait().unwrap().success()));
    let stored = agent.metric("clrscope_stored_bytes");
    agent.stop();
    // Each CPU's timer ticks at the rate, whatever runs there.
    let (in_targets, (rooted, unknown)) = (100.0 * sample_seconds * RATE, archive.quality());
    println!(
        "  {count} services: {start_up:.2} s to start; agent {idle:.3}% idle, {cold:.3}% as load begins, {loaded:.3}% after; in the targets {in_targets:.3}%"
    );
    println!(
        "    {descriptors} descriptors; {:.0} kB a minute; {rooted:.2}% rooted, {unknown:.2}% unknown",
        stored / 4e3
    );
    verdict("  percent of the machine", loaded + in_targets, 0.25);
    verdict("  megabytes", memory, 100.0);
    archive
}

/// Copies one minute until there is a day of them. They keep their own time, which costs the same to read.
fn open_a_day(archive: &Snapshot) {
    let mut files =
        Vec::from_iter(std::fs::read_dir(archive.path()).unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|file| !file.ends_with(".lock"));
    files.sort();
    let name = files[1].file_name().unwrap().to_str().unwrap().to_owned();
    let mut copies = 0;
    for (label, minutes) in [("an hour", 60), ("a day", 1440)] {
        for copy in std::mem::replace(&mut copies, minutes)..minutes {
            let time = format!("{}{:02}.{:03}Z-host.csnap", &name[..13], copy / 1000, copy % 1000);
            let _ = std::fs::hard_link(&files[1], archive.path().join(time));
        }
        let began = Instant::now();
        let samples = archive.json(&[])["quality"]["samples"].clone();
        println!("  `report` on {label}, {samples} samples: {:.2} s", began.elapsed().as_secs_f64());
    }
}

pub fn run() {
    println!("The agent at {RATE} Hz, with ASP.NET Core services in containers");
    let sample_seconds = cost_of_a_sample();
    println!("  One sample takes {:.1} µs from its thread", sample_seconds * 1e6);
    open_a_day(&with_services(50, sample_seconds));
    with_services(5, sample_seconds);
}

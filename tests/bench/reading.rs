//! How fast a snapshot is read: by `report` beside `perf report`, and by the viewer at ten million samples.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use clrscope_snapshot::{
    Frame, Function, Info, Process, Sample, Thread, ThreadId, ThreadState, Tier, WaitReason, Writer,
};
use clrscope_testkit::programs::LoadedService;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::target::send;
use nix::sys::signal::Signal;

use crate::cgroup::Cgroup;
use crate::{CLRSCOPE, median, perf_record, start_perf, verdict};

const THREADS: u32 = 1000;
const METHODS: u32 = 20_000;
const STACKS: usize = 200_000;

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn report() {
    const FREQUENCY: u32 = 10_000;
    // Without these settings perf names no managed frame, and so has less to do.
    let service =
        LoadedService::start(600, &[("DOTNET_PerfMapEnabled", "3"), ("DOTNET_EnableWriteXorExecute", "0")]);
    let (cgroup, theirs, rate) = (
        Cgroup::around(&service.target),
        service.target.folder.path().join("perf.data"),
        FREQUENCY.to_string(),
    );
    let mut perf = start_perf(perf_record(&[&["-F", &rate], &cgroup.perf_scope()[..]].concat(), &theirs));
    let recorder = CLRSCOPE.attach(service.target.pid(), &["-F", &rate]);
    (0..10).for_each(|_| service.target.wait_for_cpu(std::time::Duration::from_secs(100_000) / FREQUENCY));
    let ours = recorder.interrupt();
    send(&perf, Signal::SIGINT);
    perf.wait().unwrap();
    service.target.signal(Signal::SIGSTOP);

    let time = |command: &mut Command| {
        median((0..3).map(|_| seconds(|| drop(stdout(command.output().unwrap())))).collect())
    };
    let our_time = time(&mut ours.command(&["report"]));
    let their_time =
        time(Command::new("perf").args(["report", "--stdio", "--children", "-g", "none", "-i"]).arg(&theirs));
    println!(
        "Self and total time by method, from {} samples of ASP.NET Core that both recorded at once",
        ours.json(&[])["quality"]["samples"]
    );
    println!("  clrscope report {our_time:7.3} s\n  perf report     {their_time:7.3} s");
    verdict("clrscope / perf", our_time / their_time, 0.2);
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", service.target.pid()));
}

/// A timeline with made-up stacks about 30 deep, a few of which have most of the samples.
fn write_timeline(path: &Path, samples: u64) {
    let mut seed = 1u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % below.max(1)
    };
    let info = Info { recorder: "benchmark".into(), frequency: 1000, is_timeline: true, ..Info::default() };
    let mut writer = Writer::new(std::fs::File::create(path).unwrap(), info).unwrap();
    writer.process(Process { pid: 1, name: "Large".into(), ..Process::default() });
    (0..THREADS)
        .for_each(|id| writer.thread(Thread { id, process: 0, tid: id + 1, name: format!("Worker {id}") }));
    let frames = Vec::from_iter((0..METHODS).map(|number| {
        let name =
            format!("{}.Type{}.Method{number}", if number % 3 == 0 { "App" } else { "System" }, number / 10);
        let code = writer.code(Function { name, ..Function::default() }, Tier::Tier1);
        writer.frame(Frame { code, ..Frame::default() })
    }));
    let mut stacks = vec![writer.stack(None, frames[0])];
    while stacks.len() < STACKS {
        let parent = stacks[if random(3) == 0 { random(stacks.len()) } else { stacks.len() - 1 }];
        stacks.push(writer.stack(Some(parent), frames[random(frames.len())]));
    }
    for index in 0..samples {
        // The nth stack has a share of 1/n, and as in a real program a stack runs or waits for one reason.
        let stack = stacks
            [((STACKS as f64).powf(random(1 << 30) as f64 / f64::from(1 << 30)) as usize).min(STACKS - 1)];
        let (time_us, thread) = (index / u64::from(THREADS) * 6000, ThreadId(index as u32 % THREADS));
        let running = Sample::running(time_us, thread, stack, 1_000_000);
        let waiting = |reason| Sample {
            state: ThreadState::Waiting,
            reason,
            weight_ns: 1000 * (1000 + random(5000) as u64),
            ..running
        };
        writer.sample(WaitReason::try_from(stack.0.cast_signed() % 14).map_or(running, waiting));
        if writer.is_full() {
            writer.flush(time_us).unwrap();
        }
    }
    writer.finish(samples / u64::from(THREADS) * 6000).unwrap();
}

/// The seconds to the first view, to the slowest filter and to a pan, and the bytes of memory for each sample.
fn time_viewer(samples: u64) -> [f64; 4] {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_timeline(file.path(), samples);
    let start = Instant::now();
    let mut viewer = CLRSCOPE
        .command(&["view", "--no-open"])
        .arg(file.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let address = BufReader::new(viewer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let ask = |question: &str| {
        seconds(|| {
            drop(
                agent
                    .get(format!("{address}api/{question}&measure=wall&fold=framework"))
                    .call()
                    .unwrap()
                    .body_mut()
                    .read_to_vec(),
            )
        })
    };
    for question in ["about?", "overview?", "findings?", "hot-spots?"] {
        ask(question);
    }
    let first = start.elapsed().as_secs_f64();
    let filters = [
        "from=1&to=50",
        "thread=Worker%201*",
        "state=lock",
        "method=Method1*",
        "namespace=App",
        "subsystem=User%20code",
    ];
    let times =
        ["tree", "hot-spots", "overview"].map(|view| filters.map(|filter| ask(&format!("{view}?{filter}"))));
    let pan = median(
        (0..9)
            .map(|step| {
                ask(&format!(
                    "tracks?start={}&end={}&columns=1500&count=70",
                    step * 300,
                    step * 300 + samples / 300
                ))
            })
            .collect(),
    );
    let peak =
        procfs::process::Process::new(viewer.id().cast_signed()).unwrap().status().unwrap().vmhwm.unwrap()
            * 1024;
    send(&viewer, Signal::SIGINT);
    viewer.wait().unwrap();
    let (typical, slowest) =
        (median(times.as_flattened().to_vec()), times.as_flattened().iter().copied().fold(0.0, f64::max));
    println!(
        "  {samples:>8} samples: first view {first:.2} s, filter {:.0} ms (slowest {:.0} ms), pan {:.0} ms, {} MB",
        typical * 1e3,
        slowest * 1e3,
        pan * 1e3,
        peak / 1_000_000
    );
    [first, slowest, pan, peak as f64 / samples as f64]
}

pub fn viewer() {
    println!("The viewer's server, on a made-up timeline of {THREADS} threads and {STACKS} stacks");
    let ([small, ..], [first, filter, _, bytes]) = (time_viewer(1_000_000), time_viewer(10_000_000));
    verdict("seconds to the first view", first, 1.0);
    verdict("seconds for the slowest filter", filter, 0.1);
    verdict("bytes of memory for each sample", bytes, 100.0);
    verdict("time for ten times the samples", first / small, 10.0);
}

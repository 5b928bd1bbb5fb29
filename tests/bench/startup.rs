//! What starting a recording does to the target.

use std::process::Command;
use std::time::{Duration, Instant};

use clrscope_testkit::programs::scenario;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::report::Snapshot;
use clrscope_testkit::target::Target;

use crate::{CLRSCOPE, median, verdict};

pub fn attach_pause() {
    println!("The longest that a first call waits, in a process with 100,000 compiled methods");
    let mut worst: f64 = 0.0;
    for major in [8, 10] {
        let mut target = Target::start(&mut scenario(major, "crowded"));
        let mut longest_ms = |label: &str, during: &dyn Fn(u32)| {
            target.gaps();
            during(target.pid());
            let longest = target.gaps()[1] / 1e6;
            println!("  .NET {major:2}, {label:36} {longest:7.1} ms");
            longest
        };
        let attach =
            |pid, options: &[&str]| drop(CLRSCOPE.attach(pid, &[&["-d", "1s"], options].concat()).wait());
        longest_ms("no profiler", &|_| std::thread::sleep(Duration::from_secs(1)));
        worst = worst.max(longest_ms("clrscope", &|pid| attach(pid, &[])));
        longest_ms("a rundown, as other tools ask for", &|pid| attach(pid, &["--names", "events"]));
    }
    verdict("milliseconds", worst, 10.0);
}

pub fn launch_delay() {
    const ROUNDS: usize = 21;
    println!("A program that starts, prints a line and exits (median of {ROUNDS} runs)");
    let mut program = scenario(10, "split");
    program.arg("0");
    let snapshot = Snapshot::new(CLRSCOPE);
    let milliseconds = |command: &mut Command| {
        let run = |_| {
            let start = Instant::now();
            stdout(command.output().unwrap());
            start.elapsed().as_secs_f64() * 1e3
        };
        median((0..ROUNDS).map(run).collect())
    };
    println!("  alone                              {:5.0} ms", milliseconds(&mut program));
    let whole = milliseconds(&mut CLRSCOPE.launch_command(&program, &["--overwrite"], &snapshot.path()));
    println!(
        "  the program, while recorded        {:5.0} ms",
        snapshot.json(&[])["duration"].as_f64().unwrap()
    );
    println!("  clrscope record, up to its summary {whole:5.0} ms");
}

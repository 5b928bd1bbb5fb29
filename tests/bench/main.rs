//! Measures what clrscope costs, side by side with its peers. `docs/performance.md` gives the method.

mod agent;
mod cgroup;
mod control;
mod reading;
mod recorder;
mod startup;
mod time_taken;
mod timeline;
mod tracing;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use clrscope_testkit::recorder::Clrscope;

const CLRSCOPE: Clrscope = Clrscope { program: env!("CARGO_BIN_EXE_clrscope"), is_unprivileged: false };

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(label: &str, ratio: f64, limit: f64) {
    println!(
        "  {label}: {ratio:.3} (target: at most {limit}) {}",
        if ratio <= limit { "met" } else { "MISSED" }
    );
}

/// `perf record -g` with all its optional work turned off.
fn perf_record(scope: &[&str], output: &Path) -> Command {
    let mut command = Command::new("perf");
    command.args([
        "record",
        "-g",
        "-F",
        "999",
        "-e",
        "cpu-clock",
        "--no-buildid",
        "--no-buildid-cache",
        "--no-bpf-event",
        "--quiet",
    ]);
    command.args(scope).arg("-o").arg(output);
    command
}

/// Starts perf, and waits until it is sampling.
fn start_perf(mut command: Command) -> Child {
    let mut perf =
        command.args(["--control", "fd:0,1"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    perf.stdin.as_mut().unwrap().write_all(b"ping\n").unwrap();
    BufReader::new(perf.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    perf
}

fn main() {
    let parts: [(&str, fn()); 14] = [
        ("in-process", time_taken::in_process),
        ("time-taken", time_taken::run),
        ("recorder", recorder::cpu_and_size),
        ("memory", recorder::memory),
        ("attach", startup::attach_pause),
        ("launch", startup::launch_delay),
        ("timeline", timeline::under_load),
        ("events", timeline::cost_of_events),
        ("tracing", tracing::run),
        ("chaining", tracing::chaining),
        ("control", control::run),
        ("agent", agent::run),
        ("report", reading::report),
        ("viewer", reading::viewer),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for name in &wanted {
        assert!(parts.iter().any(|part| part.0 == name), "no part is called {name}");
    }
    for (_, run) in
        parts.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        run();
        println!();
    }
}

//! How long it takes to start and stop collection, and what a recording costs while that is off.

use clrscope_testkit::programs::{WAYS, controlled, scenario};
use clrscope_testkit::target::Target;

use crate::time_taken::window;
use crate::{CLRSCOPE, median, verdict};

const ROUNDS: usize = 15;

fn timed(target: &mut Target, steps: &str) -> f64 {
    target.step(steps).as_f64().unwrap()
}

fn switching(options: &[&str]) {
    let mut target = Target::start(&mut controlled(10, ""));
    let recorder = CLRSCOPE.attach(target.pid(), &[options, &["--use-api"]].concat());
    let round = |_| {
        [
            timed(&mut target, "sleep:700 start"),
            timed(&mut target, "first:50 stop"),
            timed(&mut target, "start"),
            timed(&mut target, "first:50 time-save"),
        ]
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let [start, stop, again, save] =
        [0, 1, 2, 3].map(|part| median(rounds.iter().map(|round| round[part]).collect()));
    println!(
        "  {}: start {start:.1} ms, stop {stop:.1} ms, start straight after {again:.1} ms, save {save:.1} ms",
        options.join(" ")
    );
    verdict("  the slower of start and stop, in ms", start.max(stop), 10.0);
    recorder.interrupt();
}

fn paused(options: &[&str], target: &mut Target) {
    let round = |_| {
        let (alone, recorder) =
            (window(target), CLRSCOPE.attach(target.pid(), &[options, &["--use-api"]].concat()));
        let taken = window(target) - alone;
        recorder.interrupt();
        taken
    };
    println!("  {}: {:+.3}%", options.join(" "), median((0..7).map(round).collect()));
}

fn calls() {
    const CALLS: f64 = 1e6;
    let each = |target: &mut Target, step| {
        (0..50).map(|_| timed(target, &format!("{step}:{CALLS}")) * 1e6 / CALLS).fold(f64::MAX, f64::min)
    };
    let mut target = Target::start(&mut controlled(10, ""));
    let (call, region) = (each(&mut target, "time-calls"), each(&mut target, "regions"));
    let recorder = CLRSCOPE.attach(target.pid(), &["--use-api", "--mode", "tracing", "--include", "Jobs.*"]);
    println!(
        "A call of one line: {call:.1} ns alone, {:.1} ns while tracing is paused",
        each(&mut target, "time-calls")
    );
    recorder.interrupt();
    let recorder = CLRSCOPE.attach(target.pid(), &[]);
    let marked = median((0..ROUNDS).map(|_| timed(&mut target, "sleep:100 regions:10000") * 100.0).collect());
    println!("A region: {region:.1} ns with no recorder, {marked:.0} ns with one");
    recorder.interrupt();
}

pub fn run() {
    println!("The calls of the API, as the application times them (median of {ROUNDS})");
    WAYS[..7].iter().copied().for_each(switching);
    println!("Time that a paused recording takes from a busy thread");
    let mut target = Target::start(&mut scenario(10, "gaps"));
    WAYS[..6].iter().for_each(|options| paused(options, &mut target));
    drop(target);
    calls();
}

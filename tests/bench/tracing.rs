//! What tracing adds to a call and to whole programs, and what chaining adds to another profiler.

use std::process::Command;
use std::time::Instant;

use clrscope_testkit::other_profiler::OtherProfiler;
use clrscope_testkit::programs::{self, calls};
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::target::Target;

use crate::timeline::requests_per_second;
use crate::{CLRSCOPE, median, verdict};

const TRACING: &[&str] = &["--mode", "tracing"];

fn seconds<T>(action: impl FnOnce() -> T) -> (f64, T) {
    let (began, result) = (Instant::now(), action());
    (began.elapsed().as_secs_f64(), result)
}

fn tiny_calls() {
    println!("A recursive method of one line (the fastest of 600 short runs)");
    let mut target = Target::start(&mut calls(10));
    let nanoseconds = |target: &mut Target, step| {
        (0..3).map(|_| target.step(step)["ns"].as_f64().unwrap()).fold(f64::MAX, f64::min)
    };
    let [clock, before] = ["clock", "tiny"].map(|step| nanoseconds(&mut target, step));
    let recorder = CLRSCOPE.attach(target.pid(), TRACING);
    let [one, two] = ["tiny", "tiny-on-two"].map(|step| nanoseconds(&mut target, step));
    recorder.interrupt();
    let after = nanoseconds(&mut target, "tiny");
    println!(
        "  a clock read {clock:.1} ns; a call {before:.2} ns before, {one:.1} ns traced, {two:.1} ns on two threads, {after:.2} ns after"
    );
    verdict("added / two clock reads", (one - before) / (2.0 * clock), 2.0);
    verdict("two threads / one", two / one, 1.1);
    verdict("after / before", after / before, 1.1);
    for divisions in ["1", "8"] {
        let report =
            CLRSCOPE.launch(calls(10).arg("split").env("DIVISIONS_IN_CALL", divisions), TRACING).json(&[]);
        let total = |name: &str| {
            report["methods"].as_array().unwrap().iter().find(|method| method["name"] == name).unwrap()["total"].as_f64().unwrap()
        };
        let totals = ["Costs.Sixty", "Costs.Thirty", "Costs.Ten"].map(total);
        println!(
            "  60:30:10 with calls of {divisions} divisions: {:.1?}",
            totals.map(|total| 100.0 * total / totals.iter().sum::<f64>())
        );
    }
}

fn compiler() {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = programs::compiler(folder.path(), 20);
    println!("The C# compiler: {:.1} s alone", seconds(|| stdout(compiler.output().unwrap())).0);
    let (traced, snapshot) = seconds(|| {
        CLRSCOPE.launch(&compiler, &[TRACING, &["--include", "Microsoft.CodeAnalysis*"]].concat())
    });
    let (reading, report) = seconds(|| snapshot.json(&["--measure", "calls"]));
    let size = snapshot.path().metadata().unwrap().len();
    println!(
        "  {traced:.1} s with all of it traced, to the summary; {} calls; {size} bytes, reported in {reading:.1} s",
        report["total"]
    );
}

fn web_service() {
    println!("ASP.NET Core under wrk, in requests a second");
    let service = Target::start(&mut programs::web_service());
    let warm = || (requests_per_second(&service, 6), requests_per_second(&service, 3)).1;
    println!("  {:.0} alone", warm());
    for (scope, options) in
        [("its own code", &[][..]), ("ASP.NET Core", &["--include", "Microsoft.AspNetCore.*"])]
    {
        let (attaching, recorder) = seconds(|| CLRSCOPE.attach(service.pid(), &[TRACING, options].concat()));
        let traced = warm();
        recorder.interrupt();
        println!(
            "  {traced:.0} with {scope} traced, which took {attaching:.2} s to begin, and {:.0} after",
            warm()
        );
    }
}

pub fn run() {
    tiny_calls();
    compiler();
    web_service();
}

pub fn chaining() {
    println!("Another profiler, chained while our side is dormant, against the same alone");
    let agent = OtherProfiler::rewriting(false);
    let pair = |program: &dyn Fn() -> Command| {
        let [alone, chained] = [(); 2].map(|()| {
            let mut command = program();
            agent.load_into(&mut command);
            command
        });
        [alone, agent.chained(CLRSCOPE, chained)]
    };
    let mut services = pair(&programs::web_service);
    let start_up = |command: &mut Command| seconds(|| Target::start(command)).0;
    let ratios = (0..61).map(|_| services.each_mut().map(start_up)).map(|[alone, chained]| chained / alone);
    verdict("start-up of ASP.NET Core (median of 61 pairs)", median(ratios.collect()), 1.02);
    let round = |_| {
        let running = services.each_mut().map(Target::start);
        running.iter().for_each(|service| _ = requests_per_second(service, 4));
        median(
            (0..5)
                .map(|_| running.each_ref().map(|service| requests_per_second(service, 1)))
                .map(|[alone, chained]| alone / chained)
                .collect(),
        )
    };
    verdict("time for a request (median of 25 pairs)", median((0..5).map(round).collect()), 1.02);
}

//! End-to-end tests: the real binary, on real runtimes, with targets whose right answer is known.
//! They need root; `cargo xtask test` arranges that.

mod accuracy;
mod bad_input;
mod control;
mod deployments;
mod endings;
mod findings;
mod host;
mod in_process;
mod interchange;
mod launch;
mod lines;
mod names;
mod other_runtimes;
mod parsers;
mod real_programs;
mod stacks;
mod timeline;
mod tracing;
mod viewer;
mod windows;

use std::sync::LazyLock;

use clrscope_testkit::dotnet::RUNTIMES;
use clrscope_testkit::programs::{OrdersApi, scenario};
use clrscope_testkit::recorder::Clrscope;
use clrscope_testkit::report::{Snapshot, Stacks};
use clrscope_testkit::target::Target;

const CLRSCOPE: Clrscope = Clrscope { program: env!("CARGO_BIN_EXE_clrscope"), is_unprivileged: false };
const EBPF: &[&str] = &["--backend", "ebpf"];

/// Recordings of the sample API, of different lengths: with its faults, and with them fixed.
static ORDERS: LazyLock<(Snapshot, Snapshot)> = LazyLock::new(|| {
    let record = |is_fixed, duration| {
        let api = OrdersApi::start(10, is_fixed).unwrap();
        CLRSCOPE.attach(api.service.pid(), &["--events", "+http,+sql,+async", "-d", duration]).wait().0
    };
    (record(false, "5s"), record(true, "3s"))
});

/// Runs `test` for each major version, and says which one a failure was on.
fn on_each_runtime(test: impl Fn(u32)) {
    for major in RUNTIMES {
        println!("On .NET {major}");
        test(major);
    }
}

/// Attaches to a scenario with eBPF.
fn record(major: u32, name: &str, cpu_ms: u64) -> Snapshot {
    CLRSCOPE.record(&Target::start(&mut scenario(major, name)), cpu_ms, EBPF)
}

/// The stacks of a scenario, nearly all of which must be whole and named.
fn clean_stacks(major: u32, name: &str) -> Stacks {
    let snapshot = record(major, name, 600);
    snapshot.assert_clean();
    snapshot.stacks(&[])
}

/// The scenario `split` shares its time 60:30:10.
#[track_caller]
fn assert_split(stacks: &Stacks, tolerance: f64) {
    for (method, expected) in [("Sixty", 60.0), ("Thirty", 30.0), ("Ten", 10.0)] {
        let share = 100.0 * stacks.time(&format!("Split.Round;Split.{method}")) / stacks.time("Split.Round");
        assert!(
            (share - expected).abs() <= tolerance,
            "{method} has {share:.1}%\n{}",
            stacks.heaviest(|_| true)
        );
    }
}

fn method<'a>(report: &'a serde_json::Value, name: &str) -> &'a serde_json::Value {
    report["methods"]
        .as_array()
        .unwrap()
        .iter()
        .find(|method| method["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn number(value: &serde_json::Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

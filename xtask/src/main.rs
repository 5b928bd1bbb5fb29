//! `cargo xtask`: set-up, the demo, the tests and the benchmark. Each gets what it lacks first.

mod demo;
mod dist;
mod packages;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clrscope_testkit::dotnet::{Part, RUNTIMES, TIMELINE_RUNTIMES};
use clrscope_testkit::{cache, cargo, cross, workspace};
use packages::Need;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what `cargo build` needs
    Setup,
    /// Build clrscope, record a sample API and open the viewer on it
    Demo {
        /// Also record it with its faults fixed, and compare the two
        #[arg(long)]
        compare: bool,
    },
    /// Build a Linux archive, a .deb and a Windows zip, into target/dist
    Dist,
    /// Run rustfmt and clippy, and the viewer's type check, linter and formatter
    Lint,
    /// Run the tests; those that profile run as root, through sudo
    Test {
        /// Also run the soaks and the long statistical runs
        #[arg(long)]
        full: bool,
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Measure clrscope's cost beside perf's and EventPipe's
    Bench {
        /// Run only these parts: time-taken, in-process, recorder, memory, attach, launch, timeline, events, tracing, chaining, control, agent, report, viewer
        parts: Vec<String>,
    },
}

/// These tests measure time, and would take it from one another.
const ONE_AT_A_TIME: [&str; 2] = ["--", "--test-threads=1"];

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Runs a command with its output shown.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Builds as the user, and runs what it built as root.
fn cargo_as_root(arguments: &[&str]) -> Command {
    let mut command = cargo(arguments);
    if !is_root() {
        command.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo --preserve-env=PATH,HOME");
    }
    command
}

fn npm(arguments: &[&str]) -> Command {
    let mut command = Command::new("npm");
    command.args(arguments).current_dir(workspace().join("viewer"));
    command
}

fn install_viewer_tools() -> Result<()> {
    clrscope_testkit::run(&mut npm(&["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))
}

fn install_dotnet() -> Result<()> {
    let runtimes = RUNTIMES.map(Part::Runtime).into_iter().chain(TIMELINE_RUNTIMES.map(Part::AspNetCore));
    let mut parts = [Part::Sdk(6), Part::Sdk(10)].into_iter().chain(runtimes);
    parts.try_for_each(|part| part.get().map(drop))
}

fn lint() -> Result<()> {
    const STRICTLY: [&str; 3] = ["--", "--deny", "warnings"];
    packages::install(Need::Cross)?;
    install_viewer_tools()?;
    run(&mut npm(&["run", "lint"]))?;
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    run(cargo(&[
        "clippy",
        "--workspace",
        "--all-targets",
        "--test",
        "soak",
        "--features",
        "clrscope-fuzz/fuzzer",
    ])
    .args(STRICTLY))?;
    let mut for_windows = cross::cargo_for(cross::WINDOWS, "clippy")?;
    run(for_windows.args(["--package", "clrscope", "--package", "clrscope-profiler"]).args(STRICTLY))
}

fn test(full: bool, filter: Option<&str>) -> Result<()> {
    [Need::Cross, Need::Test].into_iter().try_for_each(packages::install)?;
    install_dotnet()?;
    install_viewer_tools()?;
    run(cargo(&["test", "--workspace", "--lib", "--bins"]).args(filter))?;
    // The tests would build these too, but as root.
    cross::windows_program(false)?;
    [cross::MUSL, cross::WINDOWS_32]
        .iter()
        .try_for_each(|target| cross::library(target, &cache("cross")).map(drop))?;
    run(cargo_as_root(&["test", "--workspace", "--test", "e2e"]).args(filter).args(ONE_AT_A_TIME))?;
    if full {
        filter.is_none_or(|filter| filter.contains("install")).then(dist::run).transpose()?;
        run(cargo_as_root(&["test", "--release", "--test", "soak"]).args(filter).args(ONE_AT_A_TIME))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let task = Task::parse();
    packages::install(Need::Build)?;
    match task {
        Task::Setup => Ok(()),
        Task::Demo { compare } => demo::run(compare),
        Task::Dist => dist::run(),
        Task::Lint => lint(),
        Task::Test { full, filter } => test(full, filter.as_deref()),
        Task::Bench { parts } => {
            packages::install(Need::Bench)?;
            install_dotnet()?;
            run(cargo_as_root(&["bench", "--bench", "cost", "--"]).args(parts))
        }
    }
}

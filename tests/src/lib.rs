//! Real .NET runtimes and target programs, for the tests, the benchmark and the demo.

pub mod agent;
pub mod cross;
pub mod dotnet;
pub mod event_pipe;
pub mod guest;
pub mod library;
pub mod other_profiler;
pub mod programs;
pub mod recorder;
pub mod report;
pub mod sandbox;
pub mod target;
pub mod wine;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the workspace")
}

/// Where downloads and built targets are kept.
pub fn cache(name: &str) -> PathBuf {
    workspace().join("target").join(name)
}

/// Runs a command quietly, and shows its output only if it fails.
pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&text));
    Ok(())
}

/// `cargo ARGUMENTS`, in the checkout.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments).current_dir(workspace());
    // `cargo run` describes the running package in these, and a build script that watches them would run again.
    for (name, _) in std::env::vars_os().filter(|(name, _)| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    }) {
        command.env_remove(name);
    }
    command
}

/// Makes an environment of conda-forge's packages.
pub fn conda_install(prefix: &Path, packages: &[&str]) -> Result<()> {
    run(Command::new("micromamba")
        .args(["create", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}

/// Where a program is on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// `command`, run by way of another program such as `setpriv` or `unshare`.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

/// `command` with no right to eBPF, to the kernel's perf events or to other users' processes.
/// It keeps file access, so that this works wherever the checkout is.
pub fn unprivileged(command: &Command) -> Command {
    wrapped(&["setpriv", "--inh-caps=-all", "--bounding-set=-all,+dac_override"], command)
}

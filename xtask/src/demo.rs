//! Records the sample orders API under load, and opens the result in the viewer.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::OrdersApi;
use clrscope_testkit::{cache, workspace};

const SLOW: &str = "target/demo/slow.csnap";
const FIXED: &str = "target/demo/fixed.csnap";

fn clrscope(arguments: &[&str]) -> Command {
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or(workspace().join("target"), PathBuf::from);
    let mut command = Command::new(target.join("release/clrscope"));
    command.args(arguments).current_dir(workspace());
    command
}

fn record(is_fixed: bool) -> Result<()> {
    let is_at_hand = |major| {
        Part::Sdk(major).already_installed().and(Part::AspNetCore(major).already_installed()).is_some()
    };
    let api = OrdersApi::start((6..=10).rev().find(|&major| is_at_hand(major)).unwrap_or(10), is_fixed)?;
    let (pid, snapshot) = (api.service.pid().to_string(), if is_fixed { FIXED } else { SLOW });
    let mut record = clrscope(&[
        "record",
        "-p",
        &pid,
        "-d",
        "8s",
        "--events",
        "+http,+sql,+async",
        "--overwrite",
        "-o",
        snapshot,
    ]);
    if clrscope_testkit::run(&mut clrscope(&["doctor", &pid])).is_err() && !crate::is_root() {
        eprintln!("This machine lets only root profile, so the demo uses sudo.");
        record = clrscope_testkit::wrapped(&["sudo"], &record);
    }
    crate::run(record.current_dir(workspace()))
}

/// With `compares`, it also records the API with its faults fixed.
pub fn run(compares: bool) -> Result<()> {
    crate::run(&mut clrscope_testkit::cargo(&["build", "--release"]))?;
    std::fs::create_dir_all(cache("demo"))?;
    record(false)?;
    if compares {
        record(true)?;
    }
    eprintln!("\nThe binary is target/release/clrscope. docs/walkthrough.md goes through this recording.");
    crate::run(clrscope(&["view", SLOW]).args(compares.then_some(FIXED)))
}

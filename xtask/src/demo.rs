//! Profiles a sample program and shows the result.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clrscope_testkit::dotnet::Part;
use clrscope_testkit::{cache, programs, workspace};

pub fn run() -> Result<()> {
    crate::run(&mut crate::cargo(&["build", "--release"]))?;
    let major = (6..=10).rev().find(|&major| Part::Sdk(major).already_installed().is_some()).unwrap_or(10);
    let (dotnet, program) = (Part::Sdk(major).get()?.root.join("dotnet"), programs::build("Demo", major)?);
    std::fs::create_dir_all(cache("demo"))?;
    let clrscope = std::env::var_os("CARGO_TARGET_DIR")
        .map_or(workspace().join("target"), PathBuf::from)
        .join("release/clrscope");
    let command = |arguments: &[&str]| {
        let mut command = Command::new(&clrscope);
        command.args(arguments).current_dir(workspace());
        command
    };
    let (snapshot, graph) = ("target/demo/demo.csnap", "target/demo/demo.svg");

    let mut record = command(&["record", "--overwrite", "-o", snapshot, "--"]);
    record.arg(dotnet).arg(program);
    if clrscope_testkit::run(&mut command(&["doctor"])).is_err() && !crate::is_root() {
        eprintln!("This machine lets only root profile, so the demo uses sudo.");
        record = clrscope_testkit::wrapped(&["sudo"], &record);
    }
    crate::run(record.current_dir(workspace()))?;
    println!("\nWhere Main spends its time, line by line:\n");
    crate::run(&mut command(&["report", snapshot, "--source", "Export.Main"]))?;
    crate::run(&mut command(&["export", snapshot, "--overwrite", "-o", graph]))?;
    println!("\nThe flame graph is {}; open it in a browser.", workspace().join(graph).display());
    println!("The binary is {}.", clrscope.display());
    Ok(())
}

//! The library as `clrscope env` loads it on Windows.

use std::path::Path;

use clrscope_testkit::library::wait_for_kept_snapshot;

use super::*;
use crate::in_process::services::as_on_framework;

fn settings(wine: &Wine, folder: &Path, options: &[&str]) -> String {
    stdout(wine.clrscope.command(&["env", "--install", &wine::path(folder)]).args(options).output().unwrap())
}

fn start_with(settings: &str) -> Target {
    let variables =
        settings.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_once('=').unwrap());
    Target::start(scenario(10, "split").envs(variables).env("DOTNET_EnableDiagnostics_IPC", "0"))
}

#[test]
fn it_lies_dormant_until_a_recorder_connects() {
    let (wine, folder) = (Wine::start(), tempfile::tempdir().unwrap());
    let mut target = start_with(&settings(&wine, folder.path(), &["container"]));
    for _ in 0..2 {
        record(&wine, &target, 500, &[]).stacks(&[]).assert_has("Program.Main;Split.Round", 80.0);
    }
    assert!(target.finish());
}

#[test]
fn it_keeps_snapshots_in_a_folder_with_nobody_there() {
    let (wine, kept) = (Wine::start(), Snapshot::for_folder(CLRSCOPE, "Scenarios"));
    let mut target = start_with(&settings(
        &wine,
        kept.folder.path(),
        &["container", "--output", &wine::path(kept.folder.path())],
    ));
    target.wait_for_cpu(Duration::from_secs(3));
    assert!(target.finish());
    wait_for_kept_snapshot(&kept.path());
    kept.stacks(&[]).assert_has("Program.Main;Split.Round", 70.0);
}

#[test]
fn the_variables_for_net_framework_name_a_library_that_needs_only_its_interfaces() {
    let (wine, folder) = (Wine::start(), tempfile::tempdir().unwrap());
    let library = wine::path(&folder.path().join("clrscope_profiler.dll"));
    for place in ["service", "iis"] {
        let script = settings(&wine, folder.path(), &[place, "--name", "Orders", "--framework"]);
        assert!(
            ["COR_ENABLE_PROFILING", "COR_PROFILER_PATH_64", "Orders", &library]
                .iter()
                .all(|part| script.contains(part)),
            "{script}"
        );
    }
    let mut command = scenario(8, "split");
    as_on_framework(&mut command, &library);
    record(&wine, &Target::start(&mut command), 1000, &[])
        .stacks(&[])
        .assert_has("Program.Main;Split.Round;Split.Sixty", 40.0);
}

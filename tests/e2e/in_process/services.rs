//! The library as `clrscope env` loads it.

use std::path::Path;
use std::time::Duration;

use clrscope_testkit::library::{Footprint, wait_for_kept_snapshot};

use super::*;

/// `command`, with the variables that `clrscope env` prints for a shell.
pub fn loaded_at_start(command: Command, folder: &Path, options: &[&str]) -> Command {
    let settings = stdout(
        CLRSCOPE.command(&["env", "--install"]).arg(folder.join("it's here")).args(options).output().unwrap(),
    );
    wrapped(&["sh", "-c", &format!(r#"{settings} exec "$@""#), "sh"], &command)
}

#[test]
fn it_lies_dormant_until_a_recorder_connects_and_again_after() {
    on_each_runtime(|major| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = loaded_at_start(scenario(major, "split"), folder.path(), &[]);
        // With no port there is no other way in.
        let mut target =
            Target::start(command.env("DOTNET_DiagnosticPorts", "").env("DOTNET_EnableDiagnostics_IPC", "0"));
        for _ in 0..2 {
            let before = Footprint::at_rest(&target);
            target.wait_for_cpu(Duration::from_millis(200));
            assert_eq!((before.own_threads, Footprint::of(&target).own_wakeups), (1, before.own_wakeups));
            CLRSCOPE
                .record(&target, 400, IN_PROCESS)
                .stacks(&[])
                .assert_has("Program.Main;Split.Round", 90.0);
        }
        assert!(target.finish());
        assert_eq!(target.folder.path().read_dir().unwrap().count(), 0);
    });
}

#[test]
fn it_keeps_snapshots_in_a_folder_with_nobody_there() {
    let kept = Snapshot::for_folder(CLRSCOPE, "Scenarios");
    let options = ["--output", kept.folder.path().to_str().unwrap()];
    let mut target = Target::start(&mut loaded_at_start(scenario(8, "split"), kept.folder.path(), &options));
    target.wait_for_cpu(Duration::from_secs(2));
    assert!(target.finish());
    wait_for_kept_snapshot(&kept.path());
    kept.stacks(&[]).assert_has("Program.Main;Split.Round", 80.0);
}

/// .NET Framework has one profiler slot, older interfaces, no events and no tiers.
pub fn as_on_framework(command: &mut Command, library: &str) {
    command.envs([
        ("CORECLR_ENABLE_PROFILING", "1"),
        ("CORECLR_PROFILER", "{7C1D5E0A-4B52-4F0E-9A6B-3D8C51E2F7A4}"),
        ("CORECLR_PROFILER_PATH_64", library),
        ("CLRSCOPE_INTERFACES", "framework"),
        ("DOTNET_EnableDiagnostics_IPC", "0"),
        ("DOTNET_TieredCompilation", "0"),
    ]);
}

#[test]
fn with_only_the_old_interfaces_the_library_itself_names_the_code() {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), scenario(10, "split"));
    stdout(CLRSCOPE.command(&["env", "--install"]).arg(folder.path()).output().unwrap());
    as_on_framework(&mut command, folder.path().join("libclrscope_profiler.so").to_str().unwrap());
    let snapshot =
        CLRSCOPE.record(&Target::start(&mut command), 800, &[IN_PROCESS, &["--names", "events"]].concat());
    snapshot.stacks(&[]).assert_has("Program.Main;Split.Round;Split.Sixty", 40.0);
}

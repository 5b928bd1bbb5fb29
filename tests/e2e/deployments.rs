//! Applications as they are really deployed.

use std::process::Command;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::{self, SCENARIOS};
use clrscope_testkit::recorder::{Recorder, stdout};
use clrscope_testkit::{run, wrapped};

use crate::*;

#[test]
fn single_file_applications_are_named() {
    let (sdk, bundler) = (Part::Sdk(10).get().unwrap(), programs::build("Bundler", 10).unwrap());
    let host_pack = sdk.root.join("packs/Microsoft.NETCore.App.Host.linux-x64").read_dir().unwrap().flatten();
    let hosts =
        host_pack.map(|entry| entry.path()).find(|path| path.to_string_lossy().contains("x64/10.")).unwrap();
    for (form, host) in [
        ("framework-dependent", "apphost"),
        ("self-contained", "singlefilehost"),
        ("compressed", "singlefilehost"),
    ] {
        let (folder, host) =
            (tempfile::tempdir().unwrap(), hosts.join("runtimes/linux-x64/native").join(host));
        run(sdk
            .command()
            .arg(&bundler)
            .arg(host)
            .arg(SCENARIOS.parent().unwrap())
            .arg(folder.path())
            .arg(form))
        .unwrap();
        for diagnostics in ["1", "0"] {
            println!("{form}, with DOTNET_EnableDiagnostics={diagnostics}");
            let stacks_of = |name| {
                let mut command = Command::new(folder.path().join("Scenarios"));
                command
                    .arg(name)
                    .env("DOTNET_ROOT", &sdk.root)
                    .env("DOTNET_EnableDiagnostics", diagnostics)
                    .env("DOTNET_TieredCompilation", "0");
                let snapshot = CLRSCOPE.record(&Target::start(&mut command), 600, EBPF);
                snapshot.assert_clean();
                snapshot.stacks(&[])
            };
            stacks_of("precompiled").assert_has("Names.Precompiled;*;System.Collections.Generic.GenericArraySortHelper<T>.PickPivotAndPartition", 50.0);
            stacks_of("names")
                .assert_has("Names.Round;Orders.Cache<T>.Entry<TValue>.Convert<TResult>;Shapes.Burn", 2.0);
        }
    }
}

/// The first child of a process, such as the one that `unshare --fork` starts.
fn child_of(pid: u32) -> u32 {
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

fn record_inside(namespaces: &[&str], setup: &str, options: &[&str]) -> Snapshot {
    let script = format!("{setup} && exec \"$@\"");
    let wrapper = [
        &["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"],
        namespaces,
        &["sh", "-c", &script, "sh"],
    ]
    .concat();
    let target = Target::start(&mut wrapped(&wrapper, &scenario(8, "split")));
    let (snapshot, code) = CLRSCOPE.attach(child_of(target.pid()), &[&["-d", "2s"], options].concat()).wait();
    assert_eq!(code, Some(0));
    snapshot.assert_clean();
    assert_split(&snapshot.stacks(&[]), 5.0);
    snapshot
}

#[test]
fn pid_1_with_a_private_temp_folder_and_clock_is_reached_by_its_host_pid() {
    let snapshot = record_inside(
        &["--time", "--monotonic", "90000", "--boottime", "90000"],
        "mount -t tmpfs none $TMPDIR",
        &["--names", "events"],
    );
    assert_eq!(snapshot.json(&[])["quality"]["notes"], serde_json::json!([]));
}

#[test]
fn a_read_only_temp_folder_leaves_names_to_memory() {
    let snapshot = record_inside(&[], "mount -t tmpfs -o ro none $TMPDIR", &[]);
    assert!(snapshot.output(&["report"]).contains("Names were read from its memory instead"));
}

#[test]
fn the_recorder_works_from_inside_a_pid_namespace() {
    let snapshot = Snapshot::new(CLRSCOPE);
    let command = CLRSCOPE.launch_command(
        scenario(9, "child").arg("0").env("TMPDIR", snapshot.folder.path()),
        EBPF,
        &snapshot.path(),
    );
    stdout(wrapped(&["unshare", "--pid", "--fork", "--mount-proc"], &command).output().unwrap());
    assert_split(&snapshot.stacks(&[]), 5.0);
}

/// As under Yama's `ptrace_scope=1`, which this kernel may lack.
#[test]
fn with_memory_forbidden_stacks_are_exact_or_marked() {
    on_each_runtime(|major| {
        let (target, snapshot) = (Target::start(&mut scenario(major, "frameless")), Snapshot::new(CLRSCOPE));
        let forbid = format!(
            "mount -o bind,nodev /dev/null /proc/{0}/mem && mount -o remount,bind,nodev /proc/{0}/mem && exec \"$@\"",
            target.pid()
        );
        let mut command = CLRSCOPE.command(&["record", "-p", &target.pid().to_string(), "-o"]);
        command.arg(snapshot.path());
        let recorder =
            Recorder::start(wrapped(&["unshare", "--mount", "sh", "-c", &forbid, "sh"], &command), snapshot);
        target.wait_for_cpu(std::time::Duration::from_millis(600));
        let snapshot = recorder.interrupt();
        assert!(snapshot.output(&["report"]).contains("does not let us read its memory"));
        // With W^X, the default from .NET 7, the code itself can still be read.
        let path = if major == 6 {
            "[uncertain];*;Shapes.FramelessMiddle;Shapes.Burn"
        } else {
            "Program.Main;Shapes.Frameless;Shapes.FramelessMiddle;Shapes.Burn"
        };
        snapshot.stacks(&[]).assert_always(path);
    });
}

#[test]
fn ps_and_doctor_describe_a_process() {
    on_each_runtime(|major| {
        let target = Target::start(&mut scenario(major, "split"));
        let pid = target.pid().to_string();
        let listing = stdout(CLRSCOPE.command(&["ps"]).output().unwrap());
        let line = listing.lines().find(|line| line.split_whitespace().next() == Some(&pid)).unwrap();
        let version = Part::Runtime(major).get().unwrap().folder.file_name().unwrap().to_owned();
        assert!(line.contains(version.to_str().unwrap()) && line.ends_with("Scenarios"), "{line}");
        let findings = stdout(CLRSCOPE.command(&["doctor", &pid]).output().unwrap());
        assert!(
            findings.lines().count() == 10 && findings.lines().all(|line| line.starts_with("ok")),
            "{findings}"
        );
    });
    let findings = stdout(CLRSCOPE.unprivileged().command(&["doctor"]).output().unwrap());
    assert!(
        findings.contains("lacks CAP_BPF and CAP_PERFMON") && findings.contains("without kernel stacks"),
        "{findings}"
    );
}

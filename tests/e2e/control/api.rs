//! The managed API.

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::WAYS;
use clrscope_testkit::sandbox::Sandbox;
use clrscope_testkit::{run, workspace};
use nix::sys::signal::Signal;

use super::*;

pub const SCRIPT: &str = "first:100 throw:1 calls:1 \
    start second:200 throw:7 calls:500 sleep:60 stop first:250 throw:1 calls:1 sleep:300 start third:100 throw:3 calls:20 save:one \
    start first:100 drop first:50 start third:150 calls:9 save:../two first:50";

/// Checks what [`SCRIPT`] saved beside `test.csnap`.
pub fn check_script(folder: &Path, options: &[&str]) {
    assert_eq!(files_in(folder), ["test-one.csnap", "test-two.csnap"]);
    let [one, two] =
        ["one", "two"].map(|name| Snapshot::copy_of(CLRSCOPE, folder.join(format!("test-{name}.csnap"))));
    let (first, second) =
        (assert_holds(&one, &[], [0.0, 200.0, 100.0]), assert_holds(&two, &[], [0.0, 0.0, 150.0]));
    assert!(
        number(&first["duration"]) - number(&first["collected"]) > 500.0
            && number(&first["collected"]) > 330.0,
        "{first}"
    );
    if first["measure"] == "wall" {
        assert_eq!(
            [&first, &second].map(|report| number(&method(report, "Jobs.Leaf")["calls"])),
            [520.0, 9.0]
        );
    } else {
        let counted = number(&first["processes"][0]["kernel_cpu"]);
        assert!((270.0..520.0).contains(&counted), "the kernel counted {counted}");
    }
    if options.contains(&"timeline") {
        let slept = total(&one.json(&["--measure", "wall"]), "Jobs.Sleep");
        assert!((45.0..120.0).contains(&slept), "slept for {slept}");
        assert_eq!(
            [&first, &second].map(|report| number(&report["timeline"]["events"]["exceptions"]["count"])),
            [10.0, 0.0]
        );
        assert_eq!(one.stacks(&["--measure", "exceptions"]).time("Jobs.Throw"), 10.0);
    }
}

#[test]
fn each_snapshot_of_a_launch_holds_just_what_was_collected_in_every_mode_and_back_end() {
    for options in WAYS {
        println!("With {options:?}");
        check_script(
            CLRSCOPE.launch(&controlled(10, SCRIPT), &[options, &["--use-api"]].concat()).folder.path(),
            options,
        );
    }
}

#[test]
fn an_attach_reaches_an_api_that_is_loaded_later_and_can_be_sent_away() {
    for (options, major) in WAYS.into_iter().zip([6, 7, 8, 8, 9, 10, 6, 9]) {
        println!("With {options:?} on .NET {major}");
        let mut target = Target::start(&mut controlled(major, ""));
        let recorder = CLRSCOPE.attach(target.pid(), &[options, &["--use-api"]].concat());
        assert_eq!(target.step("features"), "Ready, Detach");
        assert_eq!(target.step(&format!("{SCRIPT} detach features")), "None");
        let (snapshot, code) = recorder.wait();
        check_script(snapshot.folder.path(), options);
        assert!(code == Some(0) && target.finish());
    }
}

#[test]
fn with_no_recorder_or_no_permission_the_calls_do_nothing() {
    let steps = "start begin:a second:100 end stop save:x drop detach features";
    assert_eq!(stdout(controlled(10, steps).output().unwrap()), "\"None\"\n");
    assert_eq!(
        stdout(controlled(10, steps).env("CLRSCOPE_API", "@clrscope-gone,1").output().unwrap()),
        "\"None\"\n"
    );
    let snapshot = CLRSCOPE.launch(&controlled(10, &format!("first:100 {steps} third:100")), &[]);
    assert_eq!(files_in(snapshot.folder.path()), ["test.csnap"]);
    assert_holds(&snapshot, &[], [100.0; 3]);
    assert_holds(&snapshot, &["--region", "a"], [0.0, 100.0, 0.0]);
}

#[test]
fn regions_filter_time_waits_and_events_also_in_a_container() {
    let sandbox = Sandbox::create();
    let mut container = sandbox.run("docker", &controlled(10, ""), |_| {});
    assert_eq!(container.target.step("features"), "None");
    let recorder = CLRSCOPE.attach(container.target.pid(), &["--mode", "timeline"]);
    container.target.step(
        "first:100 throw:1 begin:Load second:100 throw:2 end sleep:100 begin:Load second:50 sleep:50 end",
    );
    container.target.step("begin:Save third:100 throw:4 features");
    let snapshot = recorder.interrupt();
    let load = assert_holds(&snapshot, &["--region", "load"], [0.0, 150.0, 0.0]);
    assert_eq!(load["timeline"]["events"]["exceptions"]["count"], 2);
    assert!(
        (49.0..95.0)
            .contains(&total(&snapshot.json(&["--region", "Load", "--measure", "wall"]), "Jobs.Sleep"))
    );
    let all = assert_holds(&snapshot, &["--region", "*"], [0.0, 150.0, 100.0]);
    assert_eq!((&all["regions"]["count"], &all["regions"]["unfinished"]), (&3.into(), &1.into()));
    assert!(snapshot.output(&["report", "--list", "regions"]).contains("Save"));
}

#[test]
fn an_application_records_itself_and_its_file_is_whole_when_save_returns() {
    let mut target = Target::start(controlled(10, "").env("CLRSCOPE", CLRSCOPE.program));
    assert!(target.step("self:nonsense").as_str().unwrap().contains("possible values: sampling"));
    let copy = Snapshot::new(CLRSCOPE);
    for mode in ["sampling", "tracing"] {
        assert_eq!(target.step(&format!("self:{mode}")), Value::Null);
        target.step(&format!(
            "first:50 start second:100 copy:{} start third:100 detach",
            copy.path().display()
        ));
        assert_holds(&copy, &[], [0.0, 100.0, 0.0]);
        let folder = target.folder.path().join("snapshots");
        let newest = files_in(&folder)
            .into_iter()
            .map(|name| folder.join(name))
            .max_by_key(|path| path.metadata().unwrap().modified().unwrap());
        assert_file_holds(newest.unwrap(), [0.0, 0.0, 100.0]);
        std::fs::remove_file(copy.path()).unwrap();
    }
    assert!(target.finish());
}

#[test]
fn a_recorder_that_is_stopped_or_killed_does_not_hold_up_the_application() {
    let mut target = Target::start(&mut controlled(10, ""));
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let recorder = CLRSCOPE.attach(target.pid(), &["--use-api"]);
        assert_eq!(target.step("start features"), "Ready, Detach");
        clrscope_testkit::target::send(&recorder.child, signal);
        // Far more than the socket and the queue hold.
        target.step("regions:100000");
        drop(recorder);
        assert_eq!(target.step("stop save:x features"), "None");
    }
    let recorder = CLRSCOPE.attach(target.pid(), &["--use-api"]);
    target.step("start second:100");
    assert!(target.finish());
    assert_holds(&recorder.wait().0, &[], [0.0, 100.0, 0.0]);
}

#[test]
fn it_packs_as_a_package_with_no_dependencies() {
    let (sdk, folder) = (Part::Sdk(6).get().unwrap(), tempfile::tempdir().unwrap());
    let mut pack = sdk.command();
    pack.arg("exec").arg(sdk.folder.join("dotnet.dll")).args([
        "pack",
        "-c",
        "Release",
        "-p:UseSharedCompilation=false",
    ]);
    pack.arg(workspace().join("dotnet-api")).arg(format!("-p:BuildFolder={}", folder.path().display()));
    run(pack.arg("--source").arg(folder.path()).arg("--output").arg(folder.path())).unwrap();
    assert!(folder.path().join(concat!("ClrScope.Api.", env!("CARGO_PKG_VERSION"), ".nupkg")).exists());
    let manifest = folder.path().join(concat!(
        "obj/ClrScope.Api/Release/ClrScope.Api.",
        env!("CARGO_PKG_VERSION"),
        ".nuspec"
    ));
    let manifest = std::fs::read_to_string(manifest).unwrap();
    assert!(
        manifest.contains("lib\\netstandard2.1\\ClrScope.Api.xml")
            || manifest.contains("lib/netstandard2.1/ClrScope.Api.xml"),
        "{manifest}"
    );
    assert!(!manifest.contains("<dependency "), "{manifest}");
}

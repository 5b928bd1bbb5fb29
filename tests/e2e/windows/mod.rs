//! `clrscope.exe` and .NET for Windows, under Wine.

mod services;
mod timeline;
mod tracing;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use clrscope_testkit::cross;
use clrscope_testkit::programs::SCENARIOS;
use clrscope_testkit::recorder::stdout;
use clrscope_testkit::wine::{self, Wine};

use crate::*;

fn scenario(major: u32, name: &str) -> Command {
    let mut command = wine::exec(major, &SCENARIOS);
    command.arg(name);
    command
}

/// Windows has process ids of its own, so a target goes by its name.
fn record(wine: &Wine, target: &Target, cpu_ms: u64, options: &[&str]) -> Snapshot {
    let recorder = wine.clrscope.start(&[&["-p", "Scenarios"], options].concat());
    target.wait_for_cpu(Duration::from_millis(cpu_ms));
    recorder.interrupt()
}

#[test]
fn an_attach_finds_the_known_split_beside_500_sleeping_threads() {
    let wine = Wine::start();
    for major in wine::RUNTIMES {
        let mut target = Target::start(&mut scenario(major, "parked"));
        let listing = stdout(wine.clrscope.command(&["ps"]).output().unwrap());
        assert!(listing.contains(&format!(".NET {major}.0")) && listing.contains("Scenarios"), "{listing}");
        let findings = stdout(wine.clrscope.command(&["doctor", "Scenarios"]).output().unwrap());
        assert!(findings.contains("the profiler library can be attached"), "{findings}");
        let snapshot = record(&wine, &target, 10_000, &[]);
        snapshot.assert_clean();
        assert_split(&snapshot.stacks(&[]), 3.0);
        assert_eq!(snapshot.json(&["--thread", "Parked"])["total"], 0.0);
        assert!(target.finish());
    }
}

#[test]
fn a_launch_is_recorded_and_every_command_reads_it() {
    let wine = Wine::start();
    let snapshot = Snapshot::new(wine.clrscope);
    let mut launch =
        wine.clrscope.launch_command(scenario(10, "split").args(["2", "7"]), &[], &snapshot.path());
    assert_eq!(launch.output().unwrap().status.code(), Some(7));
    snapshot.stacks(&[]).assert_has("Program.Main;Split.Round", 70.0);
    let on_linux = stdout(CLRSCOPE.command(&["report", "--tree"]).arg(snapshot.path()).output().unwrap());
    assert_eq!(snapshot.output(&["report", "--tree"]), on_linux);
    assert!(snapshot.output(&["export", "--format", "svg", "-o", "-"]).contains("Split.Sixty"));
    assert!(snapshot.output(&["compare", snapshot.path().to_str().unwrap()]).contains("+0 ms"));

    let mut viewer = snapshot.command(&["view", "--no-open"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut address, mut page) = (String::new(), String::new());
    BufReader::new(viewer.stdout.as_mut().unwrap()).read_line(&mut address).unwrap();
    let (host, path) = address.trim().trim_start_matches("http://").split_once('/').unwrap();
    let mut connection = std::net::TcpStream::connect(host).unwrap();
    write!(connection, "GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    connection.read_to_string(&mut page).unwrap();
    viewer.kill().and_then(|()| viewer.wait()).unwrap();
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("<script"), "{page}");
}

#[test]
fn awkward_stacks_are_whole() {
    let wine = Wine::start();
    for name in ["frameless", "deep", "osr", "handlers", "precompiled", "names"] {
        println!("{name}");
        record(&wine, &Target::start(&mut scenario(10, name)), 1000, &[]).assert_clean();
    }
}

#[test]
fn a_churning_target_survives_recorders_that_come_go_and_are_killed() {
    clrscope_testkit::library::cycle_recorders_under_wine(&Wine::start(), 10);
}

#[test]
fn the_library_builds_for_32_bits_with_the_export_that_the_runtime_asks_for() {
    let folder = tempfile::tempdir().unwrap();
    let library = cross::library(cross::WINDOWS_32, folder.path()).unwrap();
    let headers = stdout(Command::new("objdump").arg("-p").arg(library).output().unwrap());
    assert!(headers.contains("pei-i386") && headers.contains("] DllGetClassObject\n"), "{headers}");
    assert!(
        !headers.contains("libgcc") && !headers.contains("pthread"),
        "it must need no DLL of the compiler's"
    );
}

#[test]
fn the_application_controls_a_launch_and_an_attach() {
    use clrscope_testkit::programs::CONTROLLED;

    use crate::control::api::{SCRIPT, check_script};
    let (wine, program) = (Wine::start(), || wine::exec(wine::WITH_EXCEPTIONS, &CONTROLLED));
    let tracing = ["--use-api", "--mode", "tracing", "--exclude", "Work.*"];
    check_script(
        wine.clrscope.launch(program().args(SCRIPT.split_whitespace()), &tracing).folder.path(),
        &tracing,
    );
    let mut target = Target::start(&mut program());
    let recorder = wine.clrscope.start(&["-p", "Controlled", "--use-api"]);
    target.step("first:300 start begin:a second:300 end third:300 stop first:300 detach");
    let (snapshot, code) = recorder.wait();
    let (all, region) = (snapshot.stacks(&[]), snapshot.stacks(&["--region", "a"]));
    assert!(
        code == Some(0) && all.time("Jobs.First") == 0.0 && all.percent("Jobs.Third") > 35.0,
        "{}",
        all.heaviest(|_| true)
    );
    region.assert_has("Jobs.Second", 85.0);
}

//! Source lines, inlined methods, and symbols that arrive after the recording.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::{SCENARIOS, source};
use clrscope_testkit::run;

use crate::*;

/// The share of all time on the line that ends with `// line: MARK`.
fn percent_on_line(report: &serde_json::Value, file: &str, mark: &str) -> f64 {
    let text = std::fs::read_to_string(source(file)).unwrap();
    let line = 1 + text.lines().position(|line| line.ends_with(&format!("// line: {mark}"))).unwrap();
    let on_line =
        |entry: &&serde_json::Value| entry["line"] == line && entry["file"] == source(file).to_str().unwrap();
    100.0
        * report["lines"]
            .as_array()
            .unwrap()
            .iter()
            .filter(on_line)
            .map(|entry| number(&entry["total"]))
            .sum::<f64>()
        / number(&report["total"])
}

#[track_caller]
fn assert_line_split(snapshot: &Snapshot, options: &[&str]) {
    let report = snapshot.json(&[&["--source", "Lines.Round", "--method", "Lines.Round"], options].concat());
    for (mark, expected) in [("three quarters", 75.0), ("one quarter", 25.0)] {
        assert!(
            (percent_on_line(&report, "Scenarios/Lines.cs", mark) - expected).abs() < 5.0,
            "{}",
            report["lines"]
        );
    }
}

#[test]
fn time_is_split_by_line_in_every_tier() {
    on_each_runtime(|major| {
        for setting in ["DOTNET_JITMinOpts", "DOTNET_TC_Disabled"] {
            let mut command = scenario(major, "lines");
            command.env(setting, "1").env("DOTNET_TieredCompilation", "0");
            assert_line_split(&CLRSCOPE.record(&Target::start(&mut command), 700, EBPF), &[]);
        }
    });
}

#[test]
fn an_embedded_pdb_gives_lines_even_in_an_assembly_with_no_file() {
    on_each_runtime(|major| {
        let report =
            record(major, "generated", 800).json(&["--source", "Plugin.Work", "--method", "CallFromBytes"]);
        assert!(percent_on_line(&report, "Plugin/Plugin.cs", "plugin") > 90.0, "{}", report["lines"]);
    });
}

#[test]
fn a_launch_shows_inlined_methods_as_frames() {
    for major in [7, 8, 9, 10] {
        let snapshot = CLRSCOPE.launch(scenario(major, "inlining").arg("1"), EBPF);
        snapshot.stacks(&[]).assert_has("Program.Main;Lines.Inlining;Lines.Outer;Lines.Inner", 70.0);
        assert!(snapshot.output(&["report", "--tree"]).contains("Lines.Inner  (inlined)"));
        let report = snapshot.json(&["--source", "Lines.*", "--method", "Lines.Inner"]);
        // .NET 10 does not record where one inlined method calls another.
        for mark in ["calls outer", "calls inner", "inner loop"]
            .into_iter()
            .filter(|&mark| major < 10 || mark != "calls inner")
        {
            assert!(
                percent_on_line(&report, "Scenarios/Lines.cs", mark) > 95.0,
                ".NET {major}, {mark}: {}",
                report["lines"]
            );
        }
    }
}

fn record_without_pdb() -> Snapshot {
    let folder = tempfile::tempdir().unwrap();
    for file in ["Scenarios.dll", "Scenarios.runtimeconfig.json"] {
        std::fs::copy(SCENARIOS.with_file_name(file), folder.path().join(file)).unwrap();
    }
    let mut command = Part::Runtime(10).get().unwrap().exec(&folder.path().join("Scenarios.dll"));
    CLRSCOPE.record(&Target::start(command.arg("lines")), 700, EBPF)
}

fn stderr(snapshot: &Snapshot, arguments: &[&str]) -> String {
    String::from_utf8(snapshot.command(arguments).output().unwrap().stderr).unwrap()
}

#[test]
fn pdbs_can_be_added_later_but_only_from_the_same_build() {
    let snapshot = record_without_pdb();
    assert!(
        stderr(&snapshot, &["report", "--source", "Lines.Round"])
            .contains("PDB of Scenarios.dll with --symbols")
    );
    assert_line_split(&snapshot, &["--symbols", SCENARIOS.parent().unwrap().to_str().unwrap()]);

    let other = clrscope_testkit::programs::build("Timeline", 6).unwrap().with_extension("pdb");
    std::fs::copy(other, snapshot.folder.path().join("SCENARIOS.pdb")).unwrap();
    let messages = stderr(
        &snapshot,
        &["report", "--source", "Lines.Round", "--symbols", snapshot.folder.path().to_str().unwrap()],
    );
    assert!(
        messages.contains("SCENARIOS.pdb is not from the build") && messages.contains("no line numbers"),
        "{messages}"
    );
}

#[test]
fn source_is_shown_only_if_it_is_what_was_compiled() {
    let snapshot = record(10, "lines", 300);
    let annotated =
        |options: &[&str]| snapshot.command(&[&["report", "--source", "Lines.Round"], options].concat());
    let listing = clrscope_testkit::recorder::stdout(annotated(&[]).output().unwrap());
    assert!(
        listing.lines().any(|line| line.contains('%') && line.ends_with("// line: three quarters")),
        "{listing}"
    );

    // Hides the real source, so that only the copy can be found.
    let hide = format!("mount -t tmpfs none {} && exec \"$@\"", source("Scenarios").display());
    let text = std::fs::read_to_string(source("Scenarios/Lines.cs")).unwrap();
    for (copy, expected) in [
        (format!("\u{feff}{}", text.replace('\n', "\r\n")), "// line: three quarters"),
        (format!("\n{text}"), "has changed"),
    ] {
        std::fs::write(snapshot.folder.path().join("Lines.cs"), copy).unwrap();
        let command = annotated(&["--source-root", snapshot.folder.path().to_str().unwrap()]);
        let output = clrscope_testkit::wrapped(&["unshare", "--mount", "sh", "-c", &hide, "sh"], &command)
            .output()
            .unwrap();
        assert!(clrscope_testkit::recorder::stdout(output).contains(expected));
    }
}

/// Serves one file on loopback, at any path that `wanted` accepts.
fn serve(file: &Path, wanted: impl Fn(&str) -> bool + Send + 'static) -> String {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read(file).unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(200) {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) =
                if wanted(head[0].split(' ').nth(1).unwrap()) { (200, &body[..]) } else { (404, &[][..]) };
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    url
}

fn output_from_server(snapshot: &Snapshot, arguments: &[&str], url: &str) -> String {
    let mut command = snapshot.command(arguments);
    command.args(["--symbol-server", url]).env("XDG_CACHE_HOME", snapshot.folder.path()).env("NO_PROXY", "*");
    clrscope_testkit::recorder::stdout(command.output().unwrap())
}

#[test]
fn a_symbol_server_supplies_pdbs() {
    let url = serve(&SCENARIOS.with_extension("pdb"), |path| {
        path.starts_with("/scenarios.pdb/") && path.ends_with("FFFFFFFF/scenarios.pdb")
    });
    assert!(
        output_from_server(&record_without_pdb(), &["report", "--source", "Lines.Round"], &url)
            .contains("// line: one quarter")
    );
}

#[test]
fn a_stripped_program_is_named_from_its_debug_file_now_or_later() {
    let folder = tempfile::tempdir().unwrap();
    let (program, debug_file) = (folder.path().join("sorter"), folder.path().join("sorter.dbg"));
    run(Command::new("cc")
        .args(["-O2", "-Wl,--build-id=0xc0ffee0123", "-o"])
        .arg(&program)
        .arg(source("native/sorter.c")))
    .unwrap();
    run(Command::new("objcopy").arg("--only-keep-debug").arg(&program).arg(&debug_file)).unwrap();
    run(Command::new("strip").arg(&program)).unwrap();
    let record = || CLRSCOPE.record(&Target::start(&mut Command::new(&program)), 400, &["--native"]);
    record().stacks(&[]).assert_has("worker;work;*;compare;burn", 5.0);

    let store = tempfile::tempdir().unwrap();
    let moved = store.path().join("ffee0123.debug");
    std::fs::rename(&debug_file, &moved).unwrap();
    let snapshot = record();
    snapshot.stacks(&[]).assert_has("[sorter]", 99.0);
    snapshot
        .stacks(&["--symbols", store.path().to_str().unwrap()])
        .assert_has("worker;work;*;compare;burn", 5.0);
    let url = serve(&moved, |path| path == "/buildid/c0ffee0123/debuginfo");
    assert!(output_from_server(&snapshot, &["export"], &url).contains(";compare;burn "));
}

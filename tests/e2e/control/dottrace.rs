//! dotTrace's command line, service messages and report.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::*;

/// A recorder that prints service messages. Dropping it kills it.
struct Script {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Script {
    fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Reads messages with just these names, and returns the fields of the last.
    #[track_caller]
    fn expect(&mut self, names: &str) -> Value {
        let mut fields = Value::Null;
        for name in names.split(' ') {
            let mut line = String::new();
            self.output.read_line(&mut line).unwrap();
            let message: Value = serde_json::from_str(line.strip_prefix("##dotTrace").expect(name)).unwrap();
            assert_eq!(message[0], name, "{line}");
            fields = message[1].clone();
        }
        fields
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn start_in(folder: &Path, options: &[&str], steps: &str) -> Command {
    let mut command = clrscope_in(folder, &["start"]);
    command.arg(&*CONTROLLED).args(steps.split(' ')).args(options);
    command
}

#[test]
fn messages_on_standard_input_drive_an_attach_and_bad_ones_end_nothing() {
    let (mut target, folder) = (Target::start(&mut controlled(10, "")), tempfile::tempdir().unwrap());
    let (pid, options) = (
        target.pid().to_string(),
        ["--service-input=stdin", "--collect-data-from-start=OFF", "--save-to=out/"],
    );
    let mut script = Script::start(clrscope_in(folder.path(), &[&["attach", &pid][..], &options].concat()));
    assert_eq!(script.expect("ready connected")["pid"], target.pid());
    target.step("first:50");
    script.send(
        "##dotTrace[\"get-snapshot\"]\n##dotTrace[\"start\", {pid: 1}]\n\n##dotTrace[\"start\"\nhello\n",
    );
    script.expect("get-snapshot-error start-error error error");
    for (steps, end, expected) in [
        ("first:100", "drop", [0.0; 3]),
        ("second:100 sleep:150", "get-snapshot", [0.0, 100.0, 0.0]),
        ("third:100", "disconnect", [0.0, 0.0, 100.0]),
    ] {
        script.send(&format!("\u{feff}##dotTrace[\"start\", {{pid: {pid}}}]\r"));
        script.expect("started");
        target.step(steps);
        script.send(&format!("##dotTrace[\"{end}\"]\r\n"));
        script.expect("stopped");
        if end != "drop" {
            let saved = script.expect("snapshot-saved");
            assert_eq!(Vec::from_iter(saved.as_object().unwrap().keys()), ["pid", "filename"]);
            assert_file_holds(saved["filename"].as_str().unwrap(), expected);
        }
    }
    script.expect("disconnected");
    assert!(script.child.wait().unwrap().success() && target.step("echo:alive") == "alive");
    assert_eq!(files_in(&folder.path().join("out")).len(), 2);
}

#[test]
fn messages_in_a_file_drive_a_launch_and_disconnect_ends_its_program() {
    let folder = tempfile::tempdir().unwrap();
    let options =
        ["--service-input=in.svc", "--save-to=a.dtp", "--profiling-type=tracing", "--propagate-exit-code"];
    let mut script = Script::start(start_in(folder.path(), &options, "minute"));
    let pid = script.expect("ready connected started")["pid"].clone();
    // As Windows PowerShell writes it.
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let mut file = std::fs::File::create(folder.path().join("in.svc")).unwrap();
    file.write_all(&utf16("\u{feff}##dotTrace[\"get-snapshot\"]\r\n")).unwrap();
    script.expect("stopped snapshot-saved");
    file.write_all(&utf16("##dotTrace[\"start\"]\r\n")).unwrap();
    script.expect("started");
    std::fs::write(folder.path().join("in.svc"), "##dotTrace[\"disconnect\"]\n").unwrap();
    script.expect("stopped snapshot-saved disconnected");
    assert_eq!(script.child.wait().unwrap().code(), Some(128 + 15));
    assert!(!Path::new(&format!("/proc/{pid}")).exists());
    assert_eq!(files_in(folder.path()), ["a-2.dtp", "a.dtp", "in.svc"]);
}

#[test]
fn options_are_honoured_noted_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let steps = format!("first:100 child:{},second:100 exit:7", CONTROLLED.display());
    let start = |options: &[&str]| {
        start_in(folder.path(), &[&["--save-to=a.dtp"], options].concat(), &steps).output().unwrap()
    };
    assert_fails(
        start(&["--no-check-for-updates", "--framework=netcore", "--log-file=log"]),
        0,
        "--no-check-for-updates has no effect",
    );
    assert!(
        std::fs::read_to_string(folder.path().join("log")).unwrap().contains("--framework has no effect")
    );
    assert_file_holds(folder.path().join("a.dtp"), [100.0, 0.0, 0.0]);
    assert_fails(start(&[]), 1, "already exists");
    for (mask, second) in [
        ("--profile-child", 100.0),
        ("--profile-child=+:Control*;-:Other", 100.0),
        ("--profile-child=-:controlled.dll", 0.0),
    ] {
        for kind in ["--time-measurement=ThreadTime", "--profiling-type=Tracing"] {
            assert_fails(start(&["--overwrite", "--propagate-exit-code", mask, kind]), 7, "Saved");
            assert_file_holds(folder.path().join("a.dtp"), [100.0, second, 0.0]);
        }
    }
    assert_fails(
        start(&["--profiling-type=LineByLine", "--time-measurement=ThreadTime"]),
        1,
        "only wall time",
    );
    assert_fails(start(&["--profiling-type=Tracing", "--framework=Mono"]), 1, "Mono cannot be traced");
    assert_fails(
        clrscope_in(folder.path(), &["start", "--collect-everything", "app"]).output().unwrap(),
        2,
        "--collect-everything",
    );

    let mut targets = [(); 2].map(|()| Target::start(&mut controlled(10, "")));
    targets[0].step("allocate:1 regions:1 throw:1 echo:larger");
    let attach = |options: &[&str]| {
        clrscope_in(
            folder.path(),
            &[&["attach", "controlled", "--timeout=00:00:01", "--service-output=on"], options].concat(),
        )
    };
    assert_fails(attach(&[]).output().unwrap(), 1, "several processes");
    assert_eq!(
        Script::start(attach(&["-M"])).expect("ready connected started stopped snapshot-saved disconnected")
            ["pid"],
        targets[0].pid()
    );
}

#[test]
fn the_xml_report_has_wall_time_calls_and_each_path() {
    let folder = tempfile::tempdir().unwrap();
    let patterns = "\u{feff}<Patterns>\r\n<Pattern PrintCallstacks=\"Full\">^Work\\.Burn$</Pattern><Pattern>Jobs\\.(Sleep|Leaf|&lt;)</Pattern></Patterns>";
    std::fs::write(folder.path().join("p.xml"), patterns).unwrap();
    let report = |options: &[&str]| {
        clrscope_in(folder.path(), &[&["report", "a.dtp", "--pattern=p.xml"], options].concat())
            .output()
            .unwrap()
    };
    for kind in ["--profiling-type=Sampling", "--profiling-type=Tracing"] {
        stdout(
            start_in(
                folder.path(),
                &["--save-to=a.dtp", "--overwrite", kind],
                "first:200 second:100 sleep:150 calls:12",
            )
            .output()
            .unwrap(),
        );
        stdout(report(&["--save-to=r.xml", "--overwrite"]));
        let xml = std::fs::read_to_string(folder.path().join("r.xml")).unwrap();
        let value = |line: &str, key: &str| -> u32 {
            let line =
                xml.lines().find(|own| own.contains(line)).unwrap_or_else(|| panic!("no {line} in {xml}"));
            line.split_once(&format!(" {key}=\"")).unwrap().1.split('"').next().unwrap().parse().unwrap()
        };
        assert!((149..220).contains(&value("FQN=\"Jobs.Sleep\"", "TotalTime")), "{xml}");
        assert!((190..400).contains(&value("/Jobs.First/Work.Burn\"", "TotalTime")), "{xml}");
        assert_eq!(
            (value("FQN=\"Work.Burn\"", "Instances"), xml.matches("<Instance ").count()),
            (2, 2),
            "{xml}"
        );
        match kind.ends_with("Tracing") {
            true => assert_eq!(value("FQN=\"Jobs.Leaf\"", "Calls"), 12),
            false => assert!(value("FQN=\"Work.Burn\"", "Samples") > 250, "{xml}"),
        }
    }
    assert_fails(report(&["--save-to=r.xml"]), 1, "already exists");
    std::fs::write(folder.path().join("p.xml"), "<Patterns>\n<Pattern>Jobs.(</Pattern>").unwrap();
    assert_fails(report(&[]), 1, "p.xml, line 2: unclosed group");
}

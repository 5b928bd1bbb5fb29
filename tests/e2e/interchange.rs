//! Other tools' files, and comparing two. The viewer's tests check the exports with other tools' readers.

use clrscope_testkit::recorder::stdout;
use serde_json::Value;

use crate::*;

fn file(bytes: impl AsRef<[u8]>) -> Snapshot {
    let snapshot = Snapshot::new(CLRSCOPE);
    std::fs::write(snapshot.path(), bytes).unwrap();
    snapshot
}

fn compare(before: &Snapshot, after: &Snapshot, options: &[&str]) -> Value {
    serde_json::from_str(&stdout(
        before.command(&["compare", "--json"]).arg(after.path()).args(options).output().unwrap(),
    ))
    .unwrap()
}

#[test]
fn a_nettrace_file_opens_with_its_names_and_a_warning() {
    for major in [6, 10] {
        let trace = Snapshot::new(CLRSCOPE);
        let mut program = scenario(major, "split");
        program.arg("1").env("DOTNET_EnableEventPipe", "1").env("DOTNET_EventPipeOutputPath", trace.path());
        stdout(
            program
                .env("DOTNET_EventPipeConfig", "Microsoft-DotNETCore-SampleProfiler:0:5")
                .output()
                .unwrap(),
        );
        let stacks = trace.stacks(&["--measure", "wall"]);
        assert!(
            (0.9e6..2e6).contains(&stacks.time("Program.Main;*;Split.Round")),
            "{}",
            stacks.heaviest(|_| true)
        );
        assert!(trace.output(&["report"]).contains("stops threads only at safe points"));
    }
}

#[test]
fn folded_stacks_open_however_they_were_saved() {
    let text = "# comment\nMain;App!Shop.Load(int) 30\n\nMain;read_[k]\t12.0\n";
    let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        assert_eq!(file(bytes).output(&["export"]), "Main;Shop.Load(int) 30\nMain;read [kernel] 12\n");
    }
    assert!(file("Thread (1);A.B;CPU_TIME 5").output(&["report"]).contains("safe points"));
    let refusal = file("a;b 1\na;c\n").command(&["report"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("line 2"));
}

#[test]
fn a_change_is_told_from_noise() {
    let changes = compare(
        &file("A.Main;A.Old 900\nA.Main;A.Same 1000"),
        &file("A.Main;A.New 300\nA.Main;A.Same 1040"),
        &[],
    );
    let summary = |method: &Value| format!("{} {} {}", method["name"], method["self"], method["significant"]);
    let methods = Vec::from_iter(changes["methods"].as_array().unwrap().iter().map(summary));
    assert_eq!(
        methods,
        ["\"A.Old\" -900.0 true", "\"A.New\" 300.0 true", "\"A.Same\" 40.0 false", "\"A.Main\" 0.0 false"]
    );
}

#[test]
fn recordings_of_different_lengths_compare_by_duration_or_by_request() {
    let (slow, fixed) = &*ORDERS;
    for (basis, saved_ms) in [("duration", 200.0), ("request", 4.0)] {
        let changes = compare(slow, fixed, &["--measure", "wall", "--per", basis, "--fold", "framework"]);
        // Ten prices a second, which are a fifth of the requests, each held a thread for at least 20 ms.
        let change = method(&changes, "Orders.Shop.ExchangeRate");
        assert!(
            (0.8..3.0).contains(&(-number(&change["self"]) / saved_ms)) && change["significant"] == true,
            "{change}"
        );
    }
}

#[test]
fn names_stay_text_in_markdown() {
    let markdown = file("A.`x`|<img src=x>[link](y) 5").output(&["report", "--markdown"]);
    assert!(markdown.contains("| `` A.`x`\\|<img src=x>[link](y) `` |"), "{markdown}");
}

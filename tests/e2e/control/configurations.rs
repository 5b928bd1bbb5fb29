//! `clrscope.toml` and `launchSettings.json`.

use super::*;

fn write(folder: &Path, path: &str, text: &str) {
    std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    std::fs::write(folder.join(path), text).unwrap();
}

fn record(folder: &Path, name: &str, options: &[&str]) -> Output {
    clrscope_in(folder, &[&["record", "--config", name, "-o", "a.csnap", "--overwrite"], options].concat())
        .output()
        .unwrap()
}

#[test]
fn a_configuration_says_what_to_run_and_how_and_the_command_line_wins() {
    let (folder, assembly) = (tempfile::tempdir().unwrap(), CONTROLLED.display());
    let text = format!(
        r#"# Saved on Windows
[Orders]
program = '{assembly}'
arguments = ["first:100", "child:{assembly},third:50", "sleep:1500", "second:200", "child:{assembly},third:50", "folder", "variable:PORT", "echo:a b; $c"]
folder = 'work\here'
environment = {{ PORT = 8080 }}
Mode = "Timeline"
rate = 499
events = ["+allocations", "-gc"]
children = false
warm-up = "1s"
"#
    );
    write(folder.path(), "clrscope.toml", &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_fails(
        record(folder.path(), "orders", &[]),
        1,
        "clrscope.toml, line 5: 'folder': there is no folder",
    );
    write(folder.path(), "work/here/x", "");
    let printed = stdout(record(folder.path(), "orders", &[]));
    assert_eq!(printed, format!("\"{}/work/here\"\n\"8080\"\n\"a b; $c\"\n", folder.path().display()));
    let report = assert_file_holds(folder.path().join("a.csnap"), [0.0, 200.0, 0.0]);
    let events = &report["timeline"]["events"];
    assert!(
        report["frequency"] == 499 && events["allocations"].is_object() && events["gc"].is_null(),
        "{events}"
    );

    stdout(record(
        folder.path(),
        "ORDERS",
        &["--mode", "sampling", "-F", "999", "--warm-up", "0", "--children", "Contr*"],
    ));
    assert!(assert_file_holds(folder.path().join("a.csnap"), [100.0, 200.0, 100.0])["timeline"].is_null());
    assert_fails(record(folder.path(), "other", &[]), 1, "There are: Orders");
}

#[test]
fn a_mistake_names_its_line_and_key() {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(record(folder.path(), "a", &[]), 1, "there is no run configuration here");
    let mistakes = [
        ("[a]\nprogram = 'x'\nmode = 'fast'", "line 3: 'mode': expected sampling"),
        ("[a]\nprogram = 'x'\n\nrate = 0", "line 4: 'rate': expected samples"),
        ("[a]\nprogam = 'x'", "line 2: 'progam': there is no such key"),
        ("[a]\nprogram = 'x'\nevents = ['+htp']", "line 3: 'events': expected + or -"),
        ("[a]\nprogram = 'x'\nmode = 'tracing'\nevents = '+http'", "line 4: 'events': it needs mode"),
        ("[a]\nprogram = 'x'\nwarm_up = 'soon'", "line 3: 'warm_up': expected a time"),
        ("[a]\nprogram = 'x'\n[a.environment]\nK = []", "line 4: 'K': expected one value"),
        ("\n[a]\nrate = 5", "line 2: 'a': it has no 'program'"),
        ("program = 'x'", "line 1: 'program': put it under"),
        ("[a]\nprogram = \"bin\\App.dll\"", "in `program = "),
        (&"#".repeat(2 << 20), "over 1 MB"),
    ];
    for (text, message) in mistakes {
        write(folder.path(), "clrscope.toml", text);
        assert_fails(record(folder.path(), "a", &[]), 1, message);
    }
}

#[test]
fn launch_settings_work_as_visual_studio_saves_them() {
    let (folder, path) = (tempfile::tempdir().unwrap(), "src/My Shop/Properties/launchSettings.json");
    let text = r#"{
  "$schema": "https://json.schemastore.org/launchsettings.json",
  "profiles": {
    // The usual one
    "https": {
      "commandName": "Project",
      "commandLineArgs": "second:100 variable:ASPNETCORE_URLS variable:Mode \"echo:C:\\a b\" echo:$(ProjectDir) folder",
      "launchBrowser": true,
      "applicationUrl": "https://localhost:7001;http://localhost:5001",
      "environmentVariables": { "Mode": "Development" }, /* and no more */
    },
    "tool": { "commandName": "Executable", "executablePath": "dotnet", "commandLineArgs": "$(TargetPath) folder", "workingDirectory": "..\\" },
    "IIS Express": { "commandName": "IISExpress" }
  }
}"#;
    write(folder.path(), path, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    write(folder.path(), "src/My Shop/Shop.csproj", "");
    assert_fails(record(folder.path(), "https", &[]), 1, "Build it first");
    let project = folder.path().join("src/My Shop");
    std::fs::create_dir_all(project.join("bin/Release")).unwrap();
    clrscope_testkit::run(
        Command::new("cp")
            .arg("-r")
            .arg(CONTROLLED.parent().unwrap())
            .arg(project.join("bin/Release/net6.0")),
    )
    .unwrap();
    let printed = Vec::from_iter(
        stdout(record(folder.path(), "HTTPS", &[]))
            .lines()
            .map(|line| serde_json::from_str::<String>(line).unwrap()),
    );
    let own = project.to_str().unwrap();
    assert_eq!(
        printed,
        ["https://localhost:7001;http://localhost:5001", "Development", r"C:\a b", &format!("{own}/"), own]
    );
    assert_file_holds(folder.path().join("a.csnap"), [0.0, 100.0, 0.0]);
    assert!(stdout(record(folder.path(), "shop/tool", &[])).ends_with("/src\"\n"));
    assert_fails(record(folder.path(), "IIS Express", &[]), 1, "line 13: 'commandName': clrscope runs only");

    write(folder.path(), "src/Other/Properties/launchSettings.json", r#"{"profiles": {"https": {}}}"#);
    assert_fails(record(folder.path(), "https", &[]), 1, "Choose one of: Shop/https, Other/https");
    write(folder.path(), path, &text.replace("true", "yes please"));
    assert_fails(record(folder.path(), "tool", &[]), 1, "launchSettings.json, line 8: ");
}

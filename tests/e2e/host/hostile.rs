//! Targets that are stopped, or that lay traps in their own file systems.

use clrscope_testkit::dotnet::Part;
use clrscope_testkit::programs::SCENARIOS;

use super::*;

/// Runs a scenario from `/tmp`, after a script has run there as the process itself.
fn after(script: &str, name: &str) -> Command {
    let mut command = Part::Runtime(8).get().unwrap().exec("/tmp/Scenarios.dll".as_ref());
    let script = format!(r#"cd /tmp && cp "$0"/Scenarios.* . && rm Scenarios.pdb && {script} && exec "$@""#);
    wrapped(&["sh", "-c", &script, SCENARIOS.parent().unwrap().to_str().unwrap()], command.arg(name))
}

fn peak_megabytes(pid: u32) -> u64 {
    procfs::process::Process::new(pid.cast_signed()).unwrap().status().unwrap().vmhwm.unwrap() / 1000
}

#[test]
fn links_fifos_false_sockets_and_a_frozen_container_hold_nobody_up() {
    let (sandbox, outside) = (Sandbox::create(), tempfile::tempdir().unwrap());
    std::fs::copy(SCENARIOS.with_extension("pdb"), outside.path().join("Scenarios.pdb")).unwrap();
    let escape = format!("ln -s ../../..{}/Scenarios.pdb .", outside.path().display());
    let linked = sandbox.run("linked", &after(&escape, "lines"), |_| {});
    let traps = "mkfifo Scenarios.pdb jit-1.dump && ln -s /dev/zero perf-1.map && export TMPDIR=/tmp/none";
    let trapped = sandbox.run("trapped", &after(traps, "split"), |_| {});
    let frozen = sandbox.run("frozen", &scenario(10, "split"), |_| {});
    frozen.pause();
    // Another process's socket, which never answers, under the name of its own.
    let folder = format!("/proc/{}/root/tmp/none", trapped.target.pid());
    std::fs::create_dir(&folder).unwrap();
    let false_socket =
        std::os::unix::net::UnixListener::bind(format!("{folder}/dotnet-diagnostic-1-1-socket")).unwrap();

    let recorder = CLRSCOPE.start(&["--cgroup", &sandbox.path, "--mode", "timeline"]);
    [&linked, &trapped].iter().for_each(|container| container.target.wait_for_cpu(millis(700)));
    let snapshot = recorder.interrupt();
    assert_split(&snapshot.stacks(&["--process", &trapped.target.pid().to_string()]), 6.0);
    let lines = snapshot.command(&["report", "--source", "Lines.Round"]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&lines.stderr).contains("has no line numbers"),
        "a PDB outside its root was read"
    );
    let mut sent = Vec::new();
    std::io::Read::read_to_end(&mut false_socket.accept().unwrap().0, &mut sent).unwrap();
    assert_eq!(sent, [0u8; 0]);
}

#[test]
fn a_file_system_that_never_answers_costs_only_its_own_process_some_names() {
    let (sandbox, hole) = (Sandbox::create(), tempfile::tempdir().unwrap());
    // A FUSE mount whose server is the target, which never reads its requests.
    let mount = format!(
        r#"exec 3<> /dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none {0} &&
        cd "$TMPDIR" && cp "$0"/Scenarios.* . && rm Scenarios.pdb && ln -s {0}/x Scenarios.pdb && exec "$@""#,
        hole.path().display()
    );
    let mut command = Part::Runtime(8).get().unwrap().exec("Scenarios.dll".as_ref());
    let wrapper = ["unshare", "--mount", "sh", "-c", &mount, SCENARIOS.parent().unwrap().to_str().unwrap()];
    let hung = Target::start(&mut sandbox.enter("", &wrapped(&wrapper, command.arg("frameless"))));
    let healthy = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let recorder = CLRSCOPE.start(&["--cgroup", &sandbox.path]);
    healthy.wait_for_cpu(millis(2500));
    let snapshot = recorder.interrupt();
    let [hung, healthy] = [hung.pid(), healthy.pid()].map(|pid| pid.to_string());
    let report = snapshot.json(&["--process", &healthy]);
    assert!(
        report["quality"]["lost"]["slow-target"] == 1 && report["quality"]["lost"]["buffer-full"].is_null(),
        "{}",
        report["quality"]
    );
    assert!(number(&report["total"]) > 2200.0 && unknown(&snapshot, &["--process", &healthy]) < 0.5);
    snapshot.stacks(&["--process", &hung]).assert_has("Program.Main;Shapes.Frameless", 80.0);
}

#[test]
fn files_that_claim_to_be_huge_cannot_use_up_its_memory() {
    let (sandbox, folder) = (Sandbox::create(), tempfile::tempdir().unwrap());
    let [program, library] = ["glutton", "spin.so"].map(|name| folder.path().join(name));
    let source = clrscope_testkit::programs::source("native/glutton.c");
    run(Command::new("cc").arg(&source).arg("-o").arg(&program)).unwrap();
    run(Command::new("cc").arg(&source).args(["-shared", "-fPIC", "-o"]).arg(&library)).unwrap();
    let healthy = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let glutton = Target::start(&mut sandbox.enter("", Command::new(program).arg(library)));
    let recorder = CLRSCOPE.start(&["--cgroup", &sandbox.path, "--native"]);
    glutton.wait_for_cpu(millis(2500));
    let peak = peak_megabytes(recorder.child.id());
    let snapshot = recorder.interrupt();
    assert!(peak < 700, "{peak} MB, for files that claim 6 GB");
    assert_split(&snapshot.stacks(&["--process", &healthy.pid().to_string()]), 5.0);
    assert!(snapshot.output(&["report", "--top", "0"]).contains("[unknown: cannot read copy"));
}

//! The agent's folder: rotation, limits, restarts, a full disk, and reading a range of time.

use std::path::{Path, PathBuf};

use super::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|file| !file.ends_with(".lock"));
    files.sort();
    files
}

fn now() -> String {
    jiff::Timestamp::now().to_string()
}

#[test]
fn a_folder_answers_what_ran_at_a_time_across_rotations_and_a_kill() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let command = || Agent::command(CLRSCOPE, &sandbox, &archive.path(), &["--rotate", "1s", "-F", "499"]);
    let agent = Agent::start(command());
    let refusal = command().output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("another agent is writing to"), "{refusal:?}");
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.child.id())).unwrap();
    let held =
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("CapPrm:\t")).unwrap(), 16)
            .unwrap();
    assert!(held.count_ones() <= 8, "it holds {held:x}");

    let first = Target::start(&mut sandbox.enter("first.service", &scenario(8, "split")));
    agent.wait_for_more(SAVED, 3.0);
    assert!(agent.get("/healthz").starts_with("HTTP/1.0 200") && agent.metric("clrscope_processes") == 1.0);
    assert!(
        agent.metric("clrscope_samples_total") > 500.0 && agent.metric("process_cpu_seconds_total") > 0.0
    );
    // A snapshot from the middle needs no other.
    let mut middle = Snapshot::new(CLRSCOPE);
    middle.name = files(&archive.path())[2].clone();
    middle.assert_clean();
    assert_split(&middle.stacks(&[]), 7.0);
    drop((first, agent));

    let (between, agent) = (now(), Agent::start(command()));
    let second = Target::start(&mut sandbox.enter("second.service", &scenario(10, "frameless")));
    agent.wait_for_more(SAVED, 2.0);
    let second_ms = second.cpu_time().as_secs_f64() * 1e3;
    agent.stop();

    let report = archive.json(&[]);
    assert_eq!(of_processes(&report, "unit"), ["first.service", "second.service"]);
    let measured = number(&archive.json(&["--unit", "second"])["total"]);
    assert!((measured / second_ms - 1.0).abs() < 0.15, "{measured} ms of {second_ms}");
    let [before, after] = [archive.stacks(&["--to", &between]), archive.stacks(&["--at", &between])];
    before.assert_has("Split.Round", 80.0);
    after.assert_has("Shapes.Frameless", 80.0);
    assert_eq!(before.time("Shapes.Frameless") + after.time("Split.Round"), 0.0);
    let in_tokyo = between
        .parse::<jiff::Timestamp>()
        .unwrap()
        .to_zoned_datetime(jiff::tz::TimeZone::fixed(jiff::tz::offset(9)))
        .time()
        .to_string();
    let text = stdout(archive.command(&["report", "--from", &in_tokyo]).env("TZ", "JST-9").output().unwrap());
    assert!(
        text.contains("in second.service") && !text.contains("first.service") && text.contains("JST"),
        "{text}"
    );
    let refusal = archive.command(&["report", "--at", "2020-01-01 03:12"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("nothing was recorded then"), "{refusal:?}");

    crate::viewer::run_in_node("archive.check.js", &[("ARCHIVE", &archive.path()), ("BETWEEN", &between)]);
}

#[test]
fn the_limits_on_age_and_size_delete_only_its_own_oldest_snapshots() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let [ancient, users] = ["20200101T000000.000Z-host.csnap", "20200101T000000.000Z-mine.csnap"]
        .map(|name| archive.path().join(name));
    std::fs::create_dir(archive.path()).unwrap();
    [&ancient, &users].iter().for_each(|path| std::fs::write(path, "").unwrap());
    let _target = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let agent = Agent::start(Agent::command(
        CLRSCOPE,
        &sandbox,
        &archive.path(),
        &["--rotate", "1s", "--max-size", "13kB"],
    ));
    assert!(!ancient.exists());
    let oldest = files(&archive.path())[1].clone();
    agent.wait_for_more(SAVED, 4.0);
    agent.stop();
    let files = files(&archive.path());
    assert!(users.exists() && !oldest.exists() && (2..=4).contains(&files.len()), "{files:?}");
}

#[test]
fn a_full_disk_stops_nothing_and_saving_resumes() {
    let (sandbox, archive) = (Sandbox::create(), archive());
    let _target = Target::start(&mut sandbox.enter("", &scenario(8, "split")));
    let mount =
        format!(r#"mount -t tmpfs -o size=256k none {} && exec "$@""#, archive.folder.path().display());
    let command = Agent::command(CLRSCOPE, &sandbox, &archive.path(), &["--rotate", "1s", "-F", "499"]);
    let mut agent = Agent::start(wrapped(&["unshare", "--mount", "sh", "-c", &mount, "sh"], &command));
    let disk = PathBuf::from(format!("/proc/{}/root{}", agent.child.id(), archive.folder.path().display()));
    // Like a log that takes whatever is freed.
    let mut filler = std::fs::File::create(disk.join("filler")).unwrap();
    eventually("a snapshot was lost", || {
        while std::io::Write::write_all(&mut filler, &[0; 4096]).is_ok() {}
        files(&disk.join("profiles"))
            .iter()
            .for_each(|file| _ = std::fs::hard_link(file, disk.join(file.file_name().unwrap())));
        agent.metric(r#"clrscope_snapshots_total{outcome="lost"}"#) > 0.0
    });
    agent.wait_for_message("No space left on device");
    agent.wait_for_more("clrscope_samples_total", 100.0);
    assert!(
        agent.get("/healthz").starts_with("HTTP/1.0 200") && agent.metric("clrscope_disk_failing") == 1.0
    );
    filler.set_len(0).unwrap();
    agent.wait_for_message("being saved");
    agent.wait_for_more(SAVED, 2.0);
    let mut saved = Snapshot::new(CLRSCOPE);
    saved.name = disk.join("profiles");
    assert_split(&saved.stacks(&[]), 7.0);
    agent.stop();
}

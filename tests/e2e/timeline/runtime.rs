//! The runtime's own events.

use super::{on_each_runtime, record, *};

#[test]
fn collections_have_their_generation_reason_pauses_and_heap() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "collections", &[]);
        let collections = list(&snapshot, "gc", &[]);
        let count = |test: &dyn Fn(&Value) -> bool| collections.iter().filter(|row| test(row)).count() as f64;
        assert_eq!(
            [count(&|_| true), count(&|row| row["generation"] == 2)],
            [number(&facts["all"]), number(&facts["full"])]
        );
        assert!(count(&|row| row["reason"] == "induced" && row["type"] == "blocking") >= 6.0);
        let background = collections.iter().rfind(|row| row["type"] == "background").unwrap();
        assert!(number(&background["pause"]) < number(&background["duration"]), "{background}");

        let paused = number(&table(&snapshot, "gc-pauses")["duration"]);
        assert_within(1.0, collections.iter().map(|row| number(&row["pause"])).sum(), paused);
        // The runtime's own figure leaves out the time that it takes to stop and restart the threads.
        assert!((0.95..1.5).contains(&(paused / number(&facts["paused"]))), "{paused} ms, {facts}");
        let heap = collections.last().unwrap()["heap"].as_object().unwrap().values().map(number).sum();
        assert_within(5.0, heap, number(&facts["heap"]));

        let report = snapshot.json(&[]);
        let bystander = &named(&report["timeline"]["threads"], "Bystander")["states"];
        assert!(number(&bystander["reasons"]["gc"]) > 0.8 * number(&bystander["waiting"]), "{bystander}");
    });
}

#[test]
fn exceptions_are_counted_by_type_and_stack_without_their_messages() {
    on_each_runtime(|major| {
        let (snapshot, _) = record(major, "exceptions", &[]);
        let report = snapshot.json(&["--measure", "exceptions"]);
        assert_eq!((&report["unit"], number(&report["total"])), (&"count".into(), 1000.0));
        assert_eq!(
            [&method(&report, "Runtime.Parse")["self"], &method(&report, "Runtime.Connect")["self"]],
            [700.0, 300.0]
        );
        let exceptions = table(&snapshot, "exceptions");
        assert_eq!(
            (&exceptions["accuracy"], &named(&exceptions["groups"], "System.FormatException")["count"]),
            (&"exact".into(), &700.into())
        );
        assert!(holds_text(&snapshot, "FormatException") && !holds_text(&snapshot, "hunter2"));
    });
    let kept = list(&record(10, "exceptions", &["--keep-sensitive"]).0, "exceptions", &[]);
    assert_eq!(kept[0]["message"], "the password is hunter2");
}

#[test]
fn a_storm_of_exceptions_is_shed_and_the_rest_goes_on() {
    let (snapshot, facts) = record(10, "storm", &[]);
    let exceptions = table(&snapshot, "exceptions");
    assert_eq!(exceptions["accuracy"], "lower-bound", "{facts}");
    assert!((50_000.0..900_000.0).contains(&number(&exceptions["count"])), "{}", exceptions["count"]);
    assert!(snapshot.output(&["report"]).contains("Exceptions: at least"));
    assert_eq!(table(&snapshot, "gc")["accuracy"], "exact");
    assert!(number(&table(&snapshot, "gc")["count"]) >= number(&facts["all"]));
    snapshot.assert_clean();
}

#[test]
fn allocations_add_up_and_are_estimates_on_older_runtimes() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "allocations", &["--events", "+allocations"]);
        let allocations = table(&snapshot, "allocations");
        let truth: f64 = facts.as_object().unwrap().values().map(number).sum();
        assert_within(5.0, snapshot.stacks(&["--measure", "allocations"]).time("Runtime.Allocate"), truth);
        assert_eq!(allocations["accuracy"], if major < 10 { "estimate" } else { "exact" });
        for (name, bytes) in facts.as_object().unwrap().iter().filter(|_| major >= 10) {
            assert_within(10.0, number(&named(&allocations["groups"], name)["bytes"]), number(bytes));
        }
    });
}

#[test]
fn starvation_of_the_pool_shows_with_its_growth_and_queue() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "starve", &[]);
        let vitals = &snapshot.json(&[])["timeline"]["vitals"];
        assert!(
            number(&vitals["starvations"]) >= 2.0
                && (90.0..110.0).contains(&number(&vitals["longest_queue"])),
            "{vitals}"
        );
        assert!(
            number(&vitals["pool_threads"][1]) >= number(&facts["threads"])
                && number(&vitals["allocation_rate"]) > 0.0,
            "{vitals}"
        );
    });
}

#[test]
fn a_first_call_shows_as_one_compilation() {
    on_each_runtime(|major| {
        let compilations =
            list(&record(major, "compile", &[]).0, "jit", &["--name", "Runtime.NeverRunBefore"]);
        assert!(compilations.len() == 1 && number(&compilations[0]["duration"]) > 0.0, "{compilations:?}");
    });
}

#[test]
fn what_cannot_be_had_is_unavailable_rather_than_zero() {
    let mut target = Target::start(programs::timeline(10).env("DOTNET_EnableDiagnostics", "0"));
    let (snapshot, _) = record_on(CLRSCOPE, &mut target, "exceptions", &["--events=-io"]);
    let exceptions = table(&snapshot, "exceptions");
    assert_eq!(
        (&exceptions["accuracy"], &exceptions["count"], &table(&snapshot, "files")),
        (&"unavailable".into(), &Value::Null, &Value::Null)
    );
    for (options, fix) in
        [(["--measure", "exceptions"], "turned off"), (["--request", "/*"], "--events +http")]
    {
        let output = snapshot.command(&["report"]).args(options).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(fix));
    }
    let locks = table(&record(6, "waits", &[]).0, "locks");
    assert!(
        locks["remarks"][0].as_str().unwrap().contains("unavailable")
            && named(&locks["groups"], "Waits.Enter")["owner"].is_null()
    );
}

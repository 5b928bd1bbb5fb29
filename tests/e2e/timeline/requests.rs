//! The events that must be asked for: requests, SQL, awaits and activities.

use super::{on_each_runtime, record, *};

#[test]
fn overlapping_requests_keep_their_own_time_across_awaits_and_threads() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record_on(
            CLRSCOPE,
            &mut Target::start(&mut programs::requests(major)),
            "",
            &["--events", "+http,+sql"],
        );
        let requests = table(&snapshot, "requests");
        for (route, fact) in [("GET /orders/{id}", "orders"), ("GET /reports/{name}", "reports")] {
            let group = named(&requests["groups"], route);
            assert_eq!(group["count"], 6);
            // The target's own clock stops a little later, in a callback that has to wait its turn.
            assert_within(5.0, number(&group["duration"]), number(&facts[fact]));
        }
        let failed = &list(&snapshot, "requests", &["--request", "POST /fail"])[0];
        assert_eq!(
            (&failed["status"], &failed["trace"]),
            (&500.into(), &"0af7651916cd43dd8448eb211c80319c".into())
        );
        assert_eq!(list(&snapshot, "requests", &["--request", "/reports/r3"])[0]["status"], 404);

        let all = snapshot.stacks(&[]);
        for (request, own, others) in [
            ("/orders/*", "Program.Price", "Program.Render"),
            ("/reports/{name}", "Program.Render", "Program.Price"),
        ] {
            let kept = snapshot.stacks(&["--request", request]);
            assert_within(1.0, kept.time(own), all.time(own));
            assert_eq!([kept.time(others), kept.time("Program.Housekeep")], [0.0, 0.0]);
        }
        assert_within(5.0, all.time("Program.Price") + all.time("Program.Render"), 6.0 * 150_000.0);
        assert_within(15.0, snapshot.stacks(&["--request", "/orders/4"]).time("Program.Price"), 90_000.0);

        let [calls, commands] =
            ["http-calls", "sql"].map(|table| list(&snapshot, table, &["--request", "/orders/4"]));
        assert!(
            calls.len() == 1
                && calls[0]["name"].as_str().unwrap().ends_with("/stock")
                && calls[0]["status"] == "OK",
            "{calls:?}"
        );
        assert!(
            commands.len() == 1 && commands[0]["name"] == "SELECT * FROM Orders WHERE Id = ?",
            "{commands:?}"
        );
        assert!(!holds_text(&snapshot, "hunter2"));
    });
}

#[test]
fn query_strings_are_kept_only_on_request_and_lasting_effects_are_announced() {
    let mut target = Target::start(&mut programs::requests(10));
    let (snapshot, _) = record_on(CLRSCOPE, &mut target, "", &["--events", "+http", "--keep-sensitive"]);
    assert_eq!(
        list(&snapshot, "requests", &["--request", "/orders/1"])[0]["name"],
        "GET /orders/1?token=hunter2"
    );
    let arguments =
        ["record", "-p", &target.pid().to_string(), "-d", "1ms", "--events", "http", "-o", "/dev/null"];
    let messages = String::from_utf8(CLRSCOPE.command(&arguments).output().unwrap().stderr).unwrap();
    assert!(
        messages.split_once("Recording").unwrap().0.contains("stays on until the process exits"),
        "{messages}"
    );
}

#[test]
fn each_library_s_commands_are_counted_once_without_their_literals() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "queries", &["--events", "+sql"]);
        let commands = Value::from(list(&snapshot, "sql", &[]));
        assert_eq!(commands.as_array().unwrap().len(), 6, "{commands:#}");
        for (library, text) in [
            ("SqlClient", "Password = ?"),
            ("Npgsql", "count = ? WHERE id = $1"),
            ("EF Core", "o.\"Id\" = @p1"),
        ] {
            assert_eq!(named(&commands, text)["library"], library);
            assert_within(5.0, number(&named(&commands, text)["duration"]), number(&facts[library]));
        }
        assert_eq!(named(&commands, "Missing")["failed"], true);
        snapshot.stacks(&["--measure", "sql"]).assert_has("Microsoft.Data.StandIn.Database.SqlClient", 30.0);
        assert!(!holds_text(&snapshot, "hunter2") && !holds_text(&snapshot, "12345 "));
    });
}

#[test]
fn awaits_and_continuations_join_their_async_method_and_a_hang_is_listed() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "awaits", &["--events", "+async"]);
        let awaits = snapshot.stacks(&["--measure", "await"]);
        assert_within(5.0, awaits.time("Async.Awaits;*;Async.Fetch") / 1e3, number(&facts["Fetch"]));
        assert_within(10.0, awaits.time("Async.Awaits;*;Async.Receive") / 1e3, number(&facts["Receive"]));

        let cpu = snapshot.stacks(&[]);
        assert_within(
            5.0,
            cpu.time("Program.Main;*;Async.Awaits;*;[continuation];Async.Fetch;Work.Burn"),
            450_000.0,
        );
        assert_within(10.0, cpu.time("Async.Checkout;*;Work.Burn"), 150_000.0);

        let unfinished = Vec::from_iter(
            list(&snapshot, "awaits", &[]).into_iter().filter(|row| row["unfinished"] == true),
        );
        assert!(unfinished.len() == 1 && unfinished[0]["name"] == "Async.AwaitReply", "{unfinished:?}");
        let report = snapshot.output(&["report"]);
        assert!(report.split_once("Unfinished await").unwrap().1.contains("from Async.Awaits"), "{report}");
    });
}

#[test]
fn spans_are_recorded_without_being_sampled() {
    on_each_runtime(|major| {
        let (snapshot, facts) = record(major, "spans", &["--events", "+activities"]);
        let spans = list(&snapshot, "activities", &["--name", "PlaceOrder"]);
        assert_eq!((spans.len(), &spans[0]["source"], &facts["sampled"]), (3, &"Shop".into(), &0.into()));
        assert_within(5.0, spans.iter().map(|span| number(&span["duration"])).sum(), number(&facts["spans"]));
    });
}

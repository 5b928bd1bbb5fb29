//! `compare --fail-on`. The soak has the statistics.

use super::*;

fn compare(before: &Snapshot, after: &Snapshot, options: &[&str]) -> Output {
    before.command(&["compare"]).arg(after.path()).args(options).output().unwrap()
}

/// The measure and the method of each check that failed.
fn regressions(before: &Snapshot, after: &Snapshot, rule: &str) -> Vec<String> {
    let output = compare(before, after, &["--json", "--fail-on", rule]);
    let gate = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["gate"];
    assert_eq!(output.status.code(), Some(if gate["passed"] == true { 0 } else { 3 }));
    let failed = gate["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == "regressed");
    failed
        .map(|check| {
            format!("{} {}", check["measure"].as_str().unwrap(), check["method"].as_str().unwrap_or("all"))
        })
        .collect()
}

#[test]
fn one_slower_method_fails_it_even_if_the_rest_hides_that_in_the_sum() {
    let [base, same, slower] = [600, 600, 720]
        .map(|time| CLRSCOPE.launch(&controlled(10, &format!("first:{time} second:900")), &[]));
    assert_eq!(regressions(&base, &same, "Jobs.*:+10%"), [""; 0]);
    assert_eq!(regressions(&base, &slower, "Jobs.*:+10%"), ["cpu Jobs.First"]);
    assert_eq!(regressions(&base, &slower, "Jobs.*:+30%"), [""; 0]);
    assert_eq!(regressions(&slower, &base, "Jobs.*:+10%"), [""; 0]);
    let comment =
        String::from_utf8(compare(&base, &slower, &["--fail-on", "Jobs.First:+10%", "--markdown"]).stdout)
            .unwrap();
    assert!(
        comment.starts_with("## Performance gate failed")
            && comment.contains("| REGRESSED | `Jobs.First` | CPU time |"),
        "{comment}"
    );
    assert_fails(compare(&base, &same, &["--fail-on", "Jbos.*:+10%"]), 1, "would pass whatever happened");
    assert_fails(compare(&base, &same, &["--fail-on", "Jobs.*"]), 2, "such as 'Orders.*:+10%'");
    std::fs::File::options()
        .write(true)
        .open(slower.path())
        .unwrap()
        .set_len(slower.path().metadata().unwrap().len() - 1)
        .unwrap();
    assert_fails(compare(&base, &slower, &["--fail-on", "Jobs.*:+10%"]), 1, "Record it again");
}

#[test]
fn more_calls_or_allocations_fail_it() {
    let [base, same, more] = [10, 10, 12]
        .map(|calls| CLRSCOPE.launch(&controlled(10, &format!("calls:{calls}")), crate::tracing::TRACING));
    assert_eq!(regressions(&base, &same, "Jobs.Leaf:+0%"), [""; 0]);
    assert_eq!(regressions(&base, &more, "Jobs.Leaf:+10%"), ["calls all"]);
    let launch = |megabytes| {
        CLRSCOPE.launch(
            &controlled(10, &format!("start allocate:{megabytes}")),
            &["--use-api", "--events", "+allocations"],
        )
    };
    let [base, same, more] = [600, 600, 720].map(launch);
    let allocations =
        |after| regressions(&base, after, "Orders.*:+10%").contains(&"allocations all".to_owned());
    assert_eq!([&same, &more].map(allocations), [false, true]);
}

//! Damaged copies of real inputs, and the snapshots that every later release must open. The soak fuzzes for longer.

use clrscope_fuzz::{PARSERS, seeds};
use clrscope_testkit::workspace;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::*;

#[test]
fn no_parser_panics_at_a_real_input_with_some_bytes_changed() {
    for (name, parse) in PARSERS {
        let seeds = seeds::of(name);
        let changes = prop::collection::vec(
            (any::<Index>(), prop_oneof![Just(0), Just(0x7f), Just(0xff), any::<u8>()], 1..9usize),
            0..6,
        );
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 400,
            failure_persistence: None,
            ..Default::default()
        };
        let result = TestRunner::new(config).run(&(any::<Index>(), changes), |(seed, changes)| {
            let mut bytes = seed.get(&seeds).clone();
            for (at, byte, len) in changes {
                let at = at.index(bytes.len());
                bytes[at..].iter_mut().take(len).for_each(|old| *old = byte);
            }
            parse(&bytes);
            Ok(())
        });
        assert!(result.is_ok(), "{name}: {result:?}");
    }
}

/// Never record these again: they stand for the files that users have kept.
#[test]
fn a_snapshot_of_each_mode_from_format_1_opens_whole() {
    let fixture =
        |mode| Snapshot::copy_of(CLRSCOPE, workspace().join(format!("tests/fixtures/{mode}.csnap")));
    let [sampling, timeline, tracing, lines] =
        ["sampling", "timeline", "tracing", "line-by-line"].map(fixture);
    for (snapshot, total) in [(&sampling, 78.078), (&timeline, 75.647), (&tracing, 97.128), (&lines, 30.092)]
    {
        let report = snapshot.json(&[]);
        assert_eq!((number(&report["total"]), &report["quality"]["complete"]), (total, &true.into()));
        assert!(
            report["regions"]["count"] == 1
                && number(&report["collected"]) < number(&report["duration"]) - 100.0
        );
    }
    sampling.stacks(&["--region", "load"]).assert_has("Jobs.Second;Work.Burn", 90.0);
    assert_eq!(timeline.stacks(&["--measure", "exceptions"]).time("Jobs.Throw"), 3.0);
    assert_eq!((timeline.stacks(&["--state", "sleep"]).time("Jobs.Sleep") / 1e3).round(), 20.0);
    assert_eq!(method(&tracing.json(&[]), "Jobs.Leaf")["calls"], 12);
    assert!(
        lines.json(&["--source", "Jobs.Calls"])["lines"]
            .as_array()
            .unwrap()
            .iter()
            .any(|line| line["hits"] == 13)
    );
}

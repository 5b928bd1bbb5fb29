use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use clrscope_snapshot::{
    Frame, Function, FunctionKind, Info, Process, Sample, Thread, ThreadId, Tier, Writer,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// One sample of 1 ms for each path, a second apart, on two threads in turn. A frame is `Name(parameters)`.
fn snapshot(paths: &[impl AsRef<str>]) -> Snapshot {
    let mut writer = Writer::new(Vec::new(), Info::default()).unwrap();
    writer.process(Process {
        pid: 7,
        name: "<b>".into(),
        container: "0123456789ab".into(),
        ..Process::default()
    });
    for (id, name) in [(0, "Even"), (1, "Odd")] {
        writer.thread(Thread { id, process: 0, tid: 10 + id, name: name.into() });
    }
    for (index, path) in (0..).zip(paths) {
        let mut stack = None;
        for (offset, frame) in (0..).zip(path.as_ref().split('>')) {
            let (name, parameters) = frame.split_at(frame.find('(').unwrap_or(frame.len()));
            let kind = match name {
                "[lib]" | "[lib: runtime]" => FunctionKind::Unnamed,
                "[lib: GC]" => FunctionKind::UnnamedGc,
                "[truncated]" => FunctionKind::Truncated,
                "[unknown]" => FunctionKind::Unknown,
                _ => FunctionKind::Managed,
            };
            let function = Function {
                name: name.into(),
                parameters: parameters.into(),
                kind: kind.into(),
                ..Function::default()
            };
            let code = writer.code(function, if index % 2 == 0 { Tier::Tier0 } else { Tier::Tier1 });
            let frame = writer.frame(Frame { code, offset, ..Frame::default() });
            stack = Some(writer.stack(stack, frame));
        }
        let (time_us, thread, stack) = (u64::from(index) * 1_000_000, ThreadId(index % 2), stack.unwrap());
        writer.sample(Sample::running(time_us, thread, stack, 1_000_000));
    }
    Snapshot::read(&writer.finish(0).unwrap()[..], Detail::All, |_| {}).unwrap()
}

fn profile(paths: &[impl AsRef<str>], filters: &Filters) -> Profile<'static> {
    Profile::new(&Selection::new(Box::leak(snapshot(paths).into()), filters).unwrap(), Measure::Cpu)
}

fn folded(paths: &[impl AsRef<str>], filters: &Filters) -> String {
    let mut output = Vec::new();
    export::write_folded(&profile(paths, filters), &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

#[test]
fn parameters_appear_only_to_tell_overloads_apart() {
    let paths = ["A.Load(int)>A.Save(int)", "A.Load(string)>A.Save"];
    assert_eq!(folded(&paths, &Filters::default()), "A.Load(int);A.Save 1000\nA.Load(string);A.Save 1000\n");
}

#[test]
fn unnamed_runs_collapse_and_the_collector_keeps_its_time() {
    let paths = ["[lib]>[lib]>A>[lib: runtime]>[lib: GC]>[lib: runtime]>[lib: GC]"];
    assert_eq!(folded(&paths, &Filters::default()), "[lib];A;[lib: runtime];[lib: GC] 1000\n");
}

#[test]
fn filters_intersect() {
    let paths = ["Main>Orders.Load(int)", "Main>Orders.Load(long)", "Main>OrdersX.Save", "Main>Orders.Save"];
    let kept_ms = |filters| profile(&paths, &filters).total() / 1_000_000;
    let some = |text: &str| Some(text.to_owned());
    assert_eq!(kept_ms(Filters { namespace: some("Orders"), ..Filters::default() }), 3);
    assert_eq!(kept_ms(Filters { method: some("load"), ..Filters::default() }), 2);
    assert_eq!(
        kept_ms(Filters { method: some("*.Save"), threads: vec!["odd".into()], ..Filters::default() }),
        1
    );
    assert_eq!(kept_ms(Filters { process: some("7"), threads: vec!["10".into()], ..Filters::default() }), 2);
    assert_eq!(kept_ms(Filters { process: some("Other"), ..Filters::default() }), 0);
    for (id, kept) in [("0123", 4), ("0123456789ABCDEF", 4), ("0124", 0)] {
        assert_eq!(kept_ms(Filters { container: some(id), ..Filters::default() }), kept);
    }
    assert_eq!(kept_ms(Filters { hidden: vec!["=Orders.Save".into()], ..Filters::default() }), 3);
    let (from, to) = (Some(Duration::from_secs(1)), Some(Duration::from_secs(3)));
    assert_eq!(kept_ms(Filters { from, to, ..Filters::default() }), 2);
}

#[test]
fn quality_counts_cut_and_unknown_stacks() {
    let profile = profile(&["A", "[truncated]>A", "A>[unknown]>B", "A"], &Filters::default());
    assert_eq!(Quality::of(&profile), Quality { samples: 4, reach_root: 3, with_unknown_frame: 1 });
}

#[test]
fn hostile_names_stay_text() {
    let paths = ["a;b\n\u{1b}[2J><script&Gen 5"];
    assert_eq!(folded(&paths, &Filters::default()), "a,b\u{fffd}\u{fffd}[2J;<script&Gen_5 1000\n");
    let (profile, mut svg) = (profile(&paths, &Filters::default()), Vec::new());
    export::write_svg(&profile, &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert!(svg.contains("&lt;script&amp;Gen_5") && !svg.contains("<script&") && !svg.contains("<b>"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn hot_spots_and_folded_stacks_match_a_plain_count(paths in prop::collection::vec("[a-d](>[a-d]){0,6}", 1..30)) {
        let (mut times, mut lines) = (BTreeMap::<&str, [u64; 3]>::new(), BTreeMap::<String, u64>::new());
        for (index, path) in paths.iter().enumerate() {
            let leaf = times.entry(path.rsplit('>').next().unwrap()).or_default();
            *leaf = [leaf[0] + 1, leaf[1], leaf[2] + u64::from(index % 2 == 0)];
            BTreeSet::from_iter(path.split('>')).into_iter().for_each(|name| times.entry(name).or_default()[1] += 1);
            *lines.entry(path.replace('>', ";")).or_default() += 1000;
        }
        let profile = profile(&paths, &Filters::default());
        let spots = hot_spots(&profile, &CallTree::new(&profile));
        prop_assert!(spots.is_sorted_by_key(|spot| std::cmp::Reverse(spot.own)));
        let in_ms = |spot: &HotSpot| [spot.own, spot.total, spot.unoptimised()].map(|ns| ns / 1_000_000);
        prop_assert_eq!(BTreeMap::from_iter(spots.iter().map(|spot| (&*profile.snapshot.methods[spot.method].name, in_ms(spot)))), times);
        let expected = BTreeSet::from_iter(lines.iter().map(|(path, weight)| format!("{path} {weight}")));
        prop_assert_eq!(BTreeSet::from_iter(folded(&paths, &Filters::default()).lines().map(String::from)), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    /// With this many samples for so few stacks, a selection of the whole recording takes the short cut.
    #[test]
    fn parts_of_a_recording_add_up_to_the_whole(paths in prop::collection::vec("a(>[bc])?", 200..300), cut in 1..199u64) {
        let weights = |filters: Filters| {
            BTreeMap::from_iter(profile(&paths, &filters).stacks.iter().map(|weighted| (weighted.stack, [weighted.samples, weighted.weight])))
        };
        let cut = Some(Duration::from_secs(cut));
        let mut parts = weights(Filters { to: cut, ..Filters::default() });
        for (stack, [samples, weight]) in weights(Filters { from: cut, ..Filters::default() }) {
            let sums = parts.entry(stack).or_default();
            *sums = [sums[0] + samples, sums[1] + weight];
        }
        prop_assert_eq!(parts, weights(Filters::default()));
    }

    #[test]
    fn folds_keep_the_total_and_neighbours_count_a_path_once(paths in prop::collection::vec("A\\.a(>(A\\.[ab]|System\\.c)){0,7}", 1..20)) {
        let profile = profile(&paths, &Filters::default());
        for (folds_framework, folds_recursion) in [(true, false), (false, true), (true, true)] {
            let tree = CallTree::shaped(&profile, &Shape { folds_framework, folds_recursion, focus: None });
            prop_assert_eq!(tree.total(), profile.total());
        }
        let methods = &profile.snapshot.methods;
        for (callee, weight) in Neighbours::of(methods.find("A.a").unwrap(), &CallTree::new(&profile)).callees {
            let call = format!("A.a>{}", methods[callee].name);
            prop_assert_eq!(weight / 1_000_000, paths.iter().filter(|path| path.contains(&call)).count() as u64);
        }
    }
}

#[test]
fn time_goes_to_the_subsystem_that_the_application_called() {
    let paths = [
        "System.Net.Sockets.Engine.Run>App.Api.Get>System.Text.Json.Serializer.Write>System.Reflection.Field.Get",
        "App.Api.Get>Microsoft.Data.SqlClient.Command.Run>System.Net.Sockets.Socket.Receive",
        "App.Api.Get>System.Linq.Enumerable.Where>App.Billing.Tax.Rate>System.String.Concat",
        "App.Api.Get>System.Linq.Enumerable.Where>[lib: GC]",
        "App.Api.Get>System.String.Concat",
    ];
    let snapshot = snapshot(&paths);
    let subsystems = Subsystems::new(&snapshot, &["Billing = app.billing".parse().unwrap()]);
    let weights = subsystems.weights(&Selection::new(&snapshot, &Filters::default()).unwrap(), Measure::Cpu);
    assert_eq!(weights, ["User code", "GC", "SQL", "JSON", "Billing"].map(|name| (name, 1_000_000)));
}

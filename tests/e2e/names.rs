//! Methods read as their source does, from each source of names.

use std::time::Duration;

use clrscope_testkit::dotnet::Part;

use crate::*;

fn assert_source_names(stacks: &Stacks) {
    for name in [
        "Orders.Cache<T>.Get",
        "Orders.Cache<T>.Entry<TValue>.Convert<TResult>",
        "Orders.Repository..ctor",
        "Orders.Repository.get_Count",
        "Orders.Repository.Load(int)",
        "Orders.Repository.Load(string, List<int[]>)",
        "Orders.Repository.IStore.Flush",
        "Orders.Repository.WithLambda;Orders.Repository.WithLambda [lambda]",
        "Orders.Repository.WithLocalFunction;Orders.Repository.WithLocalFunction.Helper",
        "Orders.Repository.Enumerate",
        "Orders.Repository.SaveAsync()",
        "Orders.Repository.SaveAsync(int)",
    ] {
        stacks.assert_has(&format!("{name};Shapes.Burn"), 2.0);
    }
}

fn assert_generated_names(stacks: &Stacks) {
    stacks.assert_has("MadeAtRunTime;Generated.Burn", 3.0);
    stacks.assert_has("FromExpression;Generated.Burn", 3.0);
    stacks.assert_has("Generated.CallFromBytes;Plugins.Plugin.Work", 2.0);
    stacks.assert_has("Generated.CallCollectible;Plugins.Plugin.Work", 2.0);
    assert!(stacks.0.iter().any(|(path, _)| path.contains(";Regex1_")), "{}", stacks.heaviest(|_| true));
}

fn without_diagnostics(major: u32, name: &str) -> Snapshot {
    CLRSCOPE.record(&Target::start(scenario(major, name).env("DOTNET_EnableDiagnostics", "0")), 1000, EBPF)
}

#[test]
fn names_come_from_events_alone() {
    on_each_runtime(|major| {
        let record =
            |name| CLRSCOPE.record(&Target::start(&mut scenario(major, name)), 1000, &["--names", "events"]);
        assert_source_names(&record("names").stacks(&[]));
        let generated = record("generated");
        generated.assert_clean();
        assert_generated_names(&generated.stacks(&[]));
        generated.stacks(&[]).assert_has("Emitted.Proxy.Forward;Plugins.Plugin.Work", 2.0);
    });
}

#[test]
fn names_come_from_memory_alone() {
    on_each_runtime(|major| {
        assert_source_names(&without_diagnostics(major, "names").stacks(&[]));
        let generated = without_diagnostics(major, "generated");
        assert_generated_names(&generated.stacks(&[]));
        generated.stacks(&[]).assert_has("Emitted.Proxy.Forward;Plugins.Plugin.Work", 2.0);
    });
}

#[test]
fn names_come_from_a_perf_map_or_a_jitdump_alone() {
    on_each_runtime(|major| {
        // With its default of whole blocks of stubs, .NET 10 writes a jitdump that breaks off.
        for (unwanted, stub_granularity) in
            [(None, "0"), (Some("jit-{}.dump"), "0"), (Some("perf-{}.map"), "2")]
        {
            // The socket follows TMPDIR, and these files do not.
            let (folder, mut command) = (tempfile::tempdir().unwrap(), scenario(major, "split"));
            command.env("DOTNET_PerfMapEnabled", "1").env("DOTNET_PerfMapJitDumpPath", folder.path());
            let target = Target::start(command.env("DOTNET_PerfMapStubGranularity", stub_granularity));
            if let Some(unwanted) = unwanted {
                std::fs::remove_file(folder.path().join(unwanted.replace("{}", &target.pid().to_string())))
                    .unwrap();
            }
            let snapshot = CLRSCOPE.record(&target, 1000, &["--names", "perf-map"]);
            snapshot.assert_clean();
            assert_split(&snapshot.stacks(&[]), 5.0);
        }
    });
}

#[test]
fn with_no_source_of_names_frames_are_kept_as_unknown() {
    let target = Target::start(&mut scenario(10, "split"));
    let stale = format!("/tmp/perf-{}.map", target.pid());
    std::fs::write(&stale, "0 7fffffffffff void [Old] Old::Process()\n").unwrap();
    std::fs::File::open(&stale)
        .unwrap()
        .set_modified(std::time::SystemTime::now() - Duration::from_secs(3600))
        .unwrap();
    let snapshot = CLRSCOPE.record(&target, 400, &["--names", "perf-map"]);
    std::fs::remove_file(stale).unwrap();
    snapshot.stacks(&[]).assert_has(&["[unknown: generated code that nothing names]"; 3].join(";"), 90.0);
    assert!(snapshot.quality().1 > 90.0);
}

#[test]
fn a_reused_address_gets_the_name_of_its_time() {
    on_each_runtime(|major| {
        let stacks = record(major, "reuse", 1500).stacks(&[]);
        stacks.assert_has("Even;Generated.CalledByEven", 10.0);
        stacks.assert_has("Odd;Generated.CalledByOdd", 10.0);
        assert_eq!(
            stacks.time("Even;Generated.CalledByOdd") + stacks.time("Odd;Generated.CalledByEven"),
            0.0
        );
    });
}

#[test]
fn without_events_a_reused_address_is_unknown_rather_than_wrong() {
    on_each_runtime(|major| {
        let stacks = without_diagnostics(major, "reuse").stacks(&[]);
        stacks.assert_has("Generated.CalledByEven", 10.0);
        let wrong = stacks.time("Even;Generated.CalledByOdd") + stacks.time("Odd;Generated.CalledByEven");
        assert_eq!(wrong, 0.0, "{}", stacks.heaviest(|_| true));
    });
}

#[test]
fn a_replaced_file_lends_no_names() {
    on_each_runtime(|major| {
        for stacks in [clean_stacks(major, "replaced"), without_diagnostics(major, "replaced").stacks(&[])] {
            stacks.assert_has("Generated.ReplacedFile [lambda];Plugins.Plugin.Work", 90.0);
        }
    });
}

#[test]
fn a_precompiled_generic_instantiation_has_its_own_name() {
    on_each_runtime(|major| {
        // Without tiering, precompiled code is never replaced.
        let snapshot = CLRSCOPE.record(
            &Target::start(scenario(major, "precompiled").env("DOTNET_TieredCompilation", "0")),
            600,
            EBPF,
        );
        snapshot.assert_clean();
        let helper = "System.Collections.Generic.GenericArraySortHelper<T>";
        snapshot
            .stacks(&[])
            .assert_always(&format!("Names.Precompiled;*;{helper}.IntroSort;{helper}.PickPivotAndPartition"));
        let hottest = &snapshot.json(&[])["methods"][0];
        assert_eq!(hottest["name"], format!("{helper}.PickPivotAndPartition"));
        assert_eq!(hottest["tiers"]["ready-to-run"], hottest["self"]);
    });
}

#[test]
fn the_tier_is_read_from_memory_too() {
    on_each_runtime(|major| {
        let target = Target::start(scenario(major, "split").env("DOTNET_TC_QuickJitForLoops", "1"));
        let report = CLRSCOPE.record(&target, 2000, &["--names", "memory"]).json(&[]);
        let sixty = method(&report, "Split.Sixty");
        assert!(number(&sixty["tiers"]["tier-1"]) > 100.0, "{sixty}");
    });
}

#[test]
fn tiers_are_one_method_and_unoptimised_time_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let debug_build = clrscope_testkit::programs::debug_scenarios(folder.path());
    on_each_runtime(|major| {
        let mut tiered = scenario(major, "split");
        tiered
            .arg("2")
            .env("DOTNET_TC_QuickJitForLoops", "1")
            .env("DOTNET_TC_OnStackReplacement", "0")
            .env("DOTNET_TC_OnStackReplacement_InitialCounter", "7fffffff");
        let report = CLRSCOPE.launch(&tiered, EBPF).json(&[]);
        let tiers = &method(&report, "Split.Sixty")["tiers"];
        assert!(number(&tiers["tier-0"]) > 10.0 && number(&tiers["tier-1"]) > 10.0, "{tiers}");

        let unoptimised = Target::start(Part::Runtime(major).get().unwrap().exec(&debug_build).arg("split"));
        assert!(
            CLRSCOPE
                .record(&unoptimised, 300, EBPF)
                .output(&["report"])
                .contains("Split.Sixty  (unoptimised)")
        );
    });
}

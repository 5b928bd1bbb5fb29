//! No caller is lost, whatever shape a frame has.

use clrscope_testkit::unprivileged;

use crate::*;

fn record_with_perf(major: u32, name: &str) -> Snapshot {
    CLRSCOPE.unprivileged().record(&Target::start(&mut unprivileged(&scenario(major, name))), 600, &[])
}

#[test]
fn frameless_methods_prologs_and_epilogs_keep_their_callers() {
    on_each_runtime(|major| {
        for stacks in [clean_stacks(major, "frameless"), record_with_perf(major, "frameless").stacks(&[])] {
            stacks.assert_always("Program.Main;Shapes.Frameless;Shapes.FramelessMiddle;Shapes.Burn");
            stacks.assert_always("Program.Main;Shapes.Frameless;Shapes.FramelessLeaf");
            stacks.assert_always("Program.Main;Shapes.Frameless;Shapes.AllProlog");
            assert_eq!(stacks.time("Shapes.Same"), stacks.time("Shapes.AllProlog;Shapes.Same"));
        }
    });
}

#[test]
fn deep_stacks_are_whole() {
    on_each_runtime(|major| {
        for (name, method, depth) in
            [("deep", "Shapes.Recurse;", 3000), ("wide", "Shapes.RecurseWide;", 2100)]
        {
            let path = format!("Program.Main;Program.Round [lambda];{}Shapes.Burn", method.repeat(depth));
            clean_stacks(major, name).assert_always(&path);
        }
    });
}

#[test]
fn a_frame_of_megabytes_hides_nothing() {
    on_each_runtime(|major| {
        let path = "Program.Main;Shapes.HugeFrame;Shapes.AboveHugeFrame;Shapes.WithHugeFrame;Shapes.FramelessMiddle;Shapes.Burn";
        clean_stacks(major, "huge-frame").assert_always(path);
    });
}

#[test]
fn perf_marks_what_the_kernel_cut_and_what_it_skipped() {
    let snapshot = record_with_perf(10, "deep");
    snapshot.stacks(&[]).assert_always("[truncated];*;Shapes.Recurse;Shapes.Burn");
    assert!(number(&snapshot.json(&[])["quality"]["lost"]["cut-by-kernel"]) > 500.0);

    // Beyond the copied slice, the frameless AboveHugeFrame hides its caller.
    let path = "[unknown: caller beyond the copied stack];Shapes.AboveHugeFrame;Shapes.WithHugeFrame;Shapes.FramelessMiddle;Shapes.Burn";
    let snapshot = record_with_perf(10, "huge-frame");
    snapshot.stacks(&[]).assert_always(path);
    assert!(snapshot.quality().0 > 99.0, "{}", snapshot.stacks(&[]).heaviest(|_| true));
}

#[test]
fn on_stack_replacement_shows_one_frame() {
    on_each_runtime(|major| {
        let snapshot = record(major, "osr", 500);
        snapshot.assert_clean();
        snapshot.stacks(&[]).assert_has("Program.Main;Shapes.OnStackReplacement", 95.0);
        assert_eq!(snapshot.stacks(&[]).time("Shapes.OnStackReplacement;*;Shapes.OnStackReplacement"), 0.0);
        // .NET 6 optimises a loop from the start.
        assert!(
            major == 6
                || number(&method(&snapshot.json(&[]), "Shapes.OnStackReplacement")["tiers"]["osr"]) > 300.0
        );
    });
}

#[test]
fn catch_finally_and_filter_blocks_belong_to_their_method() {
    on_each_runtime(|major| {
        let stacks = clean_stacks(major, "handlers");
        for callee in ["InCatch", "InFinally", "InFilter"] {
            stacks.assert_always(&format!("Program.Main;Shapes.Handlers;Shapes.{callee}"));
        }
    });
}

#[test]
fn stubs_and_write_barriers_keep_their_callers() {
    on_each_runtime(|major| {
        let stacks = clean_stacks(major, "stubs");
        stacks.assert_has("Program.Main;Shapes.Stubs", 95.0);
        stacks.assert_has("Program.Main;Shapes.Stubs;[runtime stub]", 3.0);
    });
}

#[test]
fn native_code_without_frame_pointers_unwinds_into_managed_code() {
    on_each_runtime(|major| {
        for (name, caller) in
            [("libc", "Native.LibcLeaf"), ("zlib", "Native.Zlib"), ("openssl", "Native.OpenSsl")]
        {
            let snapshot = record(major, name, 400);
            snapshot.assert_clean();
            snapshot.stacks(&[]).assert_has(&format!("Program.Main;{caller}"), 85.0);
            let hottest = &snapshot.json(&[])["methods"][0];
            assert!(hottest["module"].as_str().unwrap().contains(".so"), "{hottest}");
        }
    });
    record_with_perf(10, "libc").stacks(&[]).assert_has("Program.Main;Native.LibcLeaf", 85.0);
}

#[test]
fn callbacks_and_signal_handlers_unwind_through_the_native_code_that_called_them() {
    on_each_runtime(|major| {
        clean_stacks(major, "callback")
            .assert_always("Program.Main;Native.Callback;*;Native.Compare;Shapes.Burn");
        clean_stacks(major, "signal")
            .assert_always("Program.Main;Native.SignalFrame;*;[signal];Native.OnSignal;Shapes.Burn");
    });
}

#[test]
fn the_stripped_runtime_is_told_apart_as_gc_jit_or_runtime() {
    on_each_runtime(|major| {
        for server_gc in ["0", "1"] {
            let target = Target::start(scenario(major, "gc").env("DOTNET_gcServer", server_gc));
            let report = CLRSCOPE.record(&target, 600, &["--names", "memory"]).json(&[]);
            assert!(
                number(&method(&report, "[libcoreclr.so: GC]")["total"]) > 0.7 * number(&report["total"]),
                "{report}"
            );
        }
        let stacks = CLRSCOPE.launch(scenario(major, "generated").arg("0"), EBPF).stacks(&[]);
        stacks.assert_has("[libcoreclr.so: runtime];[libclrjit.so: JIT]", 3.0);
        assert!(stacks.percent("[libcoreclr.so: GC]") < 25.0);
    });
}

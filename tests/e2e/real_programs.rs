//! Large programs that we did not write.

use std::collections::HashMap;
use std::time::Duration;

use clr_symbols::RangeMap;
use clrscope_snapshot::{FunctionKind, Reader};
use clrscope_testkit::event_pipe::{socket_of, with_session};
use clrscope_testkit::programs::{self, LoadedService};
use diagnostics_ipc::client::{Provider, SessionConfig};
use diagnostics_ipc::events::{self, CodeEvent};

use crate::*;

#[track_caller]
fn assert_meets_targets(snapshot: &Snapshot) {
    let (rooted, unknown) = snapshot.quality();
    println!("{rooted:.3}% reach their root, {unknown:.3}% hold an unknown frame");
    let faulty =
        || snapshot.stacks(&[]).heaviest(|path| path.contains("[un") || path.contains("[truncated]"));
    assert!(rooted > 99.5 && unknown < 0.1, "{}", faulty());
}

#[test]
fn the_csharp_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = CLRSCOPE.launch(&programs::compiler(folder.path(), 40), EBPF);
    assert_meets_targets(&snapshot);
    snapshot.stacks(&[]).assert_has("Microsoft.CodeAnalysis.CSharp.MethodCompiler.CompileMethod", 20.0);
}

#[test]
fn msbuild_and_the_processes_that_it_starts() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = CLRSCOPE.launch(
        programs::build_command("Scenarios", 10, folder.path())
            .unwrap()
            .env("TreatWarningsAsErrors", "false"),
        EBPF,
    );
    assert_meets_targets(&snapshot);
    assert!(snapshot.stacks(&["--namespace", "Microsoft.Build"]).total() > 5e5);
    assert!(snapshot.stacks(&["--process", "csc", "--namespace", "Microsoft.CodeAnalysis"]).total() > 2e5);
}

#[test]
fn aspnet_core_under_load() {
    for diagnostics in ["1", "0"] {
        let service = LoadedService::start(120, &[("DOTNET_EnableDiagnostics", diagnostics)]);
        let snapshot = CLRSCOPE.record(&service.target, 6000, EBPF);
        assert_meets_targets(&snapshot);
        snapshot
            .stacks(&[])
            .assert_has("Shop.OrderService.ValidOrders;*;Shop.OrderService.ValidOrders [lambda]", 2.0);
    }
}

/// The runtime walks a thread's stack itself for each allocation event. A sample of ours from the
/// microseconds in which it did so must hold the same methods in the same order.
#[test]
fn call_edges_match_the_runtimes_own_stack_walks() {
    const GC_KEYWORD: u64 = 1;
    const ALLOCATION_TICK: u32 = 10;
    const PRECOMPILED_KEYWORD: u64 = 0x20;
    const WALK_NS: u64 = 20_000;
    /// Only writing an event goes this deep into the runtime in so short a time.
    const WALK_DEPTH: usize = 10;
    let service = LoadedService::start(120, &[]);
    let providers = [Provider::new(events::RUNTIME_PROVIDER, GC_KEYWORD, events::VERBOSE)];
    let rundown_keywords =
        events::JIT_KEYWORD | PRECOMPILED_KEYWORD | events::LOADER_KEYWORD | events::END_RUNDOWN_KEYWORD;
    let (mut walks, mut rows) = (HashMap::<u32, Vec<(u64, Vec<u64>)>>::new(), RangeMap::default());
    let on_event = |event: diagnostics_ipc::nettrace::Event| match CodeEvent::parse(&event) {
        Some(CodeEvent::MethodLoad(method)) => {
            drop(rows.replace(method.start..method.start + u64::from(method.size), method.token & 0xff_ffff))
        }
        _ if event.kind.id == ALLOCATION_TICK => {
            walks.entry(event.thread as u32).or_default().push((event.time, event.stack.to_vec()))
        }
        _ => {}
    };
    let snapshot = with_session(
        socket_of(&service.target),
        &SessionConfig { buffer_mb: 256, providers: &providers, rundown_keywords, with_stacks: true },
        on_event,
        || {
            let recorder = CLRSCOPE.attach(service.target.pid(), &["-F", "9999"]);
            service.target.wait_for_cpu(Duration::from_secs(10));
            recorder.interrupt()
        },
    );

    let mut reader = Reader::new(std::fs::File::open(snapshot.path()).unwrap()).unwrap();
    let samples: Vec<_> =
        std::iter::from_fn(|| reader.next_records().unwrap()).flat_map(|records| records.samples).collect();
    let (tables, _) = reader.finish();
    let mut edges = 0;
    for sample in samples {
        let time = tables.info.start_monotonic_ns + sample.time_us * 1000;
        let walks = walks.get(&tables.threads[sample.thread.index()].tid).map_or(&[][..], Vec::as_slice);
        let next = walks.get(walks.partition_point(|walk| walk.0 < time + 1000));
        let Some((_, addresses)) = next.filter(|walk| walk.0 - time < WALK_NS) else { continue };
        let native = tables
            .frames_of(sample.stack)
            .map(|frame| tables.function_of(frame).kind())
            .take_while(|&kind| kind != FunctionKind::Managed);
        if native.filter(|&kind| kind == FunctionKind::Unnamed).count() < WALK_DEPTH {
            continue;
        }
        let theirs = Vec::from_iter(
            addresses.iter().map(|address| *rows.get(address - 1).unwrap().1).filter(|&row| row != 0),
        );
        let ours = Vec::from_iter(
            tables
                .frames_of(sample.stack)
                .map(|frame| tables.function_of(frame).method_row)
                .filter(|&row| row != 0),
        );
        let names =
            Vec::from_iter(tables.frames_of(sample.stack).map(|frame| &tables.function_of(frame).name));
        assert_eq!(ours, theirs, "{names:#?}");
        edges += ours.len() - 1;
    }
    println!("{edges} call edges agree");
    assert!(edges > 500, "only {edges} edges could be compared");
}

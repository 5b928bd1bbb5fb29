//! Sound inputs to start from, made by real runtimes and compilers where those can make them.

use std::fs;
use std::path::Path;
use std::process::Command;

use clr_symbols::LoadedAssembly;
use clrscope_testkit::dotnet::{Part, RUNTIMES};
use clrscope_testkit::programs::{self, CALLS};
use clrscope_testkit::{run, workspace};

use crate::SEPARATOR;
use crate::code::GENERATED;

fn read(path: impl AsRef<Path>) -> Vec<u8> {
    fs::read(path).unwrap()
}

fn traces(folder: &Path) -> Vec<Vec<u8>> {
    let providers = "Microsoft-DotNETCore-SampleProfiler:0:5,Microsoft-Windows-DotNETRuntime:0x1C019:5,System.Threading.Tasks.TplEventSource:0x29:4";
    let trace = |major| {
        let (mut program, path) =
            (programs::controlled(major, "throw:1 allocate:1 first:5"), folder.join("trace"));
        program
            .env("DOTNET_EnableEventPipe", "1")
            .env("DOTNET_EventPipeRundown", "0")
            .env("DOTNET_EventPipeConfig", providers);
        run(program.env("DOTNET_EventPipeOutputPath", &path)).unwrap();
        read(path)
    };
    [8, 10].map(trace).into()
}

fn lists() -> Vec<Vec<u8>> {
    let name = "instance void [App] Shop.Cart`1[System.__Canon]::Add(!0,int32[])[OptimizedTier1]";
    let header = [&b"DTiJ"[..], [1, 40, 62, 0, 1, 0, 0, 0, 0].map(u32::to_le_bytes).as_flattened()].concat();
    let fields = [(56 + name.len() as u64 + 1) << 32, 1, 0, GENERATED.start, GENERATED.start, 0x4000, 0]
        .map(u64::to_le_bytes);
    let text = format!(
        "0x{:x} 4000 {name}\n5000 400 stub<1> Precode\n6000 2000 Shop.Cart:Add (int)\n",
        GENERATED.start
    );
    vec![text.into(), [&header[..], fields.as_flattened(), name.as_bytes(), &[0]].concat()]
}

/// A library that passes for a runtime, with memory that is full of small pointers.
fn runtime(major: u32, folder: &Path) -> Vec<u8> {
    let (source, library) = (folder.join("runtime.c"), folder.join("runtime.so"));
    let version = format!("const char version[] = \"@(#)Version {major}.0.100.1\";");
    fs::write(&source, version + "long g_dacTable[4] = {1}, DotNetRuntimeContractDescriptor = 1; int next(int n) { return n + 1; }").unwrap();
    run(Command::new("cc").args(["-shared", "-fPIC", "-nostdlib", "-Wl,-N", "-o"]).args([&library, &source]))
        .unwrap();
    let memory =
        (0..512u64).flat_map(|index| (index * 0x9E37 % 0x8000 / 8 * 8 + 2 * (index % 2)).to_le_bytes());
    [read(library), memory.collect()].join(SEPARATOR)
}

fn images(folder: &Path) -> Vec<Vec<u8>> {
    let precompiled = |major| {
        read(Part::Runtime(major).get().unwrap().folder.join("System.Runtime.Serialization.Primitives.dll"))
    };
    vec![
        [read(&*CALLS), read(CALLS.with_extension("pdb"))].join(SEPARATOR),
        precompiled(6),
        precompiled(10),
        runtime(1, folder),
    ]
}

fn methods() -> Vec<Vec<u8>> {
    let assembly = LoadedAssembly::open(read(&*CALLS).into(), &CALLS).unwrap();
    let parts =
        |row| Some([assembly.body(row, 400)?, assembly.signature(row)?, vec![7, 1, 8]].join(SEPARATOR));
    assembly.methods().filter_map(parts).collect()
}

fn payloads(mode: &str) -> Vec<u8> {
    let (file, mut compressed, mut sizes) =
        (read(workspace().join(format!("tests/fixtures/{mode}.csnap"))), Vec::new(), Vec::new());
    let mut rest = &file[12..];
    while let Some(header) = rest.split_off(..28) {
        let [packed, plain] = [0, 1].map(|index| u32::from_le_bytes(header.as_chunks().0[index]) as usize);
        compressed.extend(rest.split_off(..packed).unwrap());
        sizes.push(plain);
    }
    let mut decoder = zstd::Decoder::new(&compressed[..]).unwrap();
    let payload = |size| {
        let mut bytes = vec![0; size];
        std::io::Read::read_exact(&mut decoder, &mut bytes).map(|()| bytes).unwrap()
    };
    Vec::from_iter(sizes.into_iter().map(payload)).join(SEPARATOR)
}

fn reply(payload: &[u8]) -> Vec<u8> {
    [&b"DOTNET_IPC_V1\0"[..], &(20 + payload.len() as u16).to_le_bytes(), &[0xff, 0, 0, 0], payload].concat()
}

/// Those of one of [`PARSERS`](crate::PARSERS).
pub fn of(parser: &str) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    match parser {
        "nettrace" => traces(folder.path()),
        "ipc" => vec![reply(&[7; 8]), reply(&[vec![1; 24], [2, 0, 0, 0, b'a', 0, 0, 0].repeat(5)].concat())],
        "folded" => vec![b"# comment\nMain;App!Shop.Load(int) 30\r\nMain;read_[k]\t12.0\n".into()],
        "service-message" => vec![br#"##dotTrace["get-snapshot", {pid: 12}]"#.into()],
        "perf-map" => lists(),
        "image" => images(folder.path()),
        "runtime-memory" => RUNTIMES.map(|major| runtime(major, folder.path())).into(),
        "il" => methods(),
        "snapshot" => ["sampling", "timeline", "tracing", "line-by-line"].map(payloads).into(),
        _ => panic!("no parser is called {parser}"),
    }
}

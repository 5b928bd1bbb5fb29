//! A program that is traced does what it did before.

use std::path::Path;

use clr_symbols::LoadedAssembly;
use clrscope_testkit::recorder::Clrscope;
use il_rewriter::{Body, Method, Probe, Probes};

use super::*;

const EVERYTHING: &[&str] = &["--include", "*"];

/// What a program prints while it is recorded.
pub fn recorded_output(clrscope: Clrscope, program: &Command, options: &[&str]) -> (String, Snapshot) {
    let snapshot = Snapshot::new(clrscope);
    (stdout(clrscope.launch_command(program, options, &snapshot.path()).output().unwrap()), snapshot)
}

#[test]
fn awkward_code_prints_the_same_with_every_method_of_the_framework_traced_too() {
    on_each_runtime(|major| {
        // Before .NET 8 the runtime ignores the map from new IL to old in a stack trace.
        let without_lines = |text: String| {
            if major < 8 {
                Vec::from_iter(text.lines().map(|line| line.replace(":line 69", ":line 57"))).join("\n")
            } else {
                text
            }
        };
        let alone = without_lines(stdout(calls(major).arg("shapes").output().unwrap()));
        assert!(alone.contains("Shapes.cs:line 49") && alone.trim_end().ends_with(",-56,1,42;77"), "{alone}");
        for options in [TRACING, LINES, &[TRACING, EVERYTHING].concat()] {
            let (output, snapshot) = recorded_output(CLRSCOPE, calls(major).arg("shapes"), options);
            assert_eq!(without_lines(output), alone, "{options:?}");
            assert_calls(
                &snapshot.json(&[]),
                &[("Shapes.Filter", 3), ("Shapes.FromNative", 1), ("Shapes.Largest", 1)],
            );
        }
    });
}

#[test]
fn tail_calls_keep_their_depth_and_an_exception_still_leaves_them() {
    let assembly = programs::build("TailCalls", 6).unwrap();
    on_each_runtime(|major| {
        for mode in [TRACING, LINES] {
            let (output, snapshot) =
                recorded_output(CLRSCOPE, &Part::Runtime(major).get().unwrap().exec(&assembly), mode);
            assert_eq!(output, "True\ndone\n");
            let paths = snapshot.stacks(&["--measure", "calls"]);
            let counts = ["isEven", "isOdd", "afterwards"]
                .map(|name| calls_by(&paths, &format!("Tail.main;Tail.{name}")));
            assert_eq!(counts, [5_000_002.0, 5_000_000.0, 1.0], "{}", paths.heaviest(|_| true));
        }
    });
}

#[test]
fn the_compiler_makes_the_same_bytes_with_all_of_it_traced() {
    let folder = tempfile::tempdir().unwrap();
    let (mut compiler, made) = (programs::compiler(folder.path(), 2), folder.path().join("out.dll"));
    stdout(compiler.arg("-deterministic").output().unwrap());
    let alone = std::fs::read(&made).unwrap();
    std::fs::remove_file(&made).unwrap();
    let report = CLRSCOPE.launch(&compiler, &[TRACING, EVERYTHING].concat()).json(&[]);
    assert!(std::fs::read(&made).unwrap() == alone);
    assert!(
        report["methods"].as_array().unwrap().len() > 10_000
            && report["quality"]["lost"] == serde_json::json!({}),
        "{}",
        report["quality"]
    );
    let mut reasons =
        report["untraced"].as_array().unwrap().iter().map(|row| row["reason"].as_str().unwrap());
    assert_eq!(
        reasons
            .find(|reason| !reason.starts_with("the JIT may") && !reason.starts_with("the runtime itself")),
        None
    );
}

fn get(address: &str, path: &str) -> String {
    use std::io::{Read, Write};
    let (mut stream, mut reply) =
        (std::net::TcpStream::connect(address.trim_start_matches("http://")).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply.lines().filter(|line| !line.starts_with("Date:")).collect()
}

#[test]
fn a_running_service_gives_the_same_answers_while_all_of_it_is_traced_and_after() {
    let mut service = Target::start(&mut programs::web_service());
    let answers = || ["/orders", "/ping", "/missing"].map(|path| get(&service.greeting, path));
    let (alone, recorder) = (answers(), CLRSCOPE.attach(service.pid(), &[TRACING, EVERYTHING].concat()));
    (0..50).for_each(|_| assert_eq!(answers(), alone));
    let report = recorder.interrupt().json(&[]);
    assert_calls(&report, &[("Microsoft.AspNetCore.Hosting.HostingApplication.ProcessRequestAsync", 150)]);
    assert_eq!(answers(), alone);
    assert!(alone[0].starts_with("HTTP/1.1 200") && service.finish());
}

struct NoRuntime;

impl Probes for NoRuntime {
    fn address(&self, _: Probe) -> u64 {
        1
    }

    fn signature(&self, _: u32) -> Option<Vec<u8>> {
        Some(vec![7, 1, 8])
    }

    fn token(&self, _: &[u8]) -> Option<u32> {
        Some(0x1100_0001)
    }
}

/// Returns how many methods it has, and how many of them came back as the very same bytes.
fn re_encode(path: &Path) -> [usize; 2] {
    let Some(assembly) = LoadedAssembly::open(std::fs::read(path).unwrap().into(), path) else {
        return [0; 2];
    };
    let is_same = |row| {
        let place = format!("row {row} of {}", path.display());
        let read = |len| assembly.body(row, len).unwrap();
        let bytes =
            Some(read(1 << 10)).filter(|start| Body::decode(start).is_ok()).unwrap_or_else(|| read(1 << 20));
        let decoded = Body::decode(&bytes).expect(&place);
        let encoded = decoded.0.encode().bytes;
        assert_eq!(Body::decode(&encoded).expect(&place), decoded, "{place}");
        let method =
            Method { body: &bytes, signature: &assembly.signature(row).unwrap(), id: 4, statements: &[0] };
        Body::decode(&il_rewriter::rewrite(&method, &NoRuntime).expect(&place).body).expect(&place);
        bytes.starts_with(&encoded)
    };
    assembly.methods().fold([0; 2], |[all, same], row| [all + 1, same + usize::from(is_same(row))])
}

#[test]
fn every_method_of_the_shared_framework_decodes_and_encodes_to_the_same() {
    let folders = [Part::Runtime(10), Part::AspNetCore(10)].map(|part| part.get().unwrap().folder);
    let files =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let counts = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "dll"))
        .map(|path| re_encode(&path));
    let [all, same] = counts.fold([0; 2], |sum, count| [sum[0] + count[0], sum[1] + count[1]]);
    println!("{same} of {all} methods came back byte for byte");
    // The rest differ only in the form of a header, which the trimmer chooses in another way.
    assert!(all > 100_000 && same * 100 > all * 90);
}

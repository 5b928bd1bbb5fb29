//! What `cargo xtask dist` made, and `cargo install`, each used from a folder outside the checkout.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clrscope_testkit::programs::{CONTROLLED, controlled};
use clrscope_testkit::recorder::{Clrscope, stdout};
use clrscope_testkit::wine::{self, Wine};
use clrscope_testkit::{cache, cargo, run, workspace};

fn made(ending: &str) -> PathBuf {
    let mut paths =
        cache("dist").read_dir().expect("cargo xtask dist has run").map(|entry| entry.unwrap().path());
    paths.find(|path| path.to_string_lossy().ends_with(ending)).unwrap()
}

fn assert_records_traces_and_views(program: &Path, mut target: Command) {
    let clrscope = Clrscope { program: program.to_str().unwrap().to_owned().leak(), is_unprivileged: false };
    target.args(["first:500", "calls:12"]);
    clrscope.launch(&target, &[]).stacks(&[]).assert_has("Jobs.First", 40.0);
    let traced = clrscope.launch(&target, &["--mode", "tracing"]);
    assert_eq!(traced.stacks(&["--measure", "calls"]).time("Jobs.Leaf"), 12.0);
    let mut viewer = traced
        .command(&["view", "--no-open"])
        .current_dir(&traced.folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let address = BufReader::new(viewer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (host, secret) = address.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut reply) = (std::net::TcpStream::connect(host).unwrap(), String::new());
    write!(stream, "GET /{secret}api/hot-spots HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    viewer.kill().and_then(|()| viewer.wait()).unwrap();
    assert!(reply.contains("Jobs.Leaf"), "{reply}");
}

#[test]
fn the_archive_and_the_package_work_and_need_no_c_library() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("tar").arg("--strip-components=1").arg("-xf").arg(made(".tar.gz")).current_dir(&folder))
        .unwrap();
    run(Command::new("dpkg-deb").arg("-x").arg(made(".deb")).arg(folder.path())).unwrap();
    for program in ["clrscope", "usr/bin/clrscope"] {
        assert_records_traces_and_views(&folder.path().join(program), controlled(10, ""));
    }
    assert!(
        stdout(Command::new("chroot").arg(folder.path()).args(["/clrscope", "--version"]).output().unwrap())
            .starts_with("clrscope ")
    );
    for file in [
        "usr/share/man/man1/clrscope-record.1.gz",
        "usr/share/zsh/vendor-completions/_clrscope",
        "libclrscope_profiler-musl.so",
    ] {
        assert!(folder.path().join(file).exists(), "{file}");
    }
    run(Command::new(folder.path().join("clrscope")).args(["env", "--install", "lib"]).current_dir(&folder))
        .unwrap();
    let symbols = stdout(
        Command::new("objdump")
            .arg("-p")
            .arg(folder.path().join("lib/libclrscope_profiler.so"))
            .output()
            .unwrap(),
    );
    let minors = symbols
        .split("GLIBC_2.")
        .skip(1)
        .map(|rest| rest.split(['.', '\n']).next().unwrap().parse::<u32>().unwrap());
    assert!(minors.max().is_some_and(|minor| minor <= 17), "{symbols}");
}

#[test]
fn the_zip_works_under_wine() {
    let (_wine, folder) = (Wine::start(), tempfile::tempdir().unwrap());
    run(Command::new("busybox")
        .args(["unzip", "-j"])
        .arg(made(".zip"))
        .args(["*.exe", "*.dll"])
        .current_dir(&folder))
    .unwrap();
    assert_records_traces_and_views(&folder.path().join("clrscope.exe"), wine::exec(10, &CONTROLLED));
}

#[test]
fn cargo_builds_a_working_program_from_git() {
    let (folder, source) = (tempfile::tempdir().unwrap(), format!("file://{}", workspace().display()));
    run(cargo(&["install", "--locked", "--git", &source, "clrscope", "--root", "."]).current_dir(&folder))
        .unwrap();
    assert_records_traces_and_views(&folder.path().join("bin/clrscope"), controlled(10, ""));
}

//! Builds the profiler library for the same target, so that the crate can embed it.
//!
//! Cargo cannot yet depend on a `cdylib`'s file, so this runs a cargo of its own.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for input in ["clr-profiler", "il-rewriter", "profiler-link"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let variable = |name| env::var(name).expect("cargo sets it");
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args([
            "rustc",
            "--package",
            "clrscope-profiler",
            "--profile",
            "library",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&out);
    // A release links it against an old glibc, so that it loads into older distributions too.
    println!("cargo::rerun-if-env-changed=CLRSCOPE_SYSROOT");
    if let Ok(root) = env::var("CLRSCOPE_SYSROOT") {
        let flags =
            [format!("--sysroot={root}"), format!("-B{root}/usr/lib64"), format!("-L{root}/usr/lib64")];
        cargo.arg("--").args(flags.map(|flag| format!("-Clink-arg={flag}")));
    }
    // Under clippy, this one would lint in place of compiling.
    let output = cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").output().expect("cargo runs");
    assert!(
        output.status.success(),
        "the profiler library did not build:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let name = if target.contains("windows") { "clrscope_profiler.dll" } else { "libclrscope_profiler.so" };
    println!("cargo::rustc-env=PROFILER_LIBRARY={}", out.join(target).join("library").join(name).display());
}

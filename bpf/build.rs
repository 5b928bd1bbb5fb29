//! Compiles the kernel programs into the objects that the crate embeds.

use std::process::Command;
use std::{env, io};

fn main() {
    println!("cargo::rerun-if-changed=programs");
    println!("cargo::rerun-if-env-changed=CLANG");
    if env::var_os("CARGO_CFG_UNIX").is_some() {
        ["kernel_names", "sampler", "timeline"].into_iter().for_each(compile);
    }
}

fn compile(name: &str) {
    let object = format!("{}/{name}.o", env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
    let installed = ["clang".to_owned()].into_iter().chain((14..=30).rev().map(|n| format!("clang-{n}")));
    for clang in env::var("CLANG").into_iter().chain(installed) {
        let result = Command::new(&clang)
            // -g emits the BTF that CO-RE needs. v3 pins the instruction set to what Linux 5.17 runs.
            .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Wextra", "-Werror"])
            // Keeps the builder's folder out of the binary.
            .arg("-fdebug-compilation-dir=.")
            .args(["-c", &format!("programs/{name}.c"), "-o", &object])
            .output();
        match result {
            Ok(output) if output.status.success() => return,
            Ok(output) => panic!("{clang} failed:\n{}", String::from_utf8_lossy(&output.stderr)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => panic!("cannot run {clang}: {error}"),
        }
    }
    println!("cargo::error=clang 14 or later is needed: run `cargo xtask setup`, or set CLANG to its path");
}

//! Builds for Windows and musl from Linux, into `target/cross`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cache, cargo, conda_install, run};

/// That of `clrscope.exe`.
pub const WINDOWS: &str = "x86_64-pc-windows-gnu";
/// That of the library for 32-bit processes.
pub const WINDOWS_32: &str = "i686-pc-windows-gnu";
/// That of the library for Alpine.
pub const MUSL: &str = "x86_64-unknown-linux-musl";

fn says(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output()?;
    ensure!(output.status.success(), "{program} {arguments:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Whether rustup has installed a target's standard library.
fn is_installed(target: &str) -> bool {
    says("rustc", &["--print", "target-libdir", "--target", target])
        .is_ok_and(|folder| Path::new(&folder).exists())
}

/// The source of this compiler's standard library, from conda-forge.
fn library_source() -> Result<PathBuf> {
    let version = says("rustc", &["--version"])?.split(' ').nth(1).unwrap_or_default().to_owned();
    let prefix = cache(&format!("rust-src-{version}"));
    let source = prefix.join("lib/rustlib/src/rust/library");
    if !source.exists() {
        conda_install(&prefix, &["--no-deps", &format!("rust-src={version}")])?;
    }
    Ok(source)
}

/// `cargo VERB --target TARGET`. Where rustup has not installed the target, it builds the standard library too.
pub fn cargo_for(target: &str, verb: &str) -> Result<Command> {
    let mut command = cargo(&[verb, "--target", target]);
    command.env("CARGO_TARGET_DIR", cache("cross"));
    if !is_installed(target) {
        // As variables, these also reach the cargo that builds the embedded library.
        command.env("RUSTC_BOOTSTRAP", "1").env("CARGO_UNSTABLE_BUILD_STD", "std,panic_unwind");
        command.env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source()?);
    }
    Ok(command)
}

/// Builds `clrscope.exe`, and returns its path.
pub fn windows_program(is_release: bool) -> Result<PathBuf> {
    run(cargo_for(WINDOWS, "build")?.args(is_release.then_some("--release")))?;
    Ok(cache("cross").join(WINDOWS).join(if is_release { "release" } else { "debug" }).join("clrscope.exe"))
}

/// Makes a folder with what the linker needs for a target and the cross compiler lacks.
pub fn link_folder(target: &str) -> Result<PathBuf> {
    let folder = cache("cross").join(target).join("link");
    std::fs::create_dir_all(&folder)?;
    if target == MUSL && !folder.join("libgcc_s.so.1").exists() {
        // Alpine has its own, which .NET needs too. Ours only lends its names.
        std::fs::copy(says("cc", &["-print-file-name=libgcc_s.so.1"])?, folder.join("libgcc_s.so.1"))?;
    }
    for object in ["rsbegin", "rsend"].iter().filter(|_| target == WINDOWS_32 && !is_installed(target)) {
        let mut rustc = Command::new("rustc");
        rustc.args(["--target", target, "--emit=obj", "--out-dir"]).arg(&folder).env("RUSTC_BOOTSTRAP", "1");
        run(rustc.arg(library_source()?.join(format!("rtstartup/{object}.rs"))))?;
    }
    Ok(folder)
}

/// Builds the profiler library for [`MUSL`] or [`WINDOWS_32`], and puts it where the program in `folder` looks for it.
pub fn library(target: &str, folder: &Path) -> Result<PathBuf> {
    let mut command = cargo_for(target, "rustc")?;
    command
        .args(["--package", "clrscope-profiler", "--profile", "library", "--", "-L"])
        .arg(link_folder(target)?);
    let (built, name) = match target {
        MUSL => ("libclrscope_profiler.so", "libclrscope_profiler-musl.so"),
        _ => ("clrscope_profiler.dll", "clrscope_profiler-x86.dll"),
    };
    run(&mut command)?;
    std::fs::create_dir_all(folder)?;
    std::fs::copy(cache("cross").join(target).join("library").join(built), folder.join(name))?;
    Ok(folder.join(name))
}

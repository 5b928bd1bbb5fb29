//! `cargo xtask dist`: what users download.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clrscope_testkit::{cache, cargo, conda_install, cross, run as quietly, which, workspace};

use crate::packages::{self, Need};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TEXTS: [&str; 5] = ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"];
/// Each shell, and where Debian keeps its completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/clrscope"),
    ("zsh", "share/zsh/vendor-completions/_clrscope"),
    ("fish", "share/fish/vendor_completions.d/clrscope.fish"),
];

fn write(path: PathBuf, bytes: impl AsRef<[u8]>) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(path, bytes)?)
}

fn copy(paths: impl IntoIterator<Item = PathBuf>, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    quietly(Command::new("cp").arg("-r").args(paths).arg(folder))
}

fn completions(program: &Path, shell: &str) -> Result<Vec<u8>> {
    let output = Command::new(program).args(["completions", shell]).output()?;
    ensure!(output.status.success(), "{} did not run", program.display());
    Ok(output.stdout)
}

/// The program holds its C library. The profiler library must use its process's, so it is linked against glibc 2.17.
fn linux_folder(folder: &Path) -> Result<PathBuf> {
    let (prefix, program) = (cache("glibc-2.17"), folder.join("clrscope"));
    let sysroot = prefix.join("x86_64-conda-linux-gnu/sysroot");
    if !sysroot.exists() {
        ensure!(
            which("micromamba").is_some(),
            "an old glibc to link against comes from conda-forge. Install micromamba"
        );
        conda_install(&prefix, &["sysroot_linux-64=2.17"])?;
    }
    let mut build = cargo(&["rustc", "--release", "--package", "clrscope", "--bin", "clrscope"]);
    crate::run(build.args(["--", "-Ctarget-feature=+crt-static"]).env("CLRSCOPE_SYSROOT", sysroot))?;
    cross::library(cross::MUSL, folder)?;
    quietly(Command::new("strip").arg(cache("release/clrscope")).arg("-o").arg(&program))?;
    for (shell, path) in COMPLETIONS {
        write(folder.join(path), completions(&program, shell)?)?;
    }
    let pages = folder.join("share/man/man1");
    fs::create_dir_all(&pages)?;
    quietly(Command::new(&program).arg("man-pages").arg(&pages))?;
    quietly(Command::new("gzip").arg("-9nr").arg(pages))?;
    copy(
        TEXTS.iter().chain(&["deploy"]).map(|name| workspace().join(name)),
        &folder.join("share/doc/clrscope"),
    )?;
    Ok(program)
}

/// The program looks for its other libraries beside itself, so `bin` has only a link.
fn debian_package(linux: &Path, root: &Path, package: &Path) -> Result<()> {
    copy(
        ["clrscope", "libclrscope_profiler-musl.so"].map(|name| linux.join(name)),
        &root.join("usr/lib/clrscope"),
    )?;
    copy([linux.join("share")], &root.join("usr"))?;
    fs::create_dir(root.join("usr/bin"))?;
    std::os::unix::fs::symlink("../lib/clrscope/clrscope", root.join("usr/bin/clrscope"))?;
    let fields = "Architecture: amd64\nSection: devel\nPriority: optional\nMaintainer: clrscope\nDescription: .NET profiler that needs no restart";
    write(root.join("DEBIAN/control"), format!("Package: clrscope\nVersion: {VERSION}\n{fields}\n"))?;
    quietly(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([root, package]))
}

fn windows_folder(folder: &Path, linux_program: &Path) -> Result<()> {
    cross::library(cross::WINDOWS_32, folder)?;
    quietly(
        Command::new("x86_64-w64-mingw32-strip")
            .arg(cross::windows_program(true)?)
            .arg("-o")
            .arg(folder.join("clrscope.exe")),
    )?;
    write(folder.join("completions.ps1"), completions(linux_program, "powershell")?)?;
    copy(TEXTS.map(|name| workspace().join(name)), folder)
}

pub fn run() -> Result<()> {
    [Need::Cross, Need::Dist].into_iter().try_for_each(packages::install)?;
    let (out, stage) = (cache("dist"), cache("dist-stage"));
    for folder in [&out, &stage] {
        folder.exists().then(|| fs::remove_dir_all(folder)).transpose()?;
        fs::create_dir_all(folder)?;
    }
    let [linux, windows] = ["linux", "windows"].map(|system| format!("clrscope-{VERSION}-{system}-x64"));
    let files =
        [format!("{linux}.tar.gz"), format!("clrscope_{VERSION}_amd64.deb"), format!("{windows}.zip")]
            .map(|name| out.join(name));
    let program = linux_folder(&stage.join(&linux))?;
    quietly(
        Command::new("tar")
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(&files[0])
            .arg(&linux)
            .current_dir(&stage),
    )?;
    debian_package(&stage.join(&linux), &stage.join("deb"), &files[1])?;
    eprintln!("Building for Windows");
    windows_folder(&stage.join(&windows), &program)?;
    quietly(Command::new("zip").arg("-r").arg(&files[2]).arg(&windows).current_dir(&stage))?;
    files.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

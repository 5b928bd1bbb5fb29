//! Installs the system packages that are missing.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clrscope_testkit::which;

#[derive(Clone, Copy)]
pub enum Need {
    Build,
    Cross,
    Dist,
    Test,
    Bench,
}

/// Each is a program or file, and the Debian package that has it.
fn needed(need: Need) -> &'static [(&'static str, &'static str)] {
    match need {
        Need::Build => &[("clang", "clang"), ("npm", "npm")],
        Need::Cross => &[
            ("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64-win32"),
            ("i686-w64-mingw32-gcc", "gcc-mingw-w64-i686-win32"),
            ("musl-gcc", "musl-tools"),
        ],
        Need::Dist => &[("zip", "zip"), ("dpkg-deb", "dpkg"), ("strip", "binutils"), ("gzip", "gzip")],
        Need::Test => &[
            ("wine", "wine"),
            ("/usr/lib/wine/wine64", "wine64"),
            ("Xvfb", "xvfb"),
            ("wrk", "wrk"),
            ("mono", "mono-runtime"),
            ("mcs", "mono-mcs"),
            ("objcopy", "binutils"),
            ("setpriv", "util-linux"),
            ("runc", "runc"),
            ("kill", "procps"),
            ("openssl", "openssl"),
            ("chromium", "chromium"),
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("busybox", "busybox-static"),
        ],
        Need::Bench => &[("wrk", "wrk"), ("runc", "runc"), ("perf", "linux-perf"), ("/usr/bin/time", "time")],
    }
}

fn apt_get(arguments: &[&str]) -> Command {
    let mut command = Command::new(if crate::is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "--quiet"]).args(arguments);
    command
}

pub fn install(need: Need) -> Result<()> {
    let is_present =
        |name: &str| which(name).is_some() || Path::new(name).is_absolute() && Path::new(name).exists();
    let is_chosen = |name: &str| name == "clang" && std::env::var_os("CLANG").is_some();
    let (programs, packages): (Vec<_>, Vec<_>) =
        needed(need).iter().copied().filter(|(name, _)| !is_present(name) && !is_chosen(name)).unzip();
    if programs.is_empty() {
        return Ok(());
    }
    ensure!(
        which("apt-get").is_some(),
        "install these with your package manager, then run this again: {}",
        programs.join(", ")
    );
    eprintln!("Installing {}", packages.join(", "));
    crate::run(&mut apt_get(&["update"]))?;
    crate::run(apt_get(&["install", "--no-install-recommends"]).args(packages))
}

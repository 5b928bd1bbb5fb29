//! Runs Windows programs under Wine, with a display of their own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::Signal;

use crate::programs::{build_command, source};
use crate::recorder::Clrscope;
use crate::{cache, conda_install, cross, run};

/// The major versions of .NET for Windows that the tests run on.
pub const RUNTIMES: [u32; 2] = [8, 10];
/// Under Wine 8, .NET 8 hangs or crashes at some exceptions, with or without a profiler.
pub const WITH_EXCEPTIONS: u32 = 10;

static DISPLAY: Mutex<String> = Mutex::new(String::new());
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| cross::windows_program(false).unwrap());

/// Wine's server and a display. Dropping it ends them, and every Windows program.
pub struct Wine {
    /// `clrscope.exe`
    pub clrscope: Clrscope,
    display: Child,
}

fn in_prefix(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env("WINEPREFIX", cache("wine"))
        .env("WINEDEBUG", "-all")
        .env("DISPLAY", &*DISPLAY.lock().unwrap());
    command
}

/// Runs a Windows program.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = in_prefix("wine");
    command.arg(program.as_ref());
    command
}

/// A path as a Windows program sees it.
pub fn path(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

/// Installs .NET for Windows unless it is there, and returns its folder.
pub fn runtime(major: u32) -> PathBuf {
    let prefix = cache("dotnet").join(format!("windows-{major}"));
    if !prefix.join("dotnet/dotnet.exe").exists() {
        let version = if major == 8 { "8.0.15" } else { "10.0.0" };
        let [runtime, desktop] = ["runtime", "desktop"].map(|part| format!("dotnet-{part}={version}"));
        conda_install(&prefix, &["--platform", "win-64", "--no-deps", &runtime, &desktop]).unwrap();
    }
    prefix.join("dotnet")
}

/// Runs an assembly on .NET for Windows.
pub fn exec(major: u32, assembly: &Path) -> Command {
    let mut command = command(path(&runtime(major).join("dotnet.exe")));
    command.arg(path(assembly)).env("DOTNET_SYSTEM_GLOBALIZATION_USENLS", "1");
    command
}

/// A program with a window, for `winforms` or `wpf`.
pub fn desktop(toolkit: &str) -> Command {
    let (folder, desktop) =
        (cache("dotnet-targets/10"), runtime(10).join("shared/Microsoft.WindowsDesktop.App/10.0.0"));
    run(build_command("Desktop", 10, &folder)
        .unwrap()
        .arg(format!("-p:DesktopFolder={}", desktop.display())))
    .unwrap();
    let mut command = exec(10, &folder.join("Desktop/Desktop.dll"));
    command.arg(toolkit);
    command
}

/// Wine's own processes would keep a pipe open for as long as they live.
fn run_silently(command: &mut Command) {
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
    assert!(status.success(), "{command:?} failed");
}

impl Wine {
    /// Builds `clrscope.exe` and makes the prefix, if need be.
    pub fn start() -> Self {
        let clrscope = Clrscope { program: PROGRAM.to_str().unwrap(), is_unprivileged: false };
        let mut display = Command::new("Xvfb");
        display.args(["-displayfd", "1", "-nolisten", "tcp"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut wine, mut number) = (Self { clrscope, display: display.spawn().unwrap() }, String::new());
        BufReader::new(wine.display.stdout.as_mut().unwrap()).read_line(&mut number).unwrap();
        *DISPLAY.lock().unwrap() = format!(":{}", number.trim());
        std::fs::create_dir_all(cache("wine")).unwrap();
        run_silently(in_prefix("wineserver").arg("--persistent"));
        run_silently(command("wineboot").env("WINEDLLOVERRIDES", "mscoree=;mshtml="));
        let shim = cache("wine/drive_c/windows/system32/bcryptprimitives.dll");
        if !shim.exists() {
            run(Command::new("x86_64-w64-mingw32-gcc")
                .arg("-shared")
                .arg(source("native/prng.c"))
                .arg("-o")
                .arg(shim))
            .unwrap();
        }
        wine
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        ["--kill", "--wait"].iter().for_each(|order| _ = in_prefix("wineserver").arg(order).status());
        crate::target::send(&self.display, Signal::SIGTERM);
        let _ = self.display.wait();
    }
}

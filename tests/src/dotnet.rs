//! Finds or installs .NET: first one that is already on `PATH`, then from conda-forge, then from Microsoft.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::{cache, conda_install, run, which};

/// The major versions that the tests run on.
pub const RUNTIMES: [u32; 5] = [6, 7, 8, 9, 10];

/// Those that timelines are tested on.
pub const TIMELINE_RUNTIMES: [u32; 3] = [8, 9, 10];

/// A part of .NET, by major version.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// The base runtime.
    Runtime(u32),
    /// ASP.NET Core.
    AspNetCore(u32),
    /// The SDK.
    Sdk(u32),
}

/// An installed part.
#[derive(Clone, Debug)]
pub struct Dotnet {
    /// The folder that holds the `dotnet` program.
    pub root: PathBuf,
    /// The part's own folder, which is named by its full version.
    pub folder: PathBuf,
}

impl Part {
    fn major(self) -> u32 {
        let (Self::Runtime(major) | Self::AspNetCore(major) | Self::Sdk(major)) = self;
        major
    }

    fn find_in(self, root: &Path) -> Option<Dotnet> {
        let versions = root.join(match self {
            Self::Runtime(_) => "shared/Microsoft.NETCore.App",
            Self::AspNetCore(_) => "shared/Microsoft.AspNetCore.App",
            Self::Sdk(_) => "sdk",
        });
        let prefix = format!("{}.", self.major());
        let folder = versions
            .read_dir()
            .ok()?
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))?;
        Some(Dotnet { root: root.to_owned(), folder: folder.path() })
    }

    /// The folder that it is installed in, and conda-forge's packages for that.
    fn conda_environment(self) -> (String, &'static [&'static str]) {
        let packages: &[&str] = match (self, self.major()) {
            (Self::AspNetCore(_), 8) => &["dotnet-aspnetcore=8.0.15"],
            (Self::AspNetCore(_), 9) => &["dotnet-aspnetcore=9.0.4"],
            (Self::AspNetCore(_), _) => &["dotnet-aspnetcore=10.0.0"],
            (_, 6) => &["dotnet-sdk=6.0.428", "dotnet-runtime=6.0.36"],
            (_, 7) => &["dotnet-runtime=7.0.20"],
            (_, 8) => &["dotnet-runtime=8.0.15"],
            (_, 9) => &["dotnet-runtime=9.0.4"],
            _ => &["dotnet-sdk=10.0.401"],
        };
        let prefix = if matches!(self, Self::AspNetCore(_)) { "aspnetcore-" } else { "" };
        (format!("{prefix}{}", self.major()), packages)
    }

    /// The part, if the `dotnet` on `PATH` has it.
    pub fn already_installed(self) -> Option<Dotnet> {
        self.find_in(which("dotnet")?.canonicalize().ok()?.parent()?)
    }

    /// Installs the part under `target/dotnet` unless it is at hand.
    pub fn get(self) -> Result<Dotnet> {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = INSTALLING.lock();
        let (name, packages) = self.conda_environment();
        let prefix = cache("dotnet").join(name);
        let root = prefix.join("lib/dotnet");
        if let Some(found) = self.already_installed().or_else(|| self.find_in(&root)) {
            return Ok(found);
        }
        eprintln!("Installing .NET {self:?} in {}", prefix.display());
        if which("micromamba").is_some() {
            conda_install(&prefix, packages)?;
        } else {
            let runtime = match self {
                Self::Runtime(_) => &["--runtime", "dotnet"][..],
                Self::AspNetCore(_) => &["--runtime", "aspnetcore"],
                Self::Sdk(_) => &[],
            };
            let script =
                r#"set -o pipefail; curl -fsSL https://dot.net/v1/dotnet-install.sh | bash -s -- "$@""#;
            let channel = format!("{}.0", self.major());
            run(Command::new("bash")
                .args(["-c", script, "bash", "--channel", &channel, "--install-dir"])
                .arg(&root)
                .args(runtime))?;
        }
        self.find_in(&root).with_context(|| format!("{self:?} is still missing from {}", root.display()))
    }
}

impl Dotnet {
    /// The `dotnet` program, set to need no ICU and to leave nothing running.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.root.join("dotnet"));
        let switches = [
            "DOTNET_CLI_TELEMETRY_OPTOUT",
            "DOTNET_NOLOGO",
            "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
            "MSBUILDDISABLENODEREUSE",
        ];
        command.envs(switches.map(|name| (name, "1"))).env("DOTNET_GENERATE_ASPNET_CERTIFICATE", "false");
        command
    }

    /// Runs an assembly on this very runtime.
    pub fn exec(&self, assembly: &Path) -> Command {
        let mut command = self.command();
        command.arg("--fx-version").arg(self.folder.file_name().unwrap_or_default()).arg(assembly);
        command
    }
}

//! The programs to profile, built from `tests/targets`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use anyhow::Result;

use crate::dotnet::Part;
use crate::target::Target;
use crate::{cache, run, workspace};

/// The source of a target.
pub fn source(path: &str) -> PathBuf {
    workspace().join("tests/targets").join(path)
}

/// `dotnet build` of a project, into `folder/PROJECT`.
pub fn build_command(project: &str, sdk_major: u32, folder: &Path) -> Result<Command> {
    let sdk = Part::Sdk(sdk_major).get()?;
    let mut command = sdk.command();
    command.arg("exec").arg(sdk.folder.join("dotnet.dll")).arg("build").arg(source(project));
    command
        .args(["--configuration", "Release", "-p:UseSharedCompilation=false", "--output"])
        .arg(folder.join(project));
    command.arg(format!("-p:SdkMajor={sdk_major}")).arg(format!("-p:BuildFolder={}", folder.display()));
    Ok(command)
}

/// Builds a project, and returns its assembly.
pub fn build(project: &str, sdk_major: u32) -> Result<PathBuf> {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = BUILDING.lock();
    let folder = cache("dotnet-targets").join(sdk_major.to_string());
    run(&mut build_command(project, sdk_major, &folder)?)?;
    Ok(folder.join(project).join(format!("{project}.dll")))
}

/// A Debug build of `Scenarios.dll`, in `folder`.
pub fn debug_scenarios(folder: &Path) -> PathBuf {
    run(build_command("Scenarios", 6, folder).unwrap().arg("-p:Optimize=false")).unwrap();
    folder.join("Scenarios/Scenarios.dll")
}

/// `Scenarios.dll`, built for the oldest runtime so that it runs on all.
pub static SCENARIOS: LazyLock<PathBuf> = LazyLock::new(|| build("Scenarios", 6).unwrap());
static WEB_SERVICE: LazyLock<PathBuf> = LazyLock::new(|| build("WebService", 10).unwrap());
/// `Timeline.dll`, likewise.
pub static TIMELINE: LazyLock<PathBuf> = LazyLock::new(|| build("Timeline", 6).unwrap());
static REQUESTS: LazyLock<PathBuf> = LazyLock::new(|| build("Requests", 6).unwrap());

/// `Calls.dll`, likewise.
pub static CALLS: LazyLock<PathBuf> = LazyLock::new(|| build("Calls", 6).unwrap());

/// `Controlled.dll`, likewise.
pub static CONTROLLED: LazyLock<PathBuf> = LazyLock::new(|| build("Controlled", 6).unwrap());

/// The options of `record` for each mode and back end.
pub const WAYS: [&[&str]; 8] = [
    &["--backend", "ebpf"],
    &["--backend", "perf"],
    &["--backend", "in-process"],
    &["--mode", "timeline", "--backend", "ebpf"],
    &["--mode", "timeline", "--backend", "perf"],
    &["--mode", "timeline", "--backend", "in-process"],
    &["--mode", "tracing"],
    &["--mode", "line-by-line", "--exclude", "Work.*"],
];

/// The program that uses the managed API. It runs these steps or, with none, those of [`Target::step`].
pub fn controlled(major: u32, steps: &str) -> Command {
    let mut command = Part::Runtime(major).get().unwrap().exec(&CONTROLLED);
    command.args(steps.split_whitespace());
    command
}

/// The program whose calls are known.
pub fn calls(major: u32) -> Command {
    Part::Runtime(major).get().unwrap().exec(&CALLS)
}

/// The program whose steps [`Target::step`] runs.
pub fn timeline(major: u32) -> Command {
    Part::Runtime(major).get().unwrap().exec(&TIMELINE)
}

/// A service that sends itself a round of requests at each [`Target::step`].
pub fn requests(major: u32) -> Command {
    Part::AspNetCore(major).get().unwrap().exec(&REQUESTS)
}

/// The command that runs a scenario on one major version of .NET.
pub fn scenario(major: u32, name: &str) -> Command {
    let mut command = Part::Runtime(major).get().unwrap().exec(&SCENARIOS);
    command.arg(name);
    command
}

/// An ASP.NET Core service, whose greeting is its address.
pub fn web_service() -> Command {
    Part::AspNetCore(10).get().unwrap().exec(&WEB_SERVICE)
}

/// An ASP.NET Core service, with `wrk` sending it requests over loopback.
pub struct LoadedService {
    /// The service.
    pub target: Target,
    wrk: Child,
}

impl LoadedService {
    /// The load stops by itself after `seconds`, or when this is dropped.
    pub fn start(seconds: u32, environment: &[(&str, &str)]) -> Self {
        let target = Target::start(web_service().envs(environment.iter().copied()));
        let url = format!("{}/orders", target.greeting);
        let wrk = Command::new("wrk")
            .args(["-t1", "-c32", &format!("-d{seconds}s"), &url])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { target, wrk }
    }
}

impl Drop for LoadedService {
    fn drop(&mut self) {
        let _ = self.wrk.kill().and_then(|()| self.wrk.wait());
    }
}

/// The sample orders API, with a second process that sends it requests over loopback.
pub struct OrdersApi {
    _load: Target,
    /// The service.
    pub service: Target,
}

impl OrdersApi {
    /// Returns once it has served its first requests.
    pub fn start(major: u32, is_fixed: bool) -> Result<Self> {
        let (runtime, assembly) = (Part::AspNetCore(major).get()?, build("Orders", major)?);
        let service = Target::start(runtime.exec(&assembly).args(is_fixed.then_some("--fixed")));
        Ok(Self {
            _load: Target::start(runtime.exec(&assembly).args(["--load", &service.greeting])),
            service,
        })
    }
}

/// The C# compiler, on `files` generated source files that it writes to `folder`.
pub fn compiler(folder: &Path, files: usize) -> Command {
    let sdk = Part::Sdk(10).get().unwrap();
    let mut command = sdk.command();
    command.arg(sdk.folder.join("Roslyn/bincore/csc.dll")).args(["-nologo", "-target:library"]);
    command.arg(format!("-out:{}", folder.join("out.dll").display()));
    for assembly in ["System.Private.CoreLib", "System.Runtime", "System.Linq", "System.Collections"] {
        command.arg(format!("-r:{}/{assembly}.dll", Part::Runtime(10).get().unwrap().folder.display()));
    }
    for file in 0..files {
        let mut text =
            format!("using System.Linq; using System.Threading.Tasks; public class Report{file} {{\n");
        for method in 0..20 {
            let query = format!(
                "words.Where(word => word.Length > {method}).GroupBy(word => word[0]).Select(group => new {{ group.Key, Count = group.Count() }})"
            );
            let body = "await Task.Yield(); sum += row.Count switch { 1 => 2, > 5 => 3, _ => $\"{row.Key}\".Length };";
            writeln!(text, "async Task<int> Sum{method}(string[] words, int sum) {{ foreach (var row in {query}) {{ {body} }} return sum; }}").unwrap();
        }
        let path = folder.join(format!("Report{file}.cs"));
        std::fs::write(&path, text + "}").unwrap();
        command.arg(path);
    }
    command
}

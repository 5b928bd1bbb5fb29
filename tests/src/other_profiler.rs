//! A second profiler, built from `targets/native/agent.c`.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::programs::source;
use crate::recorder::{Clrscope, stdout};
use crate::{run, wine};

/// Its COM class.
pub const CLASS: &str = "{A6E47000-0000-4000-8000-00000000000A}";
/// Its mask must have this to ask for more later.
pub const WATCHES_MODULES: u32 = 0x4;
/// Classes, modules, assemblies, the JIT, exceptions, searches for precompiled code and ReJIT.
const AS_AN_AGENT: u32 = 0x2 | WATCHES_MODULES | 0x8 | 0x20 | 0x40 | 0x2_0000 | 0x4_0000;

/// One build, in a folder of its own.
pub struct OtherProfiler {
    folder: TempDir,
    is_for_windows: bool,
    mask: u32,
}

impl OtherProfiler {
    /// `result` is what its `Initialize` returns.
    pub fn build(is_for_windows: bool, mask: u32, versions: u32, result: &str) -> Self {
        let built = Self { folder: tempfile::tempdir().unwrap(), is_for_windows, mask };
        let mut compiler = Command::new(if is_for_windows { "x86_64-w64-mingw32-gcc" } else { "cc" });
        compiler
            .args(["-shared", "-fPIC", "-O2", "-w", "-std=gnu11", "-o"])
            .arg(built.folder.path().join("agent.dll"))
            .arg(source("native/agent.c"));
        let settings = [
            format!("NAME=\"{mask}\""),
            format!("MASK={mask}"),
            format!("VERSIONS={versions}"),
            format!("RESULT={result}"),
            format!("REWRITES={}", u8::from(mask == AS_AN_AGENT)),
        ];
        run(compiler.args(settings.map(|setting| format!("-D{setting}")))).unwrap();
        built
    }

    /// One that changes IL, as an APM agent does.
    pub fn rewriting(is_for_windows: bool) -> Self {
        Self::build(is_for_windows, AS_AN_AGENT, 9, "0")
    }

    /// A name in its folder, as a target spells it.
    pub fn path_of(&self, name: &str) -> String {
        let path = self.folder.path().join(name);
        if self.is_for_windows { wine::path(&path) } else { path.display().to_string() }
    }

    /// The library.
    pub fn path(&self) -> String {
        self.path_of("agent.dll")
    }

    /// Gives it a program's main slot.
    pub fn load_into<'a>(&self, program: &'a mut Command) -> &'a mut Command {
        program
            .env("CORECLR_ENABLE_PROFILING", "1")
            .env("CORECLR_PROFILER", CLASS)
            .env("CORECLR_PROFILER_PATH", self.path_of("agent.dll"))
            .env("AGENT_LOG", self.path_of("log"))
    }

    /// `command`, with the variables that `clrscope env --tracing` prints in the command's own environment.
    pub fn chained(&self, clrscope: Clrscope, mut command: Command) -> Command {
        let mut env =
            clrscope.command(&["env", "container", "--tracing", "--install", &self.path_of("ours")]);
        let settings = stdout(
            env.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap(),
        );
        command.envs(
            settings.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_once('=').unwrap()),
        );
        command
    }

    /// Takes what it wrote as its process ended: how often each slot was called.
    pub fn log(&self) -> Value {
        self.log_beside(self)
    }

    /// The same, where another's `AGENT_LOG` was in force.
    pub fn log_beside(&self, other: &Self) -> Value {
        let path = other.folder.path().join(format!("log{}", self.mask));
        let log = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        std::fs::remove_file(path).unwrap();
        log
    }
}

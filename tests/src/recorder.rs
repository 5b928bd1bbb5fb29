//! Runs the `clrscope` binary as a user does.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::report::Snapshot;
use crate::target::{self, Target};

/// The binary under test.
#[derive(Clone, Copy)]
pub struct Clrscope {
    /// Its path.
    pub program: &'static str,
    /// Whether it runs without the right to eBPF.
    pub is_unprivileged: bool,
}

/// A `clrscope record` that has begun. Dropping it kills it.
pub struct Recorder {
    /// Its process.
    pub child: Child,
    messages: BufReader<ChildStderr>,
    snapshot: Option<Snapshot>,
}

/// Standard output as text. Panics, with standard error, unless the command succeeded.
#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Clrscope {
    /// The same binary, run as an ordinary user would run it.
    pub const fn unprivileged(self) -> Self {
        Self { is_unprivileged: true, ..self }
    }

    /// Whether it is `clrscope.exe`.
    pub fn is_for_windows(self) -> bool {
        self.program.ends_with(".exe")
    }

    /// A command with these arguments.
    pub fn command(self, arguments: &[&str]) -> Command {
        let mut command = if self.is_for_windows() {
            crate::wine::command(self.program)
        } else {
            Command::new(self.program)
        };
        command.args(arguments).env_remove("SUDO_UID").env_remove("SUDO_GID");
        if self.is_unprivileged { crate::unprivileged(&command) } else { command }
    }

    /// `clrscope record -o SNAPSHOT OPTIONS -- PROGRAM`
    pub fn launch_command(self, program: &Command, options: &[&str], snapshot: &Path) -> Command {
        let mut command = self.command(&["record", "-o"]);
        command.arg(snapshot).args(options).arg("--");
        // Under Wine already, a program needs no `wine` before it.
        command.args((!self.is_for_windows()).then_some(program.get_program())).args(program.get_args());
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    /// Launches a program and records it to its end.
    pub fn launch(self, program: &Command, options: &[&str]) -> Snapshot {
        let snapshot = Snapshot::new(self);
        stdout(self.launch_command(program, options, &snapshot.path()).output().unwrap());
        snapshot
    }

    /// Attaches, and waits until the recording has begun.
    pub fn attach(self, pid: u32, options: &[&str]) -> Recorder {
        self.start(&[&["-p", &pid.to_string()], options].concat())
    }

    /// Starts `clrscope record OPTIONS`, and waits until the recording has begun.
    pub fn start(self, options: &[&str]) -> Recorder {
        let snapshot = Snapshot::new(self);
        let mut command = self.command(&["record", "-o"]);
        command.arg(snapshot.path()).args(options);
        Recorder::start(command, snapshot)
    }

    /// Records a running target for this much of its CPU time.
    pub fn record(self, target: &Target, cpu_ms: u64, options: &[&str]) -> Snapshot {
        let recorder = self.attach(target.pid(), options);
        target.wait_for_cpu(Duration::from_millis(cpu_ms));
        recorder.interrupt()
    }
}

impl Recorder {
    /// Runs a `clrscope record` that writes `snapshot`, and waits until the recording has begun.
    pub fn start(mut command: Command, snapshot: Snapshot) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut recorder =
            Self { messages: BufReader::new(child.stderr.take().unwrap()), child, snapshot: Some(snapshot) };
        recorder.wait_for_message("Recording");
        recorder
    }

    /// Reads standard error up to a line that holds `text`.
    pub fn wait_for_message(&mut self, text: &str) {
        let mut messages = String::new();
        while !messages.contains(text) {
            assert!(self.messages.read_line(&mut messages).unwrap() > 0, "no {text:?} in: {messages}");
        }
    }

    /// The file that it is writing.
    pub fn path(&self) -> PathBuf {
        self.snapshot.as_ref().unwrap().path()
    }

    /// Waits for it to end, and returns its snapshot and exit code.
    pub fn wait(mut self) -> (Snapshot, Option<i32>) {
        drop(self.child.stdin.take());
        let mut messages = String::new();
        self.messages.read_to_string(&mut messages).unwrap();
        let status = self.child.wait().unwrap();
        assert!(!messages.contains("error") && !messages.contains("panicked"), "{messages}");
        (self.snapshot.take().unwrap(), status.code())
    }

    /// Ends it as Ctrl-C does.
    pub fn interrupt(self) -> Snapshot {
        target::send(&self.child, Signal::SIGINT);
        let (snapshot, code) = self.wait();
        assert_eq!(code, Some(0));
        snapshot
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

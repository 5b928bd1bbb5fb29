//! A running target program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{self, Signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

/// A program that has said that it is ready. Dropping it kills it.
pub struct Target {
    child: Child,
    /// That of the child, unless it only starts the program.
    pub(crate) pid: u32,
    output: BufReader<ChildStdout>,
    /// What followed the word `ready`.
    pub greeting: String,
    /// Its `TMPDIR` and `SCRATCH`.
    pub folder: TempDir,
}

/// Sends a signal to a child.
pub fn send(child: &Child, signal: Signal) {
    signal::kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

impl Target {
    /// Starts it and waits for its `ready` line.
    pub fn start(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Wine finds its server by TMPDIR.
        if command.get_envs().all(|(name, _)| name != "WINEPREFIX") {
            command.env("TMPDIR", folder.path());
        }
        command.env("SCRATCH", folder.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut target = Self { pid: child.id(), child, output, greeting: String::new(), folder };
        let line = target.read_line();
        target.greeting = line
            .strip_prefix("ready")
            .unwrap_or_else(|| panic!("{command:?} said {line:?}"))
            .trim()
            .to_owned();
        target
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends it a signal, and for `SIGSTOP` waits until it has stopped.
    pub fn signal(&self, signal: Signal) {
        send(&self.child, signal);
        if signal == Signal::SIGSTOP {
            waitpid(Pid::from_raw(self.pid().cast_signed()), Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }

    /// The CPU time that the kernel has accounted to it.
    pub fn cpu_time(&self) -> Duration {
        nix::time::clock_getcpuclockid(Pid::from_raw(self.pid().cast_signed())).unwrap().now().unwrap().into()
    }

    /// Waits until it has used this much more CPU time, however busy the machine is.
    pub fn wait_for_cpu(&self, amount: Duration) {
        let (goal, started) = (self.cpu_time() + amount, std::time::Instant::now());
        while let Some(left) = goal.checked_sub(self.cpu_time()).filter(|left| !left.is_zero()) {
            assert!(started.elapsed() < Duration::from_secs(120), "the target has stopped working");
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
    }

    /// What a scenario has measured since the last call, in nanoseconds: lost to gaps, the longest gap, and in all.
    pub fn gaps(&mut self) -> [f64; 3] {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let numbers: Vec<_> =
            self.read_line().split_whitespace().map(|number| number.parse().unwrap()).collect();
        numbers.try_into().unwrap()
    }

    /// Has it run a step, and returns what it measured of that.
    pub fn step(&mut self, name: &str) -> serde_json::Value {
        writeln!(self.child.stdin.as_mut().unwrap(), "{name}").unwrap();
        serde_json::from_str(&self.read_line()).unwrap()
    }

    /// Asks it to end, and says whether it did so cleanly.
    pub fn finish(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

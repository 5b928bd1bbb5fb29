//! A running `clrscope agent`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::recorder::Clrscope;
use crate::sandbox::Sandbox;
use crate::target;

/// Dropping it kills it.
pub struct Agent {
    /// Its process.
    pub child: Child,
    messages: BufReader<ChildStderr>,
    address: String,
}

/// Asks again and again for something that gives no signal of its own.
#[track_caller]
pub fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_secs(90), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

impl Agent {
    /// The command for an agent that records a sandbox into a folder.
    pub fn command(clrscope: Clrscope, sandbox: &Sandbox, folder: &Path, options: &[&str]) -> Command {
        let mut command =
            clrscope.command(&["agent", "--listen", "127.0.0.1:0", "--cgroup", &sandbox.path, "--dir"]);
        command.arg(folder).args(options);
        command
    }

    /// Waits until it is recording.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut agent =
            Self { messages: BufReader::new(child.stderr.take().unwrap()), child, address: String::new() };
        agent.address = agent.wait_for_message("/healthz").split('/').nth(2).unwrap().to_owned();
        agent.wait_for_message("Recording");
        agent
    }

    /// Reads standard error up to a line that holds `text`, and returns that.
    pub fn wait_for_message(&mut self, text: &str) -> String {
        let mut messages = String::new();
        loop {
            let start = messages.len();
            assert!(self.messages.read_line(&mut messages).unwrap() > 0, "no {text:?} in: {messages}");
            if messages[start..].contains(text) {
                return messages[start..].trim().to_owned();
            }
            assert!(!messages.contains("timeline of pid") || !messages.contains("failed"), "{messages}");
        }
    }

    /// The whole answer, with its status line.
    pub fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (std::net::TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// One series of its metrics, or 0.
    pub fn metric(&self, series: &str) -> f64 {
        self.get("/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }

    /// Waits until a series has grown by this much.
    #[track_caller]
    pub fn wait_for_more(&self, series: &str, amount: f64) {
        let goal = self.metric(series) + amount;
        eventually(&format!("{series} reached {goal}"), || self.metric(series) >= goal);
    }

    /// Ends it as systemd does, and returns the rest of its messages.
    pub fn stop(mut self) -> String {
        target::send(&self.child, Signal::SIGTERM);
        let mut messages = String::new();
        self.messages.read_to_string(&mut messages).unwrap();
        assert!(self.child.wait().unwrap().success() && !messages.contains("panicked"), "{messages}");
        messages
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

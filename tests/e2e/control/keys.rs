//! Keys and the live list, on a real terminal device.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::tcgetattr;

use super::*;

struct Terminal {
    child: Child,
    keyboard: File,
    unread: String,
}

impl Terminal {
    fn start(command: &Command, folder: &Path) -> Self {
        let pair = openpty(&Winsize { ws_row: 30, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let (mut command, end) =
            (clrscope_testkit::wrapped(&["setsid", "--ctty"], command), || pair.slave.try_clone().unwrap());
        let child = command
            .current_dir(folder)
            .env("TERM", "xterm")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        Self { child, keyboard: pair.master.into(), unread: String::new() }
    }

    /// Presses keys, and waits until some text is shown.
    #[track_caller]
    fn press(&mut self, keys: &str, text: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        while !self.unread.contains(text) {
            let mut bytes = [0; 4096];
            let len =
                self.keyboard.read(&mut bytes).unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.unread));
            self.unread += &String::from_utf8_lossy(&bytes[..len]);
        }
        self.unread.drain(..self.unread.find(text).unwrap() + text.len());
    }

    fn finish(&mut self) -> Option<i32> {
        let code = self.child.wait().unwrap().code();
        let fresh = tcgetattr(openpty(None, None).unwrap().slave).unwrap();
        assert_eq!(tcgetattr(&self.keyboard).unwrap().local_flags, fresh.local_flags);
        code
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn they_pause_drop_save_and_detach_beside_a_live_list() {
    let (mut target, folder) = (Target::start(&mut controlled(10, "")), tempfile::tempdir().unwrap());
    let record = CLRSCOPE.command(&["record", "-p", &target.pid().to_string(), "-o", "a.csnap"]);
    let mut terminal = Terminal::start(&record, folder.path());
    terminal.press("", "Space stop");
    target.step("first:200");
    terminal.press("", "%  Work.Burn");
    terminal.press("K", "ends only a program that it launched");
    terminal.press(" ", "Space start");
    terminal.press("d", "Dropped");
    target.step("first:100");
    terminal.press(" ", "Space stop");
    target.step("second:100");
    terminal.press("s ", "Saved a.csnap");
    terminal.press("", "Space start");
    terminal.press(" ", "Space stop");
    target.step("third:100");
    terminal.press("q", "clrscope view a-2.csnap");
    assert_eq!(terminal.finish(), Some(0));
    assert_file_holds(folder.path().join("a.csnap"), [0.0, 100.0, 0.0]);
    assert_file_holds(folder.path().join("a-2.csnap"), [0.0, 0.0, 100.0]);
    assert_fails(
        CLRSCOPE.command(&["record", "--paused", "--", "true"]).output().unwrap(),
        1,
        "need a terminal",
    );
}

#[test]
fn a_launched_program_keeps_the_keyboard_unless_it_is_asked_for_and_can_then_be_killed() {
    let folder = tempfile::tempdir().unwrap();
    let launch =
        |steps, options| CLRSCOPE.launch_command(&controlled(10, steps), options, "a.csnap".as_ref());
    let mut terminal = Terminal::start(&launch("", &[]), folder.path());
    terminal.press("", "ready");
    terminal.press("echo:q\n", "\"q\"");
    terminal.press("exit:3\n", "Saved");
    assert_eq!(terminal.finish(), Some(3));

    let mut terminal = Terminal::start(&launch("minute", &["--paused", "--overwrite"]), folder.path());
    terminal.press("", "K kill");
    terminal.press(" ", "%  Work.Burn");
    terminal.press("K", "Saved");
    assert_eq!(terminal.finish(), Some(128 + 15));
    Snapshot::copy_of(CLRSCOPE, folder.path().join("a.csnap")).stacks(&[]).assert_has("Jobs.First", 90.0);
}

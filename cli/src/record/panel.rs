//! The hottest methods and the keys, on the last lines of the terminal. Other output scrolls above them.

use std::fmt::Write;
use std::sync::Arc;

use console::{Term, style};

use super::keys;
use crate::control::Controller;

const LINES: u16 = 10;

pub struct Panel {
    controller: Arc<Controller>,
    /// The terminal's height when it was last drawn, and its own.
    rows: Option<(u16, u16)>,
}

/// Lets the whole screen scroll again, and erases all below the cursor.
const RELEASE: &str = "\x1b7\x1b[r\x1b8\x1b[J";

pub fn release() {
    let _ = Term::stderr().write_str(RELEASE);
}

impl Panel {
    pub fn new(controller: Arc<Controller>) -> Self {
        Self { controller, rows: None }
    }

    pub fn draw(&mut self, progress: &str) {
        let (terminal, status, mut text) = (Term::stderr(), self.controller.status(), String::new());
        let Some((rows, columns)) =
            terminal.size_checked().filter(|&(rows, _)| rows >= 6 && !console::is_dumb())
        else {
            return;
        };
        let own = LINES.min(rows / 2);
        // Writing to a string cannot fail.
        if self.rows.replace((rows, own)) != Some((rows, own)) {
            let _ = write!(
                text,
                "{RELEASE}{}\x1b[{own}A\x1b7\x1b[1;{}r\x1b8",
                "\x1bD".repeat(own.into()),
                rows - own
            );
        }
        let state = if status.is_collecting { style("Collecting").green() } else { style("Paused").yellow() };
        let mut lines = vec![format!("{} {progress}", state.for_stderr().bold())];
        lines.extend(status.hottest.list().iter().map(|(name, share)| format!("{share:5.1}%  {name}")));
        lines.resize(usize::from(own) - 1, String::new());
        lines.push(style(keys::legend(&self.controller)).for_stderr().dim().to_string());
        text += "\x1b7";
        for (row, line) in (rows - own + 1..).zip(lines) {
            let _ = write!(
                text,
                "\x1b[{row};1H\x1b[2K{}",
                console::truncate_str(&line, usize::from(columns) - 1, "")
            );
        }
        let _ = terminal.write_str(&(text + "\x1b8"));
    }
}

impl Drop for Panel {
    fn drop(&mut self) {
        self.rows.iter().for_each(|_| release());
    }
}

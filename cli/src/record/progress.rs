//! The live status of a recording. Nothing moves unless standard error is a terminal.

use std::time::Duration;

use clrscope_analysis::printable;
use clrscope_collector::Progress;
use console::Term;
use indicatif::{HumanCount, ProgressBar};

pub struct ProgressLine {
    duration: Option<Duration>,
    /// `None` for a launch. The program shares the terminal, and redrawing a line would erase its output.
    spinner: Option<ProgressBar>,
    widest: usize,
}

/// Writes at the right edge of the cursor's line, and puts the cursor back.
fn write_in_margin(text: &str, width: usize) {
    let terminal = Term::stderr();
    if let Some((_, columns)) = terminal
        .size_checked()
        .filter(|&(_, columns)| usize::from(columns) > 2 * width && !console::is_dumb())
    {
        let _ = terminal
            .write_str(&format!("\x1b7\x1b[{}G\x1b[2m{text:>width$}\x1b8", usize::from(columns) - width));
    }
}

impl ProgressLine {
    pub fn new(duration: Option<Duration>, shares_terminal: bool) -> Self {
        Self { duration, spinner: (!shares_terminal).then(ProgressBar::new_spinner), widest: 0 }
    }

    pub fn show(&mut self, progress: &Progress) {
        match *progress {
            Progress::Began { target, backend, is_host } => {
                let until = self.duration.map_or(
                    if is_host { "until stopped" } else { "until it exits" }.to_owned(),
                    |duration| format!("for {}", humantime::format_duration(duration)),
                );
                say!("Recording {} with {backend} {until}. Ctrl-C stops early.", printable(target));
            }
            Progress::Running { elapsed, ref tally } => {
                let (count, unit) =
                    if tally.calls > 0 { (tally.calls, "calls") } else { (tally.samples, "samples") };
                let text = format!("{:.1} s, {} {unit}", elapsed.as_secs_f64(), HumanCount(count));
                match &self.spinner {
                    Some(spinner) => {
                        spinner.set_message(text);
                        spinner.tick();
                    }
                    None => {
                        self.widest = self.widest.max(text.len());
                        write_in_margin(&text, self.widest);
                    }
                }
            }
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        match &self.spinner {
            Some(spinner) => spinner.finish_and_clear(),
            None => write_in_margin("", self.widest),
        }
    }
}

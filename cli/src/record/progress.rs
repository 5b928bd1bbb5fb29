//! The live status of a recording. Nothing moves unless standard error is a terminal.

use std::time::Duration;

use clrscope_analysis::printable;
use clrscope_collector::{Progress, Tally};
use console::Term;
use indicatif::{HumanCount, ProgressBar};

use super::panel::Panel;
use crate::control::{Api, Job, Subject};

pub struct ProgressLine {
    /// From when and until when it collects.
    span: String,
    /// Takes the place of the line.
    pub(super) panel: Option<Panel>,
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

pub fn progress_text(elapsed: Duration, tally: &Tally) -> String {
    let (count, unit) = if tally.calls > 0 { (tally.calls, "calls") } else { (tally.samples, "samples") };
    format!("{:.1} s, {} {unit}", elapsed.as_secs_f64(), HumanCount(count))
}

impl ProgressLine {
    pub fn new(job: &Job) -> Self {
        let start = match job.warm_up {
            Some(time) => format!(", after a warm-up of {}", humantime::format_duration(time)),
            None if job.api != Api::Regions => ", once the application starts collection".to_owned(),
            None if job.options.is_paused => ", once collection is started".to_owned(),
            None => String::new(),
        };
        let end = match (job.options.duration, &job.subject) {
            (Some(duration), _) => format!("for {}", humantime::format_duration(duration)),
            #[cfg(unix)]
            (None, Subject::Host(_)) => "until stopped".to_owned(),
            (None, _) => "until it exits".to_owned(),
        };
        let spinner = (!matches!(job.subject, Subject::Program(_))).then(ProgressBar::new_spinner);
        Self { span: end + &start, panel: None, spinner, widest: 0 }
    }

    pub fn show(&mut self, progress: &Progress) {
        match *progress {
            Progress::Began { target, backend } => {
                say!("Recording {} with {backend} {}. Ctrl-C stops early.", printable(target), self.span);
            }
            Progress::Joined { .. } | Progress::Left(_) => {}
            Progress::Running { elapsed, ref tally } => {
                let text = progress_text(elapsed, tally);
                match (&mut self.panel, &self.spinner) {
                    (Some(panel), _) => panel.draw(&text),
                    (None, Some(spinner)) => {
                        spinner.set_message(text);
                        spinner.tick();
                    }
                    (None, None) => {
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

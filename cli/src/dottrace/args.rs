//! dotTrace's options, and the recording that they stand for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use clrscope_snapshot::EventGroup;

use crate::control::Place;
use crate::record::args::{Mode, Record};
use crate::times::positive_duration;

#[derive(Args)]
pub struct Attach {
    /// A pid, or the name of a process
    #[arg(value_name = "PID|NAME")]
    pub process: String,
    /// Of several processes with that name, take the one with the most memory
    #[arg(short = 'M', long)]
    pub with_max_mem: bool,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub shared: Shared,
    /// Has no effect, since the runtime is recognised
    #[arg(long, value_enum, ignore_case = true)]
    pub framework: Option<Framework>,
    /// Also record child processes: all, or by a mask such as +:Worker*;-:MSBuild
    #[arg(long, value_name = "MASK", num_args = 0..=1, require_equals = true, default_missing_value = "*")]
    pub profile_child: Option<String>,
    /// The program's working folder
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// The program or assembly, and its arguments
    #[arg(value_name = "EXE", required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Shared {
    /// What to record
    #[arg(long, value_enum, ignore_case = true, default_value = "Sampling")]
    profiling_type: ProfilingType,
    /// The first two are wall time, and the others CPU time [default: wall time]
    #[arg(long, value_enum, ignore_case = true)]
    time_measurement: Option<TimeMeasurement>,
    /// A folder, or the first snapshot's file [default: this folder]
    #[arg(long, value_name = "DIR|FILE")]
    save_to: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
    /// Take a snapshot and stop after this long: hh:mm:ss, or such as 30s or 5m
    #[arg(long, value_parser = timeout)]
    timeout: Option<Duration>,
    /// Exit with the code of the program that was started
    #[arg(long)]
    pub propagate_exit_code: bool,
    /// Let the application start, stop and save, through MeasureProfiler
    #[arg(long)]
    pub use_api: bool,
    /// With off, wait for a start message
    #[arg(long, value_enum, ignore_case = true, default_value = "on")]
    collect_data_from_start: Switch,
    /// Where service messages come from
    #[arg(long, value_name = "null|stdin|FILE")]
    service_input: Option<PathBuf>,
    /// Whether to print service messages; auto does if there is service input
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    service_output: Output,
    /// Leave awaits out of a timeline
    #[arg(long)]
    disable_tpl: bool,
    /// Also append our messages to this file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Has no effect
    #[arg(long)]
    debug_logging: bool,
    /// Has no effect
    #[arg(long)]
    no_check_for_updates: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum Framework {
    NetCore,
    #[value(name = "NetFramework")]
    Desktop,
    Mono,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum ProfilingType {
    Sampling,
    Timeline,
    Tracing,
    LineByLine,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum TimeMeasurement {
    PerformanceCounter,
    CpuInstruction,
    ThreadTime,
    ThreadCycleTime,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Auto,
    On,
    Off,
}

fn timeout(text: &str) -> Result<Duration, String> {
    match Vec::from_iter(text.split(':'))[..] {
        [hours, minutes, seconds] => positive_duration(&format!("{hours}h {minutes}m {seconds}s")),
        _ => positive_duration(&text.to_lowercase()),
    }
}

/// dotTrace takes its own options after the program too, up to a `--`. This moves them ahead of it.
pub fn reordered(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_none_or(|command| command != "start") {
        return words;
    }
    let known = Start::augment_args(clap::Command::new("start"));
    let (mut rest, mut command) = (words.split_off(2).into_iter(), Vec::new());
    while let Some(word) = rest.next().filter(|word| word != "--") {
        let text = word.to_string_lossy().into_owned();
        let name = text.strip_prefix("--").and_then(|text| text.split('=').next());
        match known.get_arguments().find(|option| name.is_some() && option.get_long() == name) {
            Some(option) => {
                let value_follows = option.get_action().takes_values()
                    && !option.is_require_equals_set()
                    && !text.contains('=');
                words.extend([word].into_iter().chain(value_follows.then(|| rest.next()).flatten()))
            }
            None if command.is_empty() && text.starts_with('-') => words.push(word),
            None => command.push(word),
        }
    }
    words.into_iter().chain(["--".into()]).chain(command).chain(rest).collect()
}

impl Shared {
    fn is_named(&self, name: &str) -> bool {
        self.service_input.as_ref().is_some_and(|input| input.as_os_str().eq_ignore_ascii_case(name))
    }

    /// The API takes its place.
    pub fn input(&self) -> Option<super::Input> {
        let path = self.service_input.clone().filter(|_| !self.use_api && !self.is_named("null"))?;
        Some(if self.is_named("stdin") { super::Input::Standard } else { super::Input::File(path) })
    }

    pub fn prints_messages(&self) -> bool {
        let has_input = self.service_input.is_some() && !self.is_named("null");
        self.service_output == Output::On || (self.service_output == Output::Auto && has_input)
    }

    pub fn counts_calls(&self) -> bool {
        matches!(self.profiling_type, ProfilingType::Tracing | ProfilingType::LineByLine)
    }

    /// Each option that was given but changes nothing, and why.
    pub fn idle_options(&self) -> impl Iterator<Item = &'static str> {
        let (is_timeline, is_off) =
            (self.profiling_type == ProfilingType::Timeline, self.collect_data_from_start == Switch::Off);
        let options = [
            (self.no_check_for_updates, "--no-check-for-updates has no effect, since clrscope never checks"),
            (self.debug_logging, "--debug-logging has no effect; `clrscope doctor` shows what works here"),
            (
                self.disable_tpl && !is_timeline,
                "--disable-tpl has no effect, since only a timeline has awaits",
            ),
            (
                self.time_measurement.is_some() && is_timeline,
                "--time-measurement has no effect, since a timeline has both wall and CPU time",
            ),
            (
                self.use_api && self.service_input.is_some() && !self.is_named("null"),
                "--service-input has no effect with --use-api",
            ),
            (
                is_off && self.input().is_none(),
                "--collect-data-from-start has no effect with --use-api, or without --service-input",
            ),
        ];
        options.into_iter().filter_map(|(applies, note)| applies.then_some(note))
    }

    pub fn place(&self) -> Result<Option<Place>> {
        let Some(path) = self.save_to.clone() else { return Ok(None) };
        if path.to_string_lossy().ends_with(std::path::is_separator) {
            std::fs::create_dir_all(&path)?;
        }
        ensure!(
            !crate::output::is_standard_stream(&path),
            "--save-to takes a file or a folder. To stream a snapshot, use `clrscope record -o -`"
        );
        Ok(Some(if path.is_dir() { Place::Folder(path) } else { Place::File(path) }))
    }

    /// With no target yet.
    pub fn record(&self) -> Result<Record> {
        let wants_cpu = matches!(
            self.time_measurement,
            Some(TimeMeasurement::ThreadTime | TimeMeasurement::ThreadCycleTime)
        );
        let (mode, events) = match self.profiling_type {
            _ if wants_cpu && self.counts_calls() => {
                bail!(
                    "tracing measures only wall time. Leave out --time-measurement, or use --profiling-type=Sampling"
                )
            }
            ProfilingType::Sampling if wants_cpu => (Mode::Sampling, Vec::new()),
            // Wall time needs the waits of a timeline, but none of its events.
            ProfilingType::Sampling => {
                (Mode::Timeline, EventGroup::all().map(|group| (group, false)).collect())
            }
            ProfilingType::Timeline => (Mode::Timeline, vec![(EventGroup::Async, !self.disable_tpl)]),
            ProfilingType::Tracing => (Mode::Tracing, Vec::new()),
            ProfilingType::LineByLine => (Mode::LineByLine, Vec::new()),
        };
        let paused = self.collect_data_from_start == Switch::Off && self.input().is_some();
        let &Self { timeout: duration, overwrite, use_api, .. } = self;
        Ok(Record { mode: Some(mode), events, duration, overwrite, use_api, paused, ..Record::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_own_options_are_taken_from_anywhere_before_two_dashes() {
        let reordered =
            |line: &str| reordered(line.split(' ').map(OsString::from).collect()).join(" ".as_ref());
        assert_eq!(
            reordered("x start --save-to a app -v --use-api --port=1 -- --timeout=1s"),
            "x start --save-to a --use-api -- app -v --port=1 --timeout=1s"
        );
        assert_eq!(
            reordered("x start --profile-child --typo -- app --use-api"),
            "x start --profile-child --typo -- app --use-api"
        );
    }

    #[test]
    fn a_timeout_has_two_forms() {
        let seconds = ["01:02:03", "90S", "2d", "00:00:00", "1:2"]
            .map(|text| timeout(text).ok().map(|time| time.as_secs()));
        assert_eq!(seconds, [Some(3723), Some(90), Some(172_800), None, None]);
    }
}

//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use clrscope_analysis::{Activity, Measure, Named, Table};
use clrscope_snapshot::EventGroup;

const EXAMPLES: &str = "\
Examples:
  sudo clrscope record -p 1234 -d 30s       Record a running process, with no restart
  clrscope record -- dotnet app.dll         Record a program from its first instruction
  sudo clrscope record -p 1234 --mode timeline --events +http,+sql
                                            Find out what its requests wait for
  clrscope report app.csnap --tree          Show the call tree
  clrscope export app.csnap -o flame.svg    Draw a flame graph";

/// A .NET profiler that is right by default and needs no restart.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record a running process, or launch a program and record it
    #[command(after_help = EXAMPLES)]
    Record(Record),
    /// Print a snapshot's hot spots, call tree or annotated source
    Report(Report),
    /// Convert a snapshot to a flame graph or folded stacks
    Export(Export),
    /// List the running .NET processes
    Ps,
    /// Check what works on this machine, or for one process, and say how to fix the rest
    Doctor {
        /// Also check this process
        #[arg(value_name = "PID|NAME")]
        process: Option<String>,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["process", "command"])))]
pub struct Record {
    /// The process to attach to, by pid, entry assembly or program name
    #[arg(short, long, visible_alias = "pid", value_name = "PID|NAME")]
    pub process: Option<String>,
    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C or the target's exit]
    #[arg(short, long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    pub frequency: u32,
    /// The snapshot to write, or - for standard output [default: NAME-TIME.csnap]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the output file if it exists
    #[arg(long)]
    pub overwrite: bool,
    /// What to record [default: sampling, or timeline with --events]
    #[arg(long, value_enum, ignore_case = true)]
    pub mode: Option<Mode>,
    /// Events to add to a timeline, or with - to leave out, such as +http,-exceptions. On by default: io, gc,
    /// jit, locks, exceptions, threadpool, counters. On request: allocations, http, sql, async, activities
    #[arg(long, value_name = "CHANGES", value_delimiter = ',', allow_hyphen_values = true, value_parser = event_change)]
    pub events: Vec<(EventGroup, bool)>,
    /// Keep query strings, SQL literals and exception messages in a timeline
    #[arg(long)]
    pub keep_sensitive: bool,
    /// How to take samples
    #[arg(long, value_enum, default_value_t = Backend::Auto, ignore_case = true)]
    pub backend: Backend,
    /// Where the names of compiled methods may come from
    #[arg(
        long,
        value_enum,
        value_name = "SOURCES",
        value_delimiter = ',',
        default_value = "events,memory,perf-map",
        ignore_case = true
    )]
    pub names: Vec<NameSource>,
    /// Attach even if the process is not .NET
    #[arg(long)]
    pub native: bool,
    /// The program to launch and its arguments. Its child processes are recorded too
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// CPU time, by call stack
    Sampling,
    /// Also waits, I/O and the runtime's events
    Timeline,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    /// eBPF if it is allowed, and otherwise perf
    Auto,
    /// Whole user and kernel stacks; needs root
    Ebpf,
    /// perf events; needs no root for your own processes
    Perf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum NameSource {
    /// An EventPipe session on the runtime's diagnostics port
    Events,
    /// The runtime's own structures, read from its memory
    Memory,
    /// A perf map or jitdump that the process already writes
    PerfMap,
}

#[derive(Args)]
pub struct Report {
    /// Show the call tree in place of the hot spots
    #[arg(long)]
    pub tree: bool,
    /// Print JSON, with every method
    #[arg(long)]
    pub json: bool,
    /// Show a method's source with the time of each line
    #[arg(long, value_name = "METHOD", conflicts_with = "tree")]
    pub source: Option<String>,
    /// List a timeline's events of one kind, the longest first
    #[arg(long, value_name = "KIND", value_parser = named::<Table>(), ignore_case = true, conflicts_with_all = ["tree", "source"])]
    pub list: Option<Table>,
    /// Look for UI freezes on this thread too, besides the main one
    #[arg(long, value_name = "TID|NAME")]
    pub ui_thread: Option<String>,
    /// Look for source files here too, if they have moved since the build
    #[arg(long, value_name = "DIR", requires = "source")]
    pub source_root: Option<PathBuf>,
    /// How many hot spots or events to show, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub top: usize,
    /// Hide the tree's calls that take less than this share of the time
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    pub min_percent: f64,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args)]
pub struct Export {
    /// The format [default: svg for a file that ends in .svg, and otherwise folded]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A line for each stack, with its weight; times are in microseconds
    Folded,
    /// A flame graph to open in a browser
    Svg,
}

/// A snapshot, and the part of it to look at.
#[derive(Args)]
pub struct Input {
    /// The snapshot, or - for standard input
    pub file: PathBuf,
    /// What to weigh stacks by [default: cpu, or wall with --state]
    #[arg(long, value_parser = named::<Measure>(), ignore_case = true, help_heading = "Filters")]
    pub measure: Option<Measure>,
    /// Leave out what came before this time, such as 2s
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Filters")]
    pub from: Option<Duration>,
    /// Leave out what came after this time
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Filters")]
    pub to: Option<Duration>,
    /// Keep one process; a name may be a glob
    #[arg(long, value_name = "PID|NAME", help_heading = "Filters")]
    pub process: Option<String>,
    /// Keep the processes of one container
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    pub container: Option<String>,
    /// Keep this thread; a name may be a glob. Repeat it for several
    #[arg(long, value_name = "TID|NAME", help_heading = "Filters")]
    pub thread: Vec<String>,
    /// Keep the time in these states, or waiting for these reasons [default: all but idle]
    #[arg(long, value_delimiter = ',', value_parser = state(), ignore_case = true, help_heading = "Filters")]
    pub state: Vec<Vec<Activity>>,
    /// Keep the time spent for requests with a matching path, route or trace id
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    pub request: Option<String>,
    /// Keep the events with a matching type, path, peer or command
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    pub name: Option<String>,
    /// Keep the stacks that pass through a matching method
    #[arg(long, value_name = "GLOB", help_heading = "Filters")]
    pub method: Option<String>,
    /// Keep the stacks that pass through this namespace or type
    #[arg(long, value_name = "PREFIX", help_heading = "Filters")]
    pub namespace: Option<String>,
    /// Add lines and native names from the PDBs and debug files under this folder
    #[arg(long, value_name = "DIR", help_heading = "Symbols")]
    pub symbols: Vec<PathBuf>,
    /// Add them from this symbol server or debuginfod, which is sent the names and ids of sampled modules
    #[arg(long, value_name = "URL", help_heading = "Symbols")]
    pub symbol_server: Vec<String>,
}

fn choices<T: Named>() -> impl Iterator<Item = PossibleValue> {
    T::all().map(|choice| PossibleValue::new(choice.name()).help(choice.description()))
}

fn named<T: Named + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices::<T>()).try_map(|name| T::from_name(&name).ok_or("no such choice"))
}

fn state() -> impl TypedValueParser<Value = Vec<Activity>> {
    let sets = [
        PossibleValue::new("waiting").help("Every wait but idle"),
        PossibleValue::new("all").help("Idle time too"),
    ];
    PossibleValuesParser::new(sets.into_iter().chain(choices::<Activity>()))
        .try_map(|name| Activity::named(&name).ok_or("no such state"))
}

/// A group, and whether it is wanted.
fn event_change(text: &str) -> Result<(EventGroup, bool), String> {
    let (text, name) = (text.trim(), text.trim().trim_start_matches(['+', '-']));
    let group = EventGroup::all().find(|group| group.name().eq_ignore_ascii_case(name));
    let known = || {
        format!(
            "expected + or - and one of {}",
            Vec::from_iter(EventGroup::all().map(EventGroup::name)).join(", ")
        )
    };
    Ok((group.ok_or_else(known)?, !text.starts_with('-')))
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "expected a time such as 500ms, 30s or 5m".to_owned())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be above zero".to_owned())
}

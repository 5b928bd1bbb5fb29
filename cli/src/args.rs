//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use clrscope_analysis::{Basis, Grouping, MethodId, Shape, Table};
use clrscope_collector::BackendKind;
use clrscope_snapshot::EventGroup;

use crate::filter_args::{FilterArgs, named};
use crate::times::{TimeArgs, positive_duration};

const EXAMPLES: &str = "\
Examples:
  sudo clrscope record -p 1234 -d 30s       Record a running process, with no restart
  clrscope record -- dotnet app.dll         Record a program from its first instruction
  sudo clrscope record -p 1234 --mode timeline --events +http,+sql
                                            Find out what its requests wait for
  clrscope record -p 1234 --mode tracing    Count its calls
  sudo clrscope record -a -d 30s            Record every .NET process, in every container
  clrscope view app.csnap                   Explore it in the browser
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
    /// Record a running process, a container or the whole host, or launch a program and record it
    #[command(after_help = EXAMPLES)]
    Record(Record),
    /// Record the whole host at a low rate, all the time, into a folder
    #[cfg(unix)]
    #[command(after_help = crate::agent::args::EXAMPLES)]
    Agent(crate::agent::args::Agent),
    /// Print a snapshot's hot spots, call tree or annotated source
    Report(Report),
    /// Explore a snapshot, or compare two, in the browser
    View(View),
    /// Print what changed between two snapshots
    Compare(Compare),
    /// Convert a snapshot to a flame graph, or for another tool
    Export(Export),
    /// Print the variables that load the profiler into a service, container or IIS pool as it starts
    #[command(after_help = crate::env::EXAMPLES)]
    Env(crate::env::Env),
    #[command(hide = true)]
    Keep(crate::keep::Keep),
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
#[command(group(ArgGroup::new("target").required(true).multiple(true).args(["process", "all", "container", "cgroup", "command"])))]
pub struct Record {
    /// The process to attach to, by pid, entry assembly or program name
    #[arg(short, long, visible_alias = "pid", value_name = "PID|NAME", conflicts_with_all = ["all", "container", "cgroup", "command"])]
    pub process: Option<String>,
    /// Record every .NET process on this host, and those that start later
    #[arg(short, long)]
    pub all: bool,
    #[command(flatten)]
    pub host: HostArgs,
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
    /// Trace the methods or assemblies that match, such as Orders.* or System.Linq; repeat it for several
    /// [default: the application's own assemblies]
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave the methods or assemblies that match out of tracing
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// How to take samples
    #[arg(long, value_enum, default_value_t = Backend::Auto, ignore_case = true)]
    pub backend: Backend,
    /// Where the names of compiled methods may come from [default: all, but no events on a host unless it is a timeline]
    #[arg(long, value_enum, value_name = "SOURCES", value_delimiter = ',', ignore_case = true)]
    pub names: Vec<NameSource>,
    /// Open the viewer afterwards
    #[arg(long)]
    pub open: bool,
    /// The program to launch and its arguments. Its child processes are recorded too
    #[arg(last = true, conflicts_with_all = ["all", "container", "cgroup"])]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct HostArgs {
    /// Record only the processes of this container, by the start of its id
    #[arg(long, value_name = "ID")]
    pub container: Option<String>,
    /// Record only the processes in this cgroup and below it, such as /system.slice/orders.service
    #[arg(long, value_name = "PATH", conflicts_with = "container")]
    pub cgroup: Option<String>,
    /// What to call this machine in the snapshot [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub host_name: Option<String>,
    /// Record processes that are not .NET too
    #[arg(long)]
    pub native: bool,
}

#[cfg(unix)]
impl HostArgs {
    pub fn host(&self) -> Result<clrscope_collector::Host, clrscope_collector::Error> {
        use clrscope_collector::{Cgroup, Host};
        let container = self.container.as_deref().map(Cgroup::of_container);
        Ok(Host {
            cgroup: container.or_else(|| self.cgroup.as_deref().map(Cgroup::at)).transpose()?,
            includes_native: self.native,
            name: self.host_name.clone(),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// CPU time, by call stack
    Sampling,
    /// Also waits, I/O and the runtime's events
    Timeline,
    /// Exact calls and wall time for each call path
    Tracing,
    /// Also hits and time for each statement
    LineByLine,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
    /// The first of these that is allowed
    Auto,
    /// Whole user and kernel stacks; needs root
    Ebpf,
    /// perf events; needs no root for your own processes
    Perf,
    /// A library that is loaded into the process; the only one on Windows
    InProcess,
}

impl Backend {
    pub fn kind(self) -> Option<BackendKind> {
        match self {
            Self::Auto => None,
            Self::Ebpf => Some(BackendKind::Ebpf),
            Self::Perf => Some(BackendKind::Perf),
            Self::InProcess => Some(BackendKind::InProcess),
        }
    }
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
    /// Print the top operations and the findings as Markdown, to paste into a ticket
    #[arg(long, conflicts_with_all = ["json", "tree", "source", "list"])]
    pub markdown: bool,
    /// Add before-and-after figures to the Markdown, against this earlier snapshot
    #[arg(long, value_name = "FILE", requires = "markdown")]
    pub baseline: Option<PathBuf>,
    #[command(flatten)]
    pub folds: Folds,
    /// Show a method's source with the time of each line
    #[arg(long, value_name = "METHOD", conflicts_with = "tree")]
    pub source: Option<String>,
    /// List a timeline's events of one kind, the longest first
    #[arg(long, value_name = "KIND", value_parser = named::<Table>(), ignore_case = true, conflicts_with_all = ["tree", "source"])]
    pub list: Option<Table>,
    /// Show the share of each of these in place of the hot spots
    #[arg(long, value_name = "GROUP", value_parser = named::<Grouping>(), ignore_case = true, conflicts_with_all = ["tree", "source", "list", "markdown"])]
    pub by: Option<Grouping>,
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
pub struct Folds {
    /// Fold these into the application's code that called them
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    fold: Vec<Fold>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Fold {
    /// Framework and native code
    Framework,
    /// Recursive calls
    Recursion,
}

impl Folds {
    /// Recursion is folded only in a tree that is shown as one.
    pub fn shape(&self, is_shown: bool, focus: Option<MethodId>) -> Shape {
        let [folds_framework, folds_recursion] =
            [Fold::Framework, Fold::Recursion].map(|fold| self.fold.contains(&fold));
        Shape { folds_framework, folds_recursion: folds_recursion && is_shown, focus }
    }
}

#[derive(Args, Default)]
pub struct View {
    /// A snapshot or the agent's folder, or a baseline and a later one to compare [default: the newest in this folder]
    #[arg(value_name = "FILE", num_args = 0..=2)]
    pub files: Vec<PathBuf>,
    /// Only print the address
    #[arg(long)]
    pub no_open: bool,
    /// The port to listen on, on loopback [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
    /// Look for source files here too, if they have moved since the build
    #[arg(long, value_name = "DIR")]
    pub source_root: Option<PathBuf>,
    #[command(flatten)]
    pub times: TimeArgs,
    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Args)]
pub struct Compare {
    /// The baseline
    pub before: PathBuf,
    /// The later snapshot
    pub after: PathBuf,
    /// What to divide by [default: duration, or total for two launches]
    #[arg(long, value_parser = named::<Basis>(), ignore_case = true)]
    pub per: Option<Basis>,
    /// Print JSON, with every method
    #[arg(long)]
    pub json: bool,
    /// Print Markdown, to paste into a ticket
    #[arg(long, conflicts_with = "json")]
    pub markdown: bool,
    /// How many changes to show, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub top: usize,
    #[command(flatten)]
    pub folds: Folds,
    #[command(flatten)]
    pub filters: FilterArgs,
    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Args)]
pub struct Export {
    /// The format [default: by the ending .svg, .pb.gz, .pprof or .speedscope.json, and otherwise folded]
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
    /// For pprof, Pyroscope and the like
    Pprof,
    /// For speedscope.app
    Speedscope,
    /// For profiler.firefox.com
    Firefox,
    /// A Chrome trace, for ui.perfetto.dev
    Chrome,
}

/// A snapshot, and the part of it to look at.
#[derive(Args)]
pub struct Input {
    /// A snapshot, the agent's folder, a .nettrace file or folded stacks, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub filters: FilterArgs,
    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Args, Default)]
pub struct Symbols {
    /// Add lines and native names from the PDBs and debug files under this folder
    #[arg(long, value_name = "DIR", help_heading = "Symbols")]
    pub symbols: Vec<PathBuf>,
    /// Add them from this symbol server or debuginfod, which is sent the names and ids of sampled modules
    #[arg(long, value_name = "URL", help_heading = "Symbols")]
    pub symbol_server: Vec<String>,
}

/// A group, and whether it is wanted.
pub fn event_change(text: &str) -> Result<(EventGroup, bool), String> {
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

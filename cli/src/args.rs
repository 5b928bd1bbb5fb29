//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clrscope_analysis::{Basis, Grouping, MethodId, Rule, Shape, Table};

use crate::filter_args::{FilterArgs, named};
use crate::record::args::Record;
use crate::times::TimeArgs;

const EXAMPLES: &str = "\
Examples:
  sudo clrscope record -p 1234 -d 30s       Record a running process, with no restart
  clrscope record -- dotnet app.dll         Record a program from its first instruction
  sudo clrscope record -p 1234 --mode timeline --events +http,+sql
                                            Find out what its requests wait for
  clrscope record -p 1234 --mode tracing    Count its calls
  sudo clrscope record -a -d 30s            Record every .NET process, in every container
  clrscope record --config orders           Launch a run configuration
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
    /// Explore a snapshot or compare two in the browser, or with no file record from there
    View(View),
    /// Print what changed between two snapshots
    Compare(Compare),
    /// Convert a snapshot to a flame graph, or for another tool
    Export(Export),
    /// Print the variables that load the profiler into a service, container or IIS pool as it starts
    #[command(after_help = crate::env::EXAMPLES)]
    Env(crate::env::Env),
    /// Launch a program and record it, with dotTrace's options
    Start(crate::dottrace::Start),
    /// Record a running process, with dotTrace's options
    Attach(crate::dottrace::Attach),
    #[command(hide = true)]
    Keep(crate::keep::Keep),
    /// Print a shell's completions
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    ManPages { folder: PathBuf },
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
    /// Print dotTrace's XML report of the methods that this XML file names
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "markdown", "tree", "source", "list", "by"])]
    pub pattern: Option<PathBuf>,
    /// Write that report to this file
    #[arg(long, value_name = "FILE", requires = "pattern")]
    pub save_to: Option<PathBuf>,
    /// Replace it if it exists
    #[arg(long, requires = "save_to")]
    pub overwrite: bool,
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
    /// A snapshot or the agent's folder, or a baseline and a later one to compare [default: the home page]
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
    /// Exit with code 3 if the time, calls or allocations of these methods really rose by more, as in 'Orders.*:+10%';
    /// repeat it for several
    #[arg(long, value_name = "GLOB:+N%")]
    pub fail_on: Vec<Rule>,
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

#[derive(Args, Clone, Default)]
pub struct Symbols {
    /// Add lines and native names from the PDBs and debug files under this folder
    #[arg(long, value_name = "DIR", help_heading = "Symbols")]
    pub symbols: Vec<PathBuf>,
    /// Add them from this symbol server or debuginfod, which is sent the names and ids of sampled modules
    #[arg(long, value_name = "URL", help_heading = "Symbols")]
    pub symbol_server: Vec<String>,
}

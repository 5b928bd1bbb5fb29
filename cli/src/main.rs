//! The `clrscope` command. Results go to standard output, and everything else to standard error.

#[macro_use]
mod log;

#[cfg(unix)]
mod agent;
mod archive;
mod args;
mod compare;
mod configurations;
mod control;
mod doctor;
mod dottrace;
mod env;
mod export;
mod filter_args;
mod keep;
mod load;
mod manual;
mod markdown;
mod output;
mod ps;
mod record;
mod report;
#[cfg_attr(unix, path = "signals/unix.rs")]
#[cfg_attr(windows, path = "signals/windows.rs")]
mod signals;
mod source_files;
#[cfg(all(unix, target_feature = "crt-static"))]
mod static_libc;
mod store;
mod symbols;
mod text_file;
mod times;
mod units;
mod view;

use std::io;
use std::process::ExitCode;

use args::Command;
use clap::Parser;
use console::style;

/// Prints an error. Its text may quote a name that the target chose.
fn complain(error: &anyhow::Error) {
    say!(
        "{} {}",
        style("error:").for_stderr().red().bold(),
        clrscope_analysis::printable(&format!("{error:#}"))
    );
}

/// A thread that panics leaves nothing half done in these locks.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn main() -> ExitCode {
    #[cfg(all(unix, target_feature = "crt-static"))]
    static_libc::load_no_plugins();
    let result = match args::Cli::parse_from(dottrace::reordered(std::env::args_os().collect())).command {
        Command::Record(args) => record::run(args),
        #[cfg(unix)]
        Command::Agent(args) => agent::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Report(args) => report::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Export(args) => export::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Compare(args) => compare::run(&args),
        Command::Start(args) => dottrace::start(args),
        Command::Attach(args) => dottrace::attach(args),
        Command::View(args) => view::run(args).map(|()| ExitCode::SUCCESS),
        Command::Env(args) => env::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Keep(args) => keep::run(&args).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => manual::print_completions(shell).map(|()| ExitCode::SUCCESS),
        Command::ManPages { folder } => manual::write_pages(&folder).map(|()| ExitCode::SUCCESS),
        Command::Ps => ps::run().map(|()| ExitCode::SUCCESS),
        Command::Doctor { process } => doctor::run(process.as_deref()),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` may stop early, and that is no failure.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        complain(&error);
        record::exit_code_of(&error).map_or(ExitCode::FAILURE, ExitCode::from)
    })
}

//! `clrscope keep`, which the profiler library starts: records its process into a folder until that exits.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use clrscope_collector::{self as collector, BackendKind, NameSources, Options, Recording, Stopper};

use crate::output;
use crate::store::{Limits, Store};

const FREQUENCY: u32 = 99;
const ROTATION: Duration = Duration::from_secs(60);
const LIMITS: Limits = Limits { bytes: 1_000_000_000, age: Duration::from_secs(7 * 24 * 3600) };
const MAX_ALIKE: usize = 64;

#[derive(Args)]
pub struct Keep {
    #[arg(long)]
    pid: u32,
    #[arg(long)]
    dir: PathBuf,
    /// Go on in a process that is no child of the target's
    #[arg(long)]
    detach: bool,
}

fn keep(args: &Keep) -> Result<()> {
    let (name, stopper) = (output::file_name_part(&collector::process_name(args.pid)), Stopper::default());
    // Processes of one name that run at once each get a folder, and the next ones take those over.
    let folder = |number| args.dir.join(if number == 1 { name.clone() } else { format!("{name}-{number}") });
    let open = |number| Store::open(&folder(number), LIMITS, &Arc::default());
    let store = (1..MAX_ALIKE).find_map(|number| open(number).ok()).map_or_else(|| open(MAX_ALIKE), Ok)?;
    crate::signals::stop_on_signal(&stopper, None)?;
    let name_sources = NameSources { events: cfg!(windows), memory: true, perf_map: true };
    let options = Options {
        tracing: None,
        backend: Some(BackendKind::InProcess),
        frequency: FREQUENCY,
        duration: None,
        name_sources,
        timeline: None,
        is_paused: false,
    };
    let next_file = || store.begin(drop);
    Ok(Recording::attach(args.pid, false, options)?.run_in_files(
        next_file(),
        (ROTATION, || Some(next_file())),
        &stopper,
        |_| {},
    )?)
}

pub fn run(args: &Keep) -> Result<()> {
    if !args.detach {
        // Nobody sees its standard error.
        return keep(args).inspect_err(|error| {
            _ = std::fs::write(args.dir.join("error.txt"), format!("pid {}: {error:#}\n", args.pid))
        });
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["keep", "--pid", &args.pid.to_string(), "--dir"]).arg(&args.dir).stdin(Stdio::null());
    cfg_select! {
        unix => std::os::unix::process::CommandExt::process_group(&mut command, 0),
        _ => std::os::windows::process::CommandExt::creation_flags(&mut command, windows_sys::Win32::System::Threading::DETACHED_PROCESS),
    };
    command.spawn().map(drop).context("cannot start the recorder")
}

//! `clrscope ps`

use anyhow::Result;
use clrscope_analysis::printable;

use crate::output;

pub fn run() -> Result<()> {
    let listing = clrscope_collector::list_processes();
    output::print(|out| {
        writeln!(out, "{:>8}  {:<14}  {:<12}  NAME", "PID", "RUNTIME", "CONTAINER")?;
        listing.processes.iter().try_for_each(|process| {
            let (runtime, id) = (process.runtime.to_string(), &process.membership.container);
            let container = id.get(..12).unwrap_or("-");
            writeln!(out, "{:>8}  {runtime:<14}  {container:<12}  {}", process.pid, printable(&process.name))
        })
    })?;
    if listing.processes.is_empty() {
        say!("No .NET process was found.");
    }
    if listing.unreadable > 0 && !clrscope_collector::is_elevated() {
        say!(
            "{} processes of other users could not be checked; run {} to include them.",
            listing.unreadable,
            clrscope_collector::ELEVATED
        );
    }
    Ok(())
}

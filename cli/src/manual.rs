//! Shell completions and manual pages, made from the command line's own description.

use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;

pub fn print_completions(shell: Shell) -> Result<()> {
    // The library panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "clrscope", &mut script);
    crate::output::print(|out| out.write_all(&script))
}

pub fn write_pages(folder: &Path) -> Result<()> {
    Ok(clap_mangen::generate_to(Cli::command(), folder)?)
}

//! Opens the snapshot that a command names.

use std::fs::File;
use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, ensure};
use clrscope_analysis::{Filters, Profile};
use clrscope_snapshot::Ending;
use console::style;

use crate::args::Input;
use crate::output::is_standard_stream;
use crate::symbols::SymbolStores;

pub fn filters(input: &Input) -> Filters {
    let Input { from, to, process, thread, method, namespace, .. } = input;
    Filters {
        from: *from,
        to: *to,
        process: process.clone(),
        thread: thread.clone(),
        method: method.clone(),
        namespace: namespace.clone(),
    }
}

pub fn warn(message: &str) {
    say!("{} {}", style("warning:").for_stderr().yellow().bold(), clrscope_analysis::printable(message));
}

pub fn profile(input: &Input) -> Result<Profile> {
    ensure!(input.from.zip(input.to).is_none_or(|(from, to)| from < to), "--from must be earlier than --to");
    let stores = SymbolStores::new(&input.symbols, &input.symbol_server)?;
    let name = input.file.display();
    let bytes: Box<dyn Read> = match is_standard_stream(&input.file) {
        true => Box::new(io::stdin().lock()),
        false => Box::new(
            File::open(&input.file)
                .with_context(|| format!("cannot open {name}; check its path and permissions"))?,
        ),
    };
    let profile = Profile::read(BufReader::new(bytes), &filters(input), |tables| stores.add_to(tables));
    let profile = profile.with_context(|| format!("cannot read {name}"))?;
    let shown = crate::units::time(profile.tables.duration_us.saturating_mul(1000));
    match profile.ending {
        Ending::Complete => {}
        Ending::CutShort => warn(&format!(
            "{name} is cut short: it is still being recorded, its recorder was killed, or the copy is partial. Only its first {shown} are shown"
        )),
        Ending::Damaged(offset) => warn(&format!(
            "{name} is damaged at byte {offset}, so only its first {shown} are shown. Copy it again from its source to get the rest"
        )),
    }
    Ok(profile)
}

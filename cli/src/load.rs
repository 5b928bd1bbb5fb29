//! Opens the snapshot that a command names.

use std::fs::File;
use std::io::{self, BufReader, Read};

use anyhow::{Context, Error, Result};
use clrscope_analysis::{Detail, Filters, Measure, Profile, Selection, Snapshot};
use clrscope_snapshot::Ending;
use console::style;

use crate::args::Input;
use crate::output::is_standard_stream;
use crate::symbols::SymbolStores;

pub fn filters(input: &Input) -> Filters {
    Filters {
        from: input.from,
        to: input.to,
        process: input.process.clone(),
        container: input.container.clone(),
        threads: input.thread.clone(),
        activities: input.state.concat(),
        request: input.request.clone(),
        name: input.name.clone(),
        method: input.method.clone(),
        namespace: input.namespace.clone(),
    }
}

/// The part of a snapshot that a command names, and its stacks by the measure that it names.
pub fn select<'a>(snapshot: &'a Snapshot, input: &Input) -> Result<(Selection<'a>, Profile<'a>)> {
    let selection = Selection::new(snapshot, &filters(input)).map_err(Error::msg)?;
    let is_about_waits = !input.state.is_empty() && snapshot.tables.info.is_timeline;
    let measure = input.measure.unwrap_or(if is_about_waits { Measure::Wall } else { Measure::Cpu });
    measure.require_in(&snapshot.tables).map_err(Error::msg)?;
    let profile = Profile::new(&selection, measure);
    Ok((selection, profile))
}

pub fn warn(message: &str) {
    say!("{} {}", style("warning:").for_stderr().yellow().bold(), clrscope_analysis::printable(message));
}

pub fn snapshot(input: &Input) -> Result<Snapshot> {
    let stores = SymbolStores::new(&input.symbols, &input.symbol_server)?;
    let name = input.file.display();
    let bytes: Box<dyn Read> = match is_standard_stream(&input.file) {
        true => Box::new(io::stdin().lock()),
        false => Box::new(
            File::open(&input.file)
                .with_context(|| format!("cannot open {name}; check its path and permissions"))?,
        ),
    };
    let snapshot = Snapshot::read(BufReader::new(bytes), Detail::All, |tables| stores.add_to(tables));
    let snapshot = snapshot.with_context(|| format!("cannot read {name}"))?;
    let shown = crate::units::time(snapshot.tables.duration_us.saturating_mul(1000));
    match snapshot.ending {
        Ending::Complete => {}
        Ending::CutShort => warn(&format!(
            "{name} is cut short: it is still being recorded, its recorder was killed, or the copy is partial. Only its first {shown} are shown"
        )),
        Ending::Damaged(offset) => warn(&format!(
            "{name} is damaged at byte {offset}, so only its first {shown} are shown. Copy it again from its source to get the rest"
        )),
    }
    Ok(snapshot)
}

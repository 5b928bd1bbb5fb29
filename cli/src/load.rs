//! Opens the snapshot that a command names.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Error, Result};
use clrscope_analysis::{Detail, Measure, Profile, Selection, Snapshot};
use clrscope_snapshot::{Ending, MAGIC};
use console::style;

use crate::archive;
use crate::args::Symbols;
use crate::filter_args::FilterArgs;
use crate::output::is_standard_stream;
use crate::symbols::SymbolStores;
use crate::times::TimeArgs;

/// The part of a snapshot that a command names, and its stacks by the measure that it names.
pub fn select<'a>(snapshot: &'a Snapshot, input: &FilterArgs) -> Result<(Selection<'a>, Profile<'a>)> {
    select_by(snapshot, input, input.measure)
}

/// The same, by another measure. `None` takes the one that fits.
pub fn select_by<'a>(
    snapshot: &'a Snapshot,
    input: &FilterArgs,
    measure: Option<Measure>,
) -> Result<(Selection<'a>, Profile<'a>)> {
    input.times.check(&snapshot.tables).map_err(Error::msg)?;
    let selection = Selection::new(snapshot, &input.filters(snapshot)).map_err(Error::msg)?;
    let is_about_waits = !input.state.is_empty() && snapshot.tables.info.is_timeline;
    let measure =
        measure.unwrap_or(if is_about_waits { Measure::Wall } else { Measure::default_in(&snapshot.tables) });
    measure.require_in(&snapshot.tables).map_err(Error::msg)?;
    let profile = Profile::new(&selection, measure);
    Ok((selection, profile))
}

pub fn warn(message: &str) {
    say!("{} {}", style("warning:").for_stderr().yellow().bold(), clrscope_analysis::printable(message));
}

/// The bytes of a snapshot, made from another tool's file if that is what this is.
fn snapshot_bytes(mut input: Box<dyn Read + Send>, path: &Path) -> Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let whole = Cursor::new(start.clone()).chain(input);
    if MAGIC.starts_with(&start[..start.len().min(4)]) {
        return Ok(Box::new(BufReader::new(whole)));
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Ok(Box::new(Cursor::new(clrscope_import::convert(&start, whole, &name)?)))
}

/// `times` says which part of a folder to read.
pub fn snapshot(path: &Path, times: &TimeArgs, symbols: &Symbols) -> Result<Snapshot> {
    let (stores, name) = (SymbolStores::new(&symbols.symbols, &symbols.symbol_server)?, path.display());
    if path.is_dir() && !is_standard_stream(path) {
        let (mut snapshot, notes) =
            archive::read(path, times, |parts| Snapshot::join(parts, |tables| stores.add_to(tables)))?;
        snapshot.tables.notes.extend(notes);
        return Ok(snapshot);
    }
    let input: Box<dyn Read + Send> = match is_standard_stream(path) {
        true => Box::new(io::stdin()),
        false => Box::new(
            File::open(path)
                .with_context(|| format!("cannot open {name}; check its path and permissions"))?,
        ),
    };
    let read = || {
        anyhow::Ok(Snapshot::read(snapshot_bytes(input, path)?, Detail::All, |tables| stores.add_to(tables))?)
    };
    let snapshot = read().with_context(|| format!("cannot read {name}"))?;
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

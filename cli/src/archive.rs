//! The agent's folder: how its snapshots are named, and opening those of a range of time.

use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clrscope_snapshot::{Ending, Part, ReadError};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rayon::prelude::*;

use crate::load::warn;
use crate::times::{self, TimeArgs, clock};

/// The timelines that triggers recorded are in this folder inside it.
pub const CAPTURES: &str = "captures";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const HOST: &str = "host";
const DEFAULT_SPAN_US: u64 = 3_600_000_000;
/// A snapshot begins a little before or after the time in its name.
const NAME_ERROR_US: u64 = 3_000_000;
const READ_AT_ONCE: usize = 64;

/// A snapshot that the agent wrote.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub start_us: u64,
    pub path: PathBuf,
}

impl Entry {
    /// `subject` is `None` for a part of the continuous recording.
    pub fn new(folder: &Path, start_us: u64, subject: Option<&str>) -> Self {
        let (time, folder) =
            (times::timestamp(start_us).strftime(TIME_FORMAT), folder.join(subject.map_or("", |_| CAPTURES)));
        Self { start_us, path: folder.join(format!("{time}-{}.csnap", subject.unwrap_or(HOST))) }
    }

    /// `None` for a file that the agent did not name.
    fn of(path: PathBuf, is_capture: bool) -> Option<Self> {
        let (time, subject) = path.file_name()?.to_str()?.strip_suffix(".csnap")?.split_once('-')?;
        let start =
            DateTime::strptime(TIME_FORMAT, time).ok()?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp();
        (is_capture || subject == HOST).then(|| Self { start_us: times::micros(start), path })
    }

    pub fn read(&self) -> Result<Part, ReadError> {
        Part::read(BufReader::new(File::open(&self.path)?))
    }
}

/// The continuous recording or the captures, the earliest first.
pub fn list(folder: &Path, is_capture: bool) -> io::Result<Vec<Entry>> {
    let files = std::fs::read_dir(folder.join(if is_capture { CAPTURES } else { "" }))?.flatten();
    let mut entries = Vec::from_iter(files.filter_map(|file| Entry::of(file.path(), is_capture)));
    entries.sort();
    Ok(entries)
}

/// Those that may reach into a range of time. Each ends before the next begins.
pub fn covering<'a>(entries: &'a [Entry], range: &Range<u64>) -> &'a [Entry] {
    let entries =
        &entries[..entries.partition_point(|entry| entry.start_us < range.end.saturating_add(NAME_ERROR_US))];
    &entries
        [entries.partition_point(|entry| entry.start_us + NAME_ERROR_US <= range.start).saturating_sub(1)..]
}

fn span(part: &Part) -> Range<u64> {
    part.tables.info.start_unix_us..part.tables.info.start_unix_us.saturating_add(part.tables.duration_us)
}

/// The range that `times` names, or else the last hour that was recorded.
fn wanted_range(entries: &[Entry], times: &TimeArgs, folder: &Path) -> Result<Range<u64>> {
    let (first, last) = entries.first().zip(entries.last()).with_context(|| {
        format!(
            "{} holds no snapshot of `clrscope agent`. Name the agent's --dir, or one file",
            folder.display()
        )
    })?;
    let recorded = first.start_us..last.read().map_or(last.start_us, |part| span(&part).end);
    let [from, to] = if times.has_offset() { [None; 2] } else { times.resolve(&recorded) };
    let end = to.unwrap_or(recorded.end);
    let start = from.unwrap_or(end.saturating_sub(DEFAULT_SPAN_US));
    ensure!(from.zip(to).is_none() || start < end, "--from must be earlier than --to");
    ensure!(
        start <= recorded.end && end >= recorded.start,
        "nothing was recorded then. {} covers {} to {}",
        folder.display(),
        clock(recorded.start),
        clock(recorded.end)
    );
    if from.is_none() && start > recorded.start {
        say!(
            "Showing one hour. The folder goes back to {}; choose a time with --at, or --from and --to.",
            clock(recorded.start)
        );
    }
    Ok(start..end.saturating_add(1))
}

/// Passes the snapshots of a range of time to `join`, and returns its result with notes on what is missing.
pub fn read<T>(
    folder: &Path,
    times: &TimeArgs,
    join: impl FnOnce(&mut dyn Iterator<Item = Part>) -> Result<T, ReadError>,
) -> Result<(T, Vec<String>)> {
    let entries = list(folder, false)
        .with_context(|| format!("cannot open {}; the agent's folder may need sudo", folder.display()))?;
    let range = wanted_range(&entries, times, folder)?;
    let (mut reached, mut missing_us, mut refusal) = (None, 0, None);
    let read = covering(&entries, &range)
        .chunks(READ_AT_ONCE)
        .flat_map(|entries| entries.par_iter().map(|entry| (entry, entry.read())).collect::<Vec<_>>());
    let mut parts = read.filter_map(|(entry, part)| {
        match &part {
            Ok(Part { ending: Ending::Damaged(_), .. }) => {
                warn(&format!("{} is damaged, so only its start is shown", entry.path.display()))
            }
            // The agent has only just made it, or has deleted it since it was listed.
            Ok(_) | Err(ReadError::Empty) => {}
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                refusal = Some(entry)
            }
            Err(error) => warn(&format!("{} is left out, since {error}", entry.path.display())),
        }
        let part = part.ok().filter(|part| span(part).start < range.end && span(part).end > range.start)?;
        missing_us +=
            reached.replace(span(&part).end).map_or(0, |reached| span(&part).start.saturating_sub(reached));
        Some(part)
    });
    let joined = join(&mut parts);
    if let Some(entry) = refusal {
        anyhow::bail!("no permission to read {}. Run with sudo", entry.path.display());
    }
    ensure!(
        reached.is_some(),
        "nothing was recorded from {} to {}: the agent was not running",
        clock(range.start),
        clock(range.end)
    );
    let gap = format!(
        "The agent recorded nothing for {} of this time.",
        crate::units::time(missing_us.saturating_mul(1000))
    );
    let captures = list(folder, true)
        .unwrap_or_default()
        .into_iter()
        .filter(|capture| range.contains(&capture.start_us));
    let captures =
        captures.rev().take(5).map(|capture| format!("A trigger recorded {}.", capture.path.display()));
    Ok((joined?, (missing_us > 1_000_000).then_some(gap).into_iter().chain(captures).collect()))
}

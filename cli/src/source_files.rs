//! Finds the source files that a snapshot points into. Only the very text that was compiled is shown.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clrscope_analysis::{FileTimes, LineTime, printable};
use clrscope_snapshot::SourceFile;
use sha2::Digest;

const MAX_SOURCE_BYTES: u64 = 32 << 20;
const CONTEXT_LINES: u32 = 3;

pub struct Found {
    pub path: PathBuf,
    pub text: String,
}

/// Whether these are the bytes that were compiled, but for the line endings and BOM that a checkout may change.
fn is_compiled_text(text: &str, checksum: &[u8]) -> bool {
    let unix = text.replace("\r\n", "\n");
    let forms =
        [text, &unix, &unix.replace('\n', "\r\n")].map(|form| [form.to_owned(), format!("\u{feff}{form}")]);
    forms.as_flattened().iter().any(|form| has_checksum(form.as_bytes(), checksum))
}

fn has_checksum(bytes: &[u8], checksum: &[u8]) -> bool {
    sha2::Sha256::digest(bytes)[..] == *checksum || sha1::Sha1::digest(bytes)[..] == *checksum
}

/// Tries the compiler's path, then each tail of it under `root`. The path comes from the snapshot,
/// so the checksum also keeps it from showing just any file.
pub fn read(file: &SourceFile, root: Option<&Path>) -> Result<Found, &'static str> {
    let root = root.unwrap_or(Path::new("."));
    let parts: Vec<_> = file.path.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
    let moved = (0..parts.len()).map(|skipped| root.join(PathBuf::from_iter(&parts[skipped..])));
    let mut problem = "The file was not found; pass the checkout with --source-root DIR";
    for path in [PathBuf::from(&file.path)].into_iter().chain(moved) {
        let is_readable = path
            .metadata()
            .is_ok_and(|metadata| metadata.is_file() && (1..MAX_SOURCE_BYTES).contains(&metadata.len()));
        let Some(bytes) = is_readable.then(|| std::fs::read(&path).ok()).flatten() else { continue };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if has_checksum(&bytes, &file.checksum) || is_compiled_text(&text, &file.checksum) {
            return Ok(Found { text: text.into_owned(), path: std::path::absolute(&path).unwrap_or(path) });
        }
        problem = "The file has changed since it was compiled; pass a checkout of that version with --source-root DIR";
    }
    Err(problem)
}

/// The lines that have time and those around them, each with its number, its time and its code.
pub fn excerpt(times: &FileTimes, text: &str) -> Vec<(u32, LineTime, String)> {
    let (lines, text) = (&times.lines, Vec::from_iter(text.lines()));
    let around = |&line: &u32| {
        line.saturating_sub(CONTEXT_LINES).max(1)..=line.saturating_add(CONTEXT_LINES).min(text.len() as u32)
    };
    let shown = BTreeSet::from_iter(lines.keys().flat_map(around).chain(lines.keys().copied()));
    let code = |line: u32| {
        printable(&text.get((line as usize).wrapping_sub(1)).unwrap_or(&"").replace('\t', "    "))
    };
    shown.into_iter().map(|line| (line, lines.get(&line).copied().unwrap_or_default(), code(line))).collect()
}

/// The name of the solution, or else the project, above a file. Rider finds its window by that.
pub fn solution_of(file: &Path) -> Option<String> {
    let nearest = |endings: &[&str]| {
        let mut beside =
            file.ancestors().skip(1).flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
        beside
            .find(|path| path.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known)))
    };
    Some(
        nearest(&["sln", "slnx"])
            .or_else(|| nearest(&["csproj"]))?
            .file_stem()?
            .to_string_lossy()
            .into_owned(),
    )
}

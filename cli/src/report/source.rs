//! A method's source, with the time of each line.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clrscope_analysis::{FileTimes, Profile, line_times, printable};
use clrscope_snapshot::SourceFile;
use sha2::Digest;

use crate::units::share;

const MAX_SOURCE_BYTES: u64 = 32 << 20;
const CONTEXT_LINES: u32 = 3;

pub fn lines_of<'a>(profile: &Profile<'a>, pattern: &str) -> Result<Vec<FileTimes<'a>>> {
    let files = line_times(profile, pattern);
    let Some(heaviest) = files.first() else {
        bail!(
            "no sampled method matches '{pattern}'. Run `clrscope report --top 0` for the names; * matches any text"
        );
    };
    if files.iter().all(|times| times.file.is_none()) {
        let method = &profile.snapshot.methods[heaviest.method];
        let module = method
            .module
            .map_or("its assembly", |module| &profile.snapshot.tables.modules[module as usize].name);
        bail!(
            "{} has no line numbers. Pass the folder that holds the portable PDB of {module} with --symbols DIR",
            method.name
        );
    }
    Ok(files)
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
fn read_source(file: &SourceFile, root: &Path) -> Result<String, &'static str> {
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
            return Ok(text.into_owned());
        }
        problem = "The file has changed since it was compiled; pass a checkout of that version with --source-root DIR";
    }
    Err(problem)
}

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    files: &[FileTimes],
    root: Option<&Path>,
) -> io::Result<()> {
    let total = profile.total();
    let cell = |ns| if ns == 0 { String::new() } else { share(ns, total, profile.measure.unit()) };
    for FileTimes { method, file, lines } in files {
        let name = &profile.snapshot.methods[*method].name;
        let Some(file) = file else {
            writeln!(
                out,
                "\n{name}: {} has no line",
                share(lines[&0].total, total, profile.measure.unit()).trim_start()
            )?;
            continue;
        };
        writeln!(out, "\n{name}, in {}", printable(&file.path))?;
        let source = read_source(file, root.unwrap_or(Path::new(".")));
        if let Err(problem) = source {
            writeln!(out, "{problem}.")?;
        }
        let text: Vec<_> = source.as_deref().unwrap_or_default().lines().collect();
        let around = |&line: &u32| {
            line.saturating_sub(CONTEXT_LINES).max(1)
                ..=line.saturating_add(CONTEXT_LINES).min(text.len() as u32)
        };
        let shown =
            std::collections::BTreeSet::from_iter(lines.keys().flat_map(around).chain(lines.keys().copied()));
        writeln!(out, "{:>16}  {:>16}  {:>5}", "Self", "Total", "Line")?;
        let mut previous = None;
        for line in shown {
            if previous.replace(line).is_some_and(|previous| previous + 1 < line) && !text.is_empty() {
                writeln!(out, "{:>41}", "...")?;
            }
            let (time, code) = (
                lines.get(&line).copied().unwrap_or_default(),
                text.get((line as usize).wrapping_sub(1)).unwrap_or(&""),
            );
            writeln!(
                out,
                "{:16}  {:16}  {line:5}  {}",
                cell(time.own),
                cell(time.total),
                printable(&code.replace('\t', "    "))
            )?;
        }
    }
    Ok(())
}

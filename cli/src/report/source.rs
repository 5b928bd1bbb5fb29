//! A method's source, with the time of each line.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use clrscope_analysis::{FileTimes, Profile, Unit, line_times, printable};

use crate::source_files;
use crate::units::share;

pub fn lines_of<'a>(profile: &Profile<'a>, pattern: &str) -> Result<Vec<FileTimes<'a>>> {
    let files = line_times(profile, pattern);
    let Some(heaviest) = files.first() else {
        bail!(
            "no sampled method matches '{pattern}'. Run `clrscope report --top 0` for the names; * matches any text"
        );
    };
    if files.iter().all(|times| times.file.is_none()) {
        match &profile.snapshot.tables {
            tables if tables.info.counts_lines => {
                bail!("no lines were counted in '{pattern}'. {}", printable(&tables.notes.join(" ")))
            }
            tables if tables.info.counts_calls => {
                bail!("tracing counts no lines. Record with --mode line-by-line")
            }
            _ => {}
        }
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

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    files: &[FileTimes],
    root: Option<&Path>,
) -> io::Result<()> {
    let total = profile.total();
    let cell = |ns| if ns == 0 { String::new() } else { share(ns, total, profile.unit) };
    let hits = |text: String| {
        if profile.snapshot.tables.info.counts_lines { format!("{text:>13}  ") } else { String::new() }
    };
    for times @ FileTimes { method, file, lines, .. } in files {
        let name = &profile.snapshot.methods[*method].name;
        let Some(file) = file else {
            writeln!(
                out,
                "\n{name}: {} has no line",
                share(lines[&0].total, total, profile.unit).trim_start()
            )?;
            continue;
        };
        writeln!(out, "\n{name}, in {}", printable(&file.path))?;
        let found = source_files::read(file, root);
        if let Err(problem) = found {
            writeln!(out, "{problem}.")?;
        }
        writeln!(out, "{}{:>16}  {:>16}  {:>5}", hits("Hits".to_owned()), "Self", "Total", "Line")?;
        let mut previous = None;
        for (line, time, code) in source_files::excerpt(times, found.as_ref().map_or("", |found| &found.text))
        {
            if previous.replace(line).is_some_and(|previous| previous + 1 < line) && found.is_ok() {
                writeln!(out, "{}{:>41}", hits(String::new()), "...")?;
            }
            let count = hits(if time.hits == 0 { String::new() } else { Unit::Count.text(time.hits) });
            writeln!(out, "{count}{:16}  {:16}  {line:5}  {code}", cell(time.own), cell(time.total))?;
        }
    }
    Ok(())
}

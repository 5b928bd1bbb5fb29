//! `clrscope.toml`: a table for each run configuration.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use clrscope_collector::Program;

use super::node::{Node, Source, program_path};
use super::{Configuration, runnable};
use crate::record::args::{MAX_FREQUENCY, Mode, Record, event_change};
use crate::{text_file, times};

const KEYS: &str =
    "program, arguments, folder, environment, mode, rate, events, include, exclude, children and warm-up";

fn list(node: &Node) -> Result<Vec<String>> {
    node.words(|text| text.split(',').map(|word| word.trim().to_owned()).collect())
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    Mode::from_str(text, true).or(Err("expected sampling, timeline, tracing or line-by-line"))
}

fn rate(text: &str) -> Result<u32, String> {
    let is_allowed = |&rate: &u32| (1..=MAX_FREQUENCY).contains(&rate.into());
    text.parse()
        .ok()
        .filter(is_allowed)
        .ok_or(format!("expected samples a second, from 1 to {MAX_FREQUENCY}"))
}

fn configuration(table: &Node, base: &Path) -> Result<Configuration> {
    let mut entries = table
        .entries()
        .map_err(|_| table.fault("put it under the name of a configuration, such as [orders]"))?;
    let (mut program, mut arguments, mut settings) = (Program::default(), Vec::new(), Record::default());
    let mut folder = Ok(base.to_owned());
    entries.try_for_each(|entry| {
        match &*entry.key.to_lowercase().replace(['-', '_'], "") {
            "program" if !entry.text()?.is_empty() => {
                program.command = vec![program_path(entry.text()?, base)]
            }
            "program" => {}
            "arguments" => arguments = entry.words(winsplit::split)?,
            "folder" => folder = entry.folder(entry.text()?, base),
            "environment" => program.variables = entry.variables(|value| value.text().map(String::from))?,
            "mode" => settings.mode = Some(entry.parse(mode)?),
            "rate" => settings.frequency = Some(entry.parse(rate)?),
            "warmup" => settings.warm_up = Some(entry.parse(times::duration)?),
            "include" => settings.include = list(entry)?,
            "exclude" => settings.exclude = list(entry)?,
            "events" => {
                let changes =
                    list(entry)?.iter().map(|change| event_change(change)).collect::<Result<_, _>>();
                settings.events = changes.map_err(|error| entry.fault(error))?
            }
            "children" => {
                settings.children = match entry.text().ok().and_then(|text| text.parse().ok()) {
                    Some(true) => Vec::new(),
                    Some(false) => vec!["none".to_owned()],
                    None => Some(list(entry)?)
                        .filter(|globs| !globs.is_empty())
                        .unwrap_or(vec!["none".to_owned()]),
                }
            }
            _ => return Err(entry.fault(format!("there is no such key. There are {KEYS}"))),
        }
        Ok(())
    })?;
    let counts_calls = matches!(settings.mode, Some(Mode::Tracing | Mode::LineByLine));
    let needs = [
        ("events", settings.mode.is_none_or(|mode| mode == Mode::Timeline), "timeline"),
        ("include", counts_calls, "tracing"),
        ("exclude", counts_calls, "tracing"),
    ];
    for (key, _, mode) in needs.into_iter().filter(|(_, is_met, _)| !is_met) {
        table.get(key)?.map_or(Ok(()), |entry| Err(entry.fault(format!("it needs mode = \"{mode}\""))))?;
    }
    if program.command.is_empty() {
        return Err(
            table.fault("it has no 'program'. Add one, such as program = \"bin/Release/net10.0/App.dll\"")
        );
    }
    program.command.extend(arguments.into_iter().map(OsString::from));
    let program = folder.map(|folder| {
        (program.command, program.folder) = (runnable(std::mem::take(&mut program.command)), Some(folder));
        program
    });
    Ok(Configuration { name: table.key.clone(), project: None, program, settings })
}

pub fn read(path: &Path) -> Result<Vec<Configuration>> {
    let (text, base) = (text_file::read(path)?, std::env::current_dir()?);
    Source { path, text: &text }.toml()?.entries()?.map(|table| configuration(table, &base)).collect()
}

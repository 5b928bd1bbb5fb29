//! A method's time by source line.

use std::collections::{BTreeMap, BTreeSet};

use clrscope_snapshot::SourceFile;

use crate::filter;
use crate::methods::MethodId;
use crate::profile::{Profile, Weighted};
use crate::snapshot::Snapshot;

/// The time of one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineTime {
    /// In the line's own code.
    pub own: u64,
    /// In it and all that it calls. Recursion counts once.
    pub total: u64,
    /// How often its most frequent statement ran, where that was counted.
    pub hits: u64,
}

/// The time of one method in one file.
#[derive(Debug)]
pub struct FileTimes<'a> {
    /// The method.
    pub method: MethodId,
    /// `None` for its time that has no line, which is then given as line 0.
    pub file: Option<&'a SourceFile>,
    /// By line number.
    pub lines: BTreeMap<u32, LineTime>,
    /// Where they were counted, by their line, method row and IL offset.
    pub statements: BTreeMap<(u32, u32, u32), LineTime>,
}

/// The lines of each method that matches a glob, the heaviest method first.
pub fn line_times<'a>(profile: &Profile<'a>, pattern: &str) -> Vec<FileTimes<'a>> {
    let Snapshot { tables, methods, .. } = profile.snapshot;
    let matches = filter::method_matcher(pattern);
    let wanted: Vec<_> = methods.all().iter().map(|method| matches(&method.name)).collect();
    let is_relevant = profile.snapshot.stacks_with(|method| matches(&method.name));
    let mut files = BTreeMap::new();
    let hits = profile.hits.iter().map(|hits| (Weighted { weight: 0, ..*hits }, hits.weight));
    let weights = profile.stacks.iter().map(|&weighted| (weighted, 0)).chain(hits);
    for (weighted, hits) in weights.filter(|(weighted, _)| is_relevant[weighted.stack.index()]) {
        let mut counted = BTreeSet::new();
        for (depth, frame) in tables
            .frames_of(weighted.stack)
            .enumerate()
            .filter(|(_, frame)| wanted[methods.of_frame(frame) as usize])
        {
            let method = methods.of_frame(frame);
            let (file, line) = frame
                .source
                .map_or((None, 0), |source| (Some(&tables.source_files[source.file as usize]), source.line));
            let key = (method, file.map(|file| (&file.path, &file.checksum)));
            let times = files.entry(key).or_insert_with(|| FileTimes {
                method,
                file,
                lines: BTreeMap::new(),
                statements: BTreeMap::new(),
            });
            let mut add = |time: &mut LineTime, statement| {
                time.own += if depth == 0 { weighted.weight } else { 0 };
                time.total += if counted.insert((key, line, statement)) { weighted.weight } else { 0 };
            };
            let time = times.lines.entry(line).or_default();
            add(time, None);
            if let Some(offset) = frame.il_offset.filter(|_| tables.info.counts_lines) {
                let place = (line, tables.function_of(frame).method_row, offset);
                let statement = times.statements.entry(place).or_default();
                add(statement, Some(place));
                statement.hits += if depth == 0 { hits } else { 0 };
                time.hits = time.hits.max(statement.hits);
            }
        }
    }
    let mut files: Vec<_> = files.into_values().collect();
    files.sort_by_key(|times| std::cmp::Reverse(times.lines.values().map(|time| time.total).max()));
    files
}

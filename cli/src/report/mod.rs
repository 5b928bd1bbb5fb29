//! `clrscope report`

mod json;
mod source;
mod text;
mod timeline;

use anyhow::{Error, Result};
use clrscope_analysis::{CallTree, group_of, require};
pub use text::{write_hot_spots, write_summary};

use crate::args::Report;
use crate::{load, output};

pub fn run(args: &Report) -> Result<()> {
    let snapshot = load::snapshot(&args.input)?;
    let (selection, profile) = load::select(&snapshot, &args.input)?;
    let lines = args.source.as_deref().map(|pattern| source::lines_of(&profile, pattern)).transpose()?;
    args.list
        .iter()
        .try_for_each(|table| require(group_of(table.kind()), &snapshot.tables))
        .map_err(Error::msg)?;
    output::print(|out| {
        if args.json {
            return json::write(out, &selection, &profile, args, lines.as_deref());
        }
        if let Some(table) = args.list {
            text::write_heading(out, &snapshot)?;
            return timeline::write_list(out, &selection, table, args.top);
        }
        write_summary(
            out,
            &selection,
            &profile,
            load::filters(&args.input).is_set(),
            args.ui_thread.as_deref(),
        )?;
        match &lines {
            Some(lines) => source::write(out, &profile, lines, args.source_root.as_deref()),
            None if args.tree => text::write_tree(out, &profile, &CallTree::new(&profile), args.min_percent),
            None => write_hot_spots(out, &profile, args.top),
        }
    })
}

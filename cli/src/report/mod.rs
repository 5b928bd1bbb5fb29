//! `clrscope report`

mod json;
mod source;
mod text;

use anyhow::Result;
use clrscope_analysis::CallTree;
pub use text::{subject, write_hot_spots, write_summary};

use crate::args::Report;
use crate::{load, output};

pub fn run(args: &Report) -> Result<()> {
    let profile = load::profile(&args.input)?;
    let lines = args.source.as_deref().map(|pattern| source::lines_of(&profile, pattern)).transpose()?;
    output::print(|out| {
        if args.json {
            return json::write(out, &profile, args.tree, lines.as_deref());
        }
        write_summary(out, &profile, load::filters(&args.input).is_set())?;
        match &lines {
            Some(lines) => source::write(out, &profile, lines, args.source_root.as_deref()),
            None if args.tree => text::write_tree(out, &profile, &CallTree::new(&profile), args.min_percent),
            None => write_hot_spots(out, &profile, args.top),
        }
    })
}

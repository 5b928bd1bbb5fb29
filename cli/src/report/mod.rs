//! `clrscope report`

mod calls;
mod json;
mod pattern;
mod source;
mod text;
mod timeline;

use anyhow::{Error, Result};
pub use calls::untraced;
use clrscope_analysis::{CallTree, Measure, Profile, Selection, Shape, Side, findings, group_of, require};
pub use json::groups;
pub use text::{write_summary, write_top};

use crate::args::Report;
use crate::{compare, load, markdown, output};

fn write_markdown(args: &Report, selection: &Selection, profile: &Profile) -> Result<()> {
    let mut text = Vec::new();
    markdown::write_report(&mut text, selection, profile, &findings(selection, args.ui_thread.as_deref()))?;
    if let Some(path) = &args.baseline {
        let baseline = load::snapshot(path, &args.input.filters.times, &args.input.symbols)?;
        let (old_selection, old_profile) = load::select(&baseline, &args.input.filters)?;
        let shape = Shape { folds_framework: profile.snapshot.methods.has_user_code(), ..Shape::default() };
        let [old_tree, tree] = [&old_profile, profile].map(|profile| CallTree::shaped(profile, &shape));
        let before = Side { selection: &old_selection, profile: &old_profile, tree: &old_tree };
        compare::with_figures(before, Side { selection, profile, tree: &tree }, None, |figures, _| {
            markdown::write_comparison(&mut text, figures)
        })??;
    }
    output::print(|out| out.write_all(&text))
}

pub fn run(args: &Report) -> Result<()> {
    let snapshot = load::snapshot(&args.input.file, &args.input.filters.times, &args.input.symbols)?;
    // dotTrace's report has wall time.
    let wall = (args.pattern.is_some() && snapshot.tables.info.is_timeline).then_some(Measure::Wall);
    let (selection, profile) =
        load::select_by(&snapshot, &args.input.filters, args.input.filters.measure.or(wall))?;
    if args.markdown {
        return write_markdown(args, &selection, &profile);
    }
    let lines = args.source.as_deref().map(|pattern| source::lines_of(&profile, pattern)).transpose()?;
    args.list
        .iter()
        .try_for_each(|table| require(group_of(table.kind()), &snapshot.tables))
        .map_err(Error::msg)?;
    let tree = CallTree::shaped(
        &profile,
        &args.folds.shape(args.tree && !args.json, args.input.filters.focus_in(&snapshot)),
    );
    if let Some(path) = &args.pattern {
        return pattern::write(args, path, &profile, &tree);
    }
    output::print(|out| {
        if args.json {
            return json::write(out, &selection, &profile, &tree, args, lines.as_deref());
        }
        if let Some(table) = args.list {
            text::write_heading(out, &snapshot)?;
            return timeline::write_list(out, &selection, table, args.top);
        }
        write_summary(
            out,
            &selection,
            &profile,
            args.input.filters.filters(&snapshot).is_set(),
            args.ui_thread.as_deref(),
        )?;
        if let Some(grouping) = args.by {
            return text::write_groups(out, &selection, &profile, grouping, args.top);
        }
        match &lines {
            Some(lines) => source::write(out, &profile, lines, args.source_root.as_deref()),
            None if args.tree => text::write_tree(out, &profile, &tree, args.min_percent),
            None => write_top(out, &selection, &profile, &tree, args.top),
        }
    })
}

//! A report to paste into a ticket. Whatever came from a snapshot is written as code, so it stays text.

use std::io::{self, Write};

use clrscope_analysis::{
    CallTree, Finding, Profile, Selection, Shape, Summary, Table, Unit, hot_spots, printable,
};

use crate::compare::Figures;
use crate::units::{from_ms, percent};

const TOP: usize = 5;

fn code(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) =
        ("`".repeat(longest_run + 1), if longest_run > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

/// A table is split at its bars before anything else is read. A backslash before one would undo its escape.
pub fn cell(text: &str) -> String {
    code(&text.replace("\\|", "\\ |")).replace('|', "\\|")
}

/// For a sentence that quotes names. With these escaped there is no markup, link or mention in it.
fn prose(text: &str) -> String {
    let plain = |word: &str| {
        word.chars().all(|character| character.is_alphanumeric() || ",.%'()-".contains(character))
            && !word.trim_end_matches('.').contains('.')
    };
    let is_number = |word: &str| word.trim_end_matches([',', '.', '%']).parse::<f64>().is_ok();
    let word = |word: &str| match word.trim_end_matches([',', '.', ':']) {
        bare if plain(bare) || is_number(word) => word.to_owned(),
        bare => code(bare) + &word[bare.len()..],
    };
    Vec::from_iter(text.split_whitespace().map(word)).join(" ")
}

fn write_operations(out: &mut dyn Write, selection: &Selection, profile: &Profile) -> io::Result<()> {
    let routes = Summary::of(Table::Requests, selection).map(|summary| summary.groups).unwrap_or_default();
    if !routes.is_empty() {
        writeln!(
            out,
            "\n### Top requests\n\n| Route | Count | In all | Median | 95th percentile |\n|---|--:|--:|--:|--:|"
        )?;
    }
    for route in routes.iter().take(TOP) {
        let [all, median, high] = [route.duration, route.percentiles[0], route.percentiles[1]].map(from_ms);
        writeln!(
            out,
            "| {} | {} | {all} | {median} | {high} |",
            cell(&route.name),
            Unit::Count.text(route.count)
        )?;
    }
    let folds_framework = profile.snapshot.methods.has_user_code();
    let spots =
        hot_spots(profile, &CallTree::shaped(profile, &Shape { folds_framework, ..Shape::default() }));
    let own = if folds_framework { "With the framework code it calls" } else { "Self" };
    let if_counted = |text: &str| {
        if profile.snapshot.tables.info.counts_calls { format!("{text}|") } else { String::new() }
    };
    writeln!(
        out,
        "\n### Top methods\n\n| Method | {own} | Share | Total |{}\n|---|--:|--:|--:|{}",
        if_counted(" Calls "),
        if_counted("--:")
    )?;
    spots.iter().take(TOP).try_for_each(|spot| {
        let [own, total] = [spot.own, spot.total].map(|weight| profile.unit.text(weight));
        writeln!(
            out,
            "| {} | {own} | {:.1}% | {total} |{}",
            cell(&profile.snapshot.methods[spot.method].name),
            percent(spot.own, profile.total()),
            if_counted(&format!(" {} ", Unit::Count.text(spot.calls)))
        )
    })
}

pub fn write_report(
    out: &mut dyn Write,
    selection: &Selection,
    profile: &Profile,
    findings: &[Finding],
) -> io::Result<()> {
    let (snapshot, duration) =
        (profile.snapshot, Unit::Time.text(selection.duration_us().saturating_mul(1000)));
    writeln!(
        out,
        "## Profile of {}\n\n{}: {} in {duration}.",
        code(&snapshot.subject()),
        profile.measure.title(),
        profile.unit.text(profile.total())
    )?;
    snapshot
        .tables
        .notes
        .iter()
        .chain(&crate::report::untraced(&snapshot.tables))
        .try_for_each(|note| writeln!(out, "\n> Note: {}", prose(note)))?;
    write_operations(out, selection, profile)?;
    writeln!(
        out,
        "\n### Findings\n{}",
        if findings.is_empty() { "\nNone of the usual causes was found." } else { "" }
    )?;
    findings.iter().try_for_each(|finding| {
        let method =
            finding.method.as_ref().map(|method| format!(" in {}", code(method))).unwrap_or_default();
        // A command or an address comes last, after a colon.
        let evidence = match finding.evidence.split_once(": ") {
            Some((sentence, quoted)) => format!("{}: {}.", prose(sentence), code(quoted)),
            None => prose(&finding.evidence),
        };
        writeln!(
            out,
            "- **{}**{method}, {}. {evidence} {}",
            finding.title,
            from_ms(finding.cost),
            finding.advice
        )
    })
}

pub fn write_comparison(out: &mut dyn Write, figures: &Figures) -> io::Result<()> {
    writeln!(
        out,
        "\n### Before and after\n\n| {} | Before | After | Change |\n|---|--:|--:|--:|",
        figures.title
    )?;
    let methods = figures.real_changes().take(TOP).map(|method| {
        let calls =
            figures.calls(method).map(|[calls, _]| format!(" (calls: {})", calls.replace("->", "to")));
        (cell(method.name) + &calls.unwrap_or_default(), &method.own)
    });
    [("All".to_owned(), &figures.total)].into_iter().chain(methods).try_for_each(|(name, change)| {
        writeln!(
            out,
            "| {name} | {} | {} | {} |",
            figures.value(change.before),
            figures.value(change.after),
            figures.change(change)
        )
    })
}

//! `compare --fail-on`

use std::io::{self, Write};

use anyhow::{Error, Result, ensure};
use clrscope_analysis::{Basis, Check, Comparison, Measure, Snapshot, Verdict, printable};
use clrscope_snapshot::Ending;
use serde_json::{Value, json};

use super::{text_of, with_sides};
use crate::args::Compare;
use crate::markdown;

/// The exit code.
pub const REGRESSED: u8 = 3;
const ROWS: usize = 30;

pub struct Gate(Vec<Check>);

impl Gate {
    /// `None` if there is no rule.
    pub fn judge(snapshots: &[Snapshot; 2], args: &Compare) -> Result<Option<Self>> {
        if args.fail_on.is_empty() {
            return Ok(None);
        }
        ensure!(
            snapshots.iter().all(|snapshot| snapshot.ending == Ending::Complete),
            "a snapshot that is cut short or damaged could pass or fail by mistake. Record it again"
        );
        let is_in_both =
            |measure: &Measure| snapshots.iter().all(|snapshot| measure.require_in(&snapshot.tables).is_ok());
        let others = [Measure::Calls, Measure::Allocations]
            .into_iter()
            .filter(is_in_both)
            .filter(|_| args.filters.measure.is_none());
        let mut checks = Vec::new();
        for measure in [args.filters.measure].into_iter().chain(others.map(Some)) {
            with_sides(snapshots, args, measure, |before, after| {
                let basis = args.per.unwrap_or_else(|| Basis::fitting(before.selection, after.selection));
                let comparison = Comparison::new(before, after, basis).map_err(Error::msg)?;
                checks.extend(args.fail_on.iter().flat_map(|rule| comparison.judge(rule)));
                Ok(())
            })?;
        }
        for rule in &args.fail_on {
            ensure!(
                checks.iter().any(|check| check.pattern == rule.pattern && check.after > 0.0),
                "no method in {} matches '{}', so the rule would pass whatever happened. Check it against `clrscope report`",
                args.after.display(),
                rule.pattern
            );
        }
        checks.sort_by_key(|check| std::cmp::Reverse(check.verdict));
        Ok(Some(Self(checks)))
    }

    pub fn has_failed(&self) -> bool {
        self.0.iter().any(|check| check.verdict == Verdict::Regressed)
    }

    fn title(&self) -> &'static str {
        if self.has_failed() { "Performance gate failed" } else { "Performance gate passed" }
    }

    /// The result, the methods, the measure, before, after, the change and what is allowed.
    fn rows(&self) -> impl Iterator<Item = [String; 7]> {
        self.0.iter().take(ROWS).map(
            |&Check { ref pattern, ref method, measure, unit, before, after, allowed, verdict }| {
                let result = match verdict {
                    Verdict::Passed => "passed",
                    Verdict::Unsure => "too few samples",
                    Verdict::Regressed => "REGRESSED",
                };
                let change = if before > 0.0 {
                    format!("{:+.1}%", 100.0 * (after - before) / before)
                } else {
                    "new".to_owned()
                };
                let (methods, [before, after]) = (
                    printable(method.as_ref().unwrap_or(pattern)),
                    [before, after].map(|value| text_of(value, unit)),
                );
                [
                    result.to_owned(),
                    methods,
                    measure.title().to_owned(),
                    before,
                    after,
                    change,
                    format!("+{allowed}%"),
                ]
            },
        )
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n{}:", self.title())?;
        self.rows().try_for_each(|[result, methods, measure, before, after, change, allowed]| {
            writeln!(
                out,
                "  {result}: {measure} of {methods}, {before} -> {after} ({change}; {allowed} is allowed)"
            )
        })
    }

    pub fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "## {}\n\n| Result | Methods | Measure | Before | After | Change | Allowed |\n|---|---|---|--:|--:|--:|--:|",
            self.title()
        )?;
        self.rows().try_for_each(|mut row| {
            row[1] = markdown::cell(&row[1]);
            writeln!(out, "| {} |", row.join(" | "))
        })
    }

    pub fn json(&self) -> Value {
        json!({ "passed": !self.has_failed(), "checks": self.0 })
    }
}

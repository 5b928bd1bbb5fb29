//! `clrscope compare`

mod gate;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Error, Result};
use clrscope_analysis::{
    Basis, CallTree, Change, Comparison, Measure, MethodChange, Named, Profile, Side, Snapshot, Unit,
};
use gate::Gate;
use serde_json::{Value, json};

use crate::args::Compare;
use crate::{load, markdown, output};

/// A comparison, and what its values are.
pub struct Figures<'a> {
    pub title: String,
    pub unit: Unit,
    pub total: Change,
    pub methods: Vec<MethodChange<'a>>,
}

/// A value on a comparison's basis, as people read it.
fn text_of(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Time => Unit::Time.text((value * 1e6) as u64),
        Unit::Count if value.fract() != 0.0 && value < 100.0 => format!("{value:.2}"),
        unit => unit.text(value.round() as u64),
    }
}

impl Figures<'_> {
    pub fn value(&self, value: f64) -> String {
        text_of(value, self.unit)
    }

    pub fn change(&self, change: &Change) -> String {
        let sign = if change.difference() < 0.0 { '-' } else { '+' };
        let share = match 100.0 * change.difference() / change.before {
            _ if !change.significant => "noise".to_owned(),
            share if share.is_finite() => format!("{share:+.0}%"),
            _ => "new".to_owned(),
        };
        format!("{sign}{} ({share})", self.value(change.difference().abs()))
    }

    /// A method's calls before and after, and its time for each, if both counted them.
    pub fn calls(&self, method: &MethodChange) -> Option<[String; 2]> {
        let (calls, total) = (method.calls?, method.total);
        let count = |calls| text_of(calls, Unit::Count);
        let each = |total: f64, calls: f64| {
            if calls > 0.0 && self.unit == Unit::Time {
                crate::units::brief_time(total * 1e6 / calls)
            } else {
                "-".to_owned()
            }
        };
        Some([
            format!("{} -> {}", count(calls.before), count(calls.after)),
            format!("{} -> {}", each(total.before, calls.before), each(total.after, calls.after)),
        ])
    }

    /// The methods whose own weight or calls really changed.
    pub fn real_changes(&self) -> impl Iterator<Item = &MethodChange<'_>> {
        self.methods
            .iter()
            .filter(|method| method.own.significant || method.calls.is_some_and(|calls| calls.significant))
    }
}

fn write_text(out: &mut dyn Write, figures: &Figures, limit: usize) -> io::Result<()> {
    let (total, before, after) =
        (&figures.total, figures.value(figures.total.before), figures.value(figures.total.after));
    writeln!(out, "{}: {before} before, {after} after: {}", figures.title, figures.change(total))?;
    let shown = Vec::from_iter(figures.real_changes().take(if limit == 0 { usize::MAX } else { limit }));
    if shown.is_empty() {
        return writeln!(out, "\nNo method changed by more than sampling noise.");
    }
    let cells = |cells: Option<[String; 2]>| {
        cells.map(|[calls, each]| format!("{calls:>24}  {each:>20}  ")).unwrap_or_default()
    };
    let headings = cells(shown[0].calls.map(|_| ["Calls", "Each"].map(String::from)));
    writeln!(
        out,
        "\n{:>10}  {:>10}  {:>20}  {:>20}  {headings}Method",
        "Before", "After", "Change in self", "Change in total"
    )?;
    for method @ MethodChange { name, own, total, .. } in shown {
        let calls = cells(figures.calls(method));
        let [before, after] = [own.before, own.after].map(|value| figures.value(value));
        writeln!(
            out,
            "{before:>10}  {after:>10}  {:>20}  {:>20}  {calls}{name}",
            figures.change(own),
            figures.change(total)
        )?;
    }
    Ok(())
}

fn json(figures: &Figures, profile: &Profile, basis: Basis) -> Value {
    let method = |MethodChange { name, own, total, calls }: &MethodChange| {
        let mut row = json!({
            "name": name,
            "self": own.difference(),
            "total": total.difference(),
            "significant": own.significant,
            "before": { "self": own.before, "total": total.before },
            "after": { "self": own.after, "total": total.after },
        });
        if let Some(calls) = calls {
            row["calls"] = calls.difference().into();
            for (side, total, calls) in
                [("before", total.before, calls.before), ("after", total.after, calls.after)]
            {
                (row[side]["calls"], row[side]["per_call"]) =
                    (calls.into(), (profile.unit == Unit::Time).then_some(total / calls).into());
            }
        }
        row
    };
    let (Change { before, after, significant }, methods) =
        (figures.total, Value::from_iter(figures.methods.iter().map(method)));
    json!({
        "measure": profile.measure, "unit": profile.unit, "per": basis,
        "total": figures.total.difference(), "before": before, "after": after, "significant": significant, "methods": methods,
    })
}

/// Passes on the figures of two sides, on the basis given or else one that fits.
pub fn with_figures<T>(
    before: Side,
    after: Side,
    basis: Option<Basis>,
    use_them: impl FnOnce(&Figures, Basis) -> T,
) -> Result<T> {
    let (basis, profile) =
        (basis.unwrap_or_else(|| Basis::fitting(before.selection, after.selection)), after.profile);
    let comparison = Comparison::new(before, after, basis).map_err(Error::msg)?;
    let title = format!(
        "{}, {}",
        profile.measure.title(),
        basis.description().split(',').next().unwrap_or_default().to_lowercase()
    );
    Ok(use_them(
        &Figures { title, unit: profile.unit, total: comparison.total(), methods: comparison.methods() },
        basis,
    ))
}

/// Passes on both snapshots, by one measure.
fn with_sides<T>(
    snapshots: &[Snapshot; 2],
    args: &Compare,
    measure: Option<Measure>,
    use_them: impl FnOnce(Side, Side) -> Result<T>,
) -> Result<T> {
    let selected = [
        load::select_by(&snapshots[0], &args.filters, measure)?,
        load::select_by(&snapshots[1], &args.filters, measure)?,
    ];
    let trees = selected.each_ref().map(|(_, profile)| {
        CallTree::shaped(profile, &args.folds.shape(false, args.filters.focus_in(profile.snapshot)))
    });
    let [before, after] = [0, 1].map(|index| Side {
        selection: &selected[index].0,
        profile: &selected[index].1,
        tree: &trees[index],
    });
    use_them(before, after)
}

pub fn run(args: &Compare) -> Result<ExitCode> {
    let open = |path| load::snapshot(path, &args.filters.times, &args.symbols);
    let snapshots = [open(&args.before)?, open(&args.after)?];
    for Snapshot { tables, .. } in &snapshots {
        tables.notes.iter().chain(&crate::report::untraced(tables)).for_each(|note| load::warn(note));
    }
    let (gate, mut text) = (Gate::judge(&snapshots, args)?, Vec::new());
    with_sides(&snapshots, args, args.filters.measure, |before, after| {
        let profile = after.profile;
        Ok(with_figures(before, after, args.per, |figures, basis| match (args.json, args.markdown) {
            (true, _) => {
                let mut json = json(figures, profile, basis);
                gate.iter().for_each(|gate| json["gate"] = gate.json());
                writeln!(text, "{json}")
            }
            (_, true) => gate
                .iter()
                .try_for_each(|gate| gate.write_markdown(&mut text))
                .and_then(|()| markdown::write_comparison(&mut text, figures)),
            _ => write_text(&mut text, figures, args.top)
                .and_then(|()| gate.iter().try_for_each(|gate| gate.write_text(&mut text))),
        })??)
    })?;
    // A reader that stops early must not turn a regression into a pass.
    let printed = output::print(|out| out.write_all(&text));
    if gate.is_some_and(|gate| gate.has_failed()) {
        Ok(gate::REGRESSED.into())
    } else {
        printed.map(|()| ExitCode::SUCCESS)
    }
}

//! What the report of a traced recording adds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clrscope_analysis::{Profile, Unit, printable};
use clrscope_snapshot::Tables;

const NAMES_FOR_A_REASON: usize = 8;

/// The two cells for a method's calls and its total weight for each, or none if calls were not counted.
pub fn cells(profile: &Profile, row: Option<(u64, u64)>) -> String {
    let (calls, each) = match row {
        _ if !profile.snapshot.tables.info.counts_calls => return String::new(),
        None => ("Calls".to_owned(), "Each".to_owned()),
        Some((0, _)) => Default::default(),
        Some((calls, total)) if profile.unit == Unit::Time => {
            (Unit::Count.text(calls), crate::units::brief_time(total as f64 / calls as f64))
        }
        Some((calls, _)) => (Unit::Count.text(calls), String::new()),
    };
    format!("{calls:>13}  {each:>8}  ")
}

/// A sentence for each reason why some methods are not counted in full. The viewer gets the same.
pub fn untraced(tables: &Tables) -> Vec<String> {
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    tables.untraced.iter().for_each(|row| reasons.entry(&row.reason).or_default().push(&row.method));
    let sentence = |(reason, mut methods): (&str, Vec<&str>)| {
        methods.sort_unstable();
        methods.dedup();
        let rest = methods.split_off(methods.len().min(NAMES_FOR_A_REASON));
        let more = if rest.is_empty() {
            String::new()
        } else {
            format!(", and {} more", Unit::Count.text(rest.len() as u64))
        };
        printable(&format!("Not counted in full, because {reason}: {}{more}", methods.join(", ")))
    };
    reasons.into_iter().map(sentence).collect()
}

pub fn write_total(out: &mut dyn Write, profile: &Profile, is_filtered: bool) -> io::Result<()> {
    let calls = Unit::Count.text(profile.calls.iter().map(|calls| calls.weight).sum());
    let time = if profile.unit == Unit::Time {
        format!("Wall time: {} in ", profile.unit.text(profile.total()))
    } else {
        String::new()
    };
    writeln!(out, "{time}{calls} calls{}", if is_filtered { " that pass the filters" } else { "" })?;
    untraced(&profile.snapshot.tables).iter().try_for_each(|sentence| writeln!(out, "{sentence}"))
}

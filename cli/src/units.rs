//! Numbers as people read them.

use clrscope_analysis::Unit;

pub fn time(ns: u64) -> String {
    Unit::Time.text(ns)
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// A share and a weight, in a column of fixed width.
pub fn share(weight: u64, total: u64, unit: Unit) -> String {
    format!("{:5.1}% {:>9}", percent(weight, total), unit.text(weight))
}

pub fn from_ms(ms: f64) -> String {
    time((ms * 1e6) as u64)
}

/// For a time that may be far below a millisecond.
pub fn brief_time(ns: f64) -> String {
    match ns {
        ..999.5 => format!("{ns:.0} ns"),
        ..99_950.0 => format!("{:.1} µs", ns / 1e3),
        _ => time(ns as u64),
    }
}

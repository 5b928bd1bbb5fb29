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

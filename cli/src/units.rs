//! Numbers as people read them.

pub fn milliseconds(ns: u64) -> f64 {
    (ns as f64 / 1e3).round() / 1e3
}

pub fn time(ns: u64) -> String {
    match ns as f64 / 1e6 {
        ms @ ..9.95 if ns > 0 => format!("{ms:.1} ms"),
        ms @ ..999.5 => format!("{ms:.0} ms"),
        ms @ ..99_995.0 => format!("{:.2} s", ms / 1e3),
        ms => format!("{:.0} s", ms / 1e3),
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// A share and a time, in a column of fixed width.
pub fn share(ns: u64, total_ns: u64) -> String {
    format!("{:5.1}% {:>8}", percent(ns, total_ns), time(ns))
}

//! Tracing and line-by-line modes: which methods get probes, and what becomes of their counts.

mod paths;
mod planner;
mod rows;

use std::sync::Arc;

pub use paths::Paths;
pub use planner::Planner;
pub use rows::{Traced, TracedRows};

/// Says whether the name of a method or an assembly fits some patterns.
pub type Patterns = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// What to trace.
#[derive(Clone)]
pub struct TracingOptions {
    /// Whether to count statements too.
    pub counts_lines: bool,
    /// `None` takes the application's own assemblies.
    pub include: Option<Patterns>,
    /// What to leave out of that.
    pub exclude: Option<Patterns>,
}

impl TracingOptions {
    /// What lasts after a recording, to tell the user first.
    pub const SIDE_EFFECT: &str = "the runtime gives tracing its one slot for a profiler until the process exits. It costs nothing between recordings, but no other tool can attach its own";
}

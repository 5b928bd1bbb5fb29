//! Answers from a snapshot: filters, call trees, hot spots, lines and exports.
//!
//! It knows nothing but the snapshot. Names there are untrusted, so all that leave here are [`printable`].

#[macro_use]
mod named;

mod activity;
mod compare;
mod events;
pub mod export;
mod filter;
mod findings;
mod freezes;
mod gate;
mod groups;
mod hot_spots;
mod intervals;
mod lines;
mod measure;
mod methods;
mod neighbours;
mod profile;
mod quality;
mod selection;
mod snapshot;
mod subsystems;
mod sums;
mod tracks;
mod tree;
mod vitals;
mod wall_time;

pub use activity::Activity;
pub use compare::{Basis, Change, Comparison, MethodChange, Side};
pub use events::{Group, Row, Summary, Table};
pub use filter::{Filters, glob, method_matcher};
pub use findings::{Finding, findings};
pub use freezes::{Freeze, freezes};
pub use gate::{Check, Rule, Verdict};
pub use groups::{Grouping, ProcessGroup, ProcessWeights};
pub use hot_spots::{HotSpot, hot_spots};
pub use lines::{FileTimes, LineTime, line_times};
pub use measure::{Measure, Unit, accuracy_of, group_of, require};
pub use methods::{Method, MethodId, Methods, printable};
pub use named::Named;
pub use neighbours::Neighbours;
pub use profile::{Profile, Weighted};
pub use quality::Quality;
pub use selection::Selection;
pub use snapshot::{Detail, Snapshot};
pub use subsystems::{SubsystemRule, Subsystems};
pub use tracks::{Columns, ThreadTrack};
pub use tree::{CallTree, Node, Shape};
pub use vitals::Vitals;
pub use wall_time::{ThreadKind, Times, WallTime, wakers};

#[cfg(test)]
mod tests;

//! Answers from a snapshot: filters, call trees, hot spots, lines and exports.
//!
//! It knows nothing but the snapshot. Names there are untrusted, so all that leave here are [`printable`].

pub mod export;
mod filter;
mod hot_spots;
mod lines;
mod methods;
mod profile;
mod quality;
mod tree;

pub use filter::Filters;
pub use hot_spots::{HotSpot, hot_spots};
pub use lines::{FileTimes, LineTime, line_times};
pub use methods::{Method, MethodId, Methods, printable};
pub use profile::{Profile, Weighted};
pub use quality::Quality;
pub use tree::{CallTree, Node};

#[cfg(test)]
mod tests;

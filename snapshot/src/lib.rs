//! The `.csnap` file format, described byte by byte in `docs/snapshot-format.md`.
//!
//! A snapshot is written and read as a stream: neither side seeks, and neither holds the samples
//! of more than one chunk. A file that was cut off opens up to its last whole chunk.

mod calls;
mod chunk;
mod events;
mod framing;
mod join;
mod model;
mod reader;
mod tables;
mod writer;

pub use calls::{Calls, Untraced};
pub use events::*;
pub use framing::MAGIC;
pub use join::{Joined, Part};
pub use model::*;
pub use reader::{Ending, ReadError, Reader};
pub use tables::{Records, Tables};
pub use writer::Writer;

#[cfg(test)]
mod tests;

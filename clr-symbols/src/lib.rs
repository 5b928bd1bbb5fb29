//! Turns an address in a process, at a time, into a method, a line and a frame shape.
//!
//! [`AddressSpace`] is the way in. It is told what the process maps and compiles, and reads the
//! rest through a [`Target`] only when a sample needs it. All that it reads is untrusted, and
//! what cannot be told for sure is named as unknown.

mod assembly;
mod files;
mod il_map;
mod images;
mod jit;
mod late_symbols;
mod names;
mod native;
mod place;
mod ranges;
mod runtime;
mod source;
mod space;
mod target;
pub mod unwind;

pub use assembly::{LoadedAssembly, Statement, Traceable};
pub use images::Images;
pub use late_symbols::{SymbolKind, add_symbols};
pub use native::KernelSymbols;
pub use place::{CodeAddress, Name, Place, Symbol};
pub use ranges::RangeMap;
pub use runtime::{Runtime, RuntimeVersion};
pub use source::{ReadAt, Source};
pub use space::{AddressSpace, Invalidation, NameSources, Revision};
pub use target::{MappedFile, Mapping, OpenFile, PerfMapFiles, Target};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}

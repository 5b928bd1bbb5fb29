//! A profile in the formats of other tools.

mod folded;
mod svg;

pub use folded::write_folded;
pub use svg::write_svg;

//! A profile in the formats of other tools.

mod chrome;
mod firefox;
mod folded;
mod paths;
mod pprof;
mod speedscope;
mod svg;

pub use chrome::write_chrome;
pub use firefox::write_firefox;
pub use folded::write_folded;
pub use pprof::write_pprof;
pub use speedscope::write_speedscope;
pub use svg::write_svg;

//! A profile in the formats of other tools.

mod chrome;
mod firefox;
mod folded;
mod numbered;
mod otlp;
mod paths;
mod pprof;
mod pyroscope;
mod reporter;
mod services;
mod speedscope;
mod svg;

pub use chrome::write_chrome;
pub use firefox::write_firefox;
pub use folded::write_folded;
pub use otlp::otlp_request;
pub use pprof::write_pprof;
pub use pyroscope::pyroscope_request;
pub use reporter::{Callstacks, write_reporter};
pub use speedscope::write_speedscope;
pub use svg::write_svg;

//! Finds targets, runs a back end, unwinds its samples and writes a snapshot.
//!
//! The recorder often runs as root and the target may be hostile, so nothing here stops or writes
//! to the target, paths resolve inside its root, and every wait on it has a deadline.

mod alarms;
mod backend;
#[cfg_attr(windows, path = "no_census.rs")]
mod census;
pub mod doctor;
mod door;
mod error;
mod event_pipe;
mod host;
pub mod library;
mod names;
mod notes;
mod process;
mod processes;
mod raw;
mod recorder;
mod recording;
mod stacks;
mod timeline;
mod tracing;

pub use alarms::{Alarm, Alarms};
pub use backend::BackendKind;
pub use clr_symbols::NameSources;
pub use door::{Door, Doorstop};
pub use error::{ELEVATED, Error};
pub use host::Membership;
pub use host::discover::{
    DotnetProcess, Listing, find as find_process, find_largest as find_largest_process,
    list as list_processes, name as process_name,
};
pub use host::launch::{InvokingUser, Program, is_elevated};
pub use recorder::{Mark, Tally};
pub use recording::{Options, Order, Orders, Over, Progress, Recording, Remote, Stopper, remote};
pub use timeline::TimelineOptions;
pub use tracing::{Patterns, TracingOptions};
#[cfg(unix)]
pub use {
    backend::kernel::run_empty_program, census::Host,
    host::capabilities::keep_only_needed as drop_capabilities, host::cgroups::Cgroup,
};

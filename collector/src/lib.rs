//! Finds targets, runs a back end, unwinds its samples and writes a snapshot.
//!
//! The recorder often runs as root and the target may be hostile, so nothing here stops or writes
//! to the target, paths resolve inside its root, and every wait on it has a deadline.

mod alarms;
mod backend;
mod census;
pub mod doctor;
mod error;
mod event_pipe;
mod host;
mod names;
mod notes;
mod process;
mod processes;
mod raw;
mod recorder;
mod recording;
mod stacks;
mod timeline;

pub use alarms::{Alarm, Alarms};
pub use backend::{BackendKind, run_empty_program};
pub use census::Host;
pub use clr_symbols::NameSources;
pub use error::Error;
pub use host::capabilities::keep_only_needed as drop_capabilities;
pub use host::cgroups::{Cgroup, Membership};
pub use host::discover::{
    DotnetProcess, Listing, find as find_process, list as list_processes, name as process_name,
};
pub use host::launch::InvokingUser;
pub use recorder::Tally;
pub use recording::{Options, Progress, Recording, Stopper};
pub use timeline::TimelineOptions;

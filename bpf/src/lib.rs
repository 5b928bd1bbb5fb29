//! The kernel programs of clrscope, compiled from `programs/` and embedded, and their loader.
//!
//! They need Linux 5.17 with BTF. Nothing is pinned, so they vanish with the process that loaded them.

mod records;
cfg_select! {
    unix => {
        mod cgroups;
        mod kernel_names;
        mod programs;
        mod verdicts;

        pub use cgroups::MAX_CGROUP_NAMES;
        pub use kernel_names::KernelNames;
        pub use programs::*;
        pub use verdicts::{Verdict, Verdicts};
    }
    _ => {}
}

pub use records::*;

/// What to record besides samples of the CPU.
#[derive(Clone, Copy)]
pub struct Timeline {
    /// Whether to time file and socket operations.
    pub records_io: bool,
}

//! How far a profile can be trusted.

use clrscope_snapshot::FunctionKind;

use crate::profile::Profile;

/// Counts of samples. Time that the back end could not sample is left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Quality {
    /// All of them.
    pub samples: u64,
    /// Those whose stack is known, for certain, up to the thread's first function.
    pub reach_root: u64,
    /// Those with a frame that could not be identified.
    pub with_unknown_frame: u64,
}

impl Quality {
    /// Of the samples that passed the profile's filters.
    pub fn of(profile: &Profile) -> Self {
        let with = |kinds: &[FunctionKind]| {
            let marked = profile.snapshot.stacks_with(|method| kinds.contains(&method.kind));
            profile
                .stacks
                .iter()
                .filter(|weighted| marked[weighted.stack.index()])
                .map(|weighted| weighted.samples)
                .sum::<u64>()
        };
        let all = profile.stacks.iter().map(|weighted| weighted.samples).sum::<u64>();
        Self {
            samples: all - with(&[FunctionKind::Unattributed]),
            reach_root: all
                - with(&[FunctionKind::Unattributed, FunctionKind::Truncated, FunctionKind::Uncertain]),
            with_unknown_frame: with(&[FunctionKind::Unknown]),
        }
    }
}

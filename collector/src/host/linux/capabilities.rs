//! The capabilities that recording a host takes, and giving up the rest.

use std::io;

use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

/// A capability, and what cannot be done without it.
pub struct Need {
    capability: Set,
    /// Such as `CAP_BPF`.
    pub name: &'static str,
    /// What it is for.
    pub purpose: &'static str,
}

const fn need(capability: Set, name: &'static str, purpose: &'static str) -> Need {
    Need { capability, name, purpose }
}

const FOR_EBPF: usize = 2;
static NEEDS: [Need; 5] = [
    need(Set::BPF, "CAP_BPF", "loading the eBPF programs"),
    need(Set::PERFMON, "CAP_PERFMON", "sampling other users' processes and the kernel"),
    need(Set::SYS_PTRACE, "CAP_SYS_PTRACE", "reading the mappings and memory of other users' processes"),
    need(
        Set::DAC_READ_SEARCH,
        "CAP_DAC_READ_SEARCH",
        "opening the memory and files of other users' processes",
    ),
    need(
        Set::DAC_OVERRIDE,
        "CAP_DAC_OVERRIDE",
        "the runtime events of other users' processes, which timelines use",
    ),
];

fn held() -> Set {
    let mut held = thread::capabilities(None).map_or(Set::empty(), |sets| sets.effective);
    for (wider, narrower) in
        [(Set::SYS_ADMIN, Set::BPF | Set::PERFMON), (Set::DAC_OVERRIDE, Set::DAC_READ_SEARCH)]
    {
        held.set(narrower & !held, held.contains(wider));
    }
    held
}

/// Those that this process lacks.
pub fn missing() -> impl Iterator<Item = &'static Need> {
    NEEDS.iter().filter(|need| !held().contains(need.capability))
}

pub fn missing_for_ebpf() -> Vec<&'static str> {
    NEEDS[..FOR_EBPF].iter().filter(|need| !held().contains(need.capability)).map(|need| need.name).collect()
}

/// Gives up, for this thread and the threads and programs that it starts, all that recording does not need.
pub fn keep_only_needed() -> io::Result<()> {
    let sets = thread::capabilities(None)?;
    // The one opens deleted libraries. The other shows kernel symbols to the perf back end.
    let optional = Set::CHECKPOINT_RESTORE | Set::SYSLOG;
    let mut kept = NEEDS.iter().fold(optional, |kept, need| kept | need.capability);
    // Debian's and Ubuntu's kernels ask for more at their highest settings.
    let is_paranoid = super::sysctl("kernel/perf_event_paranoid") > Some(2);
    kept.set(Set::SYS_ADMIN, is_paranoid || !sets.effective.contains(Set::BPF | Set::PERFMON));
    kept.set(Set::CHOWN, crate::host::launch::InvokingUser::get().is_some());
    if sets.effective.contains(Set::SETPCAP) {
        // A kernel that is older than a capability does not know it.
        (Set::all() & !kept)
            .iter_names()
            .for_each(|(_, one)| _ = thread::remove_capability_from_bounding_set(one));
    }
    let [effective, permitted, inheritable] =
        [sets.effective, sets.permitted, sets.inheritable].map(|set| set & kept);
    Ok(thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?)
}

//! What Windows says about this machine and its processes.

pub mod library;
mod modules;
pub mod port;
pub mod target;
pub mod waiter;

use windows_sys::Win32::System::ProcessStatus::EnumProcesses;

use super::Membership;
use target::ProcTarget;

const MAX_PROCESSES: usize = 1 << 16;

#[allow(unsafe_code, reason = "std cannot list processes")]
pub fn processes() -> impl Iterator<Item = u32> {
    let (mut pids, mut bytes) = (vec![0; MAX_PROCESSES], 0);
    // SAFETY: the buffer has the size that is passed.
    unsafe { EnumProcesses(pids.as_mut_ptr(), size_of_val(&pids[..]) as u32, &mut bytes) };
    pids.truncate(bytes as usize / 4);
    pids.sort_unstable();
    pids.into_iter().filter(|&pid| pid != 0)
}

pub fn process_exists(pid: u32) -> bool {
    processes().any(|known| known == pid)
}

/// Windows has no such limit.
pub fn raise_open_file_limit() {}

pub fn user_of(_pid: u32) -> Option<u32> {
    None
}

pub fn in_network_of<T>(_pid: Option<u32>, action: impl FnOnce() -> T) -> T {
    action()
}

/// Windows does not say what another thread waits for.
pub fn has_counter_poller(_pid: u32) -> bool {
    false
}

/// A look from Windows has no descriptor.
pub fn file_kind(_pid: u32, _descriptor: u64) -> Option<u16> {
    None
}

/// Windows has no cgroups.
pub mod throttling {
    pub struct Throttling;

    impl Throttling {
        pub fn of(_: &super::ProcTarget) -> Self {
            Self
        }

        pub fn nanoseconds(&self) -> Option<u64> {
            None
        }
    }
}

impl Membership {
    pub(crate) fn of(_: &ProcTarget) -> Self {
        Self::default()
    }
}

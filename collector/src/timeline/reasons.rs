//! Why a thread waited, from its stack, its system call and the collector's pauses.

use clrscope_bpf::{NO_SYSTEM_CALL, OTHER_FILE, PAGE_FAULT, REGULAR_FILE, SOCKET};
use clrscope_snapshot::WaitReason;

use crate::raw::Departure;
use crate::stacks::cues::Surroundings;

const FUTEX: u16 = 202;
const WINDOWS_IO: u16 = profiler_link::WINDOWS_IO as u16;
const WINDOWS_MESSAGE: u16 = profiler_link::WINDOWS_MESSAGE as u16;

fn by_system_call(Departure { system_call, file_kind, .. }: Departure) -> WaitReason {
    match (file_kind, system_call) {
        (REGULAR_FILE, _) | (_, PAGE_FAULT | WINDOWS_IO) => WaitReason::File,
        (SOCKET, _) => WaitReason::Socket,
        (OTHER_FILE, _) => WaitReason::Pipe,
        // open, close, the stat calls, msync, flock, truncate, rename and the like, and their newer forms.
        (_, 2..=6 | 26 | 73 | 76..=89 | 162 | 217 | 257..=269 | 277 | 285 | 306 | 316 | 332) => {
            WaitReason::File
        }
        // accept
        (_, 43 | 288) => WaitReason::Socket,
        // poll, select and epoll_wait
        (_, 7 | 23 | 232 | 270 | 271 | 281 | 441 | WINDOWS_MESSAGE) => WaitReason::EventLoop,
        // pause and nanosleep
        (_, 34 | 35 | 230) => WaitReason::Sleep,
        // wait4 and waitid
        (_, 61 | 247) => WaitReason::Task,
        _ => WaitReason::Other,
    }
}

pub struct Wait {
    pub departure: Departure,
    pub surroundings: Surroundings,
    /// The share of it that lies in the collector's pauses.
    pub paused: f64,
    /// Whether the thread's name shows it to be one of the runtime's own.
    pub is_helper_thread: bool,
    pub is_main_thread: bool,
}

impl Wait {
    pub fn reason(&self) -> WaitReason {
        let call = by_system_call(self.departure);
        let may_be_futex = matches!(self.departure.system_call, FUTEX | NO_SYSTEM_CALL);
        let paused = if may_be_futex { self.paused } else { 0.0 };
        match self.surroundings {
            Surroundings::Says(WaitReason::Idle) => WaitReason::Idle,
            // A thread that is starting has no managed frame yet.
            Surroundings::RuntimeThread if paused > 0.5 && !self.is_helper_thread => WaitReason::Gc,
            Surroundings::RuntimeThread if !self.is_main_thread => WaitReason::Idle,
            Surroundings::Unknown | Surroundings::CutInRuntime if self.is_helper_thread => WaitReason::Idle,
            // Managed code sleeps on a futex, so this is a thread of the runtime that has no name of its own.
            Surroundings::CutInRuntime if call == WaitReason::Sleep => WaitReason::Idle,
            // Windows reads sockets and pipes with the call for files.
            Surroundings::Says(reason) if self.departure.system_call == WINDOWS_IO => reason,
            _ if call == WaitReason::File => call,
            Surroundings::InRuntime if paused > 0.5 => WaitReason::Gc,
            // A window's thread lets some messages through while it waits for a lock.
            Surroundings::InRuntime if matches!(self.departure.system_call, FUTEX | WINDOWS_MESSAGE) => {
                WaitReason::Lock
            }
            Surroundings::Says(WaitReason::Sleep) => WaitReason::Sleep,
            // Whatever it waited for is over, and it may not go on.
            _ if paused > 0.95 => WaitReason::Gc,
            Surroundings::Says(reason) => reason,
            _ => call,
        }
    }
}

//! Tells from a thread's instruction pointer whether it is blocked in the kernel, and for what.

use std::ffi::CStr;

use profiler_link::channel::wide;
use profiler_link::{WINDOWS_IO, WINDOWS_MESSAGE};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};

const FUTEX: u32 = 202;
const NANOSLEEP: u32 = 35;
/// Each call's stub is no longer than this.
const STUB_BYTES: u64 = if cfg!(target_arch = "x86") { 16 } else { 32 };

const CALLS: [(&str, u32, &[&CStr]); 4] = [
    (
        "ntdll.dll",
        FUTEX,
        &[
            c"NtWaitForSingleObject",
            c"NtWaitForMultipleObjects",
            c"NtSignalAndWaitForSingleObject",
            c"NtWaitForAlertByThreadId",
            c"NtWaitForKeyedEvent",
            c"NtRemoveIoCompletion",
            c"NtRemoveIoCompletionEx",
            c"NtWaitForWorkViaWorkerFactory",
        ],
    ),
    ("ntdll.dll", NANOSLEEP, &[c"NtDelayExecution"]),
    (
        "ntdll.dll",
        WINDOWS_IO,
        &[
            c"NtReadFile",
            c"NtWriteFile",
            c"NtDeviceIoControlFile",
            c"NtFsControlFile",
            c"NtFlushBuffersFile",
            c"NtCreateFile",
            c"NtOpenFile",
            c"NtLockFile",
            c"NtQueryDirectoryFile",
            c"NtAlpcSendWaitReceivePort",
        ],
    ),
    (
        "win32u.dll",
        WINDOWS_MESSAGE,
        &[c"NtUserGetMessage", c"NtUserWaitMessage", c"NtUserMsgWaitForMultipleObjectsEx"],
    ),
];

/// The address of each stub, and what its call is.
pub struct SystemCalls(Vec<(u64, u32)>);

/// An export of a library that is loaded already, and so is not loaded for our sake.
pub fn export(library: &str, name: &CStr) -> Option<unsafe extern "system" fn() -> isize> {
    // SAFETY: both names end with a NUL. The libraries that we ask for are never unloaded.
    unsafe {
        let library = GetModuleHandleW(wide(library).as_ptr());
        (!library.is_null()).then(|| GetProcAddress(library, name.as_ptr().cast()))?
    }
}

impl SystemCalls {
    pub fn find() -> Self {
        let stubs = CALLS.iter().flat_map(|&(library, call, names)| {
            names.iter().filter_map(move |name| Some((export(library, name)? as usize as u64, call)))
        });
        Self(stubs.collect())
    }

    /// A thread at a stub's first instruction has yet to make its call.
    pub fn at(&self, ip: u64) -> Option<u32> {
        self.0.iter().find(|(stub, _)| (stub + 1..stub + STUB_BYTES).contains(&ip)).map(|&(_, call)| call)
    }
}

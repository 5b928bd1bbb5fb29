//! Notes when each thread with a window takes a message, which is how a freeze is told from a busy loop.
//!
//! user32 is used only if the application has loaded it, since a service may have no desktop.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use profiler_link::{Message, now};
use windows_sys::Win32::System::Threading::GetCurrentThreadId;

use super::calls::export;

const GET_MESSAGE_HOOK: i32 = 3;
const MAX_THREADS: usize = 32;
/// A thread's messages are reported at most this often, but its last one always is.
const REPORT_INTERVAL_NS: u64 = 50_000_000;

/// A thread, and when it last took a message.
static LAST_MESSAGES: [(AtomicU32, AtomicU64); MAX_THREADS] =
    [const { (AtomicU32::new(0), AtomicU64::new(0)) }; MAX_THREADS];
static CALL_NEXT_HOOK: AtomicUsize = AtomicUsize::new(0);

type Hook = extern "system" fn(i32, usize, isize) -> isize;

/// # Safety
/// `F` must be the function's own type.
unsafe fn user32<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    export("user32.dll", name).map(|function| unsafe { std::mem::transmute_copy(&function) })
}

extern "system" fn on_message(code: i32, removal: usize, message: isize) -> isize {
    // SAFETY: `CallNextHookEx` is stored before any hook is set.
    unsafe {
        let own = GetCurrentThreadId();
        LAST_MESSAGES
            .iter()
            .filter(|(tid, _)| tid.load(Relaxed) == own)
            .for_each(|(_, time)| time.store(now(), Relaxed));
        std::mem::transmute::<usize, extern "system" fn(usize, i32, usize, isize) -> isize>(
            CALL_NEXT_HOOK.load(Relaxed),
        )(0, code, removal, message)
    }
}

extern "system" fn on_window(window: usize, windows: &mut Vec<usize>) -> i32 {
    windows.push(window);
    1
}

/// The threads of this process that have a visible window.
fn window_threads() -> Option<Vec<u32>> {
    let mut windows = Vec::new();
    // SAFETY: each type is the function's own.
    unsafe {
        user32::<
            extern "system" fn(extern "system" fn(usize, &mut Vec<usize>) -> i32, &mut Vec<usize>) -> i32,
        >(c"EnumWindows")?(on_window, &mut windows);
        let owner = user32::<extern "system" fn(usize, &mut u32) -> u32>(c"GetWindowThreadProcessId")?;
        let is_visible = user32::<extern "system" fn(usize) -> i32>(c"IsWindowVisible")?;
        let own_thread = |window| {
            let mut pid = 0;
            Some(owner(window, &mut pid)).filter(|_| pid == std::process::id() && is_visible(window) != 0)
        };
        Some(windows.into_iter().filter_map(own_thread).collect())
    }
}

struct Hooked {
    tid: u32,
    hook: usize,
    reported: u64,
    reported_at: u64,
}

/// Each has the slot of its place.
#[derive(Default)]
pub struct Pumps(Vec<Hooked>);

impl Pumps {
    pub fn find_windows(&mut self) {
        window_threads().into_iter().flatten().for_each(|tid| _ = self.hook(tid));
    }

    fn hook(&mut self, tid: u32) -> Option<()> {
        let (owner, time) =
            LAST_MESSAGES.get(self.0.len()).filter(|_| self.0.iter().all(|hooked| hooked.tid != tid))?;
        // A thread that is frozen already is so from now on.
        owner.store(tid, Relaxed);
        time.store(now(), Relaxed);
        CALL_NEXT_HOOK.store(export("user32.dll", c"CallNextHookEx")? as usize, Relaxed);
        // SAFETY: that is the function's own type.
        let set =
            unsafe { user32::<extern "system" fn(i32, Hook, usize, u32) -> usize>(c"SetWindowsHookExW") }?;
        let hook = Some(set(GET_MESSAGE_HOOK, on_message, 0, tid)).filter(|&hook| hook != 0)?;
        self.0.push(Hooked { tid, hook, reported: 0, reported_at: 0 });
        Some(())
    }

    pub fn take(&mut self, out: &mut Vec<u8>) {
        for (hooked, (_, time)) in self.0.iter_mut().zip(&LAST_MESSAGES) {
            let time = time.load(Relaxed);
            if time != hooked.reported && now() - hooked.reported_at >= REPORT_INTERVAL_NS {
                (hooked.reported, hooked.reported_at) = (time, now());
                Message::Pump.write(time, hooked.tid, out);
            }
        }
    }
}

impl Drop for Pumps {
    fn drop(&mut self) {
        // SAFETY: that is the function's own type.
        let unhook = unsafe { user32::<extern "system" fn(usize) -> i32>(c"UnhookWindowsHookEx") };
        self.0.iter().for_each(|hooked| _ = unhook.map(|unhook| unhook(hooked.hook)));
    }
}

//! Ends a recording or the viewer cleanly on Ctrl-C, Ctrl-Break or a closed console.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use clrscope_collector::Stopper;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};

static STOPPER: std::sync::Mutex<Option<(Stopper, bool)>> = std::sync::Mutex::new(None);
static FIRST: OnceLock<Instant> = OnceLock::new();
/// Windows ends the process as soon as the handler of a closing console returns.
const TIME_TO_SAVE: Duration = Duration::from_secs(4);

extern "system" fn on_event(event: u32) -> i32 {
    let Some((stopper, has_child)) = crate::lock(&STOPPER).clone() else { return 0 };
    stopper.stop();
    if event > CTRL_BREAK_EVENT {
        std::thread::sleep(TIME_TO_SAVE);
    }
    // A later one means that the user will not wait, and what was written so far still opens.
    (has_child || FIRST.get_or_init(Instant::now).elapsed().as_secs() < 1).into()
}

/// A launched `child` shares our console, and so gets each event itself.
#[allow(unsafe_code, reason = "std has no console events")]
pub fn stop_on_signal(stopper: &Stopper, child: Option<u32>) -> Result<()> {
    if crate::lock(&STOPPER).replace((stopper.clone(), child.is_some())).is_none() {
        // SAFETY: the handler has the form that Windows calls, and lives for ever.
        unsafe { SetConsoleCtrlHandler(Some(on_event), 1) };
    }
    Ok(())
}

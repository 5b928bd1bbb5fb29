//! What the profiler library and the recorder say to each other, and over what.
//!
//! The library says [`Hello`], gets a [`Start`], and then sends [`Message`]s until it gets
//! [`STOP`], its process exits, or the channel closes.

pub mod channel;
mod messages;

pub use messages::*;

/// The class of the sampling profiler.
pub const CLSID: u128 = 0x7C1D5E0A_4B52_4F0E_9A6B_3D8C51E2F7A4;
/// The same, as the runtime's variables spell it.
pub const CLSID_TEXT: &str = "{7C1D5E0A-4B52-4F0E-9A6B-3D8C51E2F7A4}";

/// The environment variables that the library reads as it loads.
pub mod variables {
    /// The address of a recorder that launched the process, or one of its ancestors.
    pub const CONNECT: &str = "CLRSCOPE_CONNECT";
    /// A folder to keep snapshots in from the start.
    pub const OUTPUT: &str = "CLRSCOPE_OUTPUT";
    /// Set to `framework`, the library uses only what .NET Framework has.
    pub const INTERFACES: &str = "CLRSCOPE_INTERFACES";
}

/// The machine's monotonic clock as this process sees it, in nanoseconds. The runtime's events use it too.
#[cfg(unix)]
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec).cast_unsigned()
}

/// The machine's monotonic clock, in nanoseconds. The runtime's events use it too.
#[cfg(windows)]
#[allow(unsafe_code, reason = "std hides the counter's value")]
pub fn now() -> u64 {
    use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
    let (mut ticks, mut frequency) = (0, 1);
    // SAFETY: each writes one integer, and neither can fail.
    unsafe { (QueryPerformanceCounter(&mut ticks), QueryPerformanceFrequency(&mut frequency)) };
    (i128::from(ticks) * 1_000_000_000 / i128::from(frequency)) as u64
}

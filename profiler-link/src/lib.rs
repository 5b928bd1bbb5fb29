//! What the profiler library and the recorder say to each other, and over what.
//!
//! The library says [`Hello`], gets a [`Start`], and then sends [`Message`]s until it gets
//! [`STOP`], its process exits, or the channel closes.

macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )*};
}

pub mod chaining;
pub mod channel;
mod messages;
mod tracing;

pub use messages::*;
pub use tracing::*;

/// What the library is loaded for. A process may have one of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// In a notification slot, from which it can only sample.
    #[default]
    Sampler,
    /// In the main slot, from which it can also trace, and host other profilers.
    Tracer,
}

impl Role {
    /// Its COM class.
    pub fn class(self) -> u128 {
        0x7C1D5E0A_4B52_4F0E_9A6B_3D8C51E2F7A4 + self as u128
    }

    /// The same, as the runtime's variables spell it.
    pub fn class_text(self) -> String {
        let digits = format!("{:032X}", self.class());
        format!("{{{}}}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
    }

    fn name(self) -> &'static str {
        if self == Self::Sampler { "sampler" } else { "tracer" }
    }
}

/// The environment variables that the library reads as it loads.
pub mod variables {
    /// The address of a recorder that launched the process, or one of its ancestors, for the library in this role.
    pub fn connect(role: super::Role) -> String {
        format!("CLRSCOPE_{}", role.name().to_uppercase())
    }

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

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}

//! Interrupts each thread where it stands, and takes its registers and its stack.
//!
//! Each system has a `Sampler`, which samples until it is dropped. Its `take` appends the messages
//! that are due, and says how long to wait before the next call.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use system::{Sampler, own_thread, thread_ended, thread_started, with_signals_blocked};

//! The library that the runtime loads as its profiler. It only interrupts threads and sends their
//! registers and stacks to a recorder, so that all parsing and naming stays outside the target.
//!
//! While a thread is interrupted nothing here takes a lock or allocates, and no panic reaches the runtime.
#![allow(unsafe_code, reason = "all of it talks to the runtime or the system through their C interfaces")]

mod com;
mod keeper;
mod names;
mod profiler;
mod sampler;
mod session;

/// A thread that panics leaves nothing half done in these locks.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

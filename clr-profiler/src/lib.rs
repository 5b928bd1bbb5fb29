//! The library that the runtime loads as its profiler. It sends stacks or counts to a recorder, so that
//! all naming and writing stays outside the target.
//!
//! While a thread is interrupted nothing here takes a lock or allocates, and no panic reaches the runtime.
#![allow(unsafe_code, reason = "all of it talks to the runtime or the system through their C interfaces")]

mod chain;
mod com;
mod keeper;
mod names;
mod pages;
mod profiler;
mod sampler;
mod session;
mod tracer;

/// A thread that panics leaves nothing half done in these locks.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Option<()> {
    let thread = std::thread::Builder::new().name("clrscope".into()).stack_size(256 << 10);
    sampler::with_signals_blocked(|| thread.spawn(work)).ok().map(drop)
}

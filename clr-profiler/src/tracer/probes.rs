//! The functions that instrumented code calls. The runtime takes them for managed code, so a collection
//! waits for them, and only a thread's first call takes a lock.
//!
//! Each reads the clock once, and gives the time since the last reading to the thread's current node.

#[cfg(target_arch = "x86")]
use std::arch::x86::{_mm_lfence, _rdtsc};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use il_rewriter::Probe;

use super::calibration;
use super::paths::{INDEX_BITS, Paths};
use crate::{lock, sampler};

const EPOCH_BITS: u32 = 64 - 2 * INDEX_BITS;

/// Tells one stretch of collection from the next, and is 0 between them.
static EPOCH: AtomicU32 = AtomicU32::new(0);
/// The id and name of each thread that has made its first call, until the session takes them.
pub static NEW_THREADS: Mutex<Vec<(u32, String)>> = Mutex::new(Vec::new());

thread_local! {
    /// This thread's root, and the epoch that it is for.
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which clippy misses for MinGW")]
    static ROOT: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

pub fn turn_on() {
    static RECORDINGS: AtomicU32 = AtomicU32::new(0);
    EPOCH.store(RECORDINGS.fetch_add(1, Relaxed) % ((1 << EPOCH_BITS) - 1) + 1, Release);
}

pub fn turn_off() {
    EPOCH.store(0, Release);
}

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every processor that runs .NET has it.
    unsafe { _rdtsc() }
}

/// The processor would otherwise do some of the program's work in a probe's shadow, and that
/// would be taken out along with the probe's own time.
#[inline(always)]
fn apart<T>(probe: impl FnOnce() -> T) -> T {
    // SAFETY: every processor that runs .NET has it.
    let fence = || unsafe { _mm_lfence() };
    fence();
    let result = probe();
    fence();
    result
}

/// A thread that moves to another processor may see the clock go back a little.
#[inline(always)]
fn switch_to(paths: &Paths, root: u32, node: u32) {
    let (thread, now) = (paths.thread(root), ticks());
    let elapsed = now.saturating_sub(thread.since().load(Relaxed));
    thread.since().store(now, Relaxed);
    add(&paths.node(thread.current().load(Relaxed)).ticks, elapsed);
    thread.current().store(node, Release);
}

#[inline(always)]
fn add(number: &AtomicU64, amount: u64) {
    number.store(number.load(Relaxed).wrapping_add(amount), Release);
}

#[inline(always)]
fn count(paths: &Paths, root: u32, node: u32, probe: u32) {
    let calls = &paths.node(node).calls;
    add(calls, 1);
    switch_to(paths, root, node);
    calibration::after_call(probe, calls.load(Relaxed));
}

#[cold]
fn add_thread(paths: &Paths, epoch: u32) -> Option<u32> {
    let (tid, name) = sampler::own_thread();
    let root = paths.add_thread(tid)?;
    lock(&NEW_THREADS).push((tid, name));
    ROOT.try_with(|own| own.set((root, epoch))).ok().map(|()| root)
}

/// A program may be about to ask for the last error, which thread-local storage resets on Windows.
#[inline(always)]
fn keeping_last_error<T>(action: impl FnOnce() -> T) -> T {
    cfg_select! {
        // SAFETY: they only read and write that number.
        windows => unsafe {
            use windows_sys::Win32::Foundation::{GetLastError, SetLastError};
            let (error, result) = (GetLastError(), action());
            SetLastError(error);
            result
        },
        _ => action(),
    }
}

/// The paths, and this thread's root if it has made a call in this recording.
pub fn own_root() -> Option<(&'static Paths, u32)> {
    let (root, epoch) = keeping_last_error(|| ROOT.try_with(Cell::get).ok())?;
    Some((Paths::get()?, root)).filter(|_| epoch != 0 && epoch == EPOCH.load(Relaxed))
}

/// Returns a frame: the epoch, the caller's node and the method's own.
#[inline(always)]
fn enter(probe: u32) -> Option<u64> {
    let (epoch, paths) = (Some(EPOCH.load(Relaxed)).filter(|&epoch| epoch != 0)?, Paths::get()?);
    let root = keeping_last_error(|| match ROOT.try_with(Cell::get).ok()? {
        (root, own_epoch) if own_epoch == epoch => Some(root),
        _ => add_thread(paths, epoch),
    })?;
    let caller = paths.thread(root).current().load(Relaxed);
    let node = paths.child(root, caller, probe)?;
    count(paths, root, node, probe);
    Some((u64::from(epoch) << INDEX_BITS | u64::from(caller)) << INDEX_BITS | u64::from(node))
}

/// The root and the node of a frame, unless it was entered before this recording.
#[inline(always)]
fn open(frame: u64) -> Option<(&'static Paths, u32, u32)> {
    let (paths, node) = (Paths::get()?, frame as u32 & ((1 << INDEX_BITS) - 1));
    (frame != 0 && (frame >> (2 * INDEX_BITS)) as u32 == EPOCH.load(Relaxed))
        .then(|| (paths, paths.node(node).root.load(Relaxed), node))
}

/// Goes back from this thread's current node, if that has this probe.
pub fn leave_if(is_wanted: impl Fn(u32) -> bool) {
    let Some((paths, root)) = own_root() else { return };
    let node = paths.node(paths.thread(root).current().load(Relaxed));
    if is_wanted(node.probe.load(Relaxed)) {
        switch_to(paths, root, node.parent.load(Relaxed));
    }
}

#[inline(always)]
fn leave(frame: u64) -> Option<()> {
    let (paths, root, _) = open(frame)?;
    switch_to(paths, root, (frame >> INDEX_BITS) as u32 & ((1 << INDEX_BITS) - 1));
    Some(())
}

#[inline(always)]
fn step(probe: u32, frame: u64) -> Option<()> {
    let (paths, root, method) = open(frame)?;
    let node = paths.child(root, method, probe)?;
    count(paths, root, node, probe);
    Some(())
}

macro_rules! probes {
    ($convention:literal) => {
        #[inline(never)]
        pub extern $convention fn on_enter(probe: u32) -> u64 {
            if EPOCH.load(Relaxed) == 0 { 0 } else { apart(|| enter(probe)).unwrap_or(0) }
        }

        #[inline(never)]
        pub extern $convention fn on_leave(frame: u64) {
            (frame != 0).then(|| apart(|| leave(frame)));
        }

        #[inline(never)]
        pub extern $convention fn on_step(probe: u32, frame: u64) {
            (frame != 0).then(|| apart(|| step(probe, frame)));
        }
    };
}

// Managed code passes its arguments as these conventions do.
cfg_select! {
    target_arch = "x86" => { probes!("fastcall"); }
    _ => { probes!("C"); }
}

pub fn address(probe: Probe) -> u64 {
    let function = match probe {
        Probe::Enter => on_enter as *const (),
        Probe::Leave => on_leave as *const (),
        Probe::Step => on_step as *const (),
    };
    function as u64
}

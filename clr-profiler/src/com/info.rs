//! What we ask of the runtime. Sampling needs only `ICorProfilerInfo3`, which .NET Framework 4.0 has.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use profiler_link::{Loaded, variables};

use super::interfaces::Info;
use super::object::{Foreign, out};
use super::{HResult, NO_INTERFACE, masks};
use crate::lock;

const DESKTOP_RUNTIME: u32 = 1;
const FRAMEWORK_VERSIONS: usize = 8;
const ENUMERATOR_NEXT: usize = 7;
const MAX_PATH_UNITS: usize = 4096;
const DYNAMIC_OR_COLLECTIBLE: u32 = 0x4 | 0x8;

pub fn is_told_to_be_framework() -> bool {
    std::env::var(variables::INTERFACES).is_ok_and(|value| value.eq_ignore_ascii_case("framework"))
}

/// A method, whatever its type arguments.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MethodKey {
    pub module: usize,
    pub token: u32,
}

impl MethodKey {
    pub fn new(module: usize, token: usize) -> Self {
        Self { module, token: token as u32 }
    }
}

/// It must not be used once a detach has been granted. An id must be one that the runtime has not freed.
pub struct Runtime {
    pub info: Foreign,
    /// How many versions of the interface it has.
    pub versions: usize,
    /// Ours, then that of each chained profiler.
    masks: Mutex<Vec<u64>>,
    has_started: AtomicBool,
}

impl Runtime {
    /// # Safety
    /// `unknown` must be the runtime's `ICorProfilerInfo`.
    pub unsafe fn new(unknown: Foreign) -> Option<Self> {
        let ids = if is_told_to_be_framework() { &Info::IDS[..FRAMEWORK_VERSIONS] } else { Info::IDS };
        // SAFETY: the caller's promise.
        let (info, versions) = unsafe { unknown.newest(ids) }?;
        Some(Self { info, versions, masks: Mutex::default(), has_started: false.into() })
            .filter(|runtime| runtime.has(Info::EnumModules))
    }

    pub fn has(&self, method: Info) -> bool {
        method.version() <= self.versions
    }

    /// # Safety
    /// The arguments must be those of the method.
    pub unsafe fn call(&self, method: Info, arguments: &[usize]) -> HResult {
        // SAFETY: the caller's promise, and the runtime has the method.
        if self.has(method) { unsafe { self.info.call(method.slot(), arguments) } } else { NO_INTERFACE }
    }

    /// Until then there is nothing to list, and no list to walk.
    pub fn mark_started(&self) {
        self.has_started.store(true, Ordering::Release);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Acquire)
    }

    pub fn is_framework(&self) -> bool {
        let mut kind = 0u32;
        // SAFETY: all results but the kind may be left out.
        unsafe { self.call(Info::GetRuntimeInformation, &[0, out(&mut kind), 0, 0, 0, 0, 0, 0, 0]) };
        kind == DESKTOP_RUNTIME || is_told_to_be_framework()
    }

    /// Replaces the events that one profiler wants. The runtime gets what any of them wants.
    pub fn set_mask(&self, owner: usize, mask: u64) -> HResult {
        let mut masks = lock(&self.masks);
        let len = masks.len().max(owner + 1);
        masks.resize(len, 0);
        let before = std::mem::replace(&mut masks[owner], mask);
        let union = masks.iter().fold(0, |union, mask| union | mask);
        let halves = [union as u32, (union >> 32) as u32].map(|half| half as usize);
        // SAFETY: they take masks.
        let result = unsafe {
            if self.has(Info::SetEventMask2) {
                self.call(Info::SetEventMask2, &halves)
            } else {
                self.call(Info::SetEventMask, &halves[..1])
            }
        };
        masks[owner] = if result >= 0 { mask } else { before };
        result
    }

    /// Sets the events that we want for a recording, besides those that we always do.
    pub fn monitor(&self, mask: u64) -> Option<()> {
        let lasting = lock(&self.masks).first().map_or(0, |own| own & masks::REJIT);
        (self.set_mask(0, mask | lasting | masks::THREADS) >= 0).then_some(())
    }

    pub fn request_detach(&self) -> bool {
        // The runtime waits at least this long anyway, and 5 s if it finds that twice our figure has passed.
        let callbacks_end_within_ms = 300;
        // SAFETY: it takes a number of milliseconds.
        unsafe { self.call(Info::RequestProfilerDetach, &[callbacks_end_within_ms]) >= 0 }
    }

    /// The items of an enumerator, each of at most two words.
    ///
    /// # Safety
    /// The method must take these arguments, and then give an enumerator.
    pub unsafe fn list(&self, method: Info, arguments: &[usize]) -> Vec<[usize; 2]> {
        let (mut items, mut enumerator, mut item, mut count) = (Vec::new(), Foreign::NULL, [0usize; 2], 0u32);
        // SAFETY: the caller's promise. It is asked for one item at a time, and then released.
        unsafe {
            if self.call(method, &[arguments, &[out(&mut enumerator)]].concat()) >= 0
                && enumerator != Foreign::NULL
            {
                while enumerator.call(ENUMERATOR_NEXT, &[1, out(&mut item), out(&mut count)]) >= 0
                    && count == 1
                {
                    items.push(item);
                }
                enumerator.release();
            }
        }
        items
    }

    /// The ids that a method with no other argument lists, once there are any.
    fn ids(&self, method: Info) -> Vec<usize> {
        // SAFETY: it is only given such methods.
        let items = if self.has_started() { unsafe { self.list(method, &[]) } } else { Vec::new() };
        items.into_iter().map(|[id, _]| id).collect()
    }

    pub fn modules(&self) -> Vec<usize> {
        self.ids(Info::EnumModules)
    }

    pub fn compiled_functions(&self) -> Vec<usize> {
        self.ids(Info::EnumJITedFunctions)
    }

    pub fn threads(&self) -> Vec<usize> {
        self.ids(Info::EnumThreads)
    }

    /// With its path, or its name if it has no file.
    pub fn module(&self, module: usize) -> Option<(Loaded, String)> {
        let (mut path, mut len, mut base, mut flags) = (vec![0u16; MAX_PATH_UNITS], 0u32, 0usize, 0u32);
        let arguments =
            [module, out(&mut base), MAX_PATH_UNITS, out(&mut len), out(&mut path[..]), 0, out(&mut flags)];
        // SAFETY: the buffer has the size that is passed.
        (unsafe { self.call(Info::GetModuleInfo2, &arguments) } >= 0).then_some(())?;
        let loaded = Loaded {
            id: module as u64,
            base: base as u64,
            is_fixed: (flags & DYNAMIC_OR_COLLECTIBLE).into(),
        };
        Some((loaded, String::from_utf16_lossy(path.get(..len.saturating_sub(1) as usize)?)))
    }

    pub fn definition(&self, function: usize) -> Option<MethodKey> {
        let mut key = MethodKey::new(0, 0);
        // SAFETY: the class may be left out.
        let result = unsafe {
            self.call(Info::GetFunctionInfo, &[function, 0, out(&mut key.module), out(&mut key.token)])
        };
        (result >= 0).then_some(key)
    }

    /// The address and size of a function's code. The JIT never splits it.
    pub fn code(&self, function: usize) -> Option<[usize; 2]> {
        let (mut range, mut count) = ([0usize; 2], 0u32);
        // SAFETY: there is room for the one range that is asked for.
        let result =
            unsafe { self.call(Info::GetCodeInfo2, &[function, 1, out(&mut count), out(&mut range)]) };
        (result >= 0 && range[0] != 0).then_some(range)
    }
}

//! Hosts other profilers, each of which sees the runtime as if it had the main slot to itself.

mod info;
mod load;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use info::GuestInfo;
use profiler_link::{Message, now};

use crate::com::info::{MethodKey, Runtime};
use crate::com::interfaces::Callback;
use crate::com::object::{Foreign, Object, out};
use crate::com::{DECLINED, HResult, OK, masks};
use crate::lock;
use crate::profiler::Profiler;

/// A set of guests is a bit for each.
const MAX_GUESTS: usize = 32;

/// Another profiler. It is never unloaded, since it may have threads of its own.
struct Guest {
    callbacks: Foreign,
    /// How many versions of those it has.
    versions: usize,
    mask: AtomicU64,
    is_active: AtomicBool,
    has_asked_for_rejit: AtomicBool,
    hears_of_inliners: AtomicBool,
}

#[derive(Default)]
pub struct Chain {
    guests: OnceLock<Vec<Guest>>,
    /// The guests that have asked for each method to be compiled again.
    requesters: Mutex<BTreeMap<MethodKey, u32>>,
    /// Why some are not running.
    faults: Mutex<Vec<String>>,
}

impl Guest {
    #[inline(always)]
    fn wants(&self, method: Callback) -> bool {
        self.mask.load(Relaxed) & masks::of(method) != 0
            || (method == Callback::Shutdown && self.is_active.load(Relaxed))
    }

    /// # Safety
    /// The arguments must be those of the method.
    #[inline(always)]
    unsafe fn call(&self, method: Callback, arguments: &[usize]) -> HResult {
        if method.version() > self.versions {
            return OK;
        }
        // SAFETY: the caller's promise, and it has the method.
        unsafe { self.callbacks.call(method.slot(), arguments) }
    }
}

impl Chain {
    fn guests(&self) -> &[Guest] {
        self.guests.get().map_or(&[], Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.guests().iter().all(|guest| !guest.is_active.load(Relaxed))
    }

    fn fault(&self, fault: String) {
        // The runtime would stay silent, and leave its owner to wonder.
        eprintln!("clrscope: {fault}");
        lock(&self.faults).push(fault);
    }

    pub fn tell_of_faults(&self, out: &mut Vec<u8>) {
        lock(&self.faults).iter().for_each(|fault| Message::Note(fault).write(now(), 0, out));
    }

    /// Loads and initialises the profilers that the environment names. One that fails leaves the rest working.
    pub fn begin(&self, profiler: &Arc<Profiler>, runtime: &Runtime) {
        let loaded = load::others(runtime.is_framework())
            .into_iter()
            .take(MAX_GUESTS)
            .filter_map(|other| other.map_err(|fault| self.fault(fault)).ok());
        let (names, guests): (Vec<_>, Vec<_>) = loaded
            .map(|(name, callbacks, versions)| {
                let (mask, has_asked_for_rejit, hears_of_inliners) = Default::default();
                (
                    name,
                    Guest {
                        callbacks,
                        versions,
                        mask,
                        is_active: true.into(),
                        has_asked_for_rejit,
                        hears_of_inliners,
                    },
                )
            })
            .unzip();
        for (index, (guest, name)) in self.guests.get_or_init(|| guests).iter().zip(names).enumerate() {
            let info = Object::create(GuestInfo { profiler: profiler.clone(), index });
            // SAFETY: it takes an `ICorProfilerInfo`.
            let result = unsafe { guest.call(Callback::Initialize, &[info.0 as usize]) };
            if result < 0 {
                self.dismiss(runtime, index);
            }
            if result < 0 && result != DECLINED {
                self.fault(format!(
                    "The other profiler {name} failed to initialise ({result:#x}), and is not running."
                ));
            }
        }
    }

    fn dismiss(&self, runtime: &Runtime, index: usize) {
        let guest = &self.guests()[index];
        guest.mask.store(0, Relaxed);
        guest.is_active.store(false, Relaxed);
        runtime.set_mask(index + 1, 0);
    }

    pub fn module_unloading(&self, module: usize) {
        lock(&self.requesters).retain(|method, _| method.module != module);
    }

    /// A guest hears of a second compilation only if it might have asked for it. Otherwise it is told of a first one.
    ///
    /// # Safety
    /// The arguments must be those of the method.
    unsafe fn pass_on_rejit(&self, profiler: &Profiler, method: Callback, arguments: &[usize]) -> Option<()> {
        let key = match (method, arguments) {
            (Callback::GetReJITParameters | Callback::ReJITError, &[module, token, ..]) => {
                MethodKey::new(module, token)
            }
            _ => profiler.runtime()?.definition(arguments[0])?,
        };
        let requesters = lock(&self.requesters).get(&key).copied().unwrap_or(0);
        let is_ours = profiler.tracer.is_tracing(key);
        for (index, guest) in self.guests().iter().enumerate().filter(|(_, guest)| guest.wants(method)) {
            let is_own = requesters >> index & 1 != 0;
            let may_be_its_inliner = guest.has_asked_for_rejit.load(Relaxed) && !is_ours && requesters == 0;
            // SAFETY: the caller's promise. A first compilation has the same arguments, but for the id of the second.
            unsafe {
                match (method, arguments) {
                    _ if is_own => guest.call(method, arguments),
                    (Callback::GetReJITParameters | Callback::ReJITError, _)
                        if may_be_its_inliner && guest.hears_of_inliners.load(Relaxed) =>
                    {
                        guest.call(method, arguments)
                    }
                    (Callback::GetReJITParameters | Callback::ReJITError, _) => OK,
                    _ if may_be_its_inliner => guest.call(method, arguments),
                    (Callback::ReJITCompilationStarted, &[function, _, may_block]) => {
                        guest.call(Callback::JITCompilationStarted, &[function, may_block])
                    }
                    (_, &[function, _, status, may_block]) => {
                        guest.call(Callback::JITCompilationFinished, &[function, status, may_block])
                    }
                    _ => OK,
                }
            };
        }
        Some(())
    }

    /// Calls each guest that asked for this callback. It fails only if all of them do.
    ///
    /// # Safety
    /// The arguments must be those of the method.
    #[inline(always)]
    pub unsafe fn pass_on(&self, profiler: &Profiler, method: Callback, arguments: &[usize]) -> HResult {
        let guests = self.guests().iter().filter(|guest| guest.wants(method));
        // SAFETY: the caller's promise.
        unsafe {
            match (method, arguments) {
                _ if self.guests().is_empty() => OK,
                // The last argument is a permission, which the runtime has only if all give it.
                (Callback::JITInlining | Callback::JITCachedFunctionSearchStarted, [.., permission]) => {
                    for guest in guests {
                        let (mut own, mut is_given) = ([0; 3], 1i32);
                        own[..arguments.len()].copy_from_slice(arguments);
                        own[arguments.len() - 1] = out(&mut is_given);
                        if guest.call(method, &own[..arguments.len()]) >= 0 && is_given == 0 {
                            (*permission as *mut i32).write(0);
                        }
                    }
                    OK
                }
                (
                    Callback::GetReJITParameters
                    | Callback::ReJITError
                    | Callback::ReJITCompilationStarted
                    | Callback::ReJITCompilationFinished,
                    _,
                ) => {
                    self.pass_on_rejit(profiler, method, arguments);
                    OK
                }
                _ => guests
                    .map(|guest| guest.call(method, arguments))
                    .reduce(|first, next| if first >= 0 { first } else { next })
                    .unwrap_or(OK),
            }
        }
    }
}

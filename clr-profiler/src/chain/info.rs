//! The runtime as one guest sees it. Most calls go straight through.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Guest;
use crate::com::info::{MethodKey, Runtime};
use crate::com::interfaces::{Callback, Info};
use crate::com::object::{Function, Receiver};
use crate::com::rejit::ASK_ABOUT_INLINERS;
use crate::com::{FAILED, Guid, HResult, OK, masks};
use crate::lock;
use crate::profiler::Profiler;

const REJIT_IS_OFF: HResult = 0x8013_137C_u32.cast_signed();
const INVALID_ARGUMENT: HResult = 0x8007_0057_u32.cast_signed();
/// The least that the runtime waits for a leaving profiler's callbacks to end.
const DETACH_AFTER: Duration = Duration::from_millis(300);

pub struct GuestInfo {
    pub profiler: Arc<Profiler>,
    pub index: usize,
}

impl GuestInfo {
    fn guest(&self) -> &Guest {
        &self.profiler.chain.guests()[self.index]
    }

    fn set_mask(&self, runtime: &Runtime, low: usize, high: usize) -> HResult {
        let mask = u64::from(low as u32) | u64::from(high as u32) << 32;
        // Its first callbacks may come before the runtime has answered.
        let before = self.guest().mask.fetch_or(mask, Relaxed);
        let result = if self.guest().is_active.load(Relaxed) {
            runtime.set_mask(self.index + 1, mask)
        } else {
            FAILED
        };
        self.guest().mask.store(if result >= 0 { mask } else { before }, Relaxed);
        result
    }

    /// Notes that these methods are the guest's from now on.
    ///
    /// # Safety
    /// Each array must be null, or have `count` items.
    unsafe fn claim(&self, count: usize, modules: usize, tokens: usize) -> HResult {
        if self.guest().mask.load(Relaxed) & masks::REJIT == 0 {
            return REJIT_IS_OFF;
        }
        if modules == 0 || tokens == 0 {
            return INVALID_ARGUMENT;
        }
        self.guest().has_asked_for_rejit.store(true, Relaxed);
        for index in 0..count as u32 as usize {
            // SAFETY: the caller's promise.
            let key = unsafe {
                MethodKey {
                    module: *(modules as *const usize).add(index),
                    token: *(tokens as *const u32).add(index),
                }
            };
            *lock(&self.profiler.chain.requesters).entry(key).or_default() |= 1 << self.index;
            self.profiler.tracer.surrender(key);
        }
        OK
    }

    /// It alone leaves, and we stay for the others.
    fn detach(&self, runtime: &Runtime, within_ms: u32) -> HResult {
        self.profiler.chain.dismiss(runtime, self.index);
        let leaving = Self { profiler: self.profiler.clone(), index: self.index };
        let finish = move || {
            std::thread::sleep(DETACH_AFTER.max(Duration::from_millis(within_ms.into())));
            // SAFETY: it takes nothing.
            unsafe { leaving.guest().call(Callback::ProfilerDetachSucceeded, &[]) };
        };
        crate::spawn(finish).map_or(FAILED, |()| OK)
    }
}

impl Receiver for GuestInfo {
    const FUNCTIONS: &[Function] = &Info::functions::<Self>();
    type Method = Info;

    fn has_interface(&self, id: &Guid) -> bool {
        self.profiler
            .runtime()
            .is_some_and(|runtime| Info::IDS[..runtime.versions].iter().any(|&known| Guid::new(known) == *id))
    }

    #[inline(always)]
    unsafe fn call(&self, method: Info, arguments: &[usize]) -> HResult {
        let Some(runtime) = self.profiler.runtime() else { return FAILED };
        // SAFETY: the caller's promise.
        unsafe {
            let after = |claim: HResult, arguments: &[usize]| {
                if claim < 0 { claim } else { runtime.call(method, arguments) }
            };
            match (method, arguments) {
                (Info::GetEventMask | Info::GetEventMask2, _) if arguments.contains(&0) => INVALID_ARGUMENT,
                (Info::GetEventMask | Info::GetEventMask2, halves) => {
                    let mask = self.guest().mask.load(Relaxed);
                    halves
                        .iter()
                        .zip([0, 32])
                        .for_each(|(&half, shift)| (half as *mut u32).write((mask >> shift) as u32));
                    OK
                }
                (Info::SetEventMask, &[low]) => self.set_mask(runtime, low, 0),
                (Info::SetEventMask2, &[low, high]) => self.set_mask(runtime, low, high),
                (Info::SetILFunctionBody, &[module, token, _]) => {
                    let key = MethodKey::new(module, token);
                    let (had_probes, result) =
                        (self.profiler.tracer.surrender(key), runtime.call(method, arguments));
                    // With no IL from us, the next compilation takes the guest's. One that is under way is thrown away.
                    had_probes.then(|| runtime.rejit(&[key]));
                    result
                }
                (Info::RequestReJIT, &[count, modules, tokens]) => {
                    after(self.claim(count, modules, tokens), arguments)
                }
                // An inliner that is compiled again unasked would lose our probes, or another guest's changes.
                (Info::RequestReJITWithInliners, &[flags, count, modules, tokens]) => {
                    self.guest().hears_of_inliners.fetch_or(flags & ASK_ABOUT_INLINERS != 0, Relaxed);
                    after(
                        self.claim(count, modules, tokens),
                        &[flags | ASK_ABOUT_INLINERS, count, modules, tokens],
                    )
                }
                (Info::RequestRevert, &[count, modules, tokens, _]) => {
                    after(self.claim(count, modules, tokens), arguments)
                }
                (Info::RequestProfilerDetach, &[within_ms]) => self.detach(runtime, within_ms as u32),
                _ => runtime.call(method, arguments),
            }
        }
    }
}

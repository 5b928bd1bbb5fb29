//! The object that the runtime calls. Chained profilers hear of everything first.

use std::sync::Arc;

use profiler_link::Role;

use super::info::{MethodKey, Runtime};
use super::interfaces::Callback;
use super::object::{Foreign, Function, Receiver};
use super::{DECLINED, Guid, HResult, OK};
use crate::profiler::{Load, Profiler};
use crate::sampler;

/// The newest version of the callbacks that .NET Framework asks for.
const FRAMEWORK_CALLBACKS: usize = 9;

pub struct Callbacks(pub Arc<Profiler>);

impl Callbacks {
    /// Our own part.
    ///
    /// # Safety
    /// The arguments must be those of the method.
    #[inline(always)]
    unsafe fn answer(&self, runtime: &Runtime, method: Callback, arguments: &[usize]) {
        let (Profiler { names, tracer, .. }, succeeded) = (&*self.0, |status: usize| status as HResult >= 0);
        match (method, arguments) {
            (Callback::Shutdown, _) => self.0.shut_down(),
            (Callback::ThreadAssignedToOSThread, &[thread, tid]) => {
                runtime.mark_started();
                sampler::thread_started(thread, tid as u32);
            }
            (Callback::ThreadDestroyed, &[thread]) => sampler::thread_ended(thread),
            (Callback::ModuleLoadFinished, &[module, status]) if succeeded(status) => {
                names.module_loaded(runtime, module);
                tracer.module_loaded(runtime, module);
            }
            (Callback::ModuleUnloadStarted, &[module]) => {
                names.module_unloading(module);
                tracer.module_unloading(module);
                self.0.chain.module_unloading(module);
            }
            (Callback::JITCompilationStarted | Callback::ReJITCompilationStarted, _) => {
                tracer.compiling(true)
            }
            (Callback::JITCompilationFinished, &[function, status, _]) if succeeded(status) => {
                names.compiled(runtime, function);
                tracer.compiling(false);
            }
            (Callback::JITCompilationFinished | Callback::ReJITCompilationFinished, _) => {
                tracer.compiling(false)
            }
            (Callback::JITInlining, &[_, callee, may_inline]) if tracer.forbids_inlining(runtime, callee) => {
                // SAFETY: it points to a `BOOL`.
                unsafe { (may_inline as *mut i32).write(0) }
            }
            (Callback::GetReJITParameters, &[module, token, control]) => {
                // SAFETY: it is an `ICorProfilerFunctionControl`, for the length of the call.
                unsafe {
                    tracer.rewrite(runtime, MethodKey::new(module, token), Foreign::from_argument(control))
                }
            }
            (Callback::ReJITError, &[module, token, _, status]) => {
                tracer.failed(MethodKey::new(module, token), status as HResult)
            }
            (Callback::ExceptionUnwindFunctionEnter, &[function]) => tracer.unwinding(runtime, function),
            (Callback::ExceptionUnwindFunctionLeave, _) => tracer.unwound(),
            _ => {}
        }
    }
}

impl Receiver for Callbacks {
    const FUNCTIONS: &[Function] = &Callback::functions::<Self>();
    type Method = Callback;

    fn has_interface(&self, id: &Guid) -> bool {
        let versions =
            if super::info::is_told_to_be_framework() { FRAMEWORK_CALLBACKS } else { Callback::IDS.len() };
        Callback::IDS[..versions].iter().any(|&known| Guid::new(known) == *id)
    }

    #[inline(always)]
    unsafe fn call(&self, method: Callback, arguments: &[usize]) -> HResult {
        // SAFETY: the caller's promise. The first argument of either way to initialise is an `ICorProfilerInfo`.
        unsafe {
            let begin = |load| {
                let runtime = Runtime::new(Foreign::from_argument(arguments[0]));
                runtime.and_then(|runtime| self.0.begin(runtime, load)).map_or(DECLINED, |()| OK)
            };
            match (method, self.0.runtime()) {
                (Callback::Initialize, _) => begin(Load::AtStart),
                (Callback::InitializeForAttach, _) => begin(Load::ByAttach),
                // The sampler leaves the one main slot to a profiler that needs it.
                (Callback::LoadAsNotificationOnly, _) => {
                    (arguments[0] as *mut i32).write((self.0.role == Role::Sampler).into());
                    OK
                }
                (_, Some(runtime)) => {
                    let result = self.0.chain.pass_on(&self.0, method, arguments);
                    self.answer(runtime, method, arguments);
                    result
                }
                (_, None) => OK,
            }
        }
    }
}

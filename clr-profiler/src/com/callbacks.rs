//! The object that the runtime calls, with its table of functions.

use std::ffi::c_void;
use std::sync::Arc;

use super::info::Runtime;
use super::interfaces::Callback;
use super::{Function, Guid, HResult, NO_INTERFACE, OK, UNKNOWN_ID, guarded};
use crate::profiler::{Load, Profiler};
use crate::sampler;

/// Leaves the runtime as if it had no profiler, and logs nothing.
const DECLINED: HResult = 0x8013_1375_u32.cast_signed();
/// The newest version of the callbacks that .NET Framework asks for.
const FRAMEWORK_CALLBACKS: usize = 9;

#[repr(C)]
struct Object {
    functions: &'static [Function; SLOTS],
    profiler: Arc<Profiler>,
}

const SLOTS: usize = 3 + Callback::ARGUMENTS.len();

/// On 32-bit Windows a function pops its own arguments, so each number of them needs its own.
const IGNORING: [Function; 13] = {
    macro_rules! ignoring {
        ([$($done:expr,)*] [$($arguments:ty,)*] $($next:tt $($rest:tt)*)?) => {
            ignoring!(@ [$($done,)* {
                extern "system" fn ignore(_: usize, $(_: $arguments),*) -> HResult { OK }
                Function(ignore as _)
            },] [$($arguments,)* usize,] $($next $($rest)*)?)
        };
        (@ [$($done:expr,)*] $arguments:tt) => { [$($done),*] };
        (@ $done:tt $arguments:tt $next:tt $($rest:tt)*) => { ignoring!($done $arguments $($rest)*) };
    }
    ignoring!([] [] 1 2 3 4 5 6 7 8 9 10 11 12)
};

static FUNCTIONS: [Function; SLOTS] = {
    let mut functions = [Function(query as _); SLOTS];
    (functions[1], functions[2]) = (Function(add_reference as _), Function(release as _));
    let mut method = 0;
    while method < Callback::ARGUMENTS.len() {
        functions[3 + method] = IGNORING[Callback::ARGUMENTS[method]];
        method += 1;
    }
    functions[Callback::LoadAsNotificationOnly.slot()] = Function(load_as_notification_only as _);
    functions[Callback::Initialize.slot()] = Function(initialize as _);
    functions[Callback::InitializeForAttach.slot()] = Function(initialize_for_attach as _);
    functions[Callback::Shutdown.slot()] = Function(shutdown as _);
    functions[Callback::ThreadAssignedToOSThread.slot()] = Function(thread_assigned as _);
    functions[Callback::ThreadDestroyed.slot()] = Function(thread_destroyed as _);
    functions[Callback::ModuleLoadFinished.slot()] = Function(module_loaded as _);
    functions[Callback::ModuleUnloadStarted.slot()] = Function(module_unloading as _);
    functions[Callback::JITCompilationFinished.slot()] = Function(compiled as _);
    functions
};

pub fn create(id: &Guid, out: &mut *const c_void) -> HResult {
    let object = Arc::new(Object { functions: &FUNCTIONS, profiler: Arc::default() });
    query(Arc::as_ptr(&object), id, out)
}

extern "system" fn query(this: *const Object, id: &Guid, out: &mut *const c_void) -> HResult {
    guarded(|| {
        let versions =
            if super::info::is_told_to_be_framework() { FRAMEWORK_CALLBACKS } else { Callback::IDS.len() };
        let is_known =
            [UNKNOWN_ID].iter().chain(&Callback::IDS[..versions]).any(|&known| Guid::new(known) == *id);
        *out = if is_known { this.cast() } else { std::ptr::null() };
        if is_known { (add_reference(this), OK).1 } else { NO_INTERFACE }
    })
}

extern "system" fn add_reference(this: *const Object) -> u32 {
    // SAFETY: it came from an `Arc`, of which the caller holds a reference.
    unsafe { Arc::increment_strong_count(this) };
    2
}

extern "system" fn release(this: *const Object) -> u32 {
    // SAFETY: likewise, and the caller gives that reference up.
    unsafe { Arc::decrement_strong_count(this) };
    1
}

fn done(action: impl FnOnce()) -> HResult {
    guarded(|| (action(), OK).1)
}

/// Leaves the one main slot to a profiler that needs it.
extern "system" fn load_as_notification_only(_: &Object, answer: &mut i32) -> HResult {
    *answer = 1;
    OK
}

fn begin(this: &Object, info: *const c_void, load: Load) -> HResult {
    // SAFETY: the runtime passes its `ICorProfilerInfo`.
    guarded(|| {
        unsafe { Runtime::new(info) }
            .and_then(|runtime| this.profiler.begin(runtime, load))
            .map_or(DECLINED, |()| OK)
    })
}

extern "system" fn initialize(this: &Object, info: *const c_void) -> HResult {
    begin(this, info, Load::AtStart)
}

extern "system" fn initialize_for_attach(
    this: &Object,
    info: *const c_void,
    _data: usize,
    _len: u32,
) -> HResult {
    begin(this, info, Load::ByAttach)
}

extern "system" fn shutdown(this: &Object) -> HResult {
    done(|| this.profiler.shut_down())
}

extern "system" fn thread_assigned(this: &Object, thread: usize, tid: u32) -> HResult {
    done(|| {
        this.profiler.names.runtime_has_started();
        sampler::thread_started(thread, tid);
    })
}

extern "system" fn thread_destroyed(_: &Object, thread: usize) -> HResult {
    done(|| sampler::thread_ended(thread))
}

extern "system" fn module_loaded(this: &Object, module: usize, status: HResult) -> HResult {
    done(|| {
        this.profiler
            .runtime()
            .filter(|_| status >= 0)
            .into_iter()
            .for_each(|runtime| this.profiler.names.module_loaded(runtime, module))
    })
}

extern "system" fn module_unloading(this: &Object, module: usize) -> HResult {
    done(|| this.profiler.names.module_unloading(module))
}

extern "system" fn compiled(this: &Object, function: usize, status: HResult, _may_block: i32) -> HResult {
    done(|| {
        this.profiler
            .runtime()
            .filter(|_| status >= 0)
            .into_iter()
            .for_each(|runtime| this.profiler.names.compiled(runtime, function))
    })
}

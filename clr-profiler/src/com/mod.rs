//! COM, as far as a profiler needs it.

mod callbacks;
pub mod info;
pub mod interfaces;
pub mod masks;
pub mod object;
pub mod rejit;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use callbacks::Callbacks;
use object::{Foreign, Function, Object};
use profiler_link::Role;

use crate::profiler::Profiler;

pub type HResult = i32;
pub const OK: HResult = 0;
/// Leaves the runtime as if it had no profiler, and logs nothing.
pub const DECLINED: HResult = 0x8013_1375_u32.cast_signed();
pub const FAILED: HResult = 0x8000_4005_u32.cast_signed();
const NO_INTERFACE: HResult = 0x8000_4002_u32.cast_signed();
const NO_CLASS: HResult = 0x8004_0111_u32.cast_signed();
const UNKNOWN_ID: u128 = 0x00000000_0000_0000_C000_000000000046;
pub const FACTORY_ID: u128 = 0x00000001_0000_0000_C000_000000000046;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Guid(u32, u16, u16, [u8; 8]);

impl Guid {
    pub const fn new(id: u128) -> Self {
        Self((id >> 96) as u32, (id >> 80) as u16, (id >> 64) as u16, (id as u64).to_be_bytes())
    }
}

/// Runs what the runtime asked for, and turns a panic into a failure.
#[inline(always)]
fn guarded(action: impl FnOnce() -> HResult) -> HResult {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or(FAILED)
}

/// Makes the profilers of one role.
#[repr(C)]
struct Factory(&'static [Function; 5], Role);

static FUNCTIONS: [Function; 5] = [
    Function(query_factory as _),
    Function(count as _),
    Function(count as _),
    Function(create as _),
    Function(lock_server as _),
];
static FACTORIES: [Factory; 2] = [Factory(&FUNCTIONS, Role::Sampler), Factory(&FUNCTIONS, Role::Tracer)];

extern "system" fn query_factory(this: &Factory, id: &Guid, out: &mut *const c_void) -> HResult {
    let is_known = [UNKNOWN_ID, FACTORY_ID].map(Guid::new).contains(id);
    *out = if is_known { std::ptr::from_ref(this).cast() } else { std::ptr::null() };
    if is_known { OK } else { NO_INTERFACE }
}

extern "system" fn count(_: usize) -> u32 {
    1
}

extern "system" fn create(this: &Factory, _outer: usize, id: &Guid, out: &mut Foreign) -> HResult {
    guarded(|| {
        let object = Object::create(Callbacks(Arc::new(Profiler::new(this.1))));
        // SAFETY: it was just made, with one reference.
        *out = unsafe { object.narrow(|object| object.query(id)) }.unwrap_or(Foreign::NULL);
        if *out == Foreign::NULL { NO_INTERFACE } else { OK }
    })
}

extern "system" fn lock_server(_: usize, _is_locked: i32) -> HResult {
    OK
}

/// The runtime's way in.
#[unsafe(no_mangle)]
extern "system" fn DllGetClassObject(class: &Guid, id: &Guid, out: &mut *const c_void) -> HResult {
    let Some(factory) = FACTORIES.iter().find(|factory| *class == Guid::new(factory.1.class())) else {
        return NO_CLASS;
    };
    guarded(|| {
        // The application's standard error is not ours to write to.
        std::panic::set_hook(Box::new(|_| {}));
        if pin_library() { query_factory(factory, id, out) } else { FAILED }
    })
}

/// Keeps our code mapped after a detach, when a thread may still be on its way out of it.
#[cfg(unix)]
fn pin_library() -> bool {
    // SAFETY: `dladdr` fills in the structure, whose name lives as long as the library.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(pin_library as *const c_void, &mut library) != 0
            && !libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
                .is_null()
    }
}

#[cfg(windows)]
fn pin_library() -> bool {
    use windows_sys::Win32::System::LibraryLoader::*;
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with that flag the name is taken for an address in the library.
    unsafe { GetModuleHandleExW(flags, pin_library as *const u16, &mut std::ptr::null_mut()) != 0 }
}

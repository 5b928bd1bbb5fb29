//! COM, as far as a profiler needs it.

mod callbacks;
pub mod info;
mod interfaces;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type HResult = i32;
pub const OK: HResult = 0;
const FAILED: HResult = 0x8000_4005_u32.cast_signed();
const NO_INTERFACE: HResult = 0x8000_4002_u32.cast_signed();
const NO_CLASS: HResult = 0x8004_0111_u32.cast_signed();
const UNKNOWN_ID: u128 = 0x00000000_0000_0000_C000_000000000046;
const FACTORY_ID: u128 = 0x00000001_0000_0000_C000_000000000046;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Guid(u32, u16, u16, [u8; 8]);

impl Guid {
    const fn new(id: u128) -> Self {
        Self((id >> 96) as u32, (id >> 80) as u16, (id >> 64) as u16, (id as u64).to_be_bytes())
    }
}

/// An entry in a table of functions.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Function(*const ());

// SAFETY: it points to code.
unsafe impl Sync for Function {}

/// Runs what the runtime asked for, and turns a panic into a failure.
fn guarded(action: impl FnOnce() -> HResult) -> HResult {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or(FAILED)
}

static FACTORY: &[Function; 5] = &[
    Function(query_factory as _),
    Function(count as _),
    Function(count as _),
    Function(create as _),
    Function(lock_server as _),
];

extern "system" fn query_factory(_: usize, id: &Guid, out: &mut *const c_void) -> HResult {
    let is_known = [UNKNOWN_ID, FACTORY_ID].map(Guid::new).contains(id);
    *out = if is_known { (&raw const FACTORY).cast() } else { std::ptr::null() };
    if is_known { OK } else { NO_INTERFACE }
}

extern "system" fn count(_: usize) -> u32 {
    1
}

extern "system" fn create(_: usize, _outer: usize, id: &Guid, out: &mut *const c_void) -> HResult {
    guarded(|| callbacks::create(id, out))
}

extern "system" fn lock_server(_: usize, _is_locked: i32) -> HResult {
    OK
}

/// The runtime's way in.
#[unsafe(no_mangle)]
extern "system" fn DllGetClassObject(class: &Guid, id: &Guid, out: &mut *const c_void) -> HResult {
    if *class != Guid::new(profiler_link::CLSID) {
        return NO_CLASS;
    }
    guarded(|| {
        // The application's standard error is not ours to write to.
        std::panic::set_hook(Box::new(|_| {}));
        if pin_library() { query_factory(0, id, out) } else { FAILED }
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

//! What we ask of the runtime. All of it is in `ICorProfilerInfo3`, which .NET Framework 4.0 has.

use std::ffi::c_void;
use std::ptr::null_mut;

use profiler_link::variables;

use super::interfaces::Info;
use super::{Guid, HResult};

pub const MONITOR_MODULES: u32 = 0x4;
pub const MONITOR_JIT: u32 = 0x20;
pub const MONITOR_THREADS: u32 = 0x200;
const DESKTOP_RUNTIME: u32 = 1;
const QUERY: usize = 0;
const RELEASE: usize = 2;
const ENUMERATOR_NEXT: usize = 7;
const MAX_PATH_UNITS: usize = 4096;

/// Calls the function in a slot of a COM object, with arguments of the given types.
macro_rules! call {
    ($object:expr, $slot:expr $(, $argument:expr => $type:ty)*) => {{
        let object: *const c_void = $object;
        let function = *(*object.cast::<*const *const ()>()).add($slot);
        std::mem::transmute::<*const (), extern "system" fn(*const c_void $(, $type)*) -> HResult>(function)(object $(, $argument)*)
    }};
}

pub fn is_told_to_be_framework() -> bool {
    std::env::var(variables::INTERFACES).is_ok_and(|value| value.eq_ignore_ascii_case("framework"))
}

/// It must not be used once a detach has been granted. An id must be one that the runtime has not freed.
pub struct Runtime(*const c_void);

// SAFETY: the runtime's profiling interface may be called from any thread.
unsafe impl Send for Runtime {}
// SAFETY: likewise.
unsafe impl Sync for Runtime {}

impl Runtime {
    /// # Safety
    /// `unknown` must be the runtime's `ICorProfilerInfo`.
    pub unsafe fn new(unknown: *const c_void) -> Option<Self> {
        let mut info = std::ptr::null();
        // SAFETY: the caller's promise.
        (unsafe { call!(unknown, QUERY, &Guid::new(Info::IDS[2]) => &Guid, &mut info => &mut *const c_void) }
            >= 0)
            .then_some(Self(info))
    }

    pub fn is_framework(&self) -> bool {
        let mut kind = 0;
        // SAFETY: all results but the kind may be left out.
        unsafe {
            call!(self.0, Info::GetRuntimeInformation.slot(), 0 => usize, &mut kind => &mut u32,
                0 => usize, 0 => usize, 0 => usize, 0 => usize, 0 => u32, 0 => usize, 0 => usize)
        };
        kind == DESKTOP_RUNTIME || is_told_to_be_framework()
    }

    pub fn monitor(&self, mask: u32) -> Option<()> {
        // SAFETY: it takes a mask.
        (unsafe { call!(self.0, Info::SetEventMask.slot(), mask => u32) } >= 0).then_some(())
    }

    pub fn request_detach(&self) -> bool {
        let callbacks_end_within_ms = 1;
        // SAFETY: it takes a number of milliseconds.
        unsafe { call!(self.0, Info::RequestProfilerDetach.slot(), callbacks_end_within_ms => u32) >= 0 }
    }

    /// The first word of each item of an enumerator, whose items are at most two words.
    fn list(&self, method: Info) -> Vec<usize> {
        let (mut items, mut enumerator, mut item, mut count) = (Vec::new(), std::ptr::null(), [0usize; 2], 0);
        // SAFETY: the method gives an enumerator, which is asked for one item at a time and then released.
        unsafe {
            if call!(self.0, method.slot(), &mut enumerator => &mut *const c_void) >= 0 {
                while call!(enumerator, ENUMERATOR_NEXT, 1 => u32, &mut item => &mut [usize; 2], &mut count => &mut u32)
                    >= 0
                    && count == 1
                {
                    items.push(item[0]);
                }
                call!(enumerator, RELEASE);
            }
        }
        items
    }

    pub fn modules(&self) -> Vec<usize> {
        self.list(Info::EnumModules)
    }

    pub fn compiled_functions(&self) -> Vec<usize> {
        self.list(Info::EnumJITedFunctions)
    }

    pub fn module_path(&self, module: usize) -> Option<String> {
        let (mut path, mut len) = (vec![0u16; MAX_PATH_UNITS], 0);
        // SAFETY: the buffer has the size that is passed.
        let result = unsafe {
            call!(self.0, Info::GetModuleInfo.slot(), module => usize, 0 => usize,
                MAX_PATH_UNITS as u32 => u32, &mut len => &mut u32, path.as_mut_ptr() => *mut u16, 0 => usize)
        };
        Some(String::from_utf16_lossy(path.get(..len.checked_sub(1)? as usize)?)).filter(|_| result >= 0)
    }

    /// A function's module and token.
    pub fn definition(&self, function: usize) -> Option<(usize, u32)> {
        let (mut module, mut token) = (0, 0);
        // SAFETY: the class may be left out.
        let result = unsafe {
            call!(self.0, Info::GetFunctionInfo.slot(), function => usize, null_mut() => *mut usize, &mut module => &mut usize, &mut token => &mut u32)
        };
        (result >= 0).then_some((module, token))
    }

    /// The address and size of a function's code. The JIT never splits it.
    pub fn code(&self, function: usize) -> Option<[usize; 2]> {
        let (mut range, mut count) = ([0; 2], 0);
        // SAFETY: there is room for the one range that is asked for.
        let result = unsafe {
            call!(self.0, Info::GetCodeInfo2.slot(), function => usize, 1 => u32, &mut count => &mut u32, &mut range => &mut [usize; 2])
        };
        (result >= 0 && range[0] != 0).then_some(range)
    }
}

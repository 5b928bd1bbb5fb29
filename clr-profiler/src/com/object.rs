//! COM objects of ours, and calls to those of others.
//!
//! No argument of any profiling method is larger than a pointer, so each is passed on as one. The upper half
//! of a smaller one means nothing.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Guid, HResult, NO_INTERFACE, OK, UNKNOWN_ID, guarded};

const QUERY: usize = 0;
const RELEASE: usize = 2;

/// An entry in a table of functions.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Function(pub *const ());

// SAFETY: it points to code.
unsafe impl Sync for Function {}

/// What answers the calls to an object of ours.
pub trait Receiver: Sized + 'static {
    /// From the `functions` of its interface.
    const FUNCTIONS: &'static [Function];
    type Method: From<usize>;

    fn has_interface(&self, id: &Guid) -> bool;

    /// # Safety
    /// The arguments must be those of the method.
    unsafe fn call(&self, method: Self::Method, arguments: &[usize]) -> HResult;
}

#[repr(C)]
pub struct Object<R> {
    functions: *const Function,
    receiver: R,
}

impl<R: Receiver> Object<R> {
    /// Makes one, with one reference.
    pub fn create(receiver: R) -> Foreign {
        Foreign(Arc::into_raw(Arc::new(Self { functions: R::FUNCTIONS.as_ptr(), receiver })).cast())
    }

    pub extern "system" fn query(this: *const Self, id: &Guid, out: &mut *const c_void) -> HResult {
        guarded(|| {
            // SAFETY: the caller holds a reference.
            let is_known = *id == Guid::new(UNKNOWN_ID) || unsafe { &*this }.receiver.has_interface(id);
            *out = if is_known { this.cast() } else { std::ptr::null() };
            is_known.then(|| Self::add_reference(this)).map_or(NO_INTERFACE, |_| OK)
        })
    }

    pub extern "system" fn add_reference(this: *const Self) -> u32 {
        // SAFETY: it came from an `Arc`, of which the caller holds a reference.
        unsafe { Arc::increment_strong_count(this) };
        2
    }

    pub extern "system" fn release(this: *const Self) -> u32 {
        // SAFETY: likewise, and the caller gives that reference up.
        unsafe { Arc::decrement_strong_count(this) };
        1
    }

    #[inline(always)]
    fn dispatch(&self, method: usize, arguments: &[usize]) -> HResult {
        // SAFETY: the table has this method's own number of arguments.
        guarded(|| unsafe { self.receiver.call(method.into(), arguments) })
    }
}

/// An interface of any object. It holds no reference by itself.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Foreign(pub *const c_void);

// SAFETY: the runtime's objects and every profiler's may be called from any thread.
unsafe impl Send for Foreign {}
// SAFETY: likewise.
unsafe impl Sync for Foreign {}

/// On 32-bit Windows a function pops its own arguments, so each number of them needs its own code.
macro_rules! arities {
    ($($count:literal $name:ident($($argument:ident)*))*) => {
        impl<R: Receiver> Object<R> {
            $(extern "system" fn $name<const METHOD: usize>(&self, $($argument: usize),*) -> HResult {
                self.dispatch(METHOD, &[$($argument),*])
            })*

            /// The function for a method with this many arguments.
            pub const fn entry<const METHOD: usize>(arguments: usize) -> Function {
                match arguments {
                    $($count => Function(Self::$name::<METHOD> as _),)*
                    _ => panic!("no method has more"),
                }
            }
        }

        impl Foreign {
            /// # Safety
            /// The object must be alive, and have a function in this slot that takes these arguments.
            #[inline]
            pub unsafe fn call(self, slot: usize, arguments: &[usize]) -> HResult {
                // SAFETY: the caller's promise.
                unsafe {
                    let function = *(*self.0.cast::<*const *const ()>()).add(slot);
                    match *arguments {
                        $([$($argument),*] => {
                            std::mem::transmute::<*const (), extern "system" fn(Self, $($argument: usize),*) -> HResult>(function)(self, $($argument),*)
                        })*
                        _ => super::FAILED,
                    }
                }
            }
        }
    };
}

arities! {
    0 with_0() 1 with_1(a) 2 with_2(a b) 3 with_3(a b c) 4 with_4(a b c d) 5 with_5(a b c d e) 6 with_6(a b c d e f)
    7 with_7(a b c d e f g) 8 with_8(a b c d e f g h) 9 with_9(a b c d e f g h i) 10 with_10(a b c d e f g h i j)
    11 with_11(a b c d e f g h i j k) 12 with_12(a b c d e f g h i j k l)
}

/// The argument for a result.
pub fn out<T: ?Sized>(place: &mut T) -> usize {
    std::ptr::from_mut(place).cast::<u8>().expose_provenance()
}

/// The argument for something that is only read.
pub fn at<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

impl Foreign {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn from_argument(argument: usize) -> Self {
        Self(argument as _)
    }

    /// Another interface of the object, with a new reference.
    ///
    /// # Safety
    /// It must be alive.
    pub unsafe fn query(self, id: &Guid) -> Option<Self> {
        let mut found = Self::NULL;
        // SAFETY: the caller's promise, and every object has this function.
        Some(unsafe { self.call(QUERY, &[at(id), out(&mut found)]) })
            .filter(|&result| result >= 0)
            .map(|_| found)
    }

    /// The newest of some versions that it has, and how many versions that is.
    ///
    /// # Safety
    /// It must be alive.
    pub unsafe fn newest(self, ids: &[u128]) -> Option<(Self, usize)> {
        // SAFETY: the caller's promise.
        (1..=ids.len())
            .rev()
            .find_map(|count| Some((unsafe { self.query(&Guid::new(ids[count - 1])) }?, count)))
    }

    /// Gives up this interface for the one that `ask` gets of it.
    ///
    /// # Safety
    /// The caller must hold a reference.
    pub unsafe fn narrow<T>(self, ask: impl FnOnce(Self) -> T) -> T {
        let found = ask(self);
        // SAFETY: the caller's promise.
        unsafe { self.release() };
        found
    }

    /// # Safety
    /// The caller must hold a reference, and gives it up.
    pub unsafe fn release(self) {
        // SAFETY: the caller's promise.
        unsafe { self.call(RELEASE, &[]) };
    }
}

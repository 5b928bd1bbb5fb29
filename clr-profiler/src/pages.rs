//! Large buffers, straight from the system. Freeing one through `malloc` would change how that serves the application.

use std::io;
use std::ptr::{NonNull, null_mut};

/// Zeroed memory, whose pages cost nothing until they are written.
pub struct Pages<T>(NonNull<[T]>);

// SAFETY: it owns its items, as a `Box` does.
unsafe impl<T: Send> Send for Pages<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for Pages<T> {}

impl<T> Pages<T> {
    /// # Safety
    /// All zeroes must be a `T`, which is never dropped.
    pub unsafe fn zeroed(len: usize) -> io::Result<Self> {
        let bytes = len * size_of::<T>();
        // SAFETY: it asks for new memory, anywhere.
        let start = unsafe {
            cfg_select! {
                unix => Some(libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0))
                    .filter(|&start| start != libc::MAP_FAILED),
                _ => {
                    use windows_sys::Win32::System::Memory::*;
                    Some(VirtualAlloc(null_mut(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE))
                }
            }
        };
        let start =
            start.and_then(|start| NonNull::new(start.cast())).ok_or_else(io::Error::last_os_error)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    /// Zeroes the first items again. On Linux that also frees their pages.
    ///
    /// # Safety
    /// A `T` must be made of atomic integers.
    pub unsafe fn zero(&self, len: usize) {
        // SAFETY: the caller's promise, and they are ours.
        unsafe {
            cfg_select! {
                unix => _ = libc::madvise(self.0.as_ptr().cast(), size_of_val(&self[..len]), libc::MADV_DONTNEED),
                _ => self.0.cast::<T>().write_bytes(0, len.min(self.len())),
            }
        }
    }
}

impl<T> std::ops::Deref for Pages<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it lives as long as we do.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: it is ours, and nothing borrows it.
        unsafe {
            cfg_select! {
                unix => libc::munmap(self.0.as_ptr().cast(), size_of_val(&**self)),
                _ => {
                    use windows_sys::Win32::System::Memory::*;
                    VirtualFree(self.0.as_ptr().cast(), 0, MEM_RELEASE)
                }
            }
        };
    }
}

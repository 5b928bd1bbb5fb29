//! Random access to untrusted bytes: a file, a process's memory, or a buffer.
//!
//! Files are read, never mapped, so that one which shrinks under us is an error and not a signal.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

/// The most that one read may ask for.
const MAX_READ_BYTES: usize = 256 << 20;
const PAGE_BYTES: usize = 4096;
/// A prime, so that pages at aligned addresses do not share a slot.
const CACHED_PAGES: usize = 31;

/// Bytes that can be read at any offset.
pub trait ReadAt {
    /// Fills as much of `buffer` as exists, and returns how much that was.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize;
}

impl ReadAt for File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let read = cfg_select! {
            unix => std::os::unix::fs::FileExt::read_at,
            _ => std::os::windows::fs::FileExt::seek_read,
        };
        read(self, buffer, offset).unwrap_or(0)
    }
}

impl ReadAt for Vec<u8> {
    #[inline]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let rest = self.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        len
    }
}

/// A shared view of some bytes from an offset on. Every read returns `None` past their end.
#[derive(Clone)]
pub struct Source {
    bytes: Rc<dyn ReadAt>,
    start: u64,
}

impl<T: ReadAt + 'static> From<T> for Source {
    fn from(bytes: T) -> Self {
        Self::shared(Rc::new(bytes))
    }
}

impl Source {
    /// Of bytes that others read too.
    pub fn shared(bytes: Rc<dyn ReadAt>) -> Self {
        Self { bytes, start: 0 }
    }

    /// The same bytes, with recent pages kept. For bytes that do not change.
    pub(crate) fn cached(self) -> Self {
        PageCache::new(self, CACHED_PAGES).into()
    }

    /// The bytes from an offset on.
    pub fn skip(&self, offset: u64) -> Self {
        Self { bytes: self.bytes.clone(), start: self.start.wrapping_add(offset) }
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.bytes.read_at(self.start.wrapping_add(offset), buffer)
    }

    pub(crate) fn array<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut array = [0; N];
        (self.read(offset, &mut array) == N).then_some(array)
    }

    pub(crate) fn u8(&self, offset: u64) -> Option<u8> {
        self.array(offset).map(u8::from_le_bytes)
    }

    pub(crate) fn u16(&self, offset: u64) -> Option<u16> {
        self.array(offset).map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&self, offset: u64) -> Option<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&self, offset: u64) -> Option<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }

    /// The pointer at `base + field`, unless it is null.
    pub(crate) fn pointer(&self, base: u64, field: u64) -> Option<u64> {
        self.u64(base.checked_add(field)?).filter(|&pointer| pointer != 0 && pointer < 1 << 57)
    }

    pub(crate) fn up_to(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len.min(MAX_READ_BYTES)];
        let read = self.read(offset, &mut bytes);
        bytes.truncate(read);
        bytes
    }

    pub(crate) fn exactly(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        let len = usize::try_from(len).ok().filter(|&len| len <= MAX_READ_BYTES)?;
        Some(self.up_to(offset, len)).filter(|bytes| bytes.len() == len)
    }

    /// UTF-8 that ends with a NUL.
    pub(crate) fn text(&self, offset: u64) -> Option<String> {
        [128, 4096].into_iter().find_map(|limit| {
            let bytes = self.up_to(offset, limit);
            Some(String::from_utf8_lossy(&bytes[..memchr::memchr(0, &bytes)?]).into_owned())
        })
    }
}

/// Keeps recently read pages.
pub(crate) struct PageCache {
    source: Source,
    /// Each page's number and bytes, in the slot that its number picks.
    pages: RefCell<Vec<(Option<u64>, Vec<u8>)>>,
}

impl PageCache {
    pub fn new(source: Source, pages: usize) -> Self {
        Self { source, pages: vec![(None, Vec::new()); pages].into() }
    }

    pub fn clear(&self) {
        self.pages.borrow_mut().iter_mut().for_each(|(number, _)| *number = None);
    }

    /// Clears it, and gives its memory back.
    pub fn release(&self) {
        self.pages.borrow_mut().fill((None, Vec::new()));
    }
}

impl ReadAt for PageCache {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let (number, within) = (offset / PAGE_BYTES as u64, offset % PAGE_BYTES as u64);
        if within as usize + buffer.len() > PAGE_BYTES {
            return self.source.read(offset, buffer);
        }
        let mut pages = self.pages.borrow_mut();
        let slot = number as usize % pages.len();
        let (cached, page) = &mut pages[slot];
        if cached.replace(number) != Some(number) {
            page.resize(PAGE_BYTES, 0);
            let len = self.source.read(offset - within, page);
            page.truncate(len);
        }
        page.read_at(within, buffer)
    }
}

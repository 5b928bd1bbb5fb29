//! Parsed files, shared by every process that maps them.

use std::cell::RefCell;
use std::path::Path;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

use crate::assembly::Assembly;
use crate::native::Library;
use crate::native::dll::Dll;
use crate::target::OpenFile;

/// A file's identity, and an offset in it.
type Key = ([u64; 4], u64);

/// Holds a parsed file only while some process does.
struct Shared<T>(RefCell<FxHashMap<Key, Weak<T>>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Shared<T> {
    fn get(&self, file: &OpenFile, offset: u64, parse: impl FnOnce() -> Option<T>) -> Option<Rc<T>> {
        let mut parsed = self.0.borrow_mut();
        if let Some(known) = parsed.get(&(file.identity, offset)).and_then(Weak::upgrade) {
            return Some(known);
        }
        let new = Rc::new(parse()?);
        if parsed.len() == parsed.capacity() {
            parsed.retain(|_, weak| weak.strong_count() > 0);
        }
        parsed.insert((file.identity, offset), Rc::downgrade(&new));
        Some(new)
    }
}

/// The libraries and assemblies of all processes in a recording.
#[derive(Default)]
pub struct Images {
    libraries: Shared<Library>,
    dlls: Shared<Dll>,
    assemblies: Shared<Assembly>,
}

impl Images {
    pub(crate) fn library(&self, file: &OpenFile, path: &Path) -> Option<Rc<Library>> {
        self.libraries.get(file, 0, || Library::parse(file.bytes.clone(), path))
    }

    pub(crate) fn dll(&self, file: &OpenFile, path: &Path) -> Option<Rc<Dll>> {
        self.dlls.get(file, 0, || Dll::parse(file.bytes.clone(), path))
    }

    /// `offset` is 0 unless the file is a single-file application.
    pub(crate) fn assembly(&self, file: &OpenFile, offset: u64, path: &Path) -> Option<Rc<Assembly>> {
        self.assemblies.get(file, offset, || Assembly::from_file(file.bytes.skip(offset), path))
    }
}

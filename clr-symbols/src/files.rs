//! The files that one process maps, each opened and parsed when a sample first needs it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::assembly::Assembly;
use crate::images::Images;
use crate::native::Library;
use crate::native::dll::Dll;
use crate::target::{MappedFile, OpenFile, Target};

#[derive(Clone)]
pub enum Image {
    Library(Rc<Library>),
    Dll(Rc<Dll>),
    /// With its offset in the file.
    Assembly(Rc<Assembly>, u64),
}

/// The program of a single-file application.
struct Host {
    file: Arc<MappedFile>,
    opened: OpenFile,
    library: Rc<Library>,
}

#[derive(Default)]
pub struct MappedFiles {
    parsed: RefCell<FxHashMap<Arc<MappedFile>, Option<Image>>>,
    program: OnceCell<Host>,
    bundled: RefCell<FxHashMap<u64, Option<Rc<Assembly>>>>,
}

impl MappedFiles {
    /// The library or assembly that a whole file is.
    pub fn image(&self, file: &Arc<MappedFile>, target: &dyn Target, images: &Images) -> Option<Image> {
        let parse = || {
            let opened = target.open_mapped(file)?;
            if let Some(dll) = file.is_image.then(|| images.dll(&opened, &file.path)).flatten() {
                return Some(Image::Dll(dll));
            }
            let Some(library) = images.library(&opened, &file.path) else {
                return Some(Image::Assembly(images.assembly(&opened, 0, &file.path)?, 0));
            };
            if library.elf.is_program() {
                self.program.get_or_init(|| Host { file: file.clone(), opened, library: library.clone() });
            }
            Some(Image::Library(library))
        };
        self.parsed.borrow_mut().entry(file.clone()).or_insert_with(parse).clone()
    }

    pub fn library(
        &self,
        file: &Arc<MappedFile>,
        target: &dyn Target,
        images: &Images,
    ) -> Option<Rc<Library>> {
        let Image::Library(library) = self.image(file, target, images)? else { return None };
        Some(library)
    }

    /// The library or assembly whose code is at an offset in a file.
    pub fn image_at(
        &self,
        file: &Arc<MappedFile>,
        offset: u64,
        target: &dyn Target,
        images: &Images,
    ) -> Option<Image> {
        match self.image(file, target, images)? {
            Image::Library(library) if library.elf.code_address(offset).is_none() => {
                let start = library
                    .bundled_assemblies()
                    .iter()
                    .find(|entry| entry.in_file.contains(&offset))?
                    .in_file
                    .start;
                Some(Image::Assembly(self.bundled_assembly(start, images)?, start))
            }
            image => Some(image),
        }
    }

    pub fn bundled_assembly_named(&self, name: &str, images: &Images) -> Option<Rc<Assembly>> {
        let mut entries = self.program.get()?.library.bundled_assemblies().iter();
        let entry =
            entries.find(|entry| entry.name == name || entry.name.strip_suffix(".dll") == Some(name))?;
        self.bundled_assembly(entry.in_file.start, images)
    }

    fn bundled_assembly(&self, start: u64, images: &Images) -> Option<Rc<Assembly>> {
        let host = self.program.get()?;
        self.bundled
            .borrow_mut()
            .entry(start)
            .or_insert_with(|| images.assembly(&host.opened, start, &host.file.path))
            .clone()
    }
}

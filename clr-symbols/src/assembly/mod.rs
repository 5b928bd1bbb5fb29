//! A .NET assembly: the names, lines and precompiled code of its methods.
//!
//! Everything is read on demand, a page at a time, from a file or from the target's memory. The
//! libraries for these formats want whole files in memory, which would dwarf the rest of the recorder.

pub(crate) mod bundle;
mod loaded;
mod metadata;
mod method_names;
mod native_format;
mod pdb;
pub(crate) mod pe;
mod ready_to_run;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clrscope_snapshot::{FunctionKind, Module, Tier};
pub use loaded::{LoadedAssembly, Traceable};
use metadata::{Metadata, Table};
pub use pdb::{Pdb, Statement};
use pe::PeImage;
use ready_to_run::ReadyToRun;
use rustc_hash::FxHashMap;

use crate::place::{CodeAddress, Name, Place, Symbol};
use crate::source::Source;
use crate::target::Target;
use crate::unwind::{Rule, instructions, windows};

const CODE_VIEW: u32 = 2;
const EMBEDDED_PDB: u32 = 17;

pub struct Assembly {
    /// A module made by `Reflection.Emit` has none.
    image: Option<PeImage>,
    /// A composite ReadyToRun image has none.
    metadata: Option<Metadata>,
    module: Rc<Module>,
    /// Where its PDB would be, in the target's file system, or only its name if the assembly has no file.
    pdb_path: Option<PathBuf>,
    pdb: OnceCell<Option<Pdb>>,
    is_debug_build: OnceCell<bool>,
    ready_to_run: OnceCell<Option<ReadyToRun>>,
    names: RefCell<FxHashMap<u32, Option<Rc<Name>>>>,
}

impl Assembly {
    /// `path` is where the assembly, or the bundle that holds it, is in the target's file system.
    pub fn from_file(source: Source, path: &Path) -> Option<Self> {
        Self::from_image(PeImage::parse(source.cached(), false)?, Some(path))
    }

    /// In memory, an image may be laid out as its file is, or by section.
    pub fn from_memory(source: Source) -> Option<Self> {
        let source = source.cached();
        let parse = |is_loaded| Self::from_image(PeImage::parse(source.clone(), is_loaded)?, None);
        [true, false].into_iter().filter_map(parse).find(|assembly| assembly.metadata.is_some())
    }

    pub fn from_metadata(source: Source) -> Option<Self> {
        Self::new(None, Metadata::parse(source), None)
    }

    fn from_image(image: PeImage, path: Option<&Path>) -> Option<Self> {
        let metadata = image.metadata().and_then(Metadata::parse);
        Self::new(Some(image), metadata, path)
    }

    fn new(image: Option<PeImage>, metadata: Option<Metadata>, path: Option<&Path>) -> Option<Self> {
        let own_name = metadata.as_ref().and_then(|metadata| metadata.text(Table::MODULE, 1, 1));
        let name = own_name.or_else(|| Some(path?.file_name()?.to_string_lossy().into_owned()))?;
        // A precompiled image lists its native symbols first.
        let (pdb_name, build_id) = image
            .iter()
            .flat_map(|image| image.debug_entries(CODE_VIEW))
            .filter_map(|(data, stamp, _)| {
                Some((data.text(24)?, [&data.array::<16>(4)?[..], &stamp.to_le_bytes()].concat()))
            })
            .find(|(name, _)| !name.ends_with(".ni.pdb"))
            .unwrap_or_default();
        let pdb_name = pdb_name.rsplit(['/', '\\']).next().filter(|name| !name.is_empty());
        Some(Self {
            image,
            metadata,
            module: Rc::new(Module { name, build_id }),
            pdb_path: pdb_name.map(|name| path.map_or(name.into(), |path| path.with_file_name(name))),
            pdb: OnceCell::new(),
            is_debug_build: OnceCell::new(),
            ready_to_run: OnceCell::new(),
            names: RefCell::default(),
        })
    }

    /// Whether this is the build whose PDB has that GUID. Both are zero if there is no PDB.
    pub fn has_pdb_guid(&self, guid: &[u8; 16]) -> bool {
        self.module.build_id.first_chunk().unwrap_or(&[0; 16]) == guid
    }

    pub fn is_same_build(&self, other: &Self) -> bool {
        self.module == other.module && self.method_count() == other.method_count()
    }

    fn method_count(&self) -> u32 {
        self.metadata.as_ref().map_or(0, |metadata| metadata.rows(Table::METHOD_DEF))
    }

    pub fn is_debug_build(&self) -> bool {
        *self.is_debug_build.get_or_init(|| self.metadata.as_ref().is_some_and(Metadata::is_debug_build))
    }

    pub fn has_row(&self, row: u32) -> bool {
        row <= self.method_count()
    }

    pub fn has_method(&self, row: u32, compiled_name: &str) -> bool {
        self.metadata
            .as_ref()
            .and_then(|metadata| metadata.compiled_name(row))
            .is_some_and(|own| own == compiled_name || compiled_name.is_empty())
    }

    pub fn symbol(&self, row: u32, il_offset: Option<u32>, target: &dyn Target) -> Option<Symbol> {
        let name =
            self.names.borrow_mut().entry(row).or_insert_with(|| self.name(row).map(Rc::new)).clone()?;
        let source = il_offset.and_then(|il_offset| self.pdb(target)?.line(row, il_offset));
        Some(Symbol { name, il_offset, source })
    }

    fn name(&self, method_row: u32) -> Option<Name> {
        let (name, parameters) = self.metadata.as_ref()?.source_name(method_row)?;
        Some(Name {
            name,
            parameters,
            kind: FunctionKind::Managed,
            module: Some(self.module.clone()),
            method_row,
        })
    }

    fn pdb(&self, target: &dyn Target) -> Option<&Pdb> {
        let id = &self.module.build_id;
        let embedded = || {
            self.image
                .as_ref()?
                .debug_entries(EMBEDDED_PDB)
                .find_map(|(data, _, size)| Pdb::embedded(&data, size, id))
        };
        let beside =
            || Pdb::parse(target.open(self.pdb_path.as_ref().filter(|path| path.is_absolute())?)?.bytes, id);
        self.pdb.get_or_init(|| embedded().or_else(beside)).as_ref()
    }

    fn ready_to_run(&self) -> Option<&ReadyToRun> {
        self.ready_to_run
            .get_or_init(|| ReadyToRun::parse(self.image.as_ref()?, self.method_count()))
            .as_ref()
    }

    /// The precompiled code at an offset in the bytes that the assembly was parsed from.
    pub fn locate(&self, at: CodeAddress, target: &dyn Target) -> Option<Place> {
        self.locate_rva(self.image.as_ref()?.rva_of(at.instruction())?, at, target)
    }

    /// The same, given the RVA of the instruction at `at`.
    pub fn locate_rva(&self, rva: u32, at: CodeAddress, target: &dyn Target) -> Option<Place> {
        let image = self.image.as_ref()?;
        let address = u64::from(rva) + u64::from(at.is_return);
        let code = image.at(rva)?.skip(u64::from(rva).wrapping_neg());
        let plausible = !at.is_return || instructions::follows_call(&code, address) != Some(false);
        let ready_to_run = self.ready_to_run()?;
        let Some(found) = ready_to_run.code_at(rva) else {
            let rule = if at.is_return { Rule::Unknown } else { instructions::thunk(&code, address) };
            return Some(Place { plausible, ..Place::new(Name::stub(), 0, rule) });
        };
        let offset = rva.wrapping_sub(found.method_start);
        let il_offset = ready_to_run.il_map(&found).and_then(|map| map.il_offset(offset));
        let symbol =
            found.method_row.and_then(|row| self.symbol(row, il_offset, target)).unwrap_or_else(|| {
                let reason = format!("precompiled method in {}", self.module.name);
                Name { module: Some(self.module.clone()), ..Name::unknown(&reason) }.into()
            });
        let record = image.at(found.function.unwind_record);
        let rule =
            record.and_then(|record| windows::rule(&record, &code, found.range(), address, at.is_return));
        Some(Place {
            tier: Tier::ReadyToRun,
            in_handler: found.function.begin != found.method_start,
            plausible,
            ..Place::new(symbol, u64::from(offset) + u64::from(at.is_return), rule.unwrap_or(Rule::Unknown))
        })
    }
}

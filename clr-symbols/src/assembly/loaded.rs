//! An assembly that a process has loaded, as tracing sees it: which methods have IL, and their statements.

use std::cell::OnceCell;
use std::path::Path;

use clrscope_snapshot::Module;

use super::metadata::{Metadata, Table};
use super::pdb::Statement;
use super::{Assembly, EMBEDDED_PDB};
use crate::names::state_machine_source;
use crate::place::Name;
use crate::source::Source;
use crate::target::Target;

const CORE_LIBRARIES: [&str; 2] = ["System.Private.CoreLib.dll", "CommonLanguageRuntimeLibrary"];
/// The runtime calls these to cast, to reach statics or to throw, so compiling one again may need itself.
const RUNTIME_HELPERS: [&str; 6] = [
    "System.Runtime.CompilerServices.CastHelpers.",
    "System.Runtime.CompilerServices.InitHelpers.",
    "System.Runtime.CompilerServices.StaticsHelpers.",
    "System.Runtime.EH.",
    "System.Runtime.StackFrameIterator.",
    "System.StubHelpers.",
];
const METHOD_ADDRESS: usize = 0;
const METHOD_IMPLEMENTATION: usize = 1;
const CODE_TYPE: u32 = 0x3;
const RUNTIME_ASYNC: u32 = 0x2000;

/// What a method with IL is to a tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traceable {
    /// Each entry is a call.
    Method,
    /// It is the body of an async method or an iterator, whose call was counted as that was made.
    Resumption,
    /// It must be left alone, for this reason.
    Not(&'static str),
}

/// An assembly, read from the memory of a process that has it loaded.
pub struct LoadedAssembly {
    assembly: Assembly,
    /// The row of the constructor of `[Intrinsic]`, which only the core library has.
    intrinsic: OnceCell<Option<u32>>,
}

impl LoadedAssembly {
    /// `image` starts at its first byte, as loaded or as in its file. `path` says where to look for its PDB.
    pub fn open(image: Source, path: &Path) -> Option<Self> {
        let mut assembly = Assembly::from_memory(image)?;
        let name = assembly.pdb_path.as_ref().and_then(|own| own.file_name());
        assembly.pdb_path = name.map(|name| path.with_file_name(name));
        Some(Self { assembly, intrinsic: OnceCell::new() })
    }

    /// Copies its metadata, so that reading all of it is quick, and outlives the process. Returns its size.
    pub fn copy_metadata(&mut self) -> Option<usize> {
        let bytes = self.assembly.image.as_ref()?.metadata_bytes()?;
        let len = bytes.len();
        self.assembly.metadata = Some(Metadata::parse(bytes.into())?);
        Some(len)
    }

    /// Its name and build.
    pub fn module(&self) -> &Module {
        &self.assembly.module
    }

    /// The name of the method in a row of its MethodDef table.
    pub fn name(&self, row: u32) -> Option<Name> {
        self.assembly.name(row)
    }

    /// The bytes from a method's header on, for at most `len`.
    pub fn body(&self, row: u32, len: usize) -> Option<Vec<u8>> {
        let address = self.assembly.metadata.as_ref()?.cell(Table::METHOD_DEF, row, METHOD_ADDRESS)?;
        Some(self.assembly.image.as_ref()?.at(address)?.up_to(0, len))
    }

    /// A method's signature.
    pub fn signature(&self, row: u32) -> Option<Vec<u8>> {
        self.assembly.metadata.as_ref()?.blob(Table::METHOD_DEF, row, 4)
    }

    fn is_intrinsic(&self, metadata: &Metadata, row: u32, owner: u32) -> bool {
        let find = || {
            let mut types = 1..=metadata.rows(Table::TYPE_DEF);
            let attribute = types.find(|&row| {
                metadata.text(Table::TYPE_DEF, row, 1).as_deref() == Some("IntrinsicAttribute")
            })?;
            metadata.cell(Table::TYPE_DEF, attribute, 5)
        };
        let Some(constructor) = *self.intrinsic.get_or_init(find) else { return false };
        let mut attributes = [row << 5, owner << 5 | 3]
            .into_iter()
            .flat_map(|parent| metadata.rows_with(Table::CUSTOM_ATTRIBUTE, 0, parent));
        attributes.any(|attribute| {
            metadata.cell(Table::CUSTOM_ATTRIBUTE, attribute, 1) == Some(constructor << 3 | 2)
        })
    }

    /// `None` if it has no IL, or is only the compiler's plumbing, whose time is then its caller's.
    pub fn traceable(&self, row: u32) -> Option<Traceable> {
        let metadata = self.assembly.metadata.as_ref()?;
        let (implementation, owner) =
            (metadata.cell(Table::METHOD_DEF, row, METHOD_IMPLEMENTATION)?, metadata.owner(row)?);
        let (name, type_name) = (metadata.compiled_name(row)?, metadata.text(Table::TYPE_DEF, owner, 1)?);
        let is_core = CORE_LIBRARIES.contains(&self.module().name.as_str());
        let is_helper = || {
            self.name(row)
                .is_some_and(|own| RUNTIME_HELPERS.iter().any(|helper| own.name.starts_with(helper)))
        };
        match state_machine_source(&type_name) {
            _ if !self.has_il(row) => None,
            Some(_) => {
                (name == "MoveNext" || name.starts_with("<>m__Finally")).then_some(Traceable::Resumption)
            }
            None if name == "<Main>" || (type_name.starts_with("<>c") && name.starts_with('.')) => None,
            None if implementation & RUNTIME_ASYNC != 0 => {
                Some(Traceable::Not("the runtime itself makes it async"))
            }
            None if is_core && self.is_intrinsic(metadata, row, owner) => {
                Some(Traceable::Not("the JIT may replace it with code of its own"))
            }
            None if is_core && is_helper() => Some(Traceable::Not("the runtime itself depends on it")),
            None => Some(Traceable::Method),
        }
    }

    fn has_il(&self, row: u32) -> bool {
        let cell = |column| self.assembly.metadata.as_ref()?.cell(Table::METHOD_DEF, row, column);
        cell(METHOD_ADDRESS).is_some_and(|address| address != 0)
            && cell(METHOD_IMPLEMENTATION).is_some_and(|flags| flags & CODE_TYPE == 0)
    }

    /// The rows of the methods that have IL.
    pub fn methods(&self) -> impl Iterator<Item = u32> {
        (1..=self.assembly.method_count()).filter(|&row| self.has_il(row))
    }

    /// In order of their offsets. Empty without a PDB.
    pub fn statements(&self, row: u32, target: &dyn Target) -> Vec<Statement> {
        self.assembly.pdb(target).and_then(|pdb| pdb.statements(row)).unwrap_or_default()
    }

    /// Why it has no statements, with the file that was looked for.
    pub fn pdb_fault(&self, target: &dyn Target) -> Option<String> {
        let is_embedded =
            self.assembly.image.iter().any(|image| image.debug_entries(EMBEDDED_PDB).next().is_some());
        Some(match &self.assembly.pdb_path {
            _ if self.assembly.pdb(target).is_some() => return None,
            _ if is_embedded => "its embedded PDB cannot be read".to_owned(),
            None => "it was built with no PDB. Set DebugType to portable".to_owned(),
            Some(path) if target.open(path).is_none() => {
                format!("{} is missing. Copy it there from the same build", path.display())
            }
            Some(path) => {
                format!("{} is from another build, or is not a portable PDB. Replace it", path.display())
            }
        })
    }
}

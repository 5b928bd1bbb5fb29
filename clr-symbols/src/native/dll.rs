//! A native library or program of Windows: the names that it exports, and its unwind records.

use std::cell::OnceCell;
use std::path::Path;
use std::rc::Rc;

use clrscope_snapshot::{FunctionKind, Module};

use crate::assembly::pe::PeImage;
use crate::place::{CodeAddress, Name, Place};
use crate::source::Source;
use crate::unwind::windows::{self, RuntimeFunction};
use crate::unwind::{Rule, Step, instructions};

const MAX_EXPORTS: u32 = 1 << 16;
const MAX_RESOURCE_BYTES: usize = 1 << 20;
/// A function with no unwind record has no known end. The stubs of system calls are no longer than this.
const MAX_LEAF_BYTES: u32 = 32;
const FIXED_VERSION_SIGNATURE: [u8; 4] = 0xFEEF_04BD_u32.to_le_bytes();

pub struct Dll {
    image: PeImage,
    module: Rc<Module>,
    functions: OnceCell<Vec<RuntimeFunction>>,
    /// The RVA of each export and that of its name, by the first.
    exports: OnceCell<Vec<(u32, u32)>>,
}

impl Dll {
    /// Returns `None` for a ReadyToRun assembly, which knows its own code better.
    pub fn parse(source: Source, path: &Path) -> Option<Self> {
        let image =
            PeImage::parse(source.cached(), false).filter(|image| image.ready_to_run_header().is_none())?;
        let module = Rc::new(Module {
            name: path.file_name()?.to_string_lossy().to_lowercase(),
            build_id: Vec::new(),
        });
        Some(Self { image, module, functions: OnceCell::new(), exports: OnceCell::new() })
    }

    pub fn name(&self) -> &str {
        &self.module.name
    }

    fn exports(&self) -> &[(u32, u32)] {
        let read = || {
            let table = self.image.at(self.image.exports.rva)?;
            let [addresses, names, ordinals] = [28, 32, 36].map(|field| self.image.at(table.u32(field)?));
            let (addresses, names, ordinals) = (addresses?, names?, ordinals?);
            let export = |index: u64| {
                Some((addresses.u32(4 * u64::from(ordinals.u16(2 * index)?))?, names.u32(4 * index)?))
            };
            let mut exports = Vec::from_iter((0..table.u32(24)?.min(MAX_EXPORTS).into()).map_while(export));
            // Of several names for one function, the first in the alphabet stays: NtClose, not ZwClose.
            exports.sort_by_key(|&(rva, _)| rva);
            Some(exports)
        };
        self.exports.get_or_init(|| read().unwrap_or_default())
    }

    fn text(&self, rva: u32) -> Option<String> {
        self.image.at(rva)?.text(0)
    }

    /// The RVA of an export.
    pub fn export(&self, name: &str) -> Option<u64> {
        self.exports()
            .iter()
            .find(|&&(_, own)| self.text(own).as_deref() == Some(name))
            .map(|&(rva, _)| rva.into())
    }

    /// The first three numbers of its file version.
    pub fn version(&self) -> Option<[u32; 3]> {
        let resources = self.image.at(self.image.resources.rva)?;
        let bytes = resources.up_to(0, MAX_RESOURCE_BYTES.min(self.image.resources.size as usize));
        let fixed = resources.skip(memchr::memmem::find(&bytes, &FIXED_VERSION_SIGNATURE)? as u64);
        Some([fixed.u16(10)?, fixed.u16(8)?, fixed.u16(14)?].map(u32::from))
    }

    fn function_at(&self, rva: u32) -> Option<RuntimeFunction> {
        let functions = self
            .functions
            .get_or_init(|| self.image.runtime_functions(self.image.exceptions).unwrap_or_default());
        Some(functions[functions.partition_point(|function| function.begin <= rva).checked_sub(1)?])
            .filter(|function| rva < function.end)
    }

    /// Takes an RVA. `is_runtime` says that the library holds the runtime.
    pub fn locate(&self, at: CodeAddress, is_runtime: bool) -> Option<Place> {
        let rva = u32::try_from(at.instruction()).ok()?;
        let (code, function) =
            (self.image.at(rva)?.skip(u64::from(rva).wrapping_neg()), self.function_at(rva));
        let records = Vec::from_iter(
            function.into_iter().flat_map(|function| windows::chain(function, |rva| self.image.at(rva))),
        );
        // An export lends its name only to its own function, and not to those that follow it.
        let exports = self.exports();
        let start = match records.last() {
            Some((outermost, _)) => Some(outermost.begin),
            None => exports[..exports.partition_point(|export| export.0 <= rva)]
                .last()
                .map(|export| export.0)
                .filter(|start| rva - start < MAX_LEAF_BYTES),
        };
        let export = start.and_then(|start| {
            exports.get(exports.partition_point(|export| export.0 < start)).filter(|export| export.0 == start)
        });
        let role = if is_runtime {
            ": runtime"
        } else if self.name() == "clrjit.dll" {
            ": JIT"
        } else {
            ""
        };
        let (name, offset) = match export.and_then(|&(start, name)| Some((self.text(name)?, start))) {
            Some((name, start)) => {
                (Name::new(name, FunctionKind::Native), at.value.saturating_sub(start.into()))
            }
            None => (Name::new(format!("[{}{role}]", self.name()), FunctionKind::Unnamed), rva.into()),
        };
        let rule = match function {
            _ if matches!(&*name.name, "RtlUserThreadStart" | "LdrInitializeThunk") => Some(Rule::Root),
            Some(function) => windows::chained_rule(
                &records,
                &code,
                function.begin.into()..function.end.into(),
                at.value,
                at.is_return,
            ),
            // Only a function that leaves the stack alone may go without a record.
            None => Some(Rule::Call(Step::AT_ENTRY)),
        };
        Some(Place {
            plausible: !at.is_return
                || rule == Some(Rule::Root)
                || instructions::follows_call(&code, at.value) != Some(false),
            ..Place::new(
                Name { module: Some(self.module.clone()), ..name },
                offset,
                rule.unwrap_or(Rule::Unknown),
            )
        })
    }
}

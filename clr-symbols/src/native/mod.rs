//! A native library or program: the names and frame shapes of its functions.

pub(crate) mod dll;
pub(crate) mod elf;
mod kernel;
pub(crate) mod symbols;

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clrscope_snapshot::{FunctionKind, Module};
use elf::Elf;
pub use kernel::KernelSymbols;
use symbols::Symbols;

use crate::assembly::bundle::{self, BundledAssembly};
use crate::place::{CodeAddress, Name, Place};
use crate::source::Source;
use crate::target::Target;
use crate::unwind::Rule;
use crate::unwind::dwarf::CallFrames;
use crate::unwind::instructions::{self, Trace};

/// The assembly code at an entry point is this short, and often has no unwind data.
const ENTRY_CODE_BYTES: u64 = 64;

pub struct Library {
    pub elf: Elf,
    path: PathBuf,
    module: Rc<Module>,
    frames: OnceCell<CallFrames>,
    symbols: OnceCell<Option<Symbols>>,
    bundle: OnceCell<Vec<BundledAssembly>>,
}

/// Where a separate debug file is kept under a folder of debug files.
fn build_id_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest)))
}

impl Library {
    pub fn parse(source: Source, path: &Path) -> Option<Self> {
        let elf = Elf::parse(source)?;
        let name = path.file_name()?.to_string_lossy().trim_matches(['[', ']']).to_owned();
        Some(Self {
            module: Rc::new(Module { name, build_id: elf.build_id().unwrap_or_default() }),
            path: path.to_owned(),
            frames: OnceCell::new(),
            symbols: OnceCell::new(),
            bundle: OnceCell::new(),
            elf,
        })
    }

    /// The assemblies appended to it, if it is a single-file application.
    pub fn bundled_assemblies(&self) -> &[BundledAssembly] {
        self.bundle.get_or_init(|| bundle::assemblies(&self.elf.source, &self.elf.data()).unwrap_or_default())
    }

    fn frames(&self) -> &CallFrames {
        let read = || self.elf.section(".eh_frame").map(|(bytes, address)| CallFrames::new(bytes, address));
        self.frames.get_or_init(|| read().unwrap_or_default())
    }

    /// A debug file with this library's build id, in the places where packages and `dotnet-symbol` put them.
    fn debug_file(&self, target: &dyn Target) -> Option<Elf> {
        let (id, name) = (&self.module.build_id, &self.module.name);
        let installed = Path::new("/usr/lib/debug").join(build_id_path(id)?);
        let beside = [format!("{name}.dbg"), format!("{name}.debug"), format!(".debug/{name}.debug")];
        let in_target = beside.iter().map(|name| self.path.with_file_name(name)).chain([installed.clone()]);
        let on_host = std::iter::once_with(|| std::fs::File::open(&installed).ok().map(Source::from));
        let mut candidates = in_target.map(|path| Some(target.open(&path)?.bytes)).chain(on_host).flatten();
        candidates.find_map(|source| Elf::parse(source).filter(|elf| elf.build_id().as_ref() == Some(id)))
    }

    fn symbols(&self, target: &dyn Target) -> Option<&Symbols> {
        let read = || Symbols::read(self.debug_file(target).as_ref().unwrap_or(&self.elf));
        self.symbols.get_or_init(read).as_ref()
    }

    /// The code at an offset in the file. `role_of` says what part of the runtime a function is, by its address.
    pub fn locate(
        &self,
        at: CodeAddress,
        target: &dyn Target,
        role_of: impl FnOnce(u64) -> Option<Role>,
    ) -> Option<Place> {
        let instruction = self.elf.code_address(at.instruction())?;
        let address = instruction.wrapping_add(at.is_return.into());
        let code = self.elf.source.skip(at.value.wrapping_sub(address));
        let function = self.frames().function_at(instruction);
        // A symbol without a size would otherwise lend its name to all that follows it.
        let symbol = self.symbols(target).and_then(|symbols| symbols.find(instruction));
        let symbol = symbol.filter(|symbol| {
            symbol.size.is_some() || function.as_ref().is_none_or(|function| function.contains(&symbol.start))
        });
        let rule = if instructions::is_signal_return(&code, address) {
            Rule::Signal
        } else {
            self.frames().rule(instruction).unwrap_or_else(|| {
                let extent = symbol
                    .as_ref()
                    .and_then(|symbol| Some(symbol.start..symbol.start.checked_add(symbol.size?)?));
                let name = symbol.as_ref().map(|symbol| symbol.name.as_str());
                self.rule_without_unwind_data(
                    &code,
                    CodeAddress { value: address, ..at },
                    name,
                    extent.or(function.clone()),
                )
            })
        };
        let (name, offset) = match symbol {
            _ if rule == Rule::Signal => (Name::new("[signal]", FunctionKind::Stub), 0),
            Some(symbol) => {
                (Name::new(symbol.name, FunctionKind::Native), address.wrapping_sub(symbol.start))
            }
            None => {
                (self.unnamed(role_of(function.map_or(instruction, |function| function.start))), instruction)
            }
        };
        Some(Place {
            plausible: !at.is_return
                || rule == Rule::Signal
                || instructions::follows_call(&code, address) != Some(false),
            ..Place::new(Name { module: Some(self.module.clone()), ..name }, offset, rule)
        })
    }

    /// Takes a return address, as an offset in the file.
    pub fn never_returns(&self, at: CodeAddress) -> Option<bool> {
        let address = self.elf.code_address(at.value)?;
        let (code, function) =
            (self.elf.source.skip(at.value.wrapping_sub(address)), self.frames().function_at(address));
        Some(matches!(instructions::trace(&code, address, true, function.as_ref()), Trace::NeverReturns))
    }

    fn rule_without_unwind_data(
        &self,
        code: &Source,
        at: CodeAddress,
        name: Option<&str>,
        function: Option<Range<u64>>,
    ) -> Rule {
        let starts_process = self.elf.is_program() || self.module.name.starts_with("ld-");
        if starts_process && at.value.wrapping_sub(self.elf.entry_point()) < ENTRY_CODE_BYTES {
            return Rule::Root;
        }
        // musl has no unwind data to mark its roots. They are its only internal functions that
        // call out and never return.
        let is_musl_internal =
            self.module.name.contains("musl") || self.path.to_string_lossy().contains("-musl/");
        let is_root = name
            .map_or(is_musl_internal, |name| matches!(name, "libc_start_main_stage2" | "start" | "__clone"));
        if at.is_return
            && is_root
            && matches!(instructions::trace(code, at.value, true, function.as_ref()), Trace::NeverReturns)
        {
            return Rule::Root;
        }
        instructions::rule(code, at.value, at.is_return, function.as_ref())
    }

    fn unnamed(&self, role: Option<Role>) -> Name {
        let name = &self.module.name;
        let (label, kind) = match (role, name.as_str()) {
            (Some(Role::Method(method)), _) => return Name::new(method, FunctionKind::Native),
            (Some(Role::Gc), _) | (_, "libclrgc.so" | "libclrgcexp.so") => (": GC", FunctionKind::UnnamedGc),
            (Some(Role::Runtime), _) => (": runtime", FunctionKind::Unnamed),
            (None, "libclrjit.so") => (": JIT", FunctionKind::Unnamed),
            (None, _) => ("", FunctionKind::Unnamed),
        };
        Name::new(format!("[{name}{label}]"), kind)
    }
}

/// What a function of the runtime's stripped library is for.
#[derive(Clone, Copy)]
pub enum Role {
    Gc,
    Runtime,
    Method(&'static str),
}

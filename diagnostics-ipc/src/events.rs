//! The runtime's own events that say where code is. Their layouts are not in the stream; they
//! come from `src/coreclr/vm/ClrEtwAll.man` in dotnet/runtime.

use crate::nettrace::Event;
use crate::wire::Cursor;

/// The provider of live runtime events.
pub const RUNTIME_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const RUNDOWN_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";

/// The level at which method events carry names.
pub const VERBOSE: u32 = 5;
/// Module loads and unloads.
pub const LOADER_KEYWORD: u64 = 0x8;
/// Method loads and unloads.
pub const JIT_KEYWORD: u64 = 0x10;
/// Without it a rundown lists nothing.
pub const END_RUNDOWN_KEYWORD: u64 = 0x100;

/// A body of generated code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Method {
    /// The address of its `MethodDesc`.
    pub id: u64,
    /// The [`Module::id`] that defines it.
    pub module: u64,
    /// The address of its code.
    pub start: u64,
    /// The size of its code.
    pub size: u32,
    /// Its metadata token, or 0 for a dynamic method.
    pub token: u32,
    /// The runtime's `MethodFlags`.
    pub flags: u32,
    /// Such as ``Orders.Cache`1+Entry[System.Int32]``.
    pub type_name: String,
    /// Without its type. Empty if only the token is known.
    pub name: String,
    /// In IL assembler's syntax.
    pub signature: String,
}

impl Method {
    /// Whether it was made at run time, so that its memory may be freed and used again.
    pub fn is_dynamic(&self) -> bool {
        self.flags & 0x1 != 0
    }

    /// False for precompiled code.
    pub fn is_jitted(&self) -> bool {
        self.flags & 0x8 != 0
    }

    /// Whether it is glue code of the runtime rather than a method.
    pub fn is_stub(&self) -> bool {
        self.flags & 0x10 != 0
    }

    /// The runtime's `JitOptimizationTier`.
    pub fn optimization_tier(&self) -> u32 {
        (self.flags >> 7) & 7
    }
}

/// A loaded assembly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The address of the runtime's `Module`.
    pub id: u64,
    /// Its file, or only a name if it has none.
    pub path: String,
    /// The GUID of its PDB, which tells one build of it from another. Zero if it has none, and `None` if not known.
    pub pdb_guid: Option<[u8; 16]>,
}

/// An event that says where code is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CodeEvent {
    /// Code was generated or, in a rundown, exists.
    MethodLoad(Method),
    /// The code at this address was freed.
    MethodUnload(u64),
    /// A module was loaded or, in a rundown, exists.
    ModuleLoad(Module),
    /// The module with this id was unloaded.
    ModuleUnload(u64),
    /// A rundown has listed everything.
    RundownComplete,
}

impl CodeEvent {
    /// Returns `None` for any other event, and for one that is too short.
    pub fn parse(event: &Event) -> Option<Self> {
        let mut fields = Cursor(event.payload);
        Some(match (event.kind.provider.as_str(), event.kind.id) {
            (RUNTIME_PROVIDER, 143) | (RUNDOWN_PROVIDER, 144) => Self::MethodLoad(method(fields)?),
            (RUNTIME_PROVIDER, 142 | 144) => Self::MethodUnload(fields.take(16).and(fields.u64())?),
            (RUNTIME_PROVIDER, 152) | (RUNDOWN_PROVIDER, 154) => Self::ModuleLoad(module(fields)?),
            (RUNTIME_PROVIDER, 153) => Self::ModuleUnload(fields.u64()?),
            (RUNDOWN_PROVIDER, 146) => Self::RundownComplete,
            _ => return None,
        })
    }
}

fn method(mut fields: Cursor) -> Option<Method> {
    Some(Method {
        id: fields.u64()?,
        module: fields.u64()?,
        start: fields.u64()?,
        size: fields.u32()?,
        token: fields.u32()?,
        flags: fields.u32()?,
        type_name: fields.terminated_text()?,
        name: fields.terminated_text()?,
        signature: fields.terminated_text()?,
    })
}

fn module(mut fields: Cursor) -> Option<Module> {
    let (id, _assembly_and_flags) = (fields.u64()?, fields.take(16)?);
    let (path, _native_path, _instance) =
        (fields.terminated_text()?, fields.terminated_text()?, fields.u16()?);
    Some(Module { id, path, pdb_guid: Some(fields.guid()?) })
}

//! Where the fields that we read are in CoreCLR's own structures, on x86-64.
//!
//! .NET 9 and later describe some in a contract descriptor (`docs/design/datacontracts/` in
//! dotnet/runtime). The rest are fixed for each major version, and tested against each.

use serde_json::Value as Json;

use super::RuntimeVersion;
use crate::il_map::BoundsFormat;
use crate::source::Source;

const DESCRIPTOR_MAGIC: [u8; 8] = *b"DNCCDAC\0";
const MAX_DESCRIPTOR_BYTES: u32 = 1 << 20;

/// How the runtime indexes its code.
#[derive(Clone, Copy)]
pub enum CodeIndex {
    /// A linked list of ranges, whose head is at this address.
    List(u64),
    /// A five-level table at this address.
    Tree(u64),
    /// Only events can say where code is.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct DebugInfoLayout {
    pub format: BoundsFormat,
    pub patchpoint_len: u64,
    pub patchpoint_local_count: u64,
    /// .NET 10 leaves them uninitialised.
    pub has_inline_call_offsets: bool,
}

/// Where a method's list of compiled versions is.
#[derive(Clone, Copy)]
pub enum Versions {
    /// In a hash table at an offset in the `AppDomain`, which this address points to.
    InDomain(Option<u64>, u64),
    /// Its `MethodDesc` points to it.
    InMethod,
    Unknown,
}

#[derive(Clone)]
pub struct Layout {
    pub code_index: CodeIndex,
    pub section_flags: u64,
    pub section_heap: u64,
    pub heap_map_base: u64,
    pub heap_nibble_map: u64,
    pub header_method: u64,
    pub header_function_count: u64,
    pub header_functions: u64,
    pub method_row_bits: u32,
    pub chunk_len: u64,
    pub chunk_row_range: u64,
    pub method_table_module: u64,
    pub dynamic_method_name: u64,
    /// The pointers to follow from a `Module` to its image.
    pub module_image: Vec<u64>,
    /// Where a module made by `Reflection.Emit` keeps a copy of its metadata.
    pub module_dynamic_metadata: Option<u64>,
    /// Whether that copy follows its size, as from .NET 9, or is behind a pointer.
    pub dynamic_metadata_is_inline: bool,
    pub versions: Versions,
    /// The address of the pointer to the garbage collector.
    pub gc_heap: Option<u64>,
    pub debug_info: Option<DebugInfoLayout>,
}

impl RuntimeVersion {
    /// Whether names can be read from this runtime's memory. A later one may turn out to allow it too.
    pub fn has_known_layout(self, is_windows: bool) -> bool {
        (if is_windows { 10 } else { 6 }..=10).contains(&self.major)
    }
}

impl Layout {
    /// `dac_table` and `descriptor` are the addresses of the runtime's exports, which is loaded at `bias`.
    /// With no table, as on Windows, only what the descriptor gives and the headers of code are known.
    pub fn read(
        memory: &Source,
        major: Option<u32>,
        bias: u64,
        dac_table: Option<u64>,
        descriptor: Option<u64>,
    ) -> Option<Self> {
        let global = |slot: u64| match major {
            Some(6) => {
                memory.u32(dac_table? + slot * 4).filter(|&rva| rva != 0).map(|rva| bias + u64::from(rva))
            }
            _ => memory.pointer(dac_table?, slot * 8),
        };
        let index =
            |kind: fn(u64) -> CodeIndex| dac_table.map_or(Some(CodeIndex::Unknown), |_| global(0).map(kind));
        let nibbles = DebugInfoLayout {
            format: BoundsFormat::Nibbles,
            patchpoint_len: 32,
            patchpoint_local_count: 8,
            has_inline_call_offsets: true,
        };
        let net8 = Self {
            code_index: index(CodeIndex::Tree)?,
            section_flags: 16,
            section_heap: 40,
            heap_map_base: 32,
            heap_nibble_map: 40,
            header_method: 24,
            header_function_count: 32,
            header_functions: 36,
            method_row_bits: 12,
            chunk_len: 24,
            chunk_row_range: 18,
            method_table_module: 24,
            dynamic_method_name: 24,
            module_image: vec![272, 8, 120, 8],
            module_dynamic_metadata: Some(1688),
            dynamic_metadata_is_inline: false,
            versions: Versions::InDomain(global(21), 2520),
            gc_heap: global(37),
            debug_info: Some(nibbles),
        };
        let net7 = Self {
            code_index: index(CodeIndex::List)?,
            section_flags: 40,
            section_heap: 48,
            method_row_bits: 13,
            module_image: vec![264, 8, 112, 8],
            versions: Versions::InDomain(global(35), 2136),
            gc_heap: global(51),
            ..net8.clone()
        };
        let described = |base| Descriptor::read(memory, descriptor?)?.apply(base, major == Some(9));
        match major {
            Some(..6) | None if dac_table.is_none() && descriptor.is_none() => {
                Some(Self { debug_info: None, ..net8 })
            }
            Some(..6) => None,
            Some(6) => {
                let debug_info =
                    Some(DebugInfoLayout { patchpoint_len: 20, patchpoint_local_count: 0, ..nibbles });
                Some(Self {
                    method_row_bits: 14,
                    module_image: vec![16, 8, 112, 8],
                    module_dynamic_metadata: Some(1736),
                    versions: Versions::InDomain(global(36), 2288),
                    debug_info,
                    ..net7
                })
            }
            Some(7) => Some(net7),
            Some(8) => Some(net8),
            Some(9) => described(Self { versions: Versions::InMethod, gc_heap: global(41), ..net8 }),
            Some(10) => {
                let debug_info = Some(DebugInfoLayout {
                    format: BoundsFormat::Packed,
                    patchpoint_len: 40,
                    patchpoint_local_count: 16,
                    has_inline_call_offsets: false,
                });
                described(Self { versions: Versions::InMethod, gc_heap: global(40), debug_info, ..net8 })
            }
            _ => described(Self { versions: Versions::Unknown, gc_heap: None, debug_info: None, ..net8 }),
        }
    }
}

struct Descriptor<'a> {
    json: Json,
    memory: &'a Source,
    pointers: u64,
}

impl<'a> Descriptor<'a> {
    fn read(memory: &'a Source, address: u64) -> Option<Self> {
        (memory.array(address)? == DESCRIPTOR_MAGIC).then_some(())?;
        let len = memory.u32(address + 12).filter(|&len| len <= MAX_DESCRIPTOR_BYTES)?;
        let json = memory.exactly(memory.pointer(address, 16)?, len.into())?;
        let json = serde_json::from_slice(json.strip_suffix(&[0]).unwrap_or(&json)).ok()?;
        Some(Self { json, memory, pointers: memory.pointer(address, 32)? })
    }

    /// An offset, alone or first in a list.
    fn field(&self, structure: &str, field: &str) -> Option<u64> {
        let value = &self.json["types"][structure][field];
        value.as_u64().or_else(|| value[0].as_u64()).filter(|&offset| offset < 1 << 16)
    }

    /// `describes_only_types` is for .NET 9, whose descriptor leaves code out.
    fn apply(&self, mut layout: Layout, describes_only_types: bool) -> Option<Layout> {
        let version = |contract: &str| self.json["contracts"][contract].as_u64();
        let row_bits = self.json["globals"]["MethodDescTokenRemainderBitCount"][0].as_str()?;
        let method_fields =
            ["Flags3AndTokenRemainder", "ChunkIndex", "Flags"].map(|field| self.field("MethodDesc", field));
        (version("RuntimeTypeSystem")? == 1 && method_fields == [Some(0), Some(2), Some(6)]).then_some(())?;
        layout.method_row_bits = u32::from_str_radix(row_bits.strip_prefix("0x")?, 16)
            .ok()
            .filter(|bits| (8..16).contains(bits))?;
        layout.chunk_len = self.field("MethodDescChunk", "!")?;
        layout.chunk_row_range = self.field("MethodDescChunk", "FlagsAndTokenRange")?;
        layout.method_table_module = self.field("MethodTable", "Module")?;
        layout.dynamic_method_name = self.field("DynamicMethodDesc", "MethodName")?;
        layout.module_image = vec![self.field("Module", "Base")?];
        layout.module_dynamic_metadata = self.field("Module", "DynamicMetadata");
        layout.dynamic_metadata_is_inline = true;
        if describes_only_types {
            return Some(layout);
        }
        (version("ExecutionManager")? <= 2).then_some(())?;
        let slot = self.json["globals"]["ExecutionManagerCodeRangeMapAddress"][0][0].as_u64()?;
        let tree = self.memory.pointer(self.pointers, slot.checked_mul(8)?)?;
        layout.code_index = CodeIndex::Tree(tree + self.field("RangeSectionMap", "TopLevelData")?);
        layout.section_flags = self.field("RangeSection", "Flags")?;
        layout.section_heap = self.field("RangeSection", "HeapList")?;
        layout.heap_map_base = self.field("CodeHeapListNode", "MapBase")?;
        layout.heap_nibble_map = self.field("CodeHeapListNode", "HeaderMap")?;
        layout.header_method = self.field("RealCodeHeader", "MethodDesc")?;
        layout.header_function_count = self.field("RealCodeHeader", "NumUnwindInfos")?;
        layout.header_functions = self.field("RealCodeHeader", "UnwindInfos")?;
        Some(layout)
    }
}

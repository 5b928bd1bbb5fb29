//! Reads CoreCLR's own structures from the target's memory. The target is not stopped and takes no
//! lock, so this costs it nothing, and any read may fail.

mod code_index;
mod identify;
mod layout;
mod waits;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use clrscope_snapshot::Tier;
pub use code_index::Found;
pub use identify::{Runtime, RuntimeVersion};
use layout::{CodeIndex, Layout, Versions};

use crate::il_map::{IlMap, InlineMap};
use crate::native::dll::Dll;
use crate::native::elf::Elf;
use crate::source::Source;
use crate::unwind::windows::RuntimeFunction;

const DESCRIPTOR: &str = "DotNetRuntimeContractDescriptor";
const MAX_FUNCTIONS_IN_METHOD: u32 = 1 << 14;
const MAX_INLINE_MAP_BYTES: u32 = 4 << 20;
/// In place of a header, a block of stubs has a small number that says what kind they are.
const MAX_STUB_KIND: u64 = 0xff;
const DYNAMIC_CLASSIFICATION: u8 = 7;
const MAX_DYNAMIC_METADATA_BYTES: u32 = 16 << 20;
/// Flags in the first byte of a method's debug info.
const HAS_PATCHPOINT: u8 = 1;
const HAS_INLINE_MAP: u8 = 2;

/// What a `MethodDesc` stands for.
#[derive(Clone, PartialEq, Eq)]
pub enum MethodRef {
    Defined { module: u64, row: u32 },
    Dynamic(String),
}

/// The record that the runtime keeps of one compiled body.
pub struct CodeHeader {
    pub method_desc: u64,
    debug_info: u64,
    /// The body and then each handler, with the address of its unwind record.
    pub functions: Vec<(Range<u64>, u64)>,
}

impl CodeHeader {
    pub fn end(&self) -> u64 {
        self.functions.last().map_or(0, |(range, _)| range.end)
    }
}

pub struct CoreClr {
    memory: Source,
    major: Option<u32>,
    /// What to add to an address in the runtime's file to get the address in the process.
    bias: u64,
    dac_table: Option<u64>,
    descriptor: Option<u64>,
    layout: OnceCell<Layout>,
    heaps: RefCell<code_index::Heaps>,
    gc_entry_points: OnceCell<Vec<u64>>,
    waits: OnceCell<rustc_hash::FxHashMap<u64, &'static str>>,
}

impl CoreClr {
    pub fn of_elf(memory: Source, elf: &Elf, version: Option<RuntimeVersion>, bias: u64) -> Option<Self> {
        let exports = elf.exports(["g_dacTable", DESCRIPTOR]);
        let [dac_table, descriptor] =
            exports.map(|export| export?.checked_add(bias).filter(|&address| address < 1 << 57));
        Self::new(memory, version, bias, Some(dac_table?), descriptor)
    }

    /// The slots of its table differ on Windows, so that is left alone.
    pub fn of_dll(memory: Source, dll: &Dll, version: Option<RuntimeVersion>, base: u64) -> Option<Self> {
        Self::new(memory, version, base, None, dll.export(DESCRIPTOR).map(|rva| base + rva))
    }

    fn new(
        memory: Source,
        version: Option<RuntimeVersion>,
        bias: u64,
        dac_table: Option<u64>,
        descriptor: Option<u64>,
    ) -> Option<Self> {
        let (layout, heaps, gc_entry_points, waits) = Default::default();
        Some(Self {
            memory,
            major: version.map(|version| version.major),
            bias,
            dac_table,
            descriptor,
            layout,
            heaps,
            gc_entry_points,
            waits,
        })
    }

    /// A failure is not remembered, since a runtime that is starting has yet to fill in its table.
    fn layout(&self) -> Option<&Layout> {
        if self.layout.get().is_none() {
            let layout = Layout::read(&self.memory, self.major, self.bias, self.dac_table, self.descriptor)?;
            return Some(self.layout.get_or_init(|| layout));
        }
        self.layout.get()
    }

    /// Why [`CoreClr::find`] gives nothing, if it never will.
    pub fn obstacle(&self) -> Option<&'static str> {
        match self.memory.u8(self.dac_table.unwrap_or(self.bias)) {
            None => Some("the process's memory cannot be read"),
            Some(_) => self
                .layout()
                .is_none_or(|layout| matches!(layout.code_index, CodeIndex::Unknown))
                .then_some("this runtime's layout is not known"),
        }
    }

    pub fn find(&self, address: u64) -> Option<Found> {
        match code_index::find(&self.memory, self.layout()?, &mut self.heaps.borrow_mut(), address)? {
            Found::Code { start, .. } if self.memory.u64(start.checked_sub(8)?)? <= MAX_STUB_KIND => {
                Some(Found::Stub)
            }
            found => Some(found),
        }
    }

    pub fn code_header(&self, start: u64) -> Option<CodeHeader> {
        let (memory, layout) = (&self.memory, self.layout()?);
        let header = memory.pointer(start.checked_sub(8)?, 0)?;
        let count = memory
            .u32(header + layout.header_function_count)
            .filter(|&count| count <= MAX_FUNCTIONS_IN_METHOD)?;
        let table = memory
            .exactly(header + layout.header_functions, u64::from(count) * RuntimeFunction::LEN as u64)?;
        let table: Vec<_> = table.as_chunks().0.iter().map(RuntimeFunction::parse).collect();
        // Entries count from the start of the code heap, and the first is the body.
        let heap = start.checked_sub(table.first()?.begin.into())?;
        let at = |offset: u32| heap.wrapping_add(offset.into());
        Some(CodeHeader {
            method_desc: memory.pointer(header, layout.header_method)?,
            debug_info: memory.u64(header)?,
            functions: table
                .iter()
                // On Windows the JIT may reserve more entries than it fills in.
                .filter(|entry| entry.end > entry.begin)
                .map(|entry| (at(entry.begin)..at(entry.end), at(entry.unwind_record)))
                .collect(),
        })
    }

    pub fn method(&self, method_desc: u64) -> Option<MethodRef> {
        let (memory, layout) = (&self.memory, self.layout()?);
        let [row_low, row_high, chunk_index, _, _, _, flags, _] = memory.array(method_desc)?;
        if flags & 7 == DYNAMIC_CLASSIFICATION {
            return memory
                .text(memory.pointer(method_desc, layout.dynamic_method_name)?)
                .map(MethodRef::Dynamic);
        }
        let chunk = method_desc.checked_sub(8 * u64::from(chunk_index) + layout.chunk_len)?;
        let bits = layout.method_row_bits;
        let low = u32::from(u16::from_le_bytes([row_low, row_high])) & ((1 << bits) - 1);
        let high =
            u32::from(memory.u16(chunk.checked_add(layout.chunk_row_range)?)?) & ((1 << (24 - bits)) - 1);
        let module = memory.pointer(memory.pointer(chunk, 0)?, layout.method_table_module)?;
        Some(MethodRef::Defined { module, row: high << bits | low })
    }

    fn version_list(&self, method_desc: u64) -> Option<u64> {
        const MAX_PROBES: u64 = 256;
        let memory = &self.memory;
        let table = match self.layout()?.versions {
            Versions::InMethod => return memory.pointer(memory.pointer(method_desc, 8)?, 0),
            Versions::InDomain(domain, offset) => memory.pointer(domain?, 0)? + offset,
            Versions::Unknown => return None,
        };
        // The runtime's `SHash`: open addressing with double hashing.
        let (slots, size) =
            (memory.pointer(table, 0)?, u64::from(memory.u32(table + 8).filter(|&size| size > 1)?));
        let hash = method_desc & 0xffff_ffff;
        let probes = (0..MAX_PROBES).map(|probe| (hash + probe * (hash % (size - 1) + 1)) % size);
        probes
            .map_while(|slot| memory.pointer(slots, slot * 8))
            .find(|&list| memory.u64(list) == Some(method_desc))
    }

    /// The tier of the code at `start`, where the runtime's records settle it.
    pub fn tier(&self, header: &CodeHeader, start: u64) -> Option<Tier> {
        const TIERS: [Tier; 6] =
            [Tier::Tier0, Tier::Tier1, Tier::Osr, Tier::FullOpts, Tier::Tier0, Tier::Tier1];
        let memory = &self.memory;
        if self.layout()?.debug_info.is_some()
            && memory.u8(header.debug_info).is_some_and(|flags| flags & HAS_PATCHPOINT != 0)
        {
            return Some(Tier::Tier0);
        }
        let first = memory.pointer(self.version_list(header.method_desc)?, 16)?;
        let mut versions =
            std::iter::successors(Some(first), |&version| memory.pointer(version, 24)).take(64);
        match versions.find(|&version| memory.u64(version) == Some(start)) {
            Some(version) => TIERS.get(memory.u32(version + 36)? as usize).copied(),
            // Only an unoptimised first version is ever given later ones.
            None => Some(Tier::Tier0),
        }
    }

    pub fn module_image(&self, module: u64) -> Option<u64> {
        self.obstacle().is_none().then_some(())?;
        self.layout()?.module_image.iter().try_fold(module, |at, &field| self.memory.pointer(at, field))
    }

    pub fn dynamic_metadata(&self, module: u64) -> Option<Vec<u8>> {
        let (memory, layout) = (&self.memory, self.layout()?);
        let buffer =
            memory.pointer(module, layout.module_dynamic_metadata.filter(|_| self.obstacle().is_none())?)?;
        let bytes =
            if layout.dynamic_metadata_is_inline { buffer + 4 } else { memory.pointer(buffer, 16)? };
        memory.exactly(bytes, memory.u32(buffer).filter(|&len| len <= MAX_DYNAMIC_METADATA_BYTES)?.into())
    }

    pub fn debug_info(&self, header: &CodeHeader) -> Option<(Option<IlMap>, Option<InlineMap>)> {
        let layout = self.layout()?.debug_info?;
        let mut rest = self.memory.skip(header.debug_info);
        let flags = rest.u8(0).filter(|flags| flags & !(HAS_PATCHPOINT | HAS_INLINE_MAP) == 0)?;
        rest = rest.skip(1);
        if flags & HAS_PATCHPOINT != 0 {
            rest = rest.skip(layout.patchpoint_len + 4 * u64::from(rest.u32(layout.patchpoint_local_count)?));
        }
        let mut inline_map = None;
        if flags & HAS_INLINE_MAP != 0 {
            let len = rest.u32(0).filter(|&len| len <= MAX_INLINE_MAP_BYTES)?.into();
            inline_map = InlineMap::parse(&rest.exactly(4, len)?, layout.has_inline_call_offsets);
            rest = rest.skip(4 + len);
        }
        Some((IlMap::parse(&rest, layout.format), inline_map))
    }

    /// The waiting method that the function at this address in the runtime's file carries out.
    pub fn waiting_method(&self, elf: &Elf, function: u64) -> Option<&'static str> {
        self.waits.get_or_init(|| waits::find(elf).unwrap_or_default()).get(&function).copied()
    }

    /// Whether the function at this address in the runtime's file is a method of the collector's
    /// interface, through which the rest of the runtime calls it.
    pub fn is_gc_entry_point(&self, function: u64) -> bool {
        const MAX_METHODS: usize = 128;
        let read = || {
            let vtable = self.memory.pointer(self.memory.pointer(self.layout()?.gc_heap?, 0)?, 0)?;
            let slots = self.memory.up_to(vtable, MAX_METHODS * 8);
            let methods = slots
                .as_chunks()
                .0
                .iter()
                .map(|&slot| u64::from_le_bytes(slot))
                .take_while(|&slot| slot != 0);
            Some(methods.map(|method| method.wrapping_sub(self.bias)).collect())
        };
        let entry_points = self
            .gc_entry_points
            .get()
            .or_else(|| read().map(|read| self.gc_entry_points.get_or_init(|| read)));
        entry_points.is_some_and(|entry_points| entry_points.contains(&function))
    }
}

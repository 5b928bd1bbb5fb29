//! Which method each piece of precompiled code belongs to
//! (`docs/design/coreclr/botr/readytorun-format.md` in dotnet/runtime).

use std::ops::Range;

use super::metadata::compressed;
use super::native_format::{array_element, hashtable_values, unsigned, words_of};
use super::pe::{Directory, PeImage};
use crate::il_map::{BoundsFormat, IlMap};
use crate::source::Source;
use crate::unwind::windows::RuntimeFunction;

const RUNTIME_FUNCTIONS: u32 = 102;
const METHOD_ENTRY_POINTS: u32 = 103;
const DEBUG_INFO: u32 = 105;
const INSTANCE_ENTRY_POINTS: u32 = 109;
const HOT_COLD_MAP: u32 = 120;
const MAX_SIGNATURE_BYTES: usize = 2048;

/// In `owners`: a handler of the method before it.
const HANDLER: u32 = 0;
/// In `owners`: a method that another assembly defines, or whose entry could not be read.
const FOREIGN: u32 = u32::MAX;

pub struct ReadyToRun {
    major_version: u16,
    functions: Vec<RuntimeFunction>,
    /// For each function, its MethodDef row. Empty if the image's tables could not be read in full,
    /// since a missed entry would give its code to its neighbour.
    owners: Vec<u32>,
    debug_info: Option<Source>,
}

/// The code around an address.
pub struct Precompiled {
    pub function: RuntimeFunction,
    pub method_start: u32,
    pub method_row: Option<u32>,
    method_index: usize,
}

impl ReadyToRun {
    pub fn parse(image: &PeImage, method_count: u32) -> Option<Self> {
        let header = image.ready_to_run_header();
        let section = |wanted| {
            let header = header.as_ref()?;
            let mut entries = (0..u64::from(header.u32(12)?.min(256))).map(|index| 16 + index * 12);
            let entry = entries.find(|&entry| header.u32(entry) == Some(wanted))?;
            Some(Directory { rva: header.u32(entry + 4)?, size: header.u32(entry + 8)? })
        };
        let contents = |section: Directory| image.at(section.rva)?.exactly(0, section.size.into());
        let functions = image.runtime_functions(section(RUNTIME_FUNCTIONS).unwrap_or(image.exceptions))?;
        let owners = || {
            let mut owners = vec![HANDLER; functions.len()];
            list_methods(&contents(section(METHOD_ENTRY_POINTS)?)?, method_count, &mut owners)?;
            section(INSTANCE_ENTRY_POINTS)
                .map_or(Some(()), |table| list_instantiations(&contents(table)?, &mut owners))?;
            section(HOT_COLD_MAP).is_none_or(|map| map.size == 0).then_some(owners)
        };
        Some(Self {
            major_version: header.as_ref().and_then(|header| header.u16(4)).unwrap_or(0),
            owners: owners().unwrap_or_default(),
            debug_info: section(DEBUG_INFO).and_then(|section| image.at(section.rva)),
            functions,
        })
    }

    /// Returns `None` for the thunks that lie outside every function.
    pub fn code_at(&self, rva: u32) -> Option<Precompiled> {
        let index = self.functions.partition_point(|function| function.begin <= rva).checked_sub(1)?;
        let function = Some(self.functions[index]).filter(|function| rva < function.end)?;
        let method =
            self.owners.get(..=index).and_then(|owners| owners.iter().rposition(|&row| row != HANDLER));
        Some(Precompiled {
            function,
            method_start: self.functions[method.unwrap_or(index)].begin,
            method_row: method.map(|method| self.owners[method]).filter(|&row| row != FOREIGN),
            method_index: method.unwrap_or(index),
        })
    }

    pub fn il_map(&self, code: &Precompiled) -> Option<IlMap> {
        let format = match self.major_version {
            ..16 => BoundsFormat::Nibbles,
            16 => BoundsFormat::Packed,
            _ => return None,
        };
        let table = self.debug_info.as_ref()?;
        let words = |offset| table.u64(offset);
        let element = array_element(&words, code.method_index as u32)?;
        let mut position = element;
        // Methods with equal maps share one, by pointing back to it.
        match unsigned(&words, &mut position)? {
            0 => IlMap::parse(&table.skip(position), format),
            back => IlMap::parse(&table.skip(element.wrapping_sub(back.into())), format),
        }
    }
}

impl Precompiled {
    pub fn range(&self) -> Range<u64> {
        self.function.begin.into()..self.function.end.into()
    }
}

/// An entry point is a function's index above one or two bits that say what fix-ups follow.
fn entry_point<'a>(table: &[u8], mut position: u64, owners: &'a mut [u32]) -> Option<&'a mut u32> {
    let entry = unsigned(&words_of(table), &mut position)?;
    owners.get_mut((entry >> (1 + (entry & 1))) as usize)
}

fn list_methods(table: &[u8], method_count: u32, owners: &mut [u32]) -> Option<()> {
    for index in 0..method_count.min(1 << 24) {
        if let Some(position) = array_element(&words_of(table), index) {
            *entry_point(table, position, owners)? = index + 1;
        }
    }
    Some(())
}

/// Each value is a method's signature followed by its entry point.
fn list_instantiations(table: &[u8], owners: &mut [u32]) -> Option<()> {
    for position in hashtable_values(&words_of(table), owners.len() * 4)? {
        let value = table.get(position as usize..)?;
        let mut rest = &value[..value.len().min(MAX_SIGNATURE_BYTES)];
        let row = method_signature(&mut rest)?;
        *entry_point(rest, 0, owners)? = row;
    }
    Some(())
}

fn method_signature(bytes: &mut &[u8]) -> Option<u32> {
    const INSTANTIATED: u32 = 0x04;
    const SLOT_OR_MEMBER_REF: u32 = 0x08 | 0x10;
    const CONSTRAINED: u32 = 0x20;
    const HAS_OWNER: u32 = 0x40;
    const OTHER_MODULE: u32 = 0x80;
    let flags = compressed(bytes)?;
    let mut is_foreign = flags & (SLOT_OR_MEMBER_REF | OTHER_MODULE) != 0;
    if flags & OTHER_MODULE != 0 {
        compressed(bytes)?;
    }
    if flags & HAS_OWNER != 0 {
        is_foreign |= matches!(bytes, [MODULE_OVERRIDE, ..] | [GENERIC_INSTANCE, MODULE_OVERRIDE, ..]);
        skip_types(bytes, 1)?;
    }
    let row = compressed(bytes)?;
    if flags & INSTANTIATED != 0 {
        let count = compressed(bytes)?;
        skip_types(bytes, count)?;
    }
    skip_types(bytes, u32::from(flags & CONSTRAINED != 0))?;
    Some(if is_foreign || row == HANDLER { FOREIGN } else { row })
}

const GENERIC_INSTANCE: u8 = 0x15;
const MODULE_OVERRIDE: u8 = 0x3f;

/// Each type uses up a byte, so the signature's length bounds the recursion.
fn skip_types(bytes: &mut &[u8], count: u32) -> Option<()> {
    for _ in 0..count {
        match *bytes.split_off_first()? {
            0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => {}
            0x11..=0x13 | 0x1e | 0x3b => drop(compressed(bytes)?),
            0x0f | 0x10 | 0x1d | 0x3d | 0x45 => skip_types(bytes, 1)?,
            0x1f | 0x20 | MODULE_OVERRIDE => compressed(bytes).and_then(|_| skip_types(bytes, 1))?,
            GENERIC_INSTANCE => {
                skip_types(bytes, 1)?;
                let arguments = compressed(bytes)?;
                skip_types(bytes, arguments)?;
            }
            0x14 => {
                let _rank = skip_types(bytes, 1).and_then(|()| compressed(bytes))?;
                for _sizes_then_lower_bounds in 0..2 {
                    (0..compressed(bytes)?).try_for_each(|_| compressed(bytes).map(drop))?;
                }
            }
            0x1b => {
                let (_convention, parameters) = (compressed(bytes)?, compressed(bytes)?);
                skip_types(bytes, parameters + 1)?;
            }
            _ => return None,
        }
    }
    Some(())
}

//! Adds lines and native names to a finished snapshot, from symbol files that the recorder did not have.

use clrscope_snapshot::{Code, CodeId, Function, FunctionKind, Module, SourceLine, Tables, Tier};
use rustc_hash::FxHashMap;

use crate::assembly::Pdb;
use crate::native::elf::Elf;
use crate::native::symbols::Symbols;
use crate::source::Source;

/// What sort of symbol file a module needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    /// For an assembly's lines.
    PortablePdb,
    /// For a native library's names.
    ElfDebug,
}

/// Asks `candidates` for the symbol files of each module that lacks something, and uses the first
/// whose id matches. Returns the rows of the modules that gained symbols.
pub fn add_symbols<I: Iterator<Item = Source>>(
    tables: &mut Tables,
    mut candidates: impl FnMut(&Module, SymbolKind) -> I,
) -> Vec<u32> {
    let mut lacking = std::collections::BTreeMap::<_, Vec<usize>>::new();
    for (row, frame) in tables.frames.iter().enumerate() {
        let function = tables.function_of(frame);
        let kind = match function.kind() {
            FunctionKind::Managed if frame.il_offset.is_some() && frame.source.is_none() => {
                SymbolKind::PortablePdb
            }
            FunctionKind::Unnamed | FunctionKind::UnnamedGc => SymbolKind::ElfDebug,
            _ => continue,
        };
        if let Some(module) =
            function.module.filter(|&module| !tables.modules[module as usize].build_id.is_empty())
        {
            lacking.entry((module, kind)).or_default().push(row);
        }
    }
    let mut add = |module_row: u32, kind, frames: &[usize]| {
        let module = tables.modules[module_row as usize].clone();
        let mut candidates = candidates(&module, kind);
        if kind == SymbolKind::PortablePdb {
            add_lines(tables, frames, &candidates.find_map(|source| Pdb::parse(source, &module.build_id))?);
        } else {
            let elf = candidates.find_map(|source| {
                Elf::parse(source).filter(|elf| elf.build_id().as_ref() == Some(&module.build_id))
            })?;
            add_names(tables, frames, module_row, &Symbols::read(&elf)?);
        }
        Some(module_row)
    };
    lacking.into_iter().filter_map(|((module, kind), frames)| add(module, kind, &frames)).collect()
}

fn add_lines(tables: &mut Tables, frames: &[usize], pdb: &Pdb) {
    let mut file_rows = FxHashMap::default();
    for &row in frames {
        let frame = tables.frames[row];
        let Some((file, line)) =
            frame.il_offset.and_then(|offset| pdb.line(tables.function_of(&frame).method_row, offset))
        else {
            continue;
        };
        let file = *file_rows.entry(file).or_insert_with_key(|file| {
            tables.source_files.push((**file).clone());
            tables.source_files.len() as u32 - 1
        });
        tables.frames[row].source = Some(SourceLine { file, line });
    }
}

fn add_names(tables: &mut Tables, frames: &[usize], module: u32, symbols: &Symbols) {
    let mut codes = FxHashMap::default();
    for &row in frames {
        let Some(symbol) =
            symbols.find(tables.frames[row].offset.into()).filter(|symbol| symbol.size.is_some())
        else {
            continue;
        };
        tables.frames[row].offset -= symbol.start as u32;
        tables.frames[row].code = *codes.entry(symbol.start).or_insert_with(|| {
            tables.codes.push(Code { function: tables.functions.len() as u32, tier: Tier::Unknown });
            tables.functions.push(Function {
                name: symbol.name,
                module: Some(module),
                kind: FunctionKind::Native.into(),
                ..Function::default()
            });
            CodeId(tables.codes.len() as u32 - 1)
        });
    }
}

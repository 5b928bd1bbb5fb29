//! Source lines from a portable PDB (`docs/design/specs/PortablePdb-Metadata.md` in dotnet/runtime).

use std::cell::RefCell;
use std::rc::Rc;

use clrscope_snapshot::SourceFile;
use rustc_hash::FxHashMap;

use super::metadata::{Metadata, Table, compressed, compressed_with_width};
use crate::source::Source;

const MAX_EMBEDDED_BYTES: usize = 64 << 20;
/// Real ones grow two- or threefold.
const MAX_INFLATION: usize = 20;
const MAX_PATH_BYTES: usize = 4096;

/// Where a statement begins.
#[allow(missing_docs, reason = "the names say it")]
pub struct Statement {
    pub il_offset: u32,
    pub file: Rc<SourceFile>,
    pub line: u32,
}

/// A portable PDB.
pub struct Pdb {
    metadata: Metadata,
    documents: RefCell<FxHashMap<u32, Option<Rc<SourceFile>>>>,
}

/// The sign is stored in the lowest bit.
fn compressed_signed(bytes: &mut &[u8]) -> Option<i32> {
    let (value, width) = compressed_with_width(bytes)?;
    Some((value >> 1).cast_signed() - if value & 1 == 0 { 0 } else { 1 << (width - 1) })
}

impl Pdb {
    /// Returns `None` unless this is the PDB with that id, which belongs to one build of one assembly.
    pub fn parse(source: Source, id: &[u8]) -> Option<Self> {
        let metadata = Metadata::parse(source.cached())
            .filter(|metadata| metadata.pdb_id().is_some_and(|own| own == id))?;
        Some(Self { metadata, documents: RefCell::default() })
    }

    /// Takes the data of an assembly's debug directory entry.
    pub(crate) fn embedded(entry: &Source, size: u32, id: &[u8]) -> Option<Self> {
        let bytes = entry.exactly(0, size.into())?;
        let deflated = bytes.strip_prefix(b"MPDB")?.get(4..)?;
        let limit = MAX_EMBEDDED_BYTES.min(MAX_INFLATION * bytes.len());
        Self::parse(miniz_oxide::inflate::decompress_to_vec_with_limit(deflated, limit).ok()?.into(), id)
    }

    /// The statement at an IL offset. Code that the compiler hid counts toward the statement before it.
    pub fn line(&self, method_row: u32, il_offset: u32) -> Option<(Rc<SourceFile>, u32)> {
        let mut statements = self.statements(method_row)?;
        statements.truncate(statements.partition_point(|statement| statement.il_offset <= il_offset).max(1));
        statements.pop().map(|statement| (statement.file, statement.line))
    }

    /// In order, without those that the compiler hid.
    pub fn statements(&self, method_row: u32) -> Option<Vec<Statement>> {
        let points = self.metadata.blob(Table::METHOD_DEBUG_INFORMATION, method_row, 1)?;
        let mut points = &points[..];
        let _local_signature = compressed(&mut points)?;
        let mut document = match self.metadata.cell(Table::METHOD_DEBUG_INFORMATION, method_row, 0)? {
            0 => compressed(&mut points)?,
            document => document,
        };
        let (mut offset, mut statements) = (None::<u32>, Vec::<Statement>::new());
        while !points.is_empty() {
            let step = compressed(&mut points)?;
            if step == 0 && offset.is_some() {
                document = compressed(&mut points)?;
                continue;
            }
            let il_offset = *offset.insert(offset.unwrap_or(0).checked_add(step)?);
            let is_hidden = (compressed(&mut points)?, compressed(&mut points)?) == (0, 0);
            if !is_hidden {
                let line = match statements.last() {
                    None => compressed(&mut points)?,
                    Some(previous) => previous.line.checked_add_signed(compressed_signed(&mut points)?)?,
                };
                let _column = compressed(&mut points)?;
                let file = self
                    .documents
                    .borrow_mut()
                    .entry(document)
                    .or_insert_with(|| self.document(document))
                    .clone()?;
                statements.push(Statement { il_offset, file, line });
            }
        }
        Some(statements)
    }

    fn document(&self, row: u32) -> Option<Rc<SourceFile>> {
        let name = self.metadata.blob(Table::DOCUMENT, row, 0)?;
        let (&separator, mut parts) = name.split_first()?;
        let mut path = Vec::new();
        while !parts.is_empty() && path.len() < MAX_PATH_BYTES {
            path.extend(self.metadata.blob_at(compressed(&mut parts)?)?);
            path.extend(Some(separator).filter(|&separator| separator != 0 && !parts.is_empty()));
        }
        let checksum = self.metadata.blob(Table::DOCUMENT, row, 2).filter(|checksum| checksum.len() <= 64)?;
        (path.len() < MAX_PATH_BYTES)
            .then(|| Rc::new(SourceFile { path: String::from_utf8_lossy(&path).into(), checksum }))
    }
}

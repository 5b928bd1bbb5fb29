//! The tables and heaps of ECMA-335 metadata, read a cell at a time. Portable PDBs use them too.

use crate::source::Source;

/// A table, by its number in ECMA-335 II.22.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table(u8);

impl Table {
    pub const MODULE: Self = Self(0x00);
    pub const TYPE_REF: Self = Self(0x01);
    pub const TYPE_DEF: Self = Self(0x02);
    /// Only in a module that was emitted out of order: the MethodDef rows in the order of their types.
    pub const METHOD_PTR: Self = Self(0x05);
    pub const METHOD_DEF: Self = Self(0x06);
    pub const MEMBER_REF: Self = Self(0x0a);
    pub const CUSTOM_ATTRIBUTE: Self = Self(0x0c);
    pub const NESTED_CLASS: Self = Self(0x29);
    pub const GENERIC_PARAM: Self = Self(0x2a);
    pub const DOCUMENT: Self = Self(0x30);
    pub const METHOD_DEBUG_INFORMATION: Self = Self(0x31);
}

#[derive(Clone, Copy)]
enum Column {
    Two,
    Four,
    Text,
    Guid,
    Blob,
    Row(u8),
    /// A tag of this many bits, and a row in one of these tables.
    Coded(u32, &'static [u8]),
}

fn columns(table: u8) -> Option<&'static [Column]> {
    use Column::*;
    const TYPE: Column = Coded(2, &[0x02, 0x01, 0x1b]);
    const METHOD: Column = Coded(1, &[0x06, 0x0a]);
    const IMPLEMENTATION: Column = Coded(2, &[0x26, 0x23, 0x27]);
    const ATTRIBUTE_PARENT: Column = Coded(
        5,
        &[
            6, 4, 1, 2, 8, 9, 0x0a, 0, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27, 0x28,
            0x2a, 0x2c, 0x2b,
        ],
    );
    Some(match table {
        0x00 => &[Two, Text, Guid, Guid, Guid],
        0x01 => &[Coded(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text],
        0x02 => &[Four, Text, Text, TYPE, Row(0x04), Row(0x06)],
        0x03 => &[Row(0x04)],
        0x04 => &[Two, Text, Blob],
        0x05 => &[Row(0x06)],
        0x06 => &[Four, Two, Two, Text, Blob, Row(0x08)],
        0x07 => &[Row(0x08)],
        0x08 => &[Two, Two, Text],
        0x09 => &[Row(0x02), TYPE],
        0x0a => &[Coded(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
        0x0b => &[Two, Coded(2, &[0x04, 0x08, 0x17]), Blob],
        0x0c => &[ATTRIBUTE_PARENT, Coded(3, &[0x06, 0x0a]), Blob],
        0x0d => &[Coded(1, &[0x04, 0x08]), Blob],
        0x0e => &[Two, Coded(2, &[0x02, 0x06, 0x20]), Blob],
        0x0f => &[Two, Four, Row(0x02)],
        0x10 | 0x1d => &[Four, Row(0x04)],
        0x11 | 0x1b => &[Blob],
        0x12 => &[Row(0x02), Row(0x14)],
        0x13 => &[Row(0x14)],
        0x14 => &[Two, Text, TYPE],
        0x15 => &[Row(0x02), Row(0x17)],
        0x16 => &[Row(0x17)],
        0x17 => &[Two, Text, Blob],
        0x18 => &[Two, Row(0x06), Coded(1, &[0x14, 0x17])],
        0x19 => &[Row(0x02), METHOD, METHOD],
        0x1a => &[Text],
        0x1c => &[Two, Coded(1, &[0x04, 0x06]), Text, Row(0x1a)],
        0x20 => &[Four, Four, Four, Four, Blob, Text, Text],
        0x23 => &[Four, Four, Four, Blob, Text, Text, Blob],
        0x26 => &[Four, Text, Blob],
        0x27 => &[Four, Four, Text, Text, IMPLEMENTATION],
        0x28 => &[Four, Four, Text, IMPLEMENTATION],
        0x29 => &[Row(0x02), Row(0x02)],
        0x2a => &[Two, Two, Coded(1, &[0x02, 0x06]), Text],
        0x30 => &[Blob, Guid, Blob, Guid],
        0x31 => &[Row(0x30), Blob],
        _ => return None,
    })
}

#[derive(Default)]
struct Layout {
    start: u64,
    rows: u32,
    /// Where each column starts, then where the row ends.
    offsets: Vec<u8>,
}

pub struct Metadata {
    source: Source,
    strings: u64,
    blobs: u64,
    pdb: Option<u64>,
    /// Up to the first table whose size we cannot work out. None that we need comes later.
    tables: Vec<Layout>,
    /// A bit for each table that is sorted by its key.
    sorted: u64,
}

/// Reads a compressed unsigned integer (ECMA-335 II.23.2), and returns it with its width in bits.
pub fn compressed_with_width(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let (len, width) = match bytes.first()? {
        0..0x80 => (1, 7),
        0x80..0xc0 => (2, 14),
        0xc0..0xe0 => (4, 29),
        _ => return None,
    };
    let value = bytes.split_off(..len)?.iter().fold(0, |value, &byte| value << 8 | u32::from(byte));
    Some((value & ((1 << width) - 1), width))
}

pub fn compressed(bytes: &mut &[u8]) -> Option<u32> {
    compressed_with_width(bytes).map(|(value, _)| value)
}

impl Metadata {
    pub fn parse(source: Source) -> Option<Self> {
        (source.array(0)? == *b"BSJB").then_some(())?;
        let mut header = 16 + u64::from(source.u32(12)?) + 4;
        let mut streams = Vec::new();
        for _ in 0..source.u16(header - 2)?.min(16) {
            let name = source.text(header + 8)?;
            let offset = u64::from(source.u32(header)?);
            header += 8 + (name.len() as u64 + 1).next_multiple_of(4);
            streams.push((name, offset));
        }
        let stream = |name: &str| streams.iter().find(|stream| stream.0 == name).map(|stream| stream.1);
        // Emitted modules have the second form, whose tables may be unsorted.
        let table_stream = stream("#~").or(stream("#-"))?;
        let (tables, sorted) = (Self::lay_out(&source, table_stream)?, source.u64(table_stream + 16)?);
        let (strings, blobs) = (stream("#Strings")?, stream("#Blob").unwrap_or_default());
        Some(Self { strings, blobs, pdb: stream("#Pdb"), tables, sorted, source })
    }

    fn lay_out(source: &Source, stream: u64) -> Option<Vec<Layout>> {
        let (wide_heaps, present) = (source.u8(stream + 6)?, source.u64(stream + 8)?);
        let (mut rows, mut position) = ([0; 64], stream + 24);
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            rows[table] = source.u32(position)?;
            position += 4;
        }
        let is_wide = |column: &Column| match *column {
            Column::Two => false,
            Column::Four => true,
            Column::Text => wide_heaps & 1 != 0,
            Column::Guid => wide_heaps & 2 != 0,
            Column::Blob => wide_heaps & 4 != 0,
            Column::Row(table) => rows[usize::from(table)] > 0xffff,
            Column::Coded(bits, tables) => {
                tables.iter().any(|&table| rows[usize::from(table)] > 0xffff >> bits)
            }
        };
        let layout = |table: u8| {
            let (rows, mut offsets) = (rows[usize::from(table)], vec![0]);
            for column in if rows == 0 { &[] } else { columns(table)? } {
                offsets.push(offsets.last()? + if is_wide(column) { 4 } else { 2 });
            }
            let start = position;
            position += u64::from(rows) * u64::from(*offsets.last()?);
            Some(Layout { start, rows, offsets })
        };
        Some((0..64).map_while(layout).collect())
    }

    pub fn rows(&self, table: Table) -> u32 {
        self.tables.get(usize::from(table.0)).map_or(0, |layout| layout.rows)
    }

    /// Rows count from 1, and columns from 0.
    pub fn cell(&self, table: Table, row: u32, column: usize) -> Option<u32> {
        let layout =
            self.tables.get(usize::from(table.0)).filter(|layout| (1..=layout.rows).contains(&row))?;
        let (start, end) = (layout.offsets[column], layout.offsets[column + 1]);
        let at = layout.start + u64::from(row - 1) * u64::from(*layout.offsets.last()?) + u64::from(start);
        if end - start == 2 { self.source.u16(at).map(u32::from) } else { self.source.u32(at) }
    }

    pub fn text(&self, table: Table, row: u32, column: usize) -> Option<String> {
        self.source.text(self.strings + u64::from(self.cell(table, row, column)?))
    }

    pub fn blob(&self, table: Table, row: u32, column: usize) -> Option<Vec<u8>> {
        self.blob_at(self.cell(table, row, column)?)
    }

    pub fn blob_at(&self, index: u32) -> Option<Vec<u8>> {
        const MAX_BLOB_BYTES: u32 = 1 << 20;
        let at = self.blobs + u64::from(index);
        let header = self.source.up_to(at, 4);
        let mut rest = &header[..];
        let len = compressed(&mut rest).filter(|&len| len <= MAX_BLOB_BYTES)?;
        self.source.exactly(at + (header.len() - rest.len()) as u64, len.into())
    }

    /// The first row whose cell is above `value`, in a table that is sorted by that column.
    pub fn first_row_above(&self, table: Table, column: usize, value: u32) -> Option<u32> {
        let (mut low, mut high) = (1, self.rows(table).checked_add(1)?);
        while low < high {
            let middle = low.midpoint(high);
            if self.cell(table, middle, column)? <= value { low = middle + 1 } else { high = middle }
        }
        Some(low)
    }

    /// Up to 256 rows whose cell in the table's key column is `value`.
    pub fn rows_with(&self, table: Table, column: usize, value: u32) -> Vec<u32> {
        const MAX_ROWS: usize = 256;
        const MAX_ROWS_SCANNED: u32 = 1 << 18;
        let has_value = |&row: &u32| self.cell(table, row, column) == Some(value);
        if self.sorted >> table.0 & 1 == 0 {
            return (1..=self.rows(table).min(MAX_ROWS_SCANNED)).filter(has_value).take(MAX_ROWS).collect();
        }
        let start = value.checked_sub(1).and_then(|below| self.first_row_above(table, column, below));
        (start.unwrap_or(1)..=self.rows(table)).take_while(has_value).take(MAX_ROWS).collect()
    }

    /// Whether the assembly's `DebuggableAttribute` turns the JIT's optimiser off.
    pub fn is_debug_build(&self) -> bool {
        const THE_ASSEMBLY: u32 = 1 << 5 | 14;
        let type_name = |attribute| {
            let constructor =
                self.cell(Table::CUSTOM_ATTRIBUTE, attribute, 1).filter(|coded| coded & 7 == 3)?;
            let owner = self.cell(Table::MEMBER_REF, constructor >> 3, 0).filter(|coded| coded & 7 == 1)?;
            self.text(Table::TYPE_REF, owner >> 3, 1)
        };
        let mut attributes = self.rows_with(Table::CUSTOM_ATTRIBUTE, 0, THE_ASSEMBLY).into_iter();
        let debuggable =
            attributes.find(|&attribute| type_name(attribute).as_deref() == Some("DebuggableAttribute"));
        // After a two-byte prolog, the runtime asks for bit 0 of the first byte and then for the second.
        let value = debuggable.and_then(|attribute| self.blob(Table::CUSTOM_ATTRIBUTE, attribute, 2));
        matches!(value.as_deref(), Some([1, 0, tracking, disable_optimiser, ..]) if tracking & 1 != 0 && *disable_optimiser != 0)
    }

    /// The id that ties a portable PDB to its assembly.
    pub fn pdb_id(&self) -> Option<[u8; 20]> {
        self.source.array(self.pdb?)
    }
}

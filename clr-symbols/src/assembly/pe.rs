//! The PE container of an assembly, or of a library of Windows.

use object::LittleEndian as LE;
use object::pe::{self, ImageDosHeader, ImageNtHeaders32, ImageNtHeaders64};
use object::read::pe::{ImageNtHeaders, optional_header_magic};

use crate::source::Source;
use crate::unwind::windows::RuntimeFunction;

const HEADER_BYTES: usize = 4096;
const DEBUG_ENTRY_BYTES: u64 = 28;

#[derive(Clone, Copy, Default)]
pub struct Directory {
    pub rva: u32,
    pub size: u32,
}

#[derive(Clone, Copy)]
struct Section {
    rva: u32,
    file_offset: u32,
    size: u32,
}

#[derive(Clone)]
pub struct PeImage {
    source: Source,
    sections: Vec<Section>,
    /// Whether `source` is laid out by RVA, as the loader does it, rather than as the file is.
    is_loaded: bool,
    pub exceptions: Directory,
    pub exports: Directory,
    pub resources: Directory,
    debug: Directory,
    clr: Directory,
}

impl PeImage {
    pub fn parse(source: Source, is_loaded: bool) -> Option<Self> {
        let headers = source.up_to(0, HEADER_BYTES);
        match optional_header_magic(&headers[..]).ok()? {
            pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC => {
                Self::with_headers::<ImageNtHeaders64>(source, is_loaded, &headers)
            }
            _ => Self::with_headers::<ImageNtHeaders32>(source, is_loaded, &headers),
        }
    }

    fn with_headers<Nt: ImageNtHeaders>(source: Source, is_loaded: bool, headers: &[u8]) -> Option<Self> {
        let mut offset = ImageDosHeader::parse(headers).ok()?.nt_headers_offset().into();
        let (nt, directories) = Nt::parse(headers, &mut offset).ok()?;
        let directory = |index| {
            let (rva, size) = directories.get(index).map_or((0, 0), |directory| directory.address_range());
            Directory { rva, size }
        };
        let section = |section: &pe::ImageSectionHeader| {
            let (file_offset, size) = section.pe_file_range();
            Section { rva: section.virtual_address.get(LE), file_offset, size }
        };
        Some(Self {
            source,
            sections: nt.sections(headers, offset).ok()?.iter().map(section).collect(),
            is_loaded,
            exceptions: directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION),
            exports: directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT),
            resources: directory(pe::IMAGE_DIRECTORY_ENTRY_RESOURCE),
            debug: directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG),
            clr: directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR),
        })
    }

    /// The bytes from an RVA on.
    pub fn at(&self, rva: u32) -> Option<Source> {
        let section = self.sections.iter().find(|section| rva.wrapping_sub(section.rva) < section.size)?;
        let in_file = u64::from(section.file_offset) + u64::from(rva.wrapping_sub(section.rva));
        Some(self.source.skip(if self.is_loaded { rva.into() } else { in_file }))
    }

    /// The RVA of an offset in the bytes that the image was parsed from.
    pub fn rva_of(&self, offset: u64) -> Option<u32> {
        let offset = u32::try_from(offset).ok()?;
        if self.is_loaded {
            return Some(offset);
        }
        let section =
            self.sections.iter().find(|section| offset.wrapping_sub(section.file_offset) < section.size)?;
        section.rva.checked_add(offset.wrapping_sub(section.file_offset))
    }

    pub fn metadata(&self) -> Option<Source> {
        self.at(self.at(self.clr.rva)?.u32(8)?)
    }

    pub fn metadata_bytes(&self) -> Option<Vec<u8>> {
        self.metadata()?.exactly(0, self.at(self.clr.rva)?.u32(12)?.into())
    }

    pub fn ready_to_run_header(&self) -> Option<Source> {
        self.at(self.at(self.clr.rva)?.u32(64)?).filter(|header| header.array(0) == Some(*b"RTR\0"))
    }

    /// The function table, which is sorted by address.
    pub fn runtime_functions(&self, table: Directory) -> Option<Vec<RuntimeFunction>> {
        let bytes = self.at(table.rva)?.exactly(0, table.size.into())?;
        Some(bytes.as_chunks().0.iter().map(RuntimeFunction::parse).collect())
    }

    /// The data of each debug directory entry of one type, with the entry's stamp and the data's size.
    pub fn debug_entries(&self, entry_type: u32) -> impl Iterator<Item = (Source, u32, u32)> {
        let count = (u64::from(self.debug.size) / DEBUG_ENTRY_BYTES).min(16);
        (0..count).filter_map(move |index| {
            let entry = self.at(self.debug.rva)?.skip(index * DEBUG_ENTRY_BYTES);
            (entry.u32(12)? == entry_type).then_some((
                self.at(entry.u32(20)?)?,
                entry.u32(4)?,
                entry.u32(16)?,
            ))
        })
    }
}

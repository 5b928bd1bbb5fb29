//! The parts of an ELF file that naming and unwinding need.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{Pod, slice_from_all_bytes};

use crate::source::Source;

const MAX_DATA_BYTES: u64 = 16 << 20;

pub struct Elf {
    pub source: Source,
    header: FileHeader64<LE>,
    segments: Vec<ProgramHeader64<LE>>,
    sections: Vec<SectionHeader64<LE>>,
}

fn table<T: Pod>(source: &Source, offset: u64, count: u64) -> Option<Vec<T>> {
    let bytes = source.exactly(offset, count.checked_mul(size_of::<T>() as u64)?)?;
    slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
}

fn in_file(section: &SectionHeader64<LE>) -> Range<u64> {
    let start = section.sh_offset.get(LE);
    start..start.saturating_add(section.sh_size.get(LE))
}

impl Elf {
    /// Accepts only 64-bit little-endian files.
    pub fn parse(source: Source) -> Option<Self> {
        (source.array(0)? == *b"\x7fELF\x02\x01").then_some(())?;
        let header: FileHeader64<LE> = table(&source, 0, 1)?.pop()?;
        let segments = table(&source, header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        let sections =
            table(&source, header.e_shoff.get(LE), header.e_shnum.get(LE).into()).unwrap_or_default();
        Some(Self { source, header, segments, sections })
    }

    fn loads(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
    }

    /// The address, before relocation, of the code at an offset in the file. A mapping may begin up
    /// to a page before its segment.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let mut code = self.loads().filter(|segment| segment.p_flags.get(LE).contains(elf::PF_X));
        code.find_map(|segment| {
            let (start, size) = (segment.p_offset.get(LE), segment.p_filesz.get(LE));
            let address = segment.p_vaddr.get(LE).wrapping_add(offset.wrapping_sub(start));
            (start & !0xfff..start.saturating_add(size)).contains(&offset).then_some(address)
        })
    }

    /// False for a library. glibc can be run too, but is always mapped after the program.
    pub fn is_program(&self) -> bool {
        self.segments.iter().any(|segment| segment.p_type.get(LE) == elf::PT_INTERP)
    }

    pub fn entry_point(&self) -> u64 {
        self.header.e_entry.get(LE)
    }

    /// The initial contents of the writable segments, joined.
    pub fn data(&self) -> Vec<u8> {
        let writable = self.loads().filter(|segment| segment.p_flags.get(LE).contains(elf::PF_W)).take(4);
        let contents = |segment: &ProgramHeader64<LE>| {
            self.source.up_to(segment.p_offset.get(LE), segment.p_filesz.get(LE).min(MAX_DATA_BYTES) as usize)
        };
        writable.map(contents).collect::<Vec<_>>().concat()
    }

    fn contents(&self, section: &SectionHeader64<LE>) -> Option<Vec<u8>> {
        (section.sh_type.get(LE) != elf::SHT_NOBITS).then_some(())?;
        self.source.exactly(section.sh_offset.get(LE), section.sh_size.get(LE))
    }

    fn section_names(&self) -> Option<&SectionHeader64<LE>> {
        self.sections.get(usize::from(self.header.e_shstrndx.get(LE).0))
    }

    fn section_header(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let (names, name) = (self.contents(self.section_names()?)?, [name.as_bytes(), &[0]].concat());
        let has_name = |section: &&SectionHeader64<LE>| {
            names.get(section.sh_name.get(LE) as usize..).is_some_and(|rest| rest.starts_with(&name))
        };
        self.sections.iter().find(has_name)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section_header(name).is_some()
    }

    /// A section's contents and address.
    pub fn section(&self, name: &str) -> Option<(Vec<u8>, u64)> {
        let section = self.section_header(name)?;
        Some((self.contents(section)?, section.sh_addr.get(LE)))
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        let (note, _) = self.section(".note.gnu.build-id")?;
        note.get(16..).filter(|id| (2..=64).contains(&id.len())).map(<[u8]>::to_vec)
    }

    /// The address of each of these symbols, where the file exports it.
    pub fn exports<const N: usize>(&self, names: [&str; N]) -> [Option<u64>; N] {
        let read = || {
            let section = self.sections.iter().find(|section| section.sh_type.get(LE) == elf::SHT_DYNSYM)?;
            let count = section.sh_size.get(LE) / size_of::<Sym64<LE>>() as u64;
            let symbols: Vec<Sym64<LE>> = table(&self.source, section.sh_offset.get(LE), count)?;
            Some((symbols, self.contents(self.sections.get(section.sh_link.get(LE) as usize)?)?))
        };
        let (symbols, strings) = read().unwrap_or_default();
        names.map(|name| {
            let name = [name.as_bytes(), &[0]].concat();
            let mut defined = symbols.iter().filter(|symbol| symbol.st_value.get(LE) != 0);
            let symbol = defined.find(|symbol| {
                strings.get(symbol.st_name.get(LE) as usize..).is_some_and(|rest| rest.starts_with(&name))
            });
            symbol.map(|symbol| symbol.st_value.get(LE))
        })
    }

    /// The parts of the file that a reader of its symbols looks at.
    pub fn symbol_ranges(&self) -> Vec<Range<u64>> {
        let span =
            |offset: u64, count: usize, size: usize| offset..offset.saturating_add((count * size) as u64);
        let mut ranges = vec![
            span(0, 1, size_of::<FileHeader64<LE>>()),
            span(self.header.e_phoff.get(LE), self.segments.len(), size_of::<ProgramHeader64<LE>>()),
            span(self.header.e_shoff.get(LE), self.sections.len(), size_of::<SectionHeader64<LE>>()),
        ];
        let is_wanted = |section: &&SectionHeader64<LE>| {
            matches!(section.sh_type.get(LE), elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_STRTAB)
        };
        ranges.extend(self.sections.iter().filter(is_wanted).take(8).map(in_file));
        ranges
    }
}

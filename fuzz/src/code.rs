//! What is read from a target: its files, its memory and its methods.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use clr_symbols::{
    AddressSpace, CodeAddress, LoadedAssembly, MappedFile, Mapping, NameSources, OpenFile, PerfMapFiles,
    ReadAt, Target,
};
use il_rewriter::{Method, Probe, Probes};

use crate::first_part;

const FILE_BASE: u64 = 0x10_0000;
pub const GENERATED: Range<u64> = 0x1000..0x9000;
const LOOKS: u64 = 48;
const METHODS: usize = 100;

/// A process that is made of the input.
#[derive(Default)]
struct Made {
    mapped: Vec<u8>,
    /// Any file that is not mapped, such as a PDB.
    other: Vec<u8>,
    /// Repeats over all addresses, so that every pointer leads somewhere.
    memory: Vec<u8>,
    list: Vec<u8>,
}

impl ReadAt for Made {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let Some(start) = offset.checked_rem(self.memory.len() as u64) else { return 0 };
        let bytes = self.memory[start as usize..].iter().chain(self.memory.iter().cycle());
        buffer.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        buffer.len()
    }
}

impl Target for Made {
    fn open(&self, _: &Path) -> Option<OpenFile> {
        Some(OpenFile { bytes: self.other.clone().into(), identity: [1; 4] })
    }

    fn open_mapped(&self, _: &MappedFile) -> Option<OpenFile> {
        Some(OpenFile { bytes: self.mapped.clone().into(), identity: [2; 4] })
    }

    fn mapping_at(&self, _: u64) -> Option<(Range<u64>, Mapping)> {
        None
    }

    fn code_mappings(&self, _: u64) -> Vec<(Range<u64>, Mapping)> {
        Vec::new()
    }

    fn perf_map_files(&self) -> PerfMapFiles {
        let list = || Some(self.list.clone().into());
        PerfMapFiles { text: list(), text_descriptor: None, jitdump: list() }
    }
}

/// Maps the file and some generated code, and names addresses all over both.
fn look_at(made: Made, name: &str, is_image: bool) {
    let (file, sources) = (
        FILE_BASE..FILE_BASE + made.mapped.len() as u64,
        NameSources { events: false, memory: true, perf_map: true },
    );
    let mut space = AddressSpace::new(Rc::new(made), Rc::default(), sources);
    let mapped = Some(Arc::new(MappedFile { path: Path::new("/").join(name), inode: 1, is_image }));
    space.map(0, file.clone(), Mapping { file: mapped, file_base: FILE_BASE });
    space.map(0, GENERATED, Mapping { file: None, file_base: 0 });
    for time in [1, u64::MAX / 2] {
        space.start_batch();
        space.advance(time, drop);
        for (range, look) in
            [&file, &GENERATED].into_iter().flat_map(|range| (0..LOOKS).map(move |look| (range, look)))
        {
            space.locate(CodeAddress {
                value: range.start + (range.end - range.start) * look / LOOKS,
                is_return: look % 2 == 1,
            });
        }
    }
}

pub fn perf_map_or_jitdump(bytes: &[u8]) {
    look_at(Made { list: bytes.to_vec(), memory: bytes.to_vec(), ..Made::default() }, "none", false);
}

/// A PE, ReadyToRun or ELF file, and then its PDB.
pub fn image(bytes: &[u8]) {
    let (image, pdb) = first_part(bytes);
    let made = || Made { mapped: image.to_vec(), other: pdb.to_vec(), ..Made::default() };
    [false, true].into_iter().for_each(|is_image| look_at(made(), "a.dll", is_image));
    let Some(assembly) = LoadedAssembly::open(image.to_vec().into(), "/a.dll".as_ref()) else { return };
    let target = made();
    for row in assembly.methods().take(METHODS) {
        drop((
            assembly.name(row),
            assembly.body(row, 64),
            assembly.signature(row),
            assembly.traceable(row),
            assembly.statements(row, &target),
        ));
    }
}

/// A runtime's library, and then its memory.
pub fn runtime_memory(bytes: &[u8]) {
    let (library, memory) = first_part(bytes);
    look_at(
        Made { mapped: library.to_vec(), memory: memory.to_vec(), ..Made::default() },
        "libcoreclr.so",
        false,
    );
}

struct Locals<'a>(&'a [u8]);

impl Probes for Locals<'_> {
    fn address(&self, probe: Probe) -> u64 {
        probe as u64
    }

    fn signature(&self, _: u32) -> Option<Vec<u8>> {
        Some(self.0.to_vec())
    }

    fn token(&self, _: &[u8]) -> Option<u32> {
        Some(0x1100_0001)
    }
}

/// A method's body, its signature and that of its locals.
pub fn il(bytes: &[u8]) {
    let (body, rest) = first_part(bytes);
    let (signature, locals) = first_part(rest);
    let statements = il_rewriter::Body::decode(body).map(|(_, offsets)| offsets).unwrap_or_default();
    for statements in [&[][..], &statements[..statements.len().saturating_sub(1)]] {
        drop(il_rewriter::rewrite(&Method { body, signature, id: 0, statements }, &Locals(locals)));
    }
}

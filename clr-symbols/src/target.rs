//! What this crate needs from the process that it describes.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::source::{ReadAt, Source};

/// A file as a mapping names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    /// Its path in the process's own file system. Another file may be there by now.
    pub path: PathBuf,
    /// What tells the mapped file from one that replaced it.
    pub inode: u64,
    /// Whether Windows loaded it, so that an offset in the mapping is an RVA and no offset in the file.
    pub is_image: bool,
}

impl MappedFile {
    /// Without its folder.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Whether it is the shared memory in which the runtime keeps generated code when W^X is on.
    pub fn holds_generated_code(&self) -> bool {
        self.name().starts_with("memfd:doublemapper")
    }
}

/// What backs a range of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// `None` for anonymous memory.
    pub file: Option<Arc<MappedFile>>,
    /// An address minus its offset in the file. Unlike an offset, it survives splitting the range.
    pub file_base: u64,
}

/// A file of the target's.
pub struct OpenFile {
    /// Its contents.
    pub bytes: Source,
    /// Equal for two files only if they are one unchanged file.
    pub identity: [u64; 4],
}

/// The lists of generated code that the process writes, if any.
#[derive(Default)]
pub struct PerfMapFiles {
    /// `perf-PID.map`
    pub text: Option<Source>,
    /// The descriptor through which the process writes that.
    pub text_descriptor: Option<u32>,
    /// `jit-PID.dump`
    pub jitdump: Option<Source>,
}

/// A process, which may be gone by the time it is asked. Reading it reads its memory.
pub trait Target: ReadAt {
    /// Opens a regular file in the process's own file system.
    fn open(&self, path: &Path) -> Option<OpenFile>;

    /// Opens the very file that is mapped, even if it was replaced or deleted.
    fn open_mapped(&self, file: &MappedFile) -> Option<OpenFile>;

    /// What is mapped at an address now, whether executable or not.
    fn mapping_at(&self, address: u64) -> Option<(Range<u64>, Mapping)>;

    /// Executable mappings that exist now, with the one at `wanted` if there is one.
    fn code_mappings(&self, wanted: u64) -> Vec<(Range<u64>, Mapping)>;

    /// Opens the perf map and jitdump that this process wrote.
    fn perf_map_files(&self) -> PerfMapFiles;
}

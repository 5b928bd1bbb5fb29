//! Opens the very file that a process has mapped. `folder` is the process's own in `/proc`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clr_symbols::MappedFile;

use super::maps;
use super::root::{self, Root};

pub fn open(root: Option<&Root>, folder: Option<&Path>, file: &MappedFile) -> Option<File> {
    let by_path = root.and_then(|root| with_inode(root.open(&file.path)?, file));
    by_path.or_else(|| by_descriptor(folder?, file)).or_else(|| by_mapping(folder?, file))
}

/// Device numbers in mappings differ from those of `stat` on overlayfs and btrfs, so only inodes are compared.
fn with_inode(opened: File, file: &MappedFile) -> Option<File> {
    (opened.metadata().ok()?.ino() == file.inode).then_some(opened)
}

/// The process's descriptors for files whose name starts this way, with a path that opens each.
pub fn descriptors_for<'a>(folder: &Path, name: &'a OsStr) -> impl Iterator<Item = (u32, PathBuf)> + use<'a> {
    std::fs::read_dir(folder.join("fd")).into_iter().flatten().flatten().filter_map(move |entry| {
        std::fs::read_link(entry.path())
            .ok()?
            .file_name()?
            .as_bytes()
            .starts_with(name.as_bytes())
            .then_some(())?;
        Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))
    })
}

/// The runtime keeps a descriptor of each assembly that it loaded.
pub fn by_descriptor(folder: &Path, file: &MappedFile) -> Option<File> {
    let mut descriptors = descriptors_for(folder, file.path.file_name()?);
    descriptors.find_map(|(_, path)| with_inode(root::open_regular(&root::handle_of(&path).ok()?)?, file))
}

/// This needs privilege, but finds any mapped file.
fn by_mapping(folder: &Path, file: &MappedFile) -> Option<File> {
    let entries = maps::parse(&std::fs::read(folder.join("maps")).ok()?);
    let range = &entries.iter().find(|entry| entry.mapping.file.as_deref() == Some(file))?.range;
    root::open_regular(
        &root::handle_of(&folder.join(format!("map_files/{:x}-{:x}", range.start, range.end))).ok()?,
    )
}

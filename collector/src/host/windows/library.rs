//! Puts the profiler library where a process can load it.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::windows::fs::OpenOptionsExt;
use std::path::PathBuf;

use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

use super::target::ProcTarget;
use crate::library::{Flavour, Library};

/// A copy of the library. It stays afterwards, since a loaded file cannot be deleted.
pub struct Placed {
    pub path: PathBuf,
    /// While this is open, nobody can change or replace the file.
    _checked: File,
}

impl Placed {
    /// It stays there anyway.
    pub fn keep(self) {}
}

pub fn flavour(target: &ProcTarget) -> Flavour {
    if target.is_32_bit() { Flavour::Windows32 } else { Flavour::Windows64 }
}

fn place_in(folder: PathBuf, library: &Library) -> io::Result<Placed> {
    let (path, mut bytes) =
        (library.install(&folder.join("clrscope").join(library.fingerprint()))?, Vec::new());
    let mut file = OpenOptions::new().read(true).share_mode(FILE_SHARE_READ).open(&path)?;
    file.read_to_end(&mut bytes)?;
    if bytes == *library.bytes {
        Ok(Placed { path, _checked: file })
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

/// Each place in turn: our own user's folder, then the one that a service can read too.
pub fn place<'a>(
    _target: &'a ProcTarget,
    library: &'a Library,
) -> impl Iterator<Item = io::Result<Placed>> + 'a {
    ["LOCALAPPDATA", "ProgramData"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(|folder| place_in(folder.into(), library))
}

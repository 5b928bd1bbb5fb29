//! Puts the profiler library where a process can load it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, StatVfsMountFlags};

use super::target::ProcTarget;
use crate::library::{Flavour, Library};

/// A copy of the library, until this is dropped.
pub struct Placed {
    /// In the process's own file system.
    pub path: PathBuf,
    folder: OwnedFd,
    name: String,
}

pub fn flavour(target: &ProcTarget) -> Flavour {
    let mut files = target.read_mappings().into_iter().flatten().filter_map(|entry| entry.mapping.file);
    if files.any(|file| file.name().starts_with("ld-musl")) { Flavour::Musl } else { Flavour::Glibc }
}

fn place_in(folder: &Path, target: &ProcTarget, library: &Library) -> io::Result<Placed> {
    let handle = target.root.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.handle(folder)?;
    if rustix::fs::fstatvfs(&handle)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other(format!("{} is mounted noexec", folder.display())));
    }
    // Under one name, the C library loads it only once, however often it is attached.
    let name = format!("clrscope-{}-{}.so", library.fingerprint(), target.inner_pid());
    // A file that is there already may be anyone's. If it stays, the next step fails.
    let _ = rustix::fs::unlinkat(&handle, &name, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&handle, &name, flags, Mode::RUSR)?);
    let placed = Placed { path: folder.join(&name), folder: handle, name };
    file.write_all(&library.bytes)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(0o555))?;
    Ok(placed)
}

/// Each place in turn. None is tried before it is asked for.
pub fn place<'a>(
    target: &'a ProcTarget,
    library: &'a Library,
) -> impl Iterator<Item = io::Result<Placed>> + 'a {
    let folders = [Some(target.temp_folder()), Some("/var/tmp".into()), target.variable("HOME")];
    folders
        .into_iter()
        .flatten()
        .filter(|folder| folder.is_absolute())
        .map(|folder| place_in(&folder, target, library))
}

impl Placed {
    /// Leaves it there.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        // The process may have deleted it first.
        let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}

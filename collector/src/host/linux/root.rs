//! A target's file system. Its paths are untrusted: none may lead outside it, or to a file that
//! blocks or acts when opened.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

/// Only names a file, without opening it.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The root folder of a process. It stays usable after the process is gone.
#[derive(Clone)]
pub struct Root(Arc<OwnedFd>);

/// A short path that leads to exactly this handle's file.
pub fn path_of(handle: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// For a path in `/proc`, which the target cannot bend.
pub fn handle_of(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, HANDLE, Mode::empty())?)
}

pub fn file_type(handle: &impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode))
}

/// Opens a handle's file for reading, unless it is a device, FIFO or the like.
pub fn open_regular(handle: &OwnedFd) -> Option<File> {
    (file_type(handle).ok()? == FileType::RegularFile).then_some(())?;
    // Without NONBLOCK, a lease on the file could hold up the open.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    rustix::fs::open(path_of(handle), flags, Mode::empty()).ok().map(File::from)
}

impl Root {
    pub fn new(folder: OwnedFd) -> Self {
        Self(Arc::new(folder))
    }

    /// Resolves symbolic links as the process itself would.
    pub fn handle(&self, path: &Path) -> io::Result<OwnedFd> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(rustix::fs::openat2(&*self.0, path, HANDLE, Mode::empty(), inside)?)
    }

    pub fn open(&self, path: &Path) -> Option<File> {
        open_regular(&self.handle(path).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_and_a_fifo_is_refused() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir(&inner).unwrap();
        std::fs::write(outer.path().join("file"), "outside").unwrap();
        std::fs::write(inner.join("file"), "inside").unwrap();
        symlink("../file", inner.join("relative")).unwrap();
        symlink(outer.path().join("file"), inner.join("absolute")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inner.join("fifo"), Mode::RWXU).unwrap();

        let root = Root::new(File::open(&inner).unwrap().into());
        let read = |path| root.open(Path::new(path)).map(|file| io::read_to_string(file).unwrap());
        assert_eq!(read("/relative").as_deref(), Some("inside"));
        assert_eq!(read("/absolute"), None);
        assert_eq!(read("/fifo"), None);
    }
}

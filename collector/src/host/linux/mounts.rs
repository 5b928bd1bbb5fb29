//! Whether a process has a file system that can hang, and so pages of memory that can.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const MAX_BYTES: u64 = 4 << 20;
/// By the start of their types.
const REMOTE: [&str; 11] =
    ["fuse", "nfs", "cifs", "smb", "9p", "ceph", "afs", "lustre", "virtiofs", "coda", "orangefs"];

pub struct Mounts {
    table: File,
    /// The answer, and when it last held.
    may_hang: Cell<Option<(bool, Instant)>>,
}

impl Mounts {
    /// Takes the process's folder in `/proc`.
    pub fn open(folder: &Path) -> Option<Self> {
        Some(Self { table: File::open(folder.join("mounts")).ok()?, may_hang: Cell::new(None) })
    }

    fn has_changed(&self) -> bool {
        poll(&mut [PollFd::new(&self.table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
    }

    fn has_remote(&self) -> Option<bool> {
        let mut bytes = Vec::new();
        (&self.table).rewind().and_then(|()| (&self.table).take(MAX_BYTES).read_to_end(&mut bytes)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let mut kinds =
            text.lines().filter_map(|line| line.split(' ').nth(2)).filter(|kind| *kind != "fusectl");
        Some(
            bytes.len() as u64 == MAX_BYTES
                || kinds.any(|kind| REMOTE.iter().any(|remote| kind.starts_with(remote))),
        )
    }

    pub fn may_hang(&self) -> bool {
        let may_hang = match self.may_hang.get() {
            // What was mapped from it outlives a mount.
            Some((true, _)) => return true,
            Some((_, at)) if at.elapsed() < CHECK_INTERVAL => return false,
            Some(_) if !self.has_changed() => false,
            _ => self.has_remote().unwrap_or(true),
        };
        self.may_hang.set(Some((may_hang, Instant::now())));
        may_hang
    }
}

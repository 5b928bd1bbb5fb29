//! A target's open file. What is read from it counts against limits for as long as it is held, so
//! that no file, however large it claims to be, can use up the recorder's memory.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use clr_symbols::{OpenFile, ReadAt, Source};

use super::patience::Patience;

const MAX_FILE_BYTES: u64 = 192 << 20;
const MAX_PROCESS_BYTES: u64 = 256 << 20;
/// Past this much for all processes, only those that hold little may open more.
const MAX_TOTAL_BYTES: u64 = 512 << 20;
const LITTLE_BYTES: u64 = 24 << 20;
/// Smaller reads go through a cache of a fixed size, which this stands for.
const PAGE_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 32 << 10;
const OVERLAY: i64 = 0x794c_7630;
/// overlayfs, ext4, XFS, btrfs, tmpfs, squashfs, EROFS and ZFS, by their magic numbers.
const LOCAL: [i64; 8] =
    [OVERLAY, 0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x7371_7368, 0xe0f5_e1e2, 0x2fc1_2fc1];

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);

/// What one process, or all of one container, may cost the recorder.
pub struct Limits {
    pub files: Patience,
    /// Apart from that for files, so that a hung file leaves the methods in memory their names.
    pub memory: Patience,
    held_bytes: Cell<u64>,
    has_complained: Cell<bool>,
}

impl Limits {
    pub fn new(patience: fn() -> Patience) -> Rc<Self> {
        Rc::new(Self {
            files: patience(),
            memory: patience(),
            held_bytes: Cell::new(0),
            has_complained: Cell::new(false),
        })
    }

    /// True once after patience ran out.
    pub fn take_complaint(&self) -> bool {
        (self.files.has_run_out() || self.memory.has_run_out()) && !self.has_complained.replace(true)
    }

    pub fn has_room(&self) -> bool {
        let is_crowded = TOTAL_BYTES.load(Ordering::Relaxed) > MAX_TOTAL_BYTES;
        self.held_bytes.get() < if is_crowded { LITTLE_BYTES } else { MAX_PROCESS_BYTES }
    }
}

/// Reads on a helper thread, unless `patience` is endless.
pub fn read_at(file: &Arc<File>, patience: &Patience, offset: u64, buffer: &mut [u8]) -> usize {
    if patience.is_endless() {
        return file.read_at(offset, buffer);
    }
    let (file, mut bytes) = (file.clone(), vec![0; buffer.len()]);
    let Some((len, bytes)) = patience.run(move || (file.read_at(offset, &mut bytes), bytes)) else {
        return 0;
    };
    buffer[..len].copy_from_slice(&bytes[..len]);
    len
}

/// A file with all that asking its file system tells.
pub struct Inspected {
    file: Arc<File>,
    identity: [u64; 4],
    is_local: bool,
}

impl Inspected {
    pub fn new(file: File) -> io::Result<Self> {
        let (metadata, kind) = (file.metadata()?, rustix::fs::fstatfs(&file)?.f_type);
        let changed = (metadata.ctime() * 1_000_000_000).wrapping_add(metadata.ctime_nsec()).cast_unsigned();
        // Each container shows one layer's file on a device of its own. The nanosecond of its last change
        // cannot be forged, and tells it from others; read-only images have none.
        let device = if kind == OVERLAY && metadata.ctime_nsec() != 0 { 0 } else { metadata.dev() };
        let identity = [device, metadata.ino(), metadata.size(), changed];
        Ok(Self { file: Arc::new(file), identity, is_local: LOCAL.contains(&kind) })
    }

    pub fn into_image(self, limits: &Rc<Limits>) -> OpenFile {
        let identity = self.identity;
        let file = TargetFile { inspected: self, limits: limits.clone(), held_bytes: Some(Cell::new(0)) };
        file.hold(CACHE_BYTES);
        OpenFile { identity, bytes: file.into() }
    }

    /// For a reader that keeps only a bounded part of what it reads.
    pub fn into_stream(self, limits: &Rc<Limits>) -> Source {
        TargetFile { inspected: self, limits: limits.clone(), held_bytes: None }.into()
    }
}

struct TargetFile {
    inspected: Inspected,
    limits: Rc<Limits>,
    held_bytes: Option<Cell<u64>>,
}

impl TargetFile {
    /// Returns false if that is too much.
    fn hold(&self, bytes: u64) -> bool {
        let Some(held) = &self.held_bytes else { return true };
        let fits = held.get() + bytes <= MAX_FILE_BYTES;
        if fits {
            [held, &self.limits.held_bytes].iter().for_each(|held| held.set(held.get() + bytes));
            TOTAL_BYTES.fetch_add(bytes, Ordering::Relaxed);
        }
        fits
    }
}

impl ReadAt for TargetFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let Inspected { file, is_local, .. } = &self.inspected;
        match is_local {
            _ if buffer.len() > PAGE_BYTES && !self.hold(buffer.len() as u64) => 0,
            true => file.read_at(offset, buffer),
            false => read_at(file, &self.limits.files, offset, buffer),
        }
    }
}

impl Drop for TargetFile {
    fn drop(&mut self) {
        let held = self.held_bytes.as_ref().map_or(0, Cell::get);
        self.limits.held_bytes.set(self.limits.held_bytes.get() - held);
        TOTAL_BYTES.fetch_sub(held, Ordering::Relaxed);
    }
}

//! Writes a continuous recording's snapshots, and keeps their folder within its limits. A disk that fails never stops it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;

use crate::archive::{self, Entry};
use crate::load::warn;
use crate::output::give_to_invoking_user;
use crate::{lock, times};

const BLOCK_BYTES: u64 = 4096;

const LOCK_FILE: &str = ".lock";

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub age: Duration,
}

#[derive(Default)]
pub struct Counts {
    pub saved: AtomicU64,
    pub lost: AtomicU64,
    pub stored_bytes: AtomicU64,
    /// 1 while snapshots cannot be written.
    pub is_failing: AtomicU64,
}

/// The finished snapshots, and the room that each takes.
#[derive(Default)]
struct Kept {
    files: BTreeMap<Entry, u64>,
    bytes: u64,
}

impl Kept {
    fn add(&mut self, entry: Entry, len: u64) {
        self.bytes += *self.files.entry(entry).or_insert(len.next_multiple_of(BLOCK_BYTES));
    }

    fn delete_oldest(&mut self) {
        let Some((entry, bytes)) = self.files.pop_first() else { return };
        self.bytes -= bytes;
        match std::fs::remove_file(&entry.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                warn(&format!("cannot delete {}: {error}", entry.path.display()))
            }
            _ => {}
        }
    }
}

pub struct Store {
    pub folder: PathBuf,
    limits: Limits,
    kept: Mutex<Kept>,
    counts: Arc<Counts>,
    /// Held against a second recorder.
    _lock: File,
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
        File::open(folder).iter().for_each(give_to_invoking_user);
    }
    Ok(())
}

fn create(path: &Path, is_new: bool) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600),
        nix::libc::O_NOFOLLOW,
    );
    let file = options.write(true).create_new(is_new).open(path)?;
    if is_new {
        give_to_invoking_user(&file);
    }
    Ok(file)
}

impl Store {
    /// Takes over what an earlier agent left. Files that no agent named are never touched.
    pub fn open(folder: &Path, limits: Limits, counts: &Arc<Counts>) -> Result<Arc<Self>> {
        let (folder, mut kept) = (folder.to_owned(), Kept::default());
        let open = || {
            make_folder(&folder)?;
            let lock =
                create(&folder.join(LOCK_FILE), false).or_else(|_| create(&folder.join(LOCK_FILE), true))?;
            io::Result::Ok((lock, archive::list(&folder, false)?))
        };
        let (lock, entries) = open().with_context(|| {
            format!("cannot write in {}; run with sudo, or choose another --dir", folder.display())
        })?;
        lock.try_lock().map_err(|_| {
            anyhow!("another agent is writing to {}. Stop it, or choose another --dir", folder.display())
        })?;
        for entry in entries.into_iter().chain(archive::list(&folder, true).unwrap_or_default()) {
            let len = entry.path.symlink_metadata().map_or(0, |metadata| metadata.len());
            kept.add(entry, len);
        }
        Ok(Arc::new(Self { folder, limits, kept: kept.into(), counts: counts.clone(), _lock: lock }))
    }

    /// Leaves `room` for a snapshot that is being written.
    fn prune(&self, room: u64) {
        let mut kept = lock(&self.kept);
        let oldest_us = Timestamp::now().checked_sub(self.limits.age).map_or(0, times::micros);
        while kept.files.first_key_value().is_some_and(|(entry, _)| {
            entry.start_us < oldest_us || kept.bytes + room.next_multiple_of(BLOCK_BYTES) > self.limits.bytes
        }) {
            kept.delete_oldest();
        }
        self.counts.stored_bytes.store(kept.bytes, Relaxed);
    }

    /// The next part of the continuous recording. `on_end` gets its bytes.
    pub fn begin<F: FnMut(Vec<u8>)>(&self, on_end: F) -> Saver<'_, F> {
        self.saver(Entry::new(&self.folder, times::micros(Timestamp::now()), None), on_end)
    }

    pub fn saver<F: FnMut(Vec<u8>)>(&self, entry: Entry, on_end: F) -> Saver<'_, F> {
        Saver { store: self, entry, bytes: Vec::new(), file: None, saved: 0, has_made_room: false, on_end }
    }
}

/// One snapshot. What the disk refuses is tried again at each flush, until the snapshot ends.
pub struct Saver<'a, F: FnMut(Vec<u8>)> {
    store: &'a Store,
    entry: Entry,
    bytes: Vec<u8>,
    file: Option<File>,
    saved: usize,
    has_made_room: bool,
    on_end: F,
}

impl<F: FnMut(Vec<u8>)> Saver<'_, F> {
    fn save(&mut self) -> io::Result<()> {
        if self.bytes.len() as u64 > self.store.limits.bytes {
            return Err(io::Error::other("it is larger than --max-size"));
        }
        self.store.prune(self.bytes.len() as u64);
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.entry.path.parent().into_iter().try_for_each(make_folder)?;
                none.insert(create(&self.entry.path, true)?)
            }
        };
        file.seek(SeekFrom::Start(self.saved as u64))?;
        file.write_all(&self.bytes[self.saved..])?;
        self.saved = self.bytes.len();
        Ok(())
    }

    pub fn is_saved(&self) -> bool {
        self.saved == self.bytes.len()
    }
}

impl<F: FnMut(Vec<u8>)> Write for Saver<'_, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut result = self.save();
        let is_full = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
        };
        // One old snapshot for each new one, so that whatever is filling the disk cannot take them all at once.
        if result.as_ref().is_err_and(is_full) && !std::mem::replace(&mut self.has_made_room, true) {
            lock(&self.store.kept).delete_oldest();
            result = self.save();
        }
        let (folder, was_failing) = (
            self.store.folder.display(),
            self.store.counts.is_failing.swap(result.is_err().into(), Relaxed) > 0,
        );
        match result {
            Err(error) if !was_failing => {
                warn(&format!("cannot write a snapshot in {folder}: {error}. Sampling and pushing go on"))
            }
            Ok(()) if was_failing => say!("Snapshots are being saved in {folder} again."),
            _ => {}
        }
        Ok(())
    }
}

impl<F: FnMut(Vec<u8>)> Drop for Saver<'_, F> {
    fn drop(&mut self) {
        if self.file.is_some() && self.saved == 0 {
            // If it stays, it is skipped as empty.
            let _ = std::fs::remove_file(&self.entry.path);
        } else if self.file.is_some() {
            lock(&self.store.kept).add(self.entry.clone(), self.saved as u64);
            self.store.prune(BLOCK_BYTES);
        }
        if self.is_saved() { &self.store.counts.saved } else { &self.store.counts.lost }
            .fetch_add(1, Relaxed);
        (self.on_end)(std::mem::take(&mut self.bytes));
    }
}

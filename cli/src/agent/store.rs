//! Writes the agent's snapshots, and keeps their folder within its limits. A disk that fails never stops it.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;

use super::args::Agent;
use super::lock;
use super::status::{Count, Status};
use crate::archive::{self, Entry};
use crate::load::warn;
use crate::output::give_to_invoking_user;
use crate::times;

const BLOCK_BYTES: u64 = 4096;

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
    max_bytes: u64,
    max_age: Duration,
    kept: Mutex<Kept>,
    status: Arc<Status>,
    /// The folder, locked against a second agent.
    _lock: File,
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        give_to_invoking_user(&File::open(folder)?);
    }
    Ok(())
}

impl Store {
    /// Takes over what an earlier agent left. Files that no agent named are never touched.
    pub fn open(args: &Agent, status: &Arc<Status>) -> Result<Arc<Self>> {
        let (folder, mut kept) = (args.dir.clone(), Kept::default());
        let open = || {
            make_folder(&folder)?;
            rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK)
                .or_else(|_| tempfile::tempfile_in(&folder).map(drop))?;
            io::Result::Ok((File::open(&folder)?, archive::list(&folder, false)?))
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
        let (max_bytes, max_age, kept) = (args.max_size.as_u64(), args.max_age, kept.into());
        Ok(Arc::new(Self { folder, max_bytes, max_age, kept, status: status.clone(), _lock: lock }))
    }

    /// Leaves `room` for a snapshot that is being written.
    fn prune(&self, room: u64) {
        let mut kept = lock(&self.kept);
        let oldest_us = Timestamp::now().checked_sub(self.max_age).map_or(0, times::micros);
        while kept.files.first_key_value().is_some_and(|(entry, _)| {
            entry.start_us < oldest_us || kept.bytes + room.next_multiple_of(BLOCK_BYTES) > self.max_bytes
        }) {
            kept.delete_oldest();
        }
        self.status.set(Count::StoredBytes, kept.bytes);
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
        if self.bytes.len() as u64 > self.store.max_bytes {
            return Err(io::Error::other("it is larger than --max-size"));
        }
        self.store.prune(self.bytes.len() as u64);
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.entry.path.parent().into_iter().try_for_each(make_folder)?;
                let file =
                    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.entry.path)?;
                give_to_invoking_user(&file);
                none.insert(file)
            }
        };
        file.write_all_at(&self.bytes[self.saved..], self.saved as u64)?;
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
            self.store.status.set(Count::DiskFailing, result.is_err().into()) > 0,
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
        self.store.status.add(if self.is_saved() { Count::SnapshotsSaved } else { Count::SnapshotsLost });
        (self.on_end)(std::mem::take(&mut self.bytes));
    }
}

//! Where the snapshots of one recording go. Each has its name while it is written, so a crash loses none.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::Result;

use super::Hottest;
use crate::lock;
use crate::output::{self, Output};

const MAX_NAME_CHARACTERS: usize = 60;

pub enum Place {
    /// For the first snapshot. The others go beside it.
    File(PathBuf),
    Folder(PathBuf),
}

pub struct Saved {
    /// `None` for a stream.
    pub path: Option<PathBuf>,
    /// To read it back.
    pub file: Option<File>,
}

#[derive(Default)]
struct Destination {
    /// What was written before collection began.
    early: Vec<u8>,
    output: Option<Output>,
    /// A stream cannot be read back for the summary, so it gets a copy.
    copy: Option<File>,
    watcher: Option<io::PipeWriter>,
}

/// One snapshot's bytes.
#[derive(Clone, Default)]
pub struct Sink(Arc<Mutex<Destination>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Destination { early, output, copy, watcher } = &mut *lock(&self.0);
        match output {
            Some(output) => output.file.write_all(bytes)?,
            None => early.extend(bytes),
        }
        // Neither is worth failing the recording for.
        copy.take_if(|copy| copy.write_all(bytes).is_err());
        watcher.take_if(|watcher| watcher.write_all(bytes).is_err());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).output.iter_mut().try_for_each(Output::publish)
    }
}

impl Sink {
    pub fn delete(&self) -> io::Result<()> {
        lock(&self.0).output.take().map_or(Ok(()), Output::delete)
    }
}

pub struct Files {
    place: Place,
    /// Of the target.
    name: String,
    overwrite: bool,
    /// Whether anybody wants the hottest methods.
    pub is_watched: bool,
    is_stream: bool,
    saved: Vec<PathBuf>,
    pub(super) sink: Sink,
}

/// `path`, with more after its stem.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.extend(["-", suffix].map(std::ffi::OsStr::new));
    name.extend(path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]));
    path.with_file_name(name)
}

/// The application chose it, so it can be neither a path nor an option.
fn safe_name(name: &str) -> Option<String> {
    let words = name.split(|character: char| !character.is_alphanumeric() && character != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    Some(String::from_iter(name.chars().take(MAX_NAME_CHARACTERS))).filter(|name| !name.is_empty())
}

impl Files {
    pub fn new(place: Place, name: &str, overwrite: bool) -> Self {
        let (name, sink) = (output::file_name_part(name), Sink::default());
        Self { place, name, overwrite, is_watched: false, is_stream: false, saved: Vec::new(), sink }
    }

    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// In a folder it is `NAME-20270102-153000.csnap`, in UTC. A number is added if the name is taken.
    fn free_path(&self, name: Option<&str>) -> PathBuf {
        let time =
            || jiff::Timestamp::try_from(SystemTime::now()).unwrap_or_default().strftime("%Y%m%d-%H%M%S");
        let wanted = match (&self.place, name) {
            (Place::File(path), None) if self.saved.is_empty() => return path.clone(),
            (Place::File(path), None) => path.clone(),
            (Place::File(path), Some(name)) => with_suffix(path, name),
            (Place::Folder(folder), None) => folder.join(format!("{}-{}.csnap", self.name, time())),
            (Place::Folder(folder), Some(name)) => folder.join(format!("{name}.csnap")),
        };
        let mut paths =
            [wanted.clone()].into_iter().chain((2..).map(|number| with_suffix(&wanted, &number.to_string())));
        let is_free = |path: &PathBuf| {
            !self.saved.contains(path) && (self.overwrite || path.symlink_metadata().is_err())
        };
        paths.find(is_free).unwrap_or_default()
    }

    /// Fails if no snapshot could be written. Says whether it goes to a stream, which then stays open.
    pub fn check(&mut self) -> Result<bool> {
        self.open()?;
        lock(&self.sink.0).output.take_if(|_| !self.is_stream);
        Ok(self.is_stream)
    }

    /// Gives the current snapshot its file, unless it has one.
    pub(super) fn open(&mut self) -> Result<()> {
        let mut destination = lock(&self.sink.0);
        if destination.output.is_none() {
            let mut output = Output::create(&self.free_path(None), self.overwrite, 0o600)?;
            self.is_stream = output.path.is_none();
            destination.copy = self.is_stream.then(|| tempfile::tempfile().ok()).flatten();
            if !destination.early.is_empty() {
                output
                    .file
                    .write_all(&std::mem::take(&mut destination.early))
                    .and_then(|()| output.publish())?;
            }
            destination.output = Some(output);
        }
        Ok(())
    }

    /// Follows a sink that has had no bytes yet.
    pub(super) fn watch(&self, sink: &Sink) -> Hottest {
        let (watcher, hottest) = self.is_watched.then(Hottest::watch).flatten().unzip();
        lock(&sink.0).watcher = watcher;
        hottest.unwrap_or_default()
    }

    /// Takes a snapshot that is whole. If it cannot have the name, it keeps the one that it has.
    pub(super) fn keep(&mut self, sink: &Sink, name: Option<&str>) -> Saved {
        let Destination { output, copy, .. } = std::mem::take(&mut *lock(&sink.0));
        let Some(Output { file, path: Some(path), .. }) = output else {
            return Saved { path: None, file: copy };
        };
        let named = name.and_then(safe_name).map(|name| self.free_path(Some(&name)));
        let path = named.filter(|named| std::fs::rename(&path, named).is_ok()).unwrap_or(path);
        self.saved.push(path.clone());
        Saved { path: Some(path), file: Some(file) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_never_a_path() {
        let names = ["../../etc/x", "-rf", "Größe 2", r"C:\a", ".."].map(super::safe_name);
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("etc-x"), Some("rf"), Some("Größe-2"), Some("C-a"), None]
        );
    }
}

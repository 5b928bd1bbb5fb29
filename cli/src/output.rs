//! An output file that appears only once there is something to put in it, and never replaces
//! another unless told to.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

pub struct Output {
    pub file: File,
    /// `None` for standard output, a device or a pipe.
    pub path: Option<PathBuf>,
    /// Where the file is until [`Output::publish`].
    temporary: Option<TempPath>,
    overwrite: bool,
}

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Under `sudo`, a new file belongs to the invoking user.
#[cfg_attr(windows, allow(unused_variables, reason = "Windows has no sudo"))]
pub fn give_to_invoking_user(file: &File) {
    #[cfg(unix)]
    if let Some(user) = clrscope_collector::InvokingUser::get() {
        // Some file systems have no owners, and the file is still good there.
        let _ = std::os::unix::fs::fchown(file, Some(user.uid), Some(user.gid));
    }
}

/// What is safe in a file's name, of a name that the target chose.
pub fn file_name_part(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric() || "._".contains(*character))
        .take(48)
        .collect()
}

/// A word as this system's shells take it.
pub fn quoted(word: &str) -> String {
    match word.contains(|character: char| !character.is_alphanumeric() && !r"\:._-".contains(character)) {
        false if cfg!(windows) => word.to_owned(),
        true if cfg!(windows) => format!("\"{word}\""),
        _ => shlex::try_quote(word).unwrap_or_default().into_owned(),
    }
}

impl Output {
    #[cfg_attr(windows, allow(unused_variables, reason = "a file gets the access list of its folder"))]
    pub fn create(path: &Path, overwrite: bool, mode: u32) -> Result<Self> {
        let stream = |file| Ok(Self { file, path: None, temporary: None, overwrite });
        let cannot_write =
            || format!("cannot write {}; choose another place with -o or --save-to", path.display());
        if is_standard_stream(path) {
            let own = cfg_select! {
                unix => std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?,
                _ => std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?,
            };
            return stream(own.into());
        }
        if path.is_dir() {
            bail!("{} is a folder. Give -o the name of a file", path.display());
        }
        if path.exists()
            && (!path.is_file() || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout"))
        {
            return stream(OpenOptions::new().append(true).open(path).with_context(cannot_write)?);
        }
        if !overwrite && path.symlink_metadata().is_ok() {
            bail!("{} already exists. Choose another name, or replace it with --overwrite", path.display());
        }
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
        let created = builder.prefix(".clrscope-").tempfile_in(folder);
        // The library's own message names the temporary file, which would only confuse.
        let (file, temporary) =
            created.map_err(|error| io::Error::from(error.kind())).with_context(cannot_write)?.into_parts();
        give_to_invoking_user(&file);
        Ok(Self { file, path: Some(path.to_owned()), temporary: Some(temporary), overwrite })
    }

    /// Leaves nothing of it, unless it is a stream.
    pub fn delete(self) -> io::Result<()> {
        self.path.filter(|_| self.temporary.is_none()).map_or(Ok(()), std::fs::remove_file)
    }

    /// Gives the file its name. Until then, dropping it leaves nothing behind.
    pub fn publish(&mut self) -> io::Result<()> {
        match self.temporary.take().zip(self.path.as_ref()) {
            Some((temporary, path)) if self.overwrite => Ok(temporary.persist(path)?),
            Some((temporary, path)) => Ok(temporary.persist_noclobber(path)?),
            None => Ok(()),
        }
    }
}

/// Standard output, buffered.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    write(&mut output)?;
    Ok(output.flush()?)
}

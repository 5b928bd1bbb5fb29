//! Messages for the user.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};

static FILE: OnceLock<File> = OnceLock::new();

/// Like `eprintln!`, but a closed terminal or pipe does not end a recording.
macro_rules! say {
    ($($arguments:tt)*) => {
        $crate::log::write(&(format!($($arguments)*) + "\n"))
    };
}

pub fn write(line: &str) {
    let _ = std::io::stderr().write_all(line.as_bytes());
    FILE.get().map(|mut file| file.write_all(console::strip_ansi_codes(line).as_bytes()));
}

pub fn also_to(path: &Path) -> Result<()> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    let file = file.with_context(|| format!("cannot write {}; choose another --log-file", path.display()))?;
    FILE.get_or_init(|| file);
    Ok(())
}

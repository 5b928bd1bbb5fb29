//! Reads a small file that a person wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_BYTES: u64 = 1 << 20;

/// In UTF-8, or as its BOM says.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}; check its path and permissions", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is over 1 MB. Check that it is the right file",
        path.display()
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not UTF-8. Save it as that", path.display());
    Ok(text.into_owned())
}

/// The number of the line that a byte is on.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

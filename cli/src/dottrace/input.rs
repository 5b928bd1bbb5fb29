//! The lines of standard input, or of a file that a script keeps adding to.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::messages::MAX_BYTES;

const POLL: Duration = Duration::from_millis(5);
const MAX_FILE_BYTES: u64 = 16 << 20;

pub enum Input {
    Standard,
    File(PathBuf),
}

/// Turns bytes into lines, as they come.
struct Lines<F> {
    decoder: encoding_rs::Decoder,
    pending: String,
    take: F,
}

impl<F: FnMut(&str)> Lines<F> {
    fn feed(&mut self, bytes: &[u8]) {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        // There is room for all of it, and a malformed line gets its own error.
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        for character in text.chars() {
            match character {
                '\r' | '\n' => self.end_line(),
                '\u{feff}' => {}
                _ if self.pending.len() <= MAX_BYTES => self.pending.push(character),
                _ => {}
            }
        }
    }

    fn end_line(&mut self) {
        Some(std::mem::take(&mut self.pending).trim()).filter(|line| !line.is_empty()).map(&mut self.take);
    }

    fn begin_anew(&mut self) {
        self.end_line();
        self.decoder = encoding_rs::UTF_8.new_decoder();
    }

    fn read_to_end(&mut self, mut stream: impl Read) {
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = stream.read(&mut buffer) {
            self.feed(&buffer[..len]);
        }
        self.begin_anew();
    }

    /// A file that no longer starts as it did was written anew.
    fn follow(&mut self, path: &Path, has_ended: impl Fn(Duration) -> bool) -> io::Result<()> {
        let (mut seen, mut version) = (Vec::new(), None);
        while !has_ended(POLL) {
            let Ok(metadata) = path.metadata() else {
                seen.clear();
                continue;
            };
            let now = Some((metadata.len(), metadata.modified()?));
            if metadata.is_dir() || metadata.len() > MAX_FILE_BYTES {
                return Err(io::Error::other("it is a folder, or over 16 MB"));
            } else if !metadata.is_file() {
                self.read_to_end(File::open(path)?);
            } else if version != now
                && let Ok(bytes) = std::fs::read(path)
            {
                let added = bytes.strip_prefix(&seen[..]).filter(|_| !seen.is_empty());
                added.is_none().then(|| self.begin_anew());
                self.feed(added.unwrap_or(&bytes));
                (seen, version) = (bytes, now);
            }
        }
        Ok(())
    }
}

impl Input {
    /// Passes on each line that is not blank. `has_ended` waits for that, at most for the time that it is given.
    pub fn read(&self, has_ended: impl Fn(Duration) -> bool, take: impl FnMut(&str)) -> io::Result<()> {
        let mut lines = Lines { decoder: encoding_rs::UTF_8.new_decoder(), pending: String::new(), take };
        match self {
            Self::Standard => lines.read_to_end(io::stdin()),
            Self::File(path) => lines.follow(path, has_ended)?,
        }
        Ok(())
    }
}

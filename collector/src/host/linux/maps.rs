//! Memory mappings, from `/proc/PID/maps` or from perf events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use clr_symbols::{MappedFile, Mapping};

use crate::host::MapEntry;

pub const VDSO: &str = "[vdso]";

pub fn mapping(start: u64, offset: u64, inode: u64, path: &Path) -> Mapping {
    let path = path.as_os_str().as_bytes();
    let path = Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)));
    // Shared anonymous memory shows as a deleted /dev/zero.
    let is_file = (inode != 0 && path != Path::new("/dev/zero")) || path == Path::new(VDSO);
    Mapping {
        file: is_file.then(|| Arc::new(MappedFile { path: path.to_owned(), inode, is_image: false })),
        file_base: start.wrapping_sub(offset),
    }
}

/// Paths need not be UTF-8, which the `procfs` crate's parser insists on.
pub fn parse(text: &[u8]) -> Vec<MapEntry> {
    let entry = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), permissions, offset, _device, inode) =
            (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
        let [start, end, offset] = [start, end, offset].map(|number| u64::from_str_radix(number, 16).ok());
        let path = Path::new(OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()));
        Some(MapEntry {
            range: start?..end?,
            is_executable: permissions.contains('x'),
            mapping: mapping(start?, offset?, inode.parse().ok()?, path),
        })
    };
    text.split(|&byte| byte == b'\n').filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_are_kept_and_anonymous_memory_has_no_file() {
        let entries = parse(b"1000-3000 r-xp 00000800 fe:00 7    /my app/caf\xe9.dll (deleted)\n3000-4000 rw-p 00000000 00:00 0 \n");
        let file = entries[0].mapping.file.as_ref().unwrap();
        assert_eq!((file.path.as_os_str().as_bytes(), file.inode), (&b"/my app/caf\xe9.dll"[..], 7));
        assert_eq!((entries[0].mapping.file_base, entries[0].is_executable), (0x800, true));
        assert_eq!((&entries[1].mapping.file, entries[1].is_executable), (&None, false));
    }
}

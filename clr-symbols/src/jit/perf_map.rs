//! Follows the perf map or jitdump that a process writes.

use std::collections::VecDeque;
use std::ops::Range;

use crate::source::Source;

const READ_BYTES: usize = 1 << 20;
/// Past this, a file is taken to be endless, and the rest of it is ignored.
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_NAME_BYTES: usize = 4096;
const JITDUMP_MAGIC: [u8; 4] = *b"DTiJ";
const JITDUMP_CODE_LOAD: u32 = 0;
const JITDUMP_NAME_OFFSET: u64 = 56;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// 0 in a text map, which has no times.
    pub time: u64,
    pub range: Range<u64>,
    pub name: String,
}

pub struct PerfMap {
    source: Source,
    is_jitdump: bool,
    position: u64,
    ahead: VecDeque<Entry>,
}

impl PerfMap {
    pub fn text(source: Source) -> Self {
        Self { source, is_jitdump: false, position: 0, ahead: VecDeque::new() }
    }

    /// Returns `None` unless its times are on the monotonic clock.
    pub fn jitdump(source: Source) -> Option<Self> {
        (source.array(0)? == JITDUMP_MAGIC && source.u64(32)? == 0).then_some(())?;
        Some(Self { is_jitdump: true, position: source.u32(8)?.into(), ..Self::text(source) })
    }

    /// The next entry, if it was written by `time`. An entry that is still being written is left for later.
    pub fn next_by(&mut self, time: u64, may_read: bool) -> Option<Entry> {
        while may_read && self.ahead.is_empty() && self.position < MAX_FILE_BYTES {
            self.position += if self.is_jitdump { self.read_record()? } else { self.read_lines()? };
        }
        self.ahead.pop_front_if(|entry| entry.time <= time)
    }

    /// Whether it stopped at an entry from the future, rather than at the end of the file.
    pub fn has_more(&self) -> bool {
        !self.ahead.is_empty()
    }

    fn read_lines(&mut self) -> Option<u64> {
        self.source.u8(self.position)?;
        let bytes = self.source.up_to(self.position, READ_BYTES);
        let whole = memchr::memrchr(b'\n', &bytes)? + 1;
        self.ahead.extend(String::from_utf8_lossy(&bytes[..whole]).lines().filter_map(parse_line));
        Some(whole as u64)
    }

    fn read_record(&mut self) -> Option<u64> {
        let record = self.source.skip(self.position);
        let head: Source = record.up_to(0, JITDUMP_NAME_OFFSET as usize).into();
        let len = u64::from(head.u32(4).filter(|&len| len >= 16)?);
        let name =
            (head.u32(0)? == JITDUMP_CODE_LOAD).then(|| record.text(JITDUMP_NAME_OFFSET).unwrap_or_default());
        record.u8(len - 1)?;
        if let Some(name) = name {
            let start = head.u64(32)?;
            self.ahead.push_back(Entry {
                time: head.u64(8)?,
                range: start..start.saturating_add(head.u64(40)?),
                name,
            });
        }
        Some(len)
    }
}

fn parse_line(line: &str) -> Option<Entry> {
    let mut fields = line.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    let name = fields.next().filter(|name| name.len() < MAX_NAME_BYTES)?.to_owned();
    Some(Entry { time: 0, range: start..start.checked_add(size)?, name })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn entries(text: Option<Vec<u8>>, jitdump: Option<Vec<u8>>, time: u64) -> Vec<(Range<u64>, String)> {
        let mut map = text
            .map(|text| PerfMap::text(text.into()))
            .or_else(|| PerfMap::jitdump(jitdump?.into()))
            .unwrap();
        std::iter::from_fn(|| map.next_by(time, true)).map(|entry| (entry.range, entry.name)).collect()
    }

    fn jitdump(loads: &[(u64, u64, &str)]) -> Vec<u8> {
        let mut dump = [&JITDUMP_MAGIC[..], &[1, 0, 0, 0, 40], &[0; 31]].concat();
        for &(time, start, name) in loads {
            let kind_and_len = (JITDUMP_NAME_OFFSET + name.len() as u64 + 1 + 2) << 32;
            dump.extend([kind_and_len, time, 0, start, start, 2, 0].map(u64::to_le_bytes).concat());
            dump.extend(name.bytes().chain([0, 0x90, 0xc3]));
        }
        dump
    }

    #[test]
    fn a_text_map_survives_bad_and_unfinished_lines() {
        let text = b"0x10 5 void [A] B::C()\r\nnonsense\n00000020 a D:E ()\n30 4 unfini".to_vec();
        assert_eq!(
            entries(Some(text), None, 0),
            [(0x10..0x15, "void [A] B::C()".into()), (0x20..0x2a, "D:E ()".into())]
        );
    }

    #[test]
    fn a_jitdump_gives_only_whole_records_up_to_a_time() {
        let dump = jitdump(&[(10, 0x100, "first"), (20, 0x100, "second")]);
        assert_eq!(entries(None, Some(dump.clone()), 15), [(0x100..0x102, "first".into())]);
        assert_eq!(entries(None, Some(dump.clone()), 20).len(), 2);
        assert_eq!(entries(None, Some(dump[..dump.len() - 1].to_vec()), 20).len(), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arbitrary_bytes_end_in_fewer_entries_than_bytes(bytes: Vec<u8>) {
            prop_assert!(entries(Some(bytes.clone()), None, u64::MAX).len() <= bytes.len());
            prop_assert!(entries(None, Some([jitdump(&[]), bytes.clone()].concat()), u64::MAX).len() <= bytes.len());
        }
    }
}

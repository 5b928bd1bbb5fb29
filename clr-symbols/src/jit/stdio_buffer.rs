//! Mono writes its perf map through a stdio buffer that it never flushes, so the methods that it
//! compiled last, often the hottest, are missing from the file. They are read from that buffer.

use super::Context;
use crate::source::{ReadAt, Source};

/// In glibc's `FILE`, whose layout is part of its ABI.
const WRITE_BASE: u64 = 32;
const WRITE_POINTER: u64 = 40;
const NEXT_STREAM: u64 = 104;
const DESCRIPTOR: u64 = 112;
const MAX_STREAMS: usize = 1000;

struct WithTail {
    file: Source,
    memory: Source,
    stream: u64,
}

impl WithTail {
    fn file_len(&self, at_most: u64) -> u64 {
        let (mut low, mut high) = (0, at_most);
        while low < high {
            let middle = low.midpoint(high);
            if self.file.u8(middle).is_some() { low = middle + 1 } else { high = middle }
        }
        low
    }

    fn read_tail(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
        let flushed = self.file_len(offset);
        let start = self.memory.pointer(self.stream, WRITE_BASE)? + (offset - flushed);
        let len =
            (self.memory.pointer(self.stream, WRITE_POINTER)?.checked_sub(start)? as usize).min(buffer.len());
        let read = self.memory.read(start, &mut buffer[..len]);
        // A flush meanwhile would have put other lines in the buffer.
        self.file.u8(flushed).is_none().then_some(read)
    }
}

impl ReadAt for WithTail {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let read = self.file.read(offset, buffer);
        read + self.read_tail(offset + read as u64, &mut buffer[read..]).unwrap_or(0)
    }
}

/// `file`, followed by what the process has yet to flush to `descriptor`, where that can be read.
pub fn with_unflushed_tail(file: Source, descriptor: Option<u32>, context: &Context) -> Source {
    let memory = context.memory;
    let find_stream = || {
        let first = memory.pointer((context.libc_export)("_IO_list_all")?, 0)?;
        let streams = std::iter::successors(Some(first), |&stream| memory.pointer(stream, NEXT_STREAM));
        streams.take(MAX_STREAMS).find(|stream| memory.u32(stream + DESCRIPTOR) == descriptor)
    };
    match descriptor.and_then(|_| find_stream()) {
        Some(stream) => WithTail { file, memory: (context.uncached_memory)(), stream }.into(),
        None => file,
    }
}

//! Reads a snapshot a chunk at a time.

use std::io::{self, Read};

use prost::Message;
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use crate::chunk::Chunk;
use crate::framing::{ChunkHeader, MAGIC, MAX_CHUNK_BYTES, VERSION, WINDOW_LOG};
use crate::tables::{Records, Tables};

/// Why nothing could be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReadError {
    #[error("it is not a clrscope snapshot; pass a .csnap file that `clrscope record` wrote")]
    NotASnapshot,
    #[error("it has format version {0} and this clrscope reads version {VERSION}; upgrade clrscope")]
    Version(u32),
    #[error("it is damaged at byte {0}, before any sample; copy it again from its source, or record again")]
    Damaged(u64),
    #[error("it is cut off before its first chunk; copy it again from its source, or record again")]
    Empty,
    #[error("its samples add up to over 500 years, so it is damaged; record again")]
    Overflow,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How a snapshot ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The recorder closed it.
    Complete,
    /// It stops early: the recorder is still running, was killed, or the copy is partial.
    CutShort,
    /// The chunk at this byte offset is corrupt, so it and all later ones were left out.
    Damaged(u64),
}

/// Reads a snapshot. Call [`Reader::next_records`] until it returns `None`, then [`Reader::finish`].
pub struct Reader<R> {
    input: R,
    decompressor: Decoder<'static>,
    position: u64,
    checksum: u32,
    tables: Tables,
    has_samples: bool,
    ending: Option<Ending>,
}

fn read_up_to(input: &mut impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

const PREAMBLE_LEN: usize = MAGIC.len() + 4;

impl<R: Read> Reader<R> {
    /// Checks the magic and the version.
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let preamble = read_up_to(&mut input, PREAMBLE_LEN)?;
        let version = preamble.strip_prefix(&MAGIC).ok_or(ReadError::NotASnapshot)?;
        match u32::from_le_bytes(version.try_into().map_err(|_| ReadError::Empty)?) {
            VERSION => {}
            other => return Err(ReadError::Version(other)),
        }
        let mut decompressor = Decoder::new()?;
        decompressor.set_parameter(DParameter::WindowLogMax(WINDOW_LOG))?;
        Ok(Self {
            input,
            decompressor,
            position: PREAMBLE_LEN as u64,
            checksum: 0,
            tables: Tables::default(),
            has_samples: false,
            ending: None,
        })
    }

    /// The samples and events of the next chunk.
    pub fn next_records(&mut self) -> Result<Option<Records>, ReadError> {
        if self.ending.is_some() {
            return Ok(None);
        }
        match self.read_chunk()? {
            Ok(records) => {
                self.has_samples |= !records.samples.is_empty();
                Ok(Some(records))
            }
            Err(Ending::Damaged(at)) if !self.has_samples => Err(ReadError::Damaged(at)),
            Err(_) if self.position == PREAMBLE_LEN as u64 => Err(ReadError::Empty),
            Err(ending) => {
                self.ending = Some(ending);
                Ok(None)
            }
        }
    }

    /// The tables of the chunks read so far.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The tables of all chunks read, and how the snapshot ended.
    pub fn finish(self) -> (Tables, Ending) {
        (self.tables, self.ending.unwrap_or(Ending::CutShort))
    }

    fn read_chunk(&mut self) -> io::Result<Result<Records, Ending>> {
        let damaged = Err(Ending::Damaged(self.position));
        let Ok(header) = read_up_to(&mut self.input, ChunkHeader::LEN)?.try_into() else {
            return Ok(Err(Ending::CutShort));
        };
        let header = ChunkHeader::from_bytes(&header);
        if header.compressed_len.max(header.plain_len) as usize > MAX_CHUNK_BYTES {
            return Ok(damaged);
        }
        let compressed = read_up_to(&mut self.input, header.compressed_len as usize)?;
        if compressed.len() < header.compressed_len as usize {
            return Ok(Err(Ending::CutShort));
        }
        if header.checksum_of(self.checksum, &compressed) != header.checksum {
            return Ok(damaged);
        }
        let Some(chunk) = self.decode(&compressed, header.plain_len as usize) else { return Ok(damaged) };
        let last = chunk.last;
        let Some(records) = self.tables.absorb(chunk) else { return Ok(damaged) };
        self.ending = last.then_some(Ending::Complete);
        self.checksum = header.checksum;
        self.position += (ChunkHeader::LEN + compressed.len()) as u64;
        self.tables.duration_us = self.tables.duration_us.max(header.end_us);
        Ok(Ok(records))
    }

    fn decode(&mut self, compressed: &[u8], plain_len: usize) -> Option<Chunk> {
        let mut plain = vec![0; plain_len];
        let (mut input, mut output) = (InBuffer::around(compressed), OutBuffer::around(&mut plain[..]));
        self.decompressor.run(&mut input, &mut output).ok()?;
        if input.pos() != compressed.len() || output.pos() != plain_len {
            return None;
        }
        Chunk::decode(&plain[..]).ok()
    }
}

//! The bytes around the chunks.

/// How every snapshot starts.
pub const MAGIC: [u8; 8] = *b"\x89CSNAP\r\n";
pub const VERSION: u32 = 1;

/// The most that a chunk may hold, before or after compression.
pub const MAX_CHUNK_BYTES: usize = 32 << 20;

/// Chunks share one zstd stream, so a name compresses against those of earlier chunks.
pub const WINDOW_LOG: u32 = 19;

pub struct ChunkHeader {
    pub compressed_len: u32,
    pub plain_len: u32,
    pub start_us: u64,
    pub end_us: u64,
    pub checksum: u32,
}

impl ChunkHeader {
    pub const LEN: usize = 28;

    pub fn to_bytes(&self) -> Vec<u8> {
        [
            &self.compressed_len.to_le_bytes()[..],
            &self.plain_len.to_le_bytes(),
            &self.start_us.to_le_bytes(),
            &self.end_us.to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ]
        .concat()
    }

    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        use prost::bytes::Buf;
        let mut bytes = &bytes[..];
        Self {
            compressed_len: bytes.get_u32_le(),
            plain_len: bytes.get_u32_le(),
            start_us: bytes.get_u64_le(),
            end_us: bytes.get_u64_le(),
            checksum: bytes.get_u32_le(),
        }
    }

    /// Continuing from the previous chunk's checksum also catches a missing or moved chunk.
    pub fn checksum_of(&self, previous_checksum: u32, compressed: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(previous_checksum);
        hasher.update(&self.to_bytes()[..Self::LEN - 4]);
        hasher.update(compressed);
        hasher.finalize()
    }
}

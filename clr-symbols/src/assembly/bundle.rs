//! The assemblies inside a single-file application
//! (`src/installer/managed/Microsoft.NET.HostModel/Bundle/Manifest.cs` in dotnet/runtime).

use std::ops::Range;

use crate::source::Source;

/// The SHA-256 of ".net core bundle". In the host's data, the manifest's offset comes just before it.
const MARKER: [u8; 32] = [
    0x8b, 0x12, 0x02, 0xb9, 0x6a, 0x61, 0x20, 0x38, 0x72, 0x7b, 0x93, 0x02, 0x14, 0xd7, 0xa0, 0x32, 0x13,
    0xf5, 0xb9, 0xe6, 0xef, 0xae, 0x33, 0x18, 0xee, 0x3b, 0x2d, 0xce, 0x24, 0xb3, 0x6a, 0xae,
];
const ASSEMBLY: u8 = 1;
const MAX_FILES: u32 = 1 << 16;

pub struct BundledAssembly {
    pub name: String,
    pub in_file: Range<u64>,
}

/// Lists the uncompressed assemblies of `file`, whose host program has the data segment `host_data`.
pub fn assemblies(file: &Source, host_data: &[u8]) -> Option<Vec<BundledAssembly>> {
    let marker = memchr::memmem::find(host_data, &MARKER)?;
    let manifest = u64::from_le_bytes(*host_data[..marker].last_chunk()?);
    let manifest = file.skip(manifest).cached();
    let (version, count) = (manifest.u32(0).filter(|version| (2..=6).contains(version))?, manifest.u32(8)?);
    let mut position = 12;
    let text = |position: &mut u64| {
        let [low, high] = manifest.array(*position)?.map(u64::from);
        let (len, header) = if low < 0x80 { (low, 1) } else { (low & 0x7f | high << 7, 2) };
        *position += header + len;
        Some(String::from_utf8_lossy(&manifest.exactly(*position - len, len)?).into_owned())
    };
    let _bundle_id = text(&mut position)?;
    let json_locations_and_flags = 40;
    position += json_locations_and_flags;
    let mut assemblies = Vec::new();
    for _ in 0..count.min(MAX_FILES) {
        let (offset, size) = (manifest.u64(position)?, manifest.u64(position + 8)?);
        let is_compressed = version >= 6 && manifest.u64(position + 16)? != 0;
        position += if version >= 6 { 25 } else { 17 };
        let (file_type, name) = (manifest.u8(position - 1)?, text(&mut position)?);
        if file_type == ASSEMBLY && !is_compressed {
            assemblies.push(BundledAssembly { name, in_file: offset..offset.checked_add(size)? });
        }
    }
    Some(assemblies)
}

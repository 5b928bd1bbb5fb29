//! From an address to the start of the generated code around it, the way the runtime itself looks.

use super::layout::{CodeIndex, Layout};
use crate::ranges::RangeMap;
use crate::source::Source;

const MAX_LIST_LEN: usize = 10_000;
const COLLECTIBLE: u32 = 1;
const CODE_HEAP: u32 = 2;
const STUB_RANGE: u32 = 4;
/// The nibble map has a nibble for each 32 bytes of code, and eight nibbles to a word.
const BUCKET_BYTES: u64 = 32;
const WORD_BYTES: u64 = BUCKET_BYTES * 8;
/// Enough for a method of 16 MB.
const MAX_WORDS_SCANNED: u64 = 1 << 16;

pub enum Found {
    /// A method or a block of stubs starts here.
    Code { start: u64, is_collectible: bool },
    /// The address is in a precompiled image that is loaded here.
    Image(u64),
    /// Not in any method: every method is in the index.
    Stub,
    /// In a code heap, but before any code that is there now.
    Freed,
}

/// The code heaps that are never freed, each with the base and the address of its nibble map.
pub type Heaps = RangeMap<(u64, u64)>;

fn find_in_heap(
    memory: &Source,
    (base, map): (u64, u64),
    address: u64,
    is_collectible: bool,
) -> Option<Found> {
    Some(match code_start(&memory.skip(map), address.checked_sub(base)?)? {
        Some(offset) => Found::Code { start: base + offset, is_collectible },
        None => Found::Freed,
    })
}

/// Returns `None` if memory could not be read.
pub fn find(memory: &Source, layout: &Layout, known: &mut Heaps, address: u64) -> Option<Found> {
    if let Some((_, &heap)) = known.get(address) {
        return find_in_heap(memory, heap, address, false);
    }
    let Some(section) = range_section(memory, layout.code_index, address)? else { return Some(Found::Stub) };
    let flags = memory.u32(section + layout.section_flags)?;
    if flags & CODE_HEAP == 0 {
        let is_image = flags & STUB_RANGE == 0 || matches!(layout.code_index, CodeIndex::List(_));
        return Some(if is_image { Found::Image(memory.u64(section)?) } else { Found::Stub });
    }
    let heap = memory.pointer(section, layout.section_heap)?;
    let heap = (memory.pointer(heap, layout.heap_map_base)?, memory.pointer(heap, layout.heap_nibble_map)?);
    if flags & COLLECTIBLE == 0 && known.len() < MAX_LIST_LEN {
        known.replace(memory.u64(section)?..memory.u64(section + 8)?, heap);
    }
    find_in_heap(memory, heap, address, flags & COLLECTIBLE != 0)
}

fn range_section(memory: &Source, index: CodeIndex, address: u64) -> Option<Option<u64>> {
    // The lowest bit of a link marks collectible code.
    let link = |at: u64| memory.u64(at).map(|link| link & !1).filter(|&link| link < 1 << 57);
    let (mut node, next_field, range_field) = match index {
        CodeIndex::Unknown => return None,
        CodeIndex::List(head) => (link(head)?, 24, 0),
        CodeIndex::Tree(mut level) => {
            for shift in [49, 41, 33, 25, 17] {
                level = link(level + (address >> shift & 0xff) * 8)?;
                if level == 0 {
                    break;
                }
            }
            (level, 0, 8)
        }
    };
    for _ in 0..MAX_LIST_LEN {
        if node == 0 {
            return Some(None);
        }
        if (memory.u64(node + range_field)?..memory.u64(node + range_field + 8)?).contains(&address) {
            // In the tree, a node is a fragment that points to its section.
            return if matches!(index, CodeIndex::List(_)) {
                Some(Some(node))
            } else {
                memory.pointer(node, 24).map(Some)
            };
        }
        node = link(node + next_field)?;
    }
    None
}

/// The last start of code at or before `offset`. A nibble of n says that code starts 4(n-1) bytes into its bucket.
fn code_start(map: &Source, offset: u64) -> Option<Option<u64>> {
    let last_word = offset / WORD_BYTES;
    for index in (last_word.saturating_sub(MAX_WORDS_SCANNED)..=last_word).rev() {
        let word = u64::from(map.u32(index * 4)?);
        // From .NET 10, a word that lies wholly inside a method holds that method's start.
        if word & 15 > 8 {
            return Some(Some((word & !15) + 4 * ((word & 15) - 9)));
        }
        let starts = (0..8).rev().filter_map(|bucket| {
            let nibble = (word >> (28 - bucket * 4) & 15).checked_sub(1)?;
            Some(index * WORD_BYTES + bucket * BUCKET_BYTES + 4 * nibble)
        });
        if let Some(start) = starts.into_iter().find(|&start| start <= offset) {
            return Some(Some(start));
        }
    }
    Some(None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_nibble_map_gives_the_nearest_start(buckets in prop::collection::btree_map(0..64u64, 0..8u64, 0..12), offset in 0..2048u64) {
            let mut words = [0u32; 8];
            for (bucket, quad) in &buckets {
                words[*bucket as usize / 8] |= (*quad as u32 + 1) << (28 - bucket % 8 * 4);
            }
            let expected = buckets.iter().map(|(bucket, quad)| bucket * 32 + quad * 4).rfind(|&start| start <= offset);
            prop_assert_eq!(code_start(&words.map(u32::to_le_bytes).concat().into(), offset), Some(expected));
        }
    }
}

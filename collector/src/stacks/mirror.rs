//! The recorder's copies of recent stacks, which samples patch and are then read from.

use clrscope_bpf::MIRROR_BYTES;
use rustc_hash::FxHashMap;

use crate::raw::{self, BeyondLeaf, RawSample, Region};

const LINK_BYTES: usize = 64;

#[derive(Default)]
pub struct Mirrors(FxHashMap<u32, Vec<u8>>);

impl Mirrors {
    /// Applies a sample's patches, and takes them from it so that they cannot be applied twice.
    pub fn apply(&mut self, sample: &mut RawSample) {
        // Zeroed pages take no memory until a patch touches them.
        let mirror = self.0.entry(sample.mirror).or_insert_with(|| vec![0; MIRROR_BYTES]);
        let patches = std::mem::take(&mut sample.patches);
        let mut rest = &patches[..];
        while let Some((offset, bytes)) = raw::next_patch(&mut rest) {
            if let Some(place) = mirror.get_mut(offset as usize..offset as usize + bytes.len()) {
                place.copy_from_slice(bytes);
            }
        }
    }

    /// The stack of the sample that was last applied to its mirror.
    pub fn stack(&self, sample: &RawSample) -> CapturedStack<'_> {
        let mirror = self.0.get(&sample.mirror).map_or(&[][..], Vec::as_slice);
        let bytes = |region: Region| {
            mirror.get(region.offset as usize..(region.offset + region.length) as usize).unwrap_or_default()
        };
        let (root, links) = match sample.beyond_leaf {
            BeyondLeaf::Gap { root, links } => (root, links),
            _ => Default::default(),
        };
        CapturedStack {
            parts: [sample.leaf, root].map(|region| (region.address, bytes(region))),
            links: bytes(links).as_chunks().0,
        }
    }
}

/// The parts of one stack that were copied.
pub struct CapturedStack<'a> {
    pub parts: [(u64, &'a [u8]); 2],
    /// Each is an address and the words there, by address.
    pub links: &'a [[u8; LINK_BYTES]],
}

fn word_in(start: u64, bytes: &[u8], address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(address.wrapping_sub(start) as usize..)?.first_chunk()?))
}

impl CapturedStack<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        self.parts.iter().find_map(|&(start, bytes)| word_in(start, bytes, address)).or_else(|| {
            let start = |link: &[u8; LINK_BYTES]| u64::from_le_bytes(link.as_chunks().0[0]);
            let link = self.links[..self.links.partition_point(|link| start(link) <= address)].last()?;
            word_in(start(link), &link[8..], address)
        })
    }
}

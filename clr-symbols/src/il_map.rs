//! Maps from offsets in compiled code to offsets in IL, and to the methods inlined there.
//!
//! The encodings are those of `src/coreclr/vm/debuginfostore.cpp` in dotnet/runtime. The JIT keeps
//! them in memory, and ReadyToRun images in a section.

use crate::source::Source;

const MAX_MAP_BYTES: u32 = 1 << 20;
/// IL offsets are stored plus 3, since -1 to -3 stand for no IL, the prolog and the epilog.
const IL_BIAS: u32 = 3;
const NO_IL: i32 = -1;
const PROLOG: i32 = -2;
const EPILOG: i32 = -3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BoundsFormat {
    /// Up to .NET 9.
    Nibbles,
    /// .NET 10.
    Packed,
}

/// Numbers stored three bits to a nibble, most significant first, with a fourth bit for "more".
struct Nibbles<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Nibbles<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    fn nibble(&mut self) -> Option<u32> {
        let nibble = self.bytes.get(self.position / 2)? >> (self.position % 2 * 4) & 15;
        self.position += 1;
        Some(nibble.into())
    }

    fn unsigned(&mut self) -> Option<u32> {
        let mut value = 0;
        loop {
            let nibble = self.nibble()?;
            value = value << 3 | nibble & 7;
            if nibble < 8 {
                return Some(value);
            }
        }
    }

    /// Adds a signed step to a running value.
    fn step(&mut self, value: &mut i32) -> Option<i32> {
        let encoded = self.unsigned()?;
        let size = (encoded >> 1).cast_signed();
        *value = value.wrapping_add(if encoded & 1 == 0 { size } else { -size });
        Some(*value)
    }

    fn pointer(&mut self) -> Option<u64> {
        (0..16).try_fold(0, |pointer, index| Some(pointer | u64::from(self.nibble()?) << (index * 4)))
    }

    fn bytes_used(&self) -> usize {
        self.position.div_ceil(2)
    }
}

/// Code offsets in order, each with its biased IL offset.
pub struct IlMap(Vec<(u32, u32)>);

impl IlMap {
    /// Takes the header that gives the sizes of the parts, and what follows it.
    pub fn parse(source: &Source, format: BoundsFormat) -> Option<Self> {
        let header = source.up_to(0, 32);
        let mut header = Nibbles::new(&header);
        let mut len = header.unsigned()?;
        if len == u32::MAX {
            // A profiler rewrote the IL. The first map is the one that matches the PDB.
            len = header.unsigned()?;
            let _second_map_len = header.unsigned()?;
        }
        let _variables_len = header.unsigned()?;
        let bounds = source
            .exactly(header.bytes_used() as u64, Some(len).filter(|&len| len <= MAX_MAP_BYTES)?.into())?;
        let mut nibbles = Nibbles::new(&bounds);
        let count = nibbles.unsigned()?;
        let mut offset = 0u32;
        let mut entry = |step, il_offset| {
            offset = offset.checked_add(step)?;
            Some((offset, il_offset))
        };
        let entries = if format == BoundsFormat::Nibbles {
            let next = |_| {
                let (step, il_offset, _source_kind) =
                    (nibbles.unsigned()?, nibbles.unsigned()?, nibbles.unsigned()?);
                entry(step, il_offset)
            };
            (0..count).map(next).collect::<Option<_>>()
        } else {
            let mut width = || nibbles.unsigned().filter(|&width| width < 32).map(|width| width as usize + 1);
            let (step_width, il_width) = (width()?, width()?);
            let packed = &bounds[nibbles.bytes_used()..];
            let field = |start: usize, width: usize| {
                (0..width).try_fold(0, |value, bit| {
                    Some(value | u32::from(packed.get((start + bit) / 8)? >> ((start + bit) % 8) & 1) << bit)
                })
            };
            let source_kind_width = 2;
            let next = |index: u32| {
                let start = index as usize * (source_kind_width + step_width + il_width) + source_kind_width;
                entry(field(start, step_width)?, field(start + step_width, il_width)?)
            };
            (0..count).map(next).collect()
        };
        entries.map(Self)
    }

    /// A prolog counts as the start of the method, and other unmapped code as the statement before it.
    pub fn il_offset(&self, code_offset: u32) -> Option<u32> {
        let before = &self.0[..self.0.partition_point(|entry| entry.0 <= code_offset)];
        let mapped = before.iter().rev().find_map(|entry| entry.1.checked_sub(IL_BIAS));
        mapped.or((!self.0.is_empty()).then_some(0))
    }
}

#[derive(Clone, Copy)]
struct InlineNode {
    method_desc: u64,
    /// Where the parent calls it.
    il_offset: i32,
    parent: Option<usize>,
}

/// What `DOTNET_RichDebugInfo=1` makes the JIT keep.
pub struct InlineMap {
    nodes: Vec<InlineNode>,
    /// Code offsets in order, each with its node and the IL offset in that.
    mappings: Vec<(u32, usize, i32)>,
}

impl InlineMap {
    pub fn parse(bytes: &[u8], has_call_offsets: bool) -> Option<Self> {
        let mut nibbles = Nibbles::new(bytes);
        let (node_count, mapping_count) = (nibbles.unsigned()?, nibbles.unsigned()?);
        let (mut il_offset, mut child, mut sibling) = (PROLOG, 0, 0);
        let (mut nodes, mut links) = (Vec::new(), Vec::new());
        for _ in 0..node_count {
            let (method_desc, call_offset) = (nibbles.pointer()?, nibbles.step(&mut il_offset)?);
            nodes.push(InlineNode {
                method_desc,
                il_offset: if has_call_offsets { call_offset } else { NO_IL },
                parent: None,
            });
            links.push((nibbles.step(&mut child)? as usize, nibbles.step(&mut sibling)? as usize));
        }
        for (parent, &(mut child, _)) in links.iter().enumerate() {
            while child != 0 {
                // A child comes after its parent, and has only one, so no walk can loop.
                let node = nodes.get_mut(child).filter(|node| child > parent && node.parent.is_none())?;
                node.parent = Some(parent);
                child = links[child].1;
            }
        }
        let (mut offset, mut node, mut il_offset) = (0u32, 0, PROLOG);
        let mapping = |_| {
            offset = offset.checked_add(nibbles.unsigned()?)?;
            let mapping = (offset, nibbles.step(&mut node)? as usize, nibbles.step(&mut il_offset)?);
            let _source_kind = nibbles.unsigned()?;
            Some(mapping)
        };
        let mappings = (0..mapping_count).map(mapping).collect::<Option<_>>()?;
        Some(Self { nodes, mappings })
    }

    /// Each method at a code offset, outermost first, as its `MethodDesc` and IL offset.
    pub fn methods_at(&self, code_offset: u32) -> Option<Vec<(u64, Option<u32>)>> {
        let index = self.mappings.partition_point(|mapping| mapping.0 <= code_offset).checked_sub(1)?;
        let (_, node, mut il_offset) = Some(self.mappings[index]).filter(|mapping| mapping.2 != EPILOG)?;
        let (mut methods, mut node) = (Vec::new(), Some(node));
        while let Some(index) = node {
            let current = self.nodes.get(index)?;
            methods.insert(0, (current.method_desc, u32::try_from(il_offset).ok()));
            (node, il_offset) = (current.parent, current.il_offset);
        }
        Some(methods)
    }
}

//! The compact containers in a ReadyToRun image (`src/coreclr/vm/nativeformatreader.h` in dotnet/runtime).

const BLOCK_LEN: u32 = 16;

/// Gives the eight bytes at an offset, padded with zeros, or `None` past the end.
pub trait Words: Fn(u64) -> Option<u64> {}

impl<T: Fn(u64) -> Option<u64>> Words for T {}

pub fn words_of(bytes: &[u8]) -> impl Words {
    move |offset| {
        let rest = bytes.get(offset as usize..).filter(|rest| !rest.is_empty())?;
        let short = || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Some(rest.first_chunk().map_or_else(short, |&word| u64::from_le_bytes(word)))
    }
}

/// Reads the integer at `position`, whose low bits give its length, and moves past it.
fn integer(source: &impl Words, position: &mut u64) -> Option<(u32, u32)> {
    let word = source(*position)?;
    let len = Some(word.trailing_ones() + 1).filter(|&len| len <= 5)?;
    *position += u64::from(len);
    let (shift, width) = if len == 5 { (8, 32) } else { (len, len * 7) };
    Some(((word >> shift & ((1 << width) - 1)) as u32, width))
}

pub fn unsigned(source: &impl Words, position: &mut u64) -> Option<u32> {
    integer(source, position).map(|(value, _)| value)
}

fn signed(source: &impl Words, position: &mut u64) -> Option<i32> {
    integer(source, position).map(|(value, width)| (value << (32 - width)).cast_signed() >> (32 - width))
}

/// Entry `index` of a list of 1, 2 or 4-byte offsets at `base`, each counted from `base`.
fn offset_entry(source: &impl Words, base: u64, size_code: u32, index: u64) -> Option<u64> {
    let width = 1 << size_code.min(2);
    Some(base + (source(index.checked_mul(width)?.checked_add(base)?)? & ((1 << (8 * width)) - 1)))
}

/// Where element `index` of a sparse array is. Each block of 16 is a small binary tree.
pub fn array_element(array: &impl Words, index: u32) -> Option<u64> {
    let mut base = 0;
    let header = unsigned(array, &mut base).filter(|header| index < header >> 2)?;
    let mut position = offset_entry(array, base, header & 3, (index / BLOCK_LEN).into())?;
    for bit in [8, 4, 2, 1] {
        let node_start = position;
        let node = unsigned(array, &mut position)?;
        match (index & bit != 0, node & 1 != 0, node & 2 != 0) {
            (true, _, true) => position = node_start + u64::from(node >> 2),
            (false, true, _) => {}
            // A subtree with one element names it outright.
            (_, false, false) if node >> 2 == index % BLOCK_LEN => break,
            _ => return None,
        }
    }
    Some(position)
}

/// Where each value of a hash table is, from the table's start.
pub fn hashtable_values(table: &impl Words, limit: usize) -> Option<Vec<i64>> {
    let header = table(0)? as u32 & 0xff;
    let buckets = 1u64.checked_shl(header >> 2)?;
    let (mut position, end) =
        (offset_entry(table, 1, header & 3, 0)?, offset_entry(table, 1, header & 3, buckets)?);
    let mut values = Vec::new();
    while position < end && values.len() < limit {
        let low_hash_byte = 1;
        position += low_hash_byte;
        values.push(position.cast_signed() + i64::from(signed(table, &mut position)?));
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_table_that_claims_more_buckets_than_addresses_is_refused() {
        assert_eq!(super::hashtable_values(&super::words_of(&[0xfe, 0, 0, 0, 0]), 9), None);
    }
}

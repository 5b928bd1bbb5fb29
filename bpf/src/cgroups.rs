//! The cgroup to record, in the form that `programs/cgroups.h` compares.

/// The most names that a wanted run of cgroups may have.
pub const MAX_CGROUP_NAMES: usize = 16;
/// The kernel compares this much of a name.
const NAME_BYTES: usize = 127;

fn hash(name: &str) -> u64 {
    let (mut padded, len) = ([0; NAME_BYTES + 1], name.len().min(NAME_BYTES));
    padded[..len].copy_from_slice(&name.as_bytes()[..len]);
    padded.as_chunks().0.iter().fold(0, |hash, &word| {
        let hash = (hash ^ u64::from_le_bytes(word)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        hash ^ hash >> 32
    })
}

/// Takes the names from the outermost in.
pub fn hashes(names: &[String]) -> [u64; MAX_CGROUP_NAMES] {
    let mut inner_first = names.iter().rev();
    std::array::from_fn(|_| inner_first.next().map_or(0, |name| hash(name)))
}

//! Activity ids that `EventSource` makes hold a path of numbers, one for each level of nesting.
//!
//! Encoding: `ActivityTracker.AddIdToGuid` in dotnet/runtime. Each number is a nibble of 1 to 10, or
//! a nibble that says how many bytes follow.

const PATH_BYTES: usize = 12;
const OVERFLOW_PREFIX: u8 = 0xb;
const ONE_BYTE: u8 = 0xc;

/// The numbers of an activity id, outermost first. Empty for no activity.
pub fn decode(id: &[u8; 16]) -> Vec<u32> {
    let (mut path, mut rest) = (Vec::new(), &id[..PATH_BYTES]);
    while let Some(&byte) = rest.split_off_first() {
        for (nibble, is_high) in [(byte >> 4, true), (byte & 0xf, false)] {
            match nibble {
                0 => return path,
                1..OVERFLOW_PREFIX => path.push(nibble.into()),
                OVERFLOW_PREFIX => {}
                _ => {
                    let Some(bytes) = rest.split_off(..usize::from(nibble - ONE_BYTE) + 1) else {
                        return path;
                    };
                    // After a high nibble, the low one holds the number's top bits.
                    let top = if is_high { byte & 0xf } else { 0 };
                    path.push(
                        bytes
                            .iter()
                            .rev()
                            .fold(top.into(), |number: u32, &byte| number << 8 | u32::from(byte)),
                    );
                    break;
                }
            }
        }
    }
    path
}

#[cfg(test)]
mod tests {
    #[test]
    fn small_and_large_numbers_are_read() {
        let decode = |bytes: &[u8]| super::decode(&std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0)));
        assert_eq!(decode(&[]), [0; 0]);
        assert_eq!(decode(&[0x11, 0xa0]), [1, 1, 10]);
        assert_eq!(decode(&[0x1c, 0x0b, 0x20]), [1, 11, 2]);
        assert_eq!(decode(&[0x11, 0xc3, 0x45, 0x1d, 0x34, 0x12]), [1, 1, 0x345, 1, 0x1234]);
    }
}

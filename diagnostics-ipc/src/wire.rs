//! The primitive encodings that the port and its stream share. All are little-endian.

use bytes::{Buf, BufMut};

/// A bounds-checked cursor. Every read returns `None` at the end of the bytes.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn u8(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16_le().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }

    pub fn f64(&mut self) -> Option<f64> {
        self.0.try_get_f64_le().ok()
    }

    pub fn guid(&mut self) -> Option<[u8; 16]> {
        self.take(16)?.try_into().ok()
    }

    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// An unsigned LEB128 number.
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// UTF-16 that ends with a NUL.
    pub fn terminated_text(&mut self) -> Option<String> {
        let units = self.0.as_chunks::<2>().0.iter().position(|unit| *unit == [0, 0])?;
        let text = decode_utf16(self.take(units * 2)?);
        self.take(2)?;
        Some(text)
    }

    /// UTF-16 after a count of units that includes its NUL.
    pub fn counted_text(&mut self) -> Option<String> {
        match self.u32()? as usize {
            0 => Some(String::new()),
            units => Cursor(self.take(units.checked_mul(2)?)?).terminated_text(),
        }
    }
}

fn decode_utf16(bytes: &[u8]) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit)).collect();
    String::from_utf16_lossy(&units)
}

pub fn put_terminated_text(out: &mut Vec<u8>, text: &str) {
    text.encode_utf16().chain([0]).for_each(|unit| out.put_u16_le(unit));
}

pub fn put_counted_text(out: &mut Vec<u8>, text: &str) {
    out.put_u32_le(text.encode_utf16().count() as u32 + 1);
    put_terminated_text(out, text);
}

//! Signatures (ECMA-335 II.23.2), as far as adding a local of a method's return type needs them.

use crate::{Refusal, take};

const UNKNOWN: Refusal = "its signature is not understood";
const LOCALS: u8 = 0x07;
const GENERIC: u32 = 0x10;
const MAX_LOCALS: u32 = 0xFFFE;
const MAX_NESTING: u32 = 64;
pub const VOID: u8 = 0x01;
pub const INT32: u8 = 0x08;
pub const INT64: u8 = 0x0A;

fn number(bytes: &mut &[u8]) -> Result<u32, Refusal> {
    let first = take::<1>(bytes)? as u32;
    let (value, more) = match first {
        0..0x80 => (first, 0),
        0x80..0xC0 => (first & 0x3F, 1),
        _ => (first & 0x1F, 3),
    };
    (0..more).try_fold(value, |value, _| Ok(value << 8 | take::<1>(bytes)? as u32))
}

/// Returns the number of parameters.
fn skip_method_head(bytes: &mut &[u8]) -> Result<u32, Refusal> {
    if number(bytes)? & GENERIC != 0 {
        number(bytes)?;
    }
    number(bytes)
}

fn skip_type(bytes: &mut &[u8], depth: u32) -> Result<(), Refusal> {
    let skip = |bytes: &mut &[u8], count: u32| (0..count).try_for_each(|_| skip_type(bytes, depth + 1));
    match number(bytes)? {
        _ if depth > MAX_NESTING => Err(UNKNOWN),
        0x01..=0x0E | 0x16 | 0x18 | 0x19 | 0x1C => Ok(()),
        // A pointer, a reference, a vector, or the mark before optional arguments.
        0x0F | 0x10 | 0x1D | 0x41 => skip(bytes, 1),
        // A named type or a type parameter.
        0x11..=0x13 | 0x1E => number(bytes).map(drop),
        // An array has a rank, sizes and lower bounds.
        0x14 => {
            skip(bytes, 1).and_then(|()| number(bytes))?;
            (0..2).try_for_each(|_| (0..number(bytes)?).try_for_each(|_| number(bytes).map(drop)))
        }
        0x15 => skip(bytes, 1).and_then(|()| number(bytes)).and_then(|arguments| skip(bytes, arguments)),
        0x1B => skip_method_head(bytes).and_then(|parameters| skip(bytes, parameters + 1)),
        0x1F | 0x20 => number(bytes).and_then(|_modifier| skip(bytes, 1)),
        _ => Err(UNKNOWN),
    }
}

/// Without its modifiers, and `None` for `void`.
pub fn return_type(mut signature: &[u8]) -> Result<Option<&[u8]>, Refusal> {
    skip_method_head(&mut signature)?;
    while let Some((0x1F | 0x20, rest)) = signature.split_first() {
        signature = rest;
        number(&mut signature)?;
    }
    let mut rest = signature;
    skip_type(&mut rest, 0)?;
    Ok(Some(&signature[..signature.len() - rest.len()]).filter(|returned| *returned != [VOID]))
}

/// Returns the signature with more locals, and the index of the first of them. `locals` is empty if there are none.
pub fn with_locals(locals: &[u8], types: &[&[u8]]) -> Result<(Vec<u8>, u32), Refusal> {
    let (count, kept) = match locals {
        [] => (0, locals),
        [LOCALS, rest @ ..] => {
            let mut rest = rest;
            (number(&mut rest)?, rest)
        }
        _ => return Err(UNKNOWN),
    };
    let total = match count + types.len() as u32 {
        total @ ..0x80 => vec![total as u8],
        total @ ..0x4000 => (0x8000 | total as u16).to_be_bytes().to_vec(),
        total @ ..MAX_LOCALS => (0xC000_0000 | total).to_be_bytes().to_vec(),
        _ => return Err("it has too many locals"),
    };
    Ok(([&[LOCALS][..], &total, kept, &types.concat()].concat(), count))
}

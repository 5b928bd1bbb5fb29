//! The instructions of ECMA-335 III, as far as their length and control flow go.

/// One byte, or `0xFE` and a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode(pub u16);

/// What follows an opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// This many bytes that mean nothing to us.
    Bytes(usize),
    ShortBranch,
    LongBranch,
    Switch,
}

impl Opcode {
    pub(crate) const LDC_I4: Self = Self(0x20);
    pub(crate) const LDC_I8: Self = Self(0x21);
    pub(crate) const JMP: Self = Self(0x27);
    pub(crate) const CALLI: Self = Self(0x29);
    pub(crate) const RET: Self = Self(0x2A);
    pub(crate) const CONV_I: Self = Self(0xD3);
    pub(crate) const ENDFAULT: Self = Self(0xDC);
    pub(crate) const LEAVE: Self = Self(0xDD);
    pub(crate) const LEAVE_S: Self = Self(0xDE);
    pub(crate) const LDLOC: Self = Self(0xFE0C);
    pub(crate) const STLOC: Self = Self(0xFE0E);
    pub(crate) const TAIL: Self = Self(0xFE14);

    /// `None` if there is no such instruction.
    pub(crate) fn form(self) -> Option<Form> {
        Some(match self.0 {
            0x24 | 0x77 | 0x78 | 0xA6..=0xB2 | 0xBB..=0xC1 | 0xC4 | 0xC5 | 0xC7..=0xCF => return None,
            0xFE08 | 0xFE10 | 0xFE1B => return None,
            0x2B..=0x37 | 0xDE => Form::ShortBranch,
            0x38..=0x44 | 0xDD => Form::LongBranch,
            0x45 => Form::Switch,
            0x0E..=0x13 | 0x1F | 0xFE12 | 0xFE19 => Form::Bytes(1),
            0xFE09..=0xFE0E => Form::Bytes(2),
            0x20 | 0x22 | 0x27..=0x29 | 0x6F..=0x75 | 0x79 | 0x7B..=0x81 | 0x8C | 0x8D | 0x8F => {
                Form::Bytes(4)
            }
            0xA3..=0xA5 | 0xC2 | 0xC6 | 0xD0 | 0xFE06 | 0xFE07 | 0xFE15 | 0xFE16 | 0xFE1C => Form::Bytes(4),
            0x21 | 0x23 => Form::Bytes(8),
            0x00..=0xE0 | 0xFE00..=0xFE1E => Form::Bytes(0),
            _ => return None,
        })
    }

    /// The same branch, with an offset of four bytes.
    pub(crate) fn widened(self) -> Self {
        match self.0 {
            0x2B..=0x37 => Self(self.0 + 13),
            _ if self == Self::LEAVE_S => Self::LEAVE,
            _ => self,
        }
    }

    /// Nothing may come between a prefix and its instruction.
    pub(crate) fn is_prefix(self) -> bool {
        matches!(self.0, 0xFE12..=0xFE14 | 0xFE16 | 0xFE19 | 0xFE1E)
    }

    pub(crate) fn len(self) -> usize {
        1 + usize::from(self.0 > 0xFF)
    }
}

//! The messages. Their layout is the same for 32 and 64 bits.

use std::io::{self, Read};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Costs, Loaded};

/// Changes with any message. A recorder refuses a library with another.
pub const VERSION: u32 = 2;
/// The most of one stack that is sent.
pub const MAX_STACK_BYTES: usize = 512 << 10;
/// Lets a runtime that is starting go on.
pub const GO: u8 = 1;
/// Ends sampling.
pub const STOP: u8 = 2;
/// A [`Plan`](crate::Plan) follows.
pub const PLAN: u8 = 3;
/// Stops collection, but keeps the connection and any probes.
pub const PAUSE: u8 = 4;
/// Starts it again.
pub const RESUME: u8 = 5;
/// In place of a system call: a thread of Windows waits for a file, pipe or device.
pub const WINDOWS_IO: u32 = 0xFFF0;
/// In place of a system call: it waits for a window's message.
pub const WINDOWS_MESSAGE: u32 = 0xFFF1;

plain! {
    /// The library's first words.
    pub struct Hello {
        /// Its [`VERSION`].
        pub version: u32,
        /// 4 or 8.
        pub pointer_bytes: u32,
        /// Nonzero if the runtime waits for [`GO`] before it runs any code.
        pub is_starting: u32,
        /// Nonzero if the runtime has no diagnostics port, so that the library sends the names.
        pub is_framework: u32,
    }

    /// The recorder's answer.
    pub struct Start {
        /// The CPU time between two samples of a thread.
        pub period_ns: u64,
        /// Nonzero to report waits too.
        pub is_timeline: u16,
        /// Nonzero to collect nothing until [`RESUME`].
        pub is_paused: u16,
        /// Nonzero to count calls in place of sampling.
        pub is_tracing: u32,
    }

    /// One look at one thread. Its stack follows.
    pub struct Look {
        /// The CPU time that it stands for, if the thread was running.
        pub weight_ns: u64,
        /// The CPU time before that, whose samples were lost.
        pub unsampled_ns: u64,
        /// Nonzero if the thread was blocked.
        pub is_waiting: u32,
        /// The call that it was blocked in, by Linux's numbers.
        pub system_call: u32,
        /// That call's first argument, on Linux.
        pub argument: u64,
        /// The address of the stack's first byte.
        pub stack_start: u64,
        /// The instruction pointer.
        pub ip: u64,
        /// The general registers, by their DWARF numbers on x86-64.
        pub registers: [u64; 16],
    }

    /// Code that the JIT made.
    pub struct Method {
        /// The runtime's id for the method.
        pub id: u64,
        /// That of its module.
        pub module: u64,
        /// The address of the code.
        pub start: u64,
        /// Its size.
        pub size: u32,
        /// The method's metadata token.
        pub token: u32,
    }

    struct Head {
        time: u64,
        tid: u32,
        kind: u32,
        len: u64,
    }
}

/// What the library reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message<'a> {
    /// Collection is on. Any call paths are numbered anew.
    Started,
    /// Collection is off, and all of it has been sent.
    Paused,
    /// It cannot, for this reason.
    Refused(&'a str),
    /// With the bytes of the stack.
    Look(Look, &'a [u8]),
    /// The thread has this name.
    ThreadName(&'a str),
    /// The thread has ended.
    ThreadExit,
    /// The thread has a window, and took a message.
    Pump,
    /// This many samples or calls did not fit in its buffer.
    Lost(u64),
    /// This many threads could not be sampled.
    LostThreads(u64),
    /// The module with this id is this file.
    Module(u64, &'a str),
    /// The module with this id is gone.
    ModuleUnload(u64),
    /// Code was made, or existed at the start.
    Method(Method),
    /// A module that needs a [`Plan`](crate::Plan), and its path.
    Loaded(Loaded, &'a str),
    /// The method with this probe is not counted in full, for this reason.
    Untraced(u64, &'a str),
    /// The bytes of the [`Path`](crate::Path)s from this index on.
    Paths(u64, &'a [u8]),
    /// A thread has been in this path for this many more ticks than that has.
    Busy([u64; 2]),
    /// All paths have been sent, up to this time.
    Counted(Costs),
    /// For every reader of the profile.
    Note(&'a str),
    /// All up to this time has been sent.
    Tick,
    /// Sampling has ended. A process that is exiting waits a moment for the channel to close.
    End,
}

/// A message, with when it happened and to which thread, as the process knows them.
pub type Stamped<'a> = (u64, u32, Message<'a>);

impl<'a> Message<'a> {
    /// Appends it to `out`.
    pub fn write(self, time: u64, tid: u32, out: &mut Vec<u8>) {
        let (kind, fixed, rest): (u32, &[u8], &[u8]) = match &self {
            Self::Started => (0, &[], &[]),
            Self::Refused(reason) => (1, &[], reason.as_bytes()),
            Self::Look(look, stack) => (2, look.as_bytes(), stack),
            Self::ThreadName(name) => (3, &[], name.as_bytes()),
            Self::ThreadExit => (4, &[], &[]),
            Self::Pump => (5, &[], &[]),
            Self::Lost(count) => (6, count.as_bytes(), &[]),
            Self::LostThreads(count) => (7, count.as_bytes(), &[]),
            Self::Module(id, path) => (8, id.as_bytes(), path.as_bytes()),
            Self::ModuleUnload(id) => (9, id.as_bytes(), &[]),
            Self::Method(method) => (10, method.as_bytes(), &[]),
            Self::Tick => (11, &[], &[]),
            Self::End => (12, &[], &[]),
            Self::Loaded(loaded, path) => (13, loaded.as_bytes(), path.as_bytes()),
            Self::Untraced(probe, reason) => (14, probe.as_bytes(), reason.as_bytes()),
            Self::Paths(first, paths) => (15, first.as_bytes(), paths),
            Self::Busy(busy) => (16, busy.as_bytes(), &[]),
            Self::Counted(costs) => (17, costs.as_bytes(), &[]),
            Self::Note(note) => (18, &[], note.as_bytes()),
            Self::Paused => (19, &[], &[]),
        };
        let head = Head { time, tid, kind, len: (fixed.len() + rest.len()) as u64 };
        [head.as_bytes(), fixed, rest].iter().for_each(|part| out.extend_from_slice(part));
    }

    fn parse(kind: u32, body: &'a [u8]) -> Option<Self> {
        let (text, number) = (|bytes| str::from_utf8(bytes).ok(), || u64::read_from_prefix(body).ok());
        Some(match kind {
            0 => Self::Started,
            1 => Self::Refused(text(body)?),
            2 => Look::read_from_prefix(body).ok().map(|(look, stack)| Self::Look(look, stack))?,
            3 => Self::ThreadName(text(body)?),
            4 => Self::ThreadExit,
            5 => Self::Pump,
            6 => Self::Lost(number()?.0),
            7 => Self::LostThreads(number()?.0),
            8 => Self::Module(number()?.0, text(number()?.1)?),
            9 => Self::ModuleUnload(number()?.0),
            10 => Self::Method(Method::read_from_bytes(body).ok()?),
            11 => Self::Tick,
            12 => Self::End,
            13 => Loaded::read_from_prefix(body)
                .ok()
                .and_then(|(loaded, path)| Some(Self::Loaded(loaded, text(path)?)))?,
            14 => Self::Untraced(number()?.0, text(number()?.1)?),
            15 => Self::Paths(number()?.0, number()?.1),
            16 => Self::Busy(FromBytes::read_from_bytes(body).ok()?),
            17 => Self::Counted(Costs::read_from_bytes(body).ok()?),
            18 => Self::Note(text(body)?),
            19 => Self::Paused,
            _ => return None,
        })
    }

    /// Reads the next one into `buffer`. The sender may be hostile.
    pub fn read(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Stamped<'a>> {
        let head = Head::read_from_io(&mut *input)?;
        let len = usize::try_from(head.len).ok().filter(|&len| len <= size_of::<Look>() + MAX_STACK_BYTES);
        buffer.resize(len.ok_or(io::ErrorKind::InvalidData)?, 0);
        input.read_exact(buffer)?;
        Ok((head.time, head.tid, Self::parse(head.kind, buffer).ok_or(io::ErrorKind::InvalidData)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_come_back_and_a_cut_one_is_an_error(time: u64, tid: u32, text: String, cut: prop::sample::Index) {
            let look = Look { ip: time, weight_ns: tid.into(), ..Look::default() };
            let method = Method { start: time, token: tid, ..Method::default() };
            for message in [Message::Look(look, text.as_bytes()), Message::Module(time, &text), Message::Method(method), Message::Lost(time), Message::Untraced(time, &text), Message::Busy([time, 1]), Message::End] {
                let (mut bytes, mut buffer) = (Vec::new(), Vec::new());
                message.write(time, tid, &mut bytes);
                prop_assert_eq!(Message::read(&mut &bytes[..], &mut buffer).unwrap(), (time, tid, message));
                prop_assert!(Message::read(&mut &bytes[..cut.index(bytes.len())], &mut buffer).is_err());
            }
        }

        #[test]
        fn arbitrary_bytes_never_ask_for_more_than_a_stack(bytes: Vec<u8>) {
            let mut buffer = Vec::new();
            let _ = Message::read(&mut &bytes[..], &mut buffer);
            prop_assert!(buffer.len() < 2 * MAX_STACK_BYTES);
        }
    }
}

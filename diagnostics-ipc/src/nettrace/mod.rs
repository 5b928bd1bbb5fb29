//! A streaming parser for the NetTrace format, versions 4 and 5, as the diagnostics port sends it.
//!
//! Format: `src/TraceEvent/EventPipe/NetTraceFormat_v5.md` in microsoft/perfview.

mod blocks;
#[cfg(test)]
mod tests;

use blocks::Blocks;

use crate::wire::Cursor;

const PREAMBLE: &[u8] = b"Nettrace\x14\0\0\0!FastSerialization.1";
const END_OF_STREAM: u8 = 1;
const BEGIN_OBJECT: [u8; 3] = [5, 5, 1];
const END_OBJECT: u8 = 6;
const TRACE_OBJECT_LEN: usize = 48;
const MAX_TYPE_NAME_LEN: usize = 64;
/// The runtime writes blocks of about 100 KB.
const MAX_BLOCK_LEN: usize = 16 << 20;

/// Why a stream cannot be read further.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the stream is not NetTrace version 4 or 5")]
    UnknownFormat,
    #[error("the stream is malformed at byte {0}")]
    Malformed(u64),
}

/// What kind of event an [`Event`] is.
#[derive(Debug)]
pub struct EventKind {
    /// The provider's name.
    pub provider: String,
    /// The event's number within its provider.
    pub id: u32,
    /// Empty for the runtime's own events.
    pub name: String,
    /// Later versions append fields.
    pub version: u32,
}

/// One event. Those of one thread arrive in order; those of different threads may not.
#[derive(Debug)]
pub struct Event<'a> {
    /// Its provider and number.
    pub kind: &'a EventKind,
    /// In nanoseconds, on the target's monotonic clock.
    pub time: u64,
    /// The thread, in the target's pid namespace.
    pub thread: u64,
    /// The activity that the thread was in, or zeros.
    pub activity: [u8; 16],
    /// The managed return addresses, leaf first. Empty for events that take no stack.
    pub stack: &'a [u64],
    /// The fields, packed.
    pub payload: &'a [u8],
}

/// Takes a stream in pieces of any size, and holds back only an unfinished block.
#[derive(Default)]
pub struct Parser {
    unparsed: Vec<u8>,
    /// How many bytes came before `unparsed`. Padding depends on it.
    position: u64,
    blocks: Blocks,
    ended: bool,
}

struct Object<'a> {
    type_name: &'a [u8],
    body: &'a [u8],
}

impl Parser {
    /// Parses more of the stream, and passes on each event that is now whole.
    pub fn feed(&mut self, bytes: &[u8], mut on_event: impl FnMut(Event)) -> Result<(), Error> {
        if self.ended {
            return Ok(());
        }
        self.unparsed.extend_from_slice(bytes);
        let mut rest = Cursor(&self.unparsed);
        if self.position == 0 {
            match rest.take(PREAMBLE.len()) {
                None => return Ok(()),
                Some(PREAMBLE) => self.position = PREAMBLE.len() as u64,
                Some(_) => return Err(Error::UnknownFormat),
            }
        }
        while !self.ended {
            self.ended = rest.0.first() == Some(&END_OF_STREAM);
            let mut after = rest;
            let Some(object) = next_object(&mut after, self.position).filter(|_| !self.ended) else { break };
            object
                .and_then(|object| self.blocks.parse(object.type_name, Cursor(object.body), &mut on_event))
                .ok_or(Error::Malformed(self.position))?;
            self.position += (rest.0.len() - after.0.len()) as u64;
            rest = after;
        }
        self.unparsed.drain(..self.unparsed.len() - rest.0.len());
        Ok(())
    }

    /// How many events the runtime has dropped so far, going by the gaps in their sequence numbers.
    pub fn dropped_events(&self) -> u64 {
        self.blocks.dropped_events
    }

    /// A time that no later event in the stream is older than.
    pub fn sorted_until(&self) -> u64 {
        self.blocks.sorted_until
    }

    /// Whether the runtime ended the stream properly.
    pub fn ended(&self) -> bool {
        self.ended
    }
}

/// Returns `None` if the object is not whole yet, and `Some(None)` if it is malformed.
fn next_object<'a>(input: &mut Cursor<'a>, position: u64) -> Option<Option<Object<'a>>> {
    let available = input.0.len();
    let (tags, _versions, name_len) = (input.take(3)?, input.take(8)?, input.u32()? as usize);
    if tags != BEGIN_OBJECT || name_len > MAX_TYPE_NAME_LEN {
        return Some(None);
    }
    let (type_name, end_of_type) = (input.take(name_len)?, input.u8()?);
    let body_len = if type_name == b"Trace" {
        TRACE_OBJECT_LEN
    } else {
        let body_len = input.u32()? as usize;
        let position = position + (available - input.0.len()) as u64;
        input.take((position.next_multiple_of(4) - position) as usize)?;
        body_len
    };
    if end_of_type != END_OBJECT || body_len > MAX_BLOCK_LEN {
        return Some(None);
    }
    let body = input.take(body_len)?;
    Some((input.u8()? == END_OBJECT).then_some(Object { type_name, body }))
}

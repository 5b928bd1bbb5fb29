//! Feeds any bytes to each of our parsers, and uses what comes out as the product would. None may panic, hang or
//! take much memory.

mod code;
#[allow(dead_code, reason = "only its parser is wanted")]
#[path = "../../cli/src/dottrace/messages.rs"]
mod messages;
#[cfg(feature = "seeds")]
pub mod seeds;
mod snapshot;
mod streams;

/// Takes any bytes.
pub type Parser = fn(&[u8]);

/// Each with its name.
pub const PARSERS: [(&str, Parser); 9] = [
    ("nettrace", streams::nettrace),
    ("ipc", streams::ipc_reply),
    ("folded", streams::folded),
    ("service-message", |bytes| drop(messages::parse(&String::from_utf8_lossy(bytes)))),
    ("perf-map", code::perf_map_or_jitdump),
    ("image", code::image),
    ("runtime-memory", code::runtime_memory),
    ("il", code::il),
    ("snapshot", snapshot::payloads),
];

/// Stands between the parts of an input. Unlike a length, it survives bytes being added or removed.
const SEPARATOR: &[u8] = b"\xfe<part>\xfe";

fn first_part(bytes: &[u8]) -> (&[u8], &[u8]) {
    let at = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

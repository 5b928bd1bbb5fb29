//! Talks to the diagnostics port of a .NET process, and parses the event stream that it sends.
//!
//! The [`client`] works on any connected stream and leaves finding the port, and deadlines, to its
//! caller. The [`nettrace`] parser takes bytes. The peer is untrusted, so every size has a limit.

pub mod activity_path;
pub mod client;
pub mod events;
pub mod nettrace;
pub mod timeline_events;
mod wire;

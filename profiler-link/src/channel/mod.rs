//! A stream between the library and a recorder: a Unix socket, or a named pipe. Either may listen,
//! and only the listener's own user and the administrator can connect.

#[cfg_attr(unix, path = "socket.rs")]
#[cfg_attr(windows, path = "pipe.rs")]
mod system;

pub use system::*;

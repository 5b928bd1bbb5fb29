//! What comes from a diagnostics port, or from another tool's file.

use std::io::{self, Cursor};

use diagnostics_ipc::client::{self, Port, SessionConfig};
use diagnostics_ipc::events::CodeEvent;
use diagnostics_ipc::nettrace::Parser;
use diagnostics_ipc::timeline_events::TimelineEvent;
use tokio::io::{Join, Sink};

pub fn nettrace(bytes: &[u8]) {
    drop(
        Parser::default().feed(bytes, |event| drop((CodeEvent::parse(&event), TimelineEvent::parse(&event)))),
    );
    drop(clrscope_import::convert(b"Nettrace", bytes, ""));
}

pub fn folded(bytes: &[u8]) {
    drop(clrscope_import::convert(b"", bytes, ""));
}

/// Gives every call the same reply.
struct Replying<'a>(&'a [u8]);

impl<'a> Port for Replying<'a> {
    type Stream = Join<Cursor<&'a [u8]>, Sink>;

    async fn connect(&self) -> io::Result<Self::Stream> {
        Ok(tokio::io::join(Cursor::new(self.0), tokio::io::sink()))
    }
}

pub fn ipc_reply(bytes: &[u8]) {
    let (port, config) = (
        Replying(bytes),
        SessionConfig { buffer_mb: 1, providers: &[], rundown_keywords: 0, with_stacks: true },
    );
    tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing of the system").block_on(
        async {
            drop((
                client::process_info(&port).await,
                client::start_session(&port, &config).await,
                client::attach_profiler(&port, 0, "").await,
            ))
        },
    );
}

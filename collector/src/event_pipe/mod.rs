//! What all EventPipe sessions share: starting one, reading it, and stopping it.

use std::time::Duration;

use diagnostics_ipc::client::{self, SessionConfig};
use diagnostics_ipc::nettrace::{Event, Parser};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;
use crate::{names, timeline};

/// The runtime sends its events every 100 ms, so silence for this long means that there were none.
pub const EVENT_DELAY_NS: u64 = 250_000_000;
/// A runtime opens its socket a little after it is loaded.
pub const SOCKET_APPEARS_WITHIN: Duration = Duration::from_secs(2);
const SOCKET_POLL: Duration = Duration::from_millis(2);
/// The runtime stops sessions one at a time, and takes up to 100 ms for each.
const STOP_DEADLINE: Duration = Duration::from_secs(2);

/// News from a session.
pub enum Update {
    Names(names::session::Update),
    /// With the number of the session.
    Timeline(usize, timeline::session::Update),
}

/// Carries each update to the recorder, with the key of its process.
pub type Updates = mpsc::Sender<(u64, Update)>;

pub struct Session {
    pub id: u64,
    stream: <DiagnosticsPort as client::Port>::Stream,
    pub parser: Parser,
    buffer: Vec<u8>,
    is_over: bool,
}

impl Session {
    /// Fails with the reason, in words for the user.
    pub async fn start(
        port: &DiagnosticsPort,
        config: &SessionConfig<'_>,
        loaded_at: Instant,
    ) -> Result<Self, String> {
        loop {
            match client::start_session(port, config).await {
                Ok(client::Session { id, stream }) => {
                    return Ok(Self {
                        id,
                        stream,
                        parser: Parser::default(),
                        buffer: vec![0; 128 << 10],
                        is_over: false,
                    });
                }
                Err(client::Error::Io(_)) if loaded_at.elapsed() < SOCKET_APPEARS_WITHIN => {
                    sleep(SOCKET_POLL).await
                }
                Err(client::Error::Io(error)) => return Err(port.explain(&error)),
                Err(error) => return Err(format!("its diagnostics port failed: {error}")),
            }
        }
    }

    /// Passes on the events that arrive next, and returns how many were dropped before them, or
    /// `None` once the stream is over.
    pub async fn read(&mut self, on_event: impl FnMut(Event)) -> Option<u64> {
        (!self.is_over).then_some(())?;
        let len = self.stream.read(&mut self.buffer).await.ok().filter(|&len| len > 0)?;
        let dropped = self.parser.dropped_events();
        self.is_over = self.parser.feed(&self.buffer[..len], on_event).is_err() || self.parser.ended();
        Some(self.parser.dropped_events() - dropped)
    }
}

/// Asks for a session to end, and returns when its stream has had time enough to do so.
pub async fn stop(port: &DiagnosticsPort, session_id: u64) {
    // If this fails, closing the stream ends the session just as well.
    let _ = timeout(STOP_DEADLINE, client::stop_session(port, session_id)).await;
    sleep(Duration::from_nanos(EVENT_DELAY_NS)).await;
}

/// When a runtime of this age was loaded.
pub fn loaded_at(age: Duration) -> Instant {
    Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
}

/// Whether the process was told not to open a port.
pub fn is_turned_off(target: &ProcTarget) -> bool {
    ["EnableDiagnostics", "EnableDiagnostics_IPC"]
        .iter()
        .any(|name| target.runtime_setting(name).is_some_and(|value| value.as_os_str() == "0"))
}

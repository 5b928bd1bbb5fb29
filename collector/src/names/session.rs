//! The EventPipe session that reports a process's code as it comes and goes. It carries nothing
//! else, so no storm of other events can crowd names out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use diagnostics_ipc::client::{self, Provider, Session, SessionConfig};
use diagnostics_ipc::events::{self, CodeEvent};
use diagnostics_ipc::nettrace::Parser;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::port::DiagnosticsPort;
use crate::raw;

/// A runtime opens its socket a little after it is loaded.
const SOCKET_APPEARS_WITHIN: Duration = Duration::from_secs(2);
const SOCKET_POLL: Duration = Duration::from_millis(4);
/// A runtime is not asked for a rundown while it may still be setting up what that walks.
const SETTLED_AFTER: Duration = Duration::from_millis(500);
const RUNDOWN_DEADLINE: Duration = Duration::from_secs(60);
const STOP_DEADLINE: Duration = Duration::from_secs(1);
/// The runtime allocates these buffers only as far as it fills them.
const LIVE_BUFFER_MB: u32 = 16;
const RUNDOWN_BUFFER_MB: u32 = 256;

pub enum Update {
    /// Events from this time on will be delivered.
    Live(u64),
    Events(Vec<(u64, CodeEvent)>),
    Rundown(Vec<CodeEvent>),
    RundownEnded,
    Dropped(u64),
    /// With the reason, if the session could not be had.
    Ended(Option<String>),
}

pub struct NameSession {
    pub port: DiagnosticsPort,
    /// Sent with each update, to say whose it is.
    pub key: u64,
    pub updates: mpsc::Sender<(u64, Update)>,
    /// How long the runtime has been loaded.
    pub age: Duration,
    /// A session slows a runtime's start-up, so one that is not needed yet waits until that is over.
    pub can_wait: bool,
    pub wants_rundown: Arc<AtomicBool>,
}

impl NameSession {
    /// Runs until the process ends, or `stop` changes or is dropped.
    pub async fn run(self, mut stop: watch::Receiver<()>) {
        let loaded_at = Instant::now().checked_sub(self.age).unwrap_or_else(Instant::now);
        let started = tokio::select! {
            started = self.start(loaded_at) => started.map_err(Some),
            _ = stop.changed() => Err(None),
        };
        let mut session = match started {
            Ok(session) => session,
            Err(reason) => return self.send(Update::Ended(reason)).await,
        };
        self.send(Update::Live(raw::now())).await;
        let control = async {
            let rundown = async {
                if self.wants_rundown.load(Ordering::Relaxed) {
                    sleep_until(loaded_at + SETTLED_AFTER).await;
                }
                if self.wants_rundown.load(Ordering::Relaxed) {
                    // Without one, older code is looked up in memory or named as unknown.
                    let _ = timeout(RUNDOWN_DEADLINE, self.rundown()).await;
                }
                self.send(Update::RundownEnded).await;
                std::future::pending().await
            };
            tokio::select! { () = rundown => {}, _ = stop.changed() => {} }
            // If this fails, closing the stream ends the session just as well.
            let _ = timeout(STOP_DEADLINE, client::stop_session(&self.port, session.id)).await;
            sleep(STOP_DEADLINE / 4).await;
        };
        tokio::select! { () = self.forward(&mut session.stream, Update::Events) => {}, () = control => {} }
        self.send(Update::Ended(None)).await;
    }

    async fn send(&self, update: Update) {
        // The recorder stops listening only when it is done.
        let _ = self.updates.send((self.key, update)).await;
    }

    async fn start(&self, loaded_at: Instant) -> Result<Session<UnixStream>, String> {
        if self.can_wait {
            sleep_until(loaded_at + SETTLED_AFTER).await;
        }
        let keywords = events::JIT_KEYWORD | events::LOADER_KEYWORD;
        let providers = [Provider { name: events::RUNTIME_PROVIDER, keywords, level: events::VERBOSE }];
        let config = SessionConfig { buffer_mb: LIVE_BUFFER_MB, providers: &providers, rundown_keywords: 0 };
        loop {
            match client::start_session(&self.port, &config).await {
                Ok(session) => return Ok(session),
                Err(client::Error::Io(_)) if loaded_at.elapsed() < SOCKET_APPEARS_WITHIN => {
                    sleep(SOCKET_POLL).await
                }
                Err(client::Error::Io(error)) => return Err(self.port.explain(&error)),
                Err(error) => return Err(format!("its diagnostics port failed: {error}")),
            }
        }
    }

    /// A runtime lists its code only as a session ends, so this starts a second one and stops it.
    async fn rundown(&self) -> Result<(), client::Error> {
        let providers = [Provider { name: "clrscope-rundown", keywords: 0, level: 0 }];
        let rundown_keywords = events::JIT_KEYWORD | events::LOADER_KEYWORD | events::END_RUNDOWN_KEYWORD;
        let config = SessionConfig { buffer_mb: RUNDOWN_BUFFER_MB, providers: &providers, rundown_keywords };
        let mut session = client::start_session(&self.port, &config).await?;
        let listed = |events: Vec<(u64, CodeEvent)>| {
            Update::Rundown(events.into_iter().map(|(_, event)| event).collect())
        };
        tokio::join!(client::stop_session(&self.port, session.id), self.forward(&mut session.stream, listed))
            .0
    }

    async fn forward(&self, stream: &mut UnixStream, wrap: impl Fn(Vec<(u64, CodeEvent)>) -> Update) {
        let (mut parser, mut buffer, mut reported_drops) = (Parser::default(), vec![0; 128 << 10], 0);
        while let Ok(len @ 1..) = stream.read(&mut buffer).await {
            let mut events = Vec::new();
            let result = parser.feed(&buffer[..len], |event| {
                events.extend(CodeEvent::parse(&event).map(|parsed| (event.time, parsed)))
            });
            if parser.dropped_events() > reported_drops {
                self.send(Update::Dropped(parser.dropped_events() - reported_drops)).await;
                reported_drops = parser.dropped_events();
            }
            if !events.is_empty() {
                self.send(wrap(events)).await;
            }
            if result.is_err() || parser.ended() {
                return;
            }
        }
    }
}

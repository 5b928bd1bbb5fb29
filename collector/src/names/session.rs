//! The EventPipe session that reports a process's code as it comes and goes. It carries nothing
//! else, so no storm of other events can crowd names out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use diagnostics_ipc::client::{self, Provider, SessionConfig};
use diagnostics_ipc::events::{self, CodeEvent};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::event_pipe::{self, Session, Updates};
use crate::host::port::DiagnosticsPort;
use crate::raw;

/// A runtime is not asked for a rundown while it may still be setting up what that walks.
const SETTLED_AFTER: Duration = Duration::from_millis(500);
const RUNDOWN_DEADLINE: Duration = Duration::from_secs(60);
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
    pub updates: Updates,
    /// How long the runtime has been loaded.
    pub age: Duration,
    /// A session slows a runtime's start-up, so one that is not needed yet waits until that is over.
    pub can_wait: bool,
    pub wants_rundown: Arc<AtomicBool>,
}

impl NameSession {
    /// Runs until the process ends, or `stop` changes or is dropped.
    pub async fn run(self, mut stop: watch::Receiver<()>) {
        let loaded_at = event_pipe::loaded_at(self.age);
        let started = tokio::select! {
            started = self.start(loaded_at) => started.map_err(Some),
            _ = stop.changed() => Err(None),
        };
        let mut session = match started {
            Ok(session) => session,
            Err(reason) => return self.send(Update::Ended(reason)).await,
        };
        self.send(Update::Live(raw::now())).await;
        let id = session.id;
        let control = async {
            let rundown = async {
                if self.wants_rundown.load(Ordering::Relaxed) {
                    sleep_until(loaded_at + SETTLED_AFTER).await;
                }
                if self.wants_rundown.load(Ordering::Relaxed) {
                    // Without one, older code is looked up in memory or named as unknown.
                    let _ = timeout(RUNDOWN_DEADLINE, self.rundown(loaded_at)).await;
                }
                self.send(Update::RundownEnded).await;
                std::future::pending().await
            };
            tokio::select! { () = rundown => {}, _ = stop.changed() => {} }
            event_pipe::stop(&self.port, id).await;
        };
        tokio::select! { () = self.forward(&mut session, Update::Events) => {}, () = control => {} }
        self.send(Update::Ended(None)).await;
    }

    async fn send(&self, update: Update) {
        // The recorder stops listening only when it is done.
        let _ = self.updates.send((self.key, event_pipe::Update::Names(update))).await;
    }

    async fn start(&self, loaded_at: Instant) -> Result<Session, String> {
        if self.can_wait {
            sleep_until(loaded_at + SETTLED_AFTER).await;
        }
        let keywords = events::JIT_KEYWORD | events::LOADER_KEYWORD;
        let providers = &[Provider::new(events::RUNTIME_PROVIDER, keywords, events::VERBOSE)];
        let config =
            SessionConfig { buffer_mb: LIVE_BUFFER_MB, providers, rundown_keywords: 0, with_stacks: false };
        Session::start(&self.port, &config, loaded_at).await
    }

    /// A runtime lists its code only as a session ends, so this starts a second one and stops it.
    async fn rundown(&self, loaded_at: Instant) {
        let providers = &[Provider::new("clrscope-rundown", 0, 0)];
        let rundown_keywords = events::JIT_KEYWORD | events::LOADER_KEYWORD | events::END_RUNDOWN_KEYWORD;
        let config =
            SessionConfig { buffer_mb: RUNDOWN_BUFFER_MB, providers, rundown_keywords, with_stacks: false };
        let Ok(mut session) = Session::start(&self.port, &config, loaded_at).await else { return };
        let listed = |events: Vec<(u64, CodeEvent)>| {
            Update::Rundown(events.into_iter().map(|(_, event)| event).collect())
        };
        let _ =
            tokio::join!(client::stop_session(&self.port, session.id), self.forward(&mut session, listed));
    }

    async fn forward(&self, session: &mut Session, wrap: impl Fn(Vec<(u64, CodeEvent)>) -> Update) {
        let mut events = Vec::new();
        while let Some(dropped) = session
            .read(|event| events.extend(CodeEvent::parse(&event).map(|parsed| (event.time, parsed))))
            .await
        {
            if dropped > 0 {
                self.send(Update::Dropped(dropped)).await;
            }
            if !events.is_empty() {
                self.send(wrap(std::mem::take(&mut events))).await;
            }
        }
    }
}

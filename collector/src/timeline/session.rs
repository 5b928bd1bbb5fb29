//! One EventPipe session of a timeline. In a storm of its events it stops for a while, which ends
//! their cost in the target too.

use std::time::Duration;

use diagnostics_ipc::client::{Provider, SessionConfig};
use diagnostics_ipc::events::{LOADER_KEYWORD, RUNTIME_PROVIDER};
use diagnostics_ipc::nettrace::Event;
use diagnostics_ipc::timeline_events::TimelineEvent;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::subscriptions::Subscription;
use crate::event_pipe::{self, Session, Updates};
use crate::host::has_counter_poller;
use crate::host::port::DiagnosticsPort;
use crate::raw;

/// The most that the target holds for us. It allocates only as much as it fills.
const BUFFER_MB: u32 = 32;
/// A session may go over its rate until it is this many seconds' worth ahead.
const BURST_SECONDS: f64 = 5.0;
const SHED_FOR: Duration = Duration::from_secs(10);
/// A poller that a session has just left still finishes its second.
const POLLER_RESTS_AFTER: Duration = Duration::from_millis(1100);
const MODULE_LOAD: u32 = 152;

/// An event, on the recorder's clock.
pub struct Arrival {
    pub time: u64,
    /// In the target's pid namespace.
    pub thread: u32,
    pub activity: [u8; 16],
    pub stack: Vec<u64>,
    pub event: TimelineEvent,
}

pub enum Update {
    Live,
    /// No later update has an event older than `sorted_until`.
    Events {
        arrivals: Vec<Arrival>,
        sorted_until: u64,
        dropped: u64,
    },
    /// Another tool sets the interval of the counters.
    Paced,
    /// It has stopped for a while.
    Shed,
    /// `is_whole` if the runtime sent everything.
    Ended {
        is_whole: bool,
    },
    Failed(String),
}

pub struct TimelineSession {
    pub port: DiagnosticsPort,
    /// The key of the process and the number of the session.
    pub key: (u64, usize),
    pub updates: Updates,
    pub subscription: Subscription,
    /// How long the runtime has been loaded.
    pub age: Duration,
    /// How far the target's clock is ahead of ours.
    pub clock_offset: i64,
}

impl TimelineSession {
    /// Runs until the process ends, or `stop` changes or is dropped.
    pub async fn run(self, mut stop: watch::Receiver<()>) {
        let loaded_at = event_pipe::loaded_at(self.age);
        let mut delay = Duration::ZERO;
        let last = loop {
            let started = tokio::select! {
                started = self.start(delay, loaded_at) => started,
                _ = stop.changed() => break Update::Ended { is_whole: false },
            };
            let mut session = match started {
                Ok(session) => session,
                Err(_) if !delay.is_zero() => break Update::Ended { is_whole: false },
                Err(reason) => break Update::Failed(reason),
            };
            self.send(Update::Live).await;
            let (id, storm, mut is_shed) = (session.id, Notify::new(), false);
            let control = async {
                is_shed = tokio::select! { () = storm.notified() => true, _ = stop.changed() => false };
                event_pipe::stop(&self.port, id).await;
            };
            tokio::select! { () = self.forward(&mut session, &storm) => {}, () = control => {} }
            if !is_shed {
                break Update::Ended { is_whole: session.parser.ended() };
            }
            self.send(Update::Shed).await;
            delay = SHED_FOR;
        };
        self.send(last).await;
    }

    async fn send(&self, update: Update) {
        // The recorder stops listening only when it is done.
        let _ = self.updates.send((self.key.0, event_pipe::Update::Timeline(self.key.1, update))).await;
    }

    async fn start(&self, delay: Duration, loaded_at: Instant) -> Result<Session, String> {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let mut providers = vec![self.subscription.provider()];
        let is_polled = || self.subscription.is_counters() && has_counter_poller(self.port.pid);
        if is_polled() {
            sleep(POLLER_RESTS_AFTER).await;
        }
        if is_polled() {
            providers[0].arguments = "";
            self.send(Update::Paced).await;
        }
        let with_modules = [providers[0].only_events, &[MODULE_LOAD]].concat();
        // The modules of a runtime that is starting show whether the session was in time for `Main`.
        if self.age.is_zero() && providers[0].name == RUNTIME_PROVIDER {
            let Provider { keywords, level, .. } = providers[0];
            providers[0] = Provider {
                only_events: &with_modules,
                ..Provider::new(RUNTIME_PROVIDER, keywords | LOADER_KEYWORD, level.max(4))
            };
        } else if self.age.is_zero() {
            providers.push(Provider {
                only_events: &[MODULE_LOAD],
                ..Provider::new(RUNTIME_PROVIDER, LOADER_KEYWORD, 4)
            });
        }
        let with_stacks = self.subscription.with_stacks;
        let config =
            SessionConfig { buffer_mb: BUFFER_MB, providers: &providers, rundown_keywords: 0, with_stacks };
        Session::start(&self.port, &config, loaded_at).await
    }

    fn arrival(&self, event: &Event) -> Option<Arrival> {
        let wanted = self.subscription.provider().only_events;
        (wanted.is_empty() || wanted.contains(&event.kind.id) || event.kind.id == MODULE_LOAD)
            .then_some(())?;
        Some(Arrival {
            event: TimelineEvent::parse(event)?,
            time: event.time.saturating_sub_signed(self.clock_offset),
            thread: event.thread as u32,
            activity: event.activity,
            stack: if self.subscription.with_stacks { event.stack.to_vec() } else { Vec::new() },
        })
    }

    async fn forward(&self, session: &mut Session, storm: &Notify) {
        let (rate, mut last_read, mut seconds_ahead) = (self.subscription.max_rate(), raw::now(), 0.0);
        loop {
            let (mut arrivals, mut count) = (Vec::new(), 0);
            let on_event = |event: Event| {
                count += 1;
                arrivals.extend(self.arrival(&event));
            };
            let Some(dropped) = session.read(on_event).await else { return };
            let elapsed = (raw::now() - std::mem::replace(&mut last_read, raw::now())) as f64 / 1e9;
            seconds_ahead = f64::max(seconds_ahead - elapsed, 0.0) + (count + dropped) as f64 / rate;
            if seconds_ahead > BURST_SECONDS {
                storm.notify_one();
            }
            let sorted_until = session.parser.sorted_until().saturating_sub_signed(self.clock_offset);
            self.send(Update::Events { arrivals, sorted_until, dropped }).await;
        }
    }
}

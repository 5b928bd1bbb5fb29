//! Keeps a process's address space fed with the runtime's code events, and knows how far in time they reach.

pub mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clr_symbols::AddressSpace;
use diagnostics_ipc::events::CodeEvent;
use session::{NameSession, Update};
use tokio::sync::watch;

use crate::event_pipe::{EVENT_DELAY_NS, Updates};
use crate::host::port::DiagnosticsPort;

/// How long samples wait for a session that is slow to start or to list the older code.
const PATIENCE_NS: u64 = 5_000_000_000;

/// How much a process depends on its session.
pub struct Needs {
    /// Whether what the session has not listed can be looked up in memory.
    pub memory_serves: bool,
    pub wants_rundown: bool,
    /// Whether the session may let a starting runtime settle first.
    pub can_wait: bool,
}

/// One process's session, as the recorder sees it. Dropping it stops the session.
pub struct NameFeed {
    stop: watch::Sender<()>,
    /// Read when the rundown is due, so it can be called off until then.
    wants_rundown: Arc<AtomicBool>,
    memory_serves: bool,
    opened_at: u64,
    live_since: Option<u64>,
    newest_event: u64,
    is_catching_up: bool,
    has_ended: bool,
}

impl NameFeed {
    pub fn open(
        port: DiagnosticsPort,
        key: u64,
        updates: Updates,
        age: Duration,
        Needs { memory_serves, wants_rundown, can_wait }: Needs,
    ) -> Self {
        let (stop, stopped) = watch::channel(());
        let wants_rundown = Arc::new(AtomicBool::new(wants_rundown));
        tokio::spawn(
            NameSession { port, key, updates, age, can_wait, wants_rundown: wants_rundown.clone() }
                .run(stopped),
        );
        Self {
            stop,
            wants_rundown,
            memory_serves,
            opened_at: crate::raw::now(),
            live_since: None,
            newest_event: 0,
            is_catching_up: true,
            has_ended: false,
        }
    }

    pub fn stop(&self) {
        self.stop.send_replace(());
    }

    pub fn call_off_rundown(&self) {
        self.wants_rundown.store(false, Ordering::Relaxed);
    }

    pub fn is_catching_up(&self) -> bool {
        self.is_catching_up
    }

    /// Whether names depend on a session that is not live yet.
    pub fn is_opening(&self) -> bool {
        !self.memory_serves && !self.has_ended && self.live_since.is_none()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The time up to which every event has arrived.
    pub fn complete_until(&self, now: u64) -> u64 {
        if self.has_ended || (self.memory_serves && self.live_since.is_none()) {
            u64::MAX
        } else if !self.memory_serves && self.is_catching_up && now < self.opened_at + PATIENCE_NS {
            0
        } else {
            self.newest_event.max(now.saturating_sub(EVENT_DELAY_NS))
        }
    }

    /// `clock_offset` is how far the process's monotonic clock is ahead of ours.
    pub fn apply(&mut self, update: Update, clock_offset: i64, space: &mut AddressSpace) {
        match update {
            Update::Live(time) => {
                self.live_since = Some(time);
                space.set_events_live(true);
            }
            Update::Events(events) => {
                for (time, event) in events {
                    let time = time.saturating_sub_signed(clock_offset);
                    self.newest_event = self.newest_event.max(time);
                    // Nothing is compiled before this module loads, so there is no older code to list.
                    if matches!(&event, CodeEvent::ModuleLoad(module) if module.path.ends_with("System.Private.CoreLib.dll"))
                    {
                        space.code_event(time, CodeEvent::RundownComplete);
                        self.call_off_rundown();
                        self.is_catching_up = false;
                    }
                    space.code_event(time, event);
                }
            }
            Update::Rundown(events) => {
                events.into_iter().for_each(|event| space.rundown_event(self.live_since.unwrap_or(0), event));
            }
            Update::RundownEnded => self.is_catching_up = false,
            Update::Dropped(_) => space.events_missed(self.newest_event),
            Update::Ended(_) => {
                (self.has_ended, self.is_catching_up) = (true, false);
                if self.live_since.is_some() {
                    space.set_events_live(false);
                    space.events_missed(crate::raw::now());
                }
            }
        }
    }
}

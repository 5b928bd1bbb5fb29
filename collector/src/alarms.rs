//! Listens to each .NET process for a long GC pause or a slow request, and keeps nothing else.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc as blocking};
use std::time::Duration;

use diagnostics_ipc::client::{Provider, SessionConfig};
use diagnostics_ipc::events::RUNTIME_PROVIDER;
use diagnostics_ipc::nettrace::Event;
use diagnostics_ipc::timeline_events::{BRIDGE_PROVIDER, TimelineEvent};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::event_pipe::{self, EVENT_DELAY_NS, Session};
use crate::host::port::DiagnosticsPort;
use crate::raw;

/// A session slows a runtime's start-up.
const SETTLED_AFTER: Duration = Duration::from_millis(500);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_DEADLINE: Duration = Duration::from_secs(3);
const BUFFER_MB: u32 = 8;
const MAX_OPEN: usize = 20_000;
const INFORMATIONAL: u32 = 4;
/// These need no flow of activity ids, and make no `Activity`.
const REQUEST_RULES: &str = "FilterAndPayloadSpecs=\"\
    Microsoft.AspNetCore/Microsoft.AspNetCore.Hosting.BeginRequest:-id=httpContext.TraceIdentifier\n\
    Microsoft.AspNetCore/Microsoft.AspNetCore.Hosting.EndRequest:-id=httpContext.TraceIdentifier\n\
    Microsoft.AspNetCore/Microsoft.AspNetCore.Hosting.UnhandledException:-id=httpContext.TraceIdentifier\"";

/// Something in a process that took too long.
#[derive(Clone, Copy, Debug)]
pub enum Alarm {
    /// The collector stopped all threads for this long.
    GcPause(Duration),
    /// A request has taken this long, and may still be running.
    SlowRequest(Duration),
}

/// Says when the session has stopped, and ends the pause when it is closed.
type Pause = (blocking::Sender<()>, oneshot::Receiver<()>);

/// What to listen for, and whom to tell.
pub struct Alarms {
    gc_pause: Option<Duration>,
    slow_request: Option<Duration>,
    raise: Box<dyn Fn(u32, Alarm) + Send + Sync>,
    listeners: Mutex<HashMap<u32, mpsc::Sender<Pause>>>,
}

impl Alarms {
    /// `raise` gets the pid.
    pub fn new(
        gc_pause: Option<Duration>,
        slow_request: Option<Duration>,
        raise: impl Fn(u32, Alarm) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { gc_pause, slow_request, raise: Box::new(raise), listeners: Mutex::default() })
    }

    /// Stops listening to a process until the result is dropped. A runtime holds only one tool's
    /// rules for requests, so a timeline of it needs this.
    pub fn pause(&self, pid: u32) -> impl Sized + use<> {
        let ((stopped, has_stopped), (pause, is_paused)) = (blocking::channel(), oneshot::channel());
        let listener = self.listeners.lock().unwrap_or_else(PoisonError::into_inner).get(&pid).cloned();
        if listener.is_some_and(|listener| listener.try_send((stopped, is_paused)).is_ok()) {
            // A runtime that does not answer will not answer the timeline either.
            let _ = has_stopped.recv_timeout(PAUSE_DEADLINE);
        }
        pause
    }

    /// Listens until the process exits. `age` is how long its runtime has been loaded.
    pub(crate) fn listen(self: &Arc<Self>, port: DiagnosticsPort, age: Duration, clock_offset: i64) {
        let (sender, pauses) = mpsc::channel(1);
        let mut listeners = self.listeners.lock().unwrap_or_else(PoisonError::into_inner);
        listeners.retain(|_, listener| !listener.is_closed());
        listeners.insert(port.pid, sender);
        tokio::spawn(self.clone().run(port, event_pipe::loaded_at(age), clock_offset, pauses));
    }

    async fn run(
        self: Arc<Self>,
        port: DiagnosticsPort,
        loaded_at: Instant,
        clock_offset: i64,
        mut pauses: mpsc::Receiver<Pause>,
    ) {
        let gc = Provider { only_events: &[3, 9], ..Provider::new(RUNTIME_PROVIDER, 0x1, INFORMATIONAL) };
        let requests = Provider {
            arguments: REQUEST_RULES,
            ..Provider::new(BRIDGE_PROVIDER, 0x2 | 0x800, INFORMATIONAL)
        };
        let providers =
            Vec::from_iter(self.gc_pause.map(|_| gc).into_iter().chain(self.slow_request.map(|_| requests)));
        let config = SessionConfig {
            buffer_mb: BUFFER_MB,
            providers: &providers,
            rundown_keywords: 0,
            with_stacks: false,
        };
        sleep_until(loaded_at + SETTLED_AFTER).await;
        while let Ok(mut session) = Session::start(&port, &config, loaded_at).await {
            let pause = tokio::select! {
                () = self.watch(&mut session, port.pid, clock_offset) => None,
                pause = pauses.recv() => pause,
            };
            let id = session.id;
            let drain = async { while session.read(|_| {}).await.is_some() {} };
            tokio::select! { () = drain => {}, () = event_pipe::stop(&port, id) => {} }
            let Some((stopped, is_paused)) = pause else { return };
            drop(stopped);
            // It is only ever closed.
            let _ = is_paused.await;
        }
    }

    async fn watch(&self, session: &mut Session, pid: u32, clock_offset: i64) {
        let mut open = Open::default();
        loop {
            let is_waiting = !open.requests.is_empty();
            let read = session.read(|event| open.take(&event));
            match if is_waiting { timeout(LOOK_INTERVAL, read).await } else { Ok(read.await) } {
                Ok(None) => return,
                // The ends of some may be among the dropped.
                Ok(Some(1..)) => open = Open::default(),
                Ok(Some(0)) => {}
                // With the stream silent, every end up to a moment ago has arrived.
                Err(_) => open.reach(raw::now().saturating_add_signed(clock_offset) - EVENT_DELAY_NS),
            }
            open.reach(session.parser.sorted_until());
            let [pause, request] = std::mem::take(&mut open.longest_ns).map(Duration::from_nanos);
            if self.gc_pause.is_some_and(|limit| pause >= limit) {
                (self.raise)(pid, Alarm::GcPause(pause));
            }
            if self.slow_request.is_some_and(|limit| request >= limit) {
                // One that never ends, such as a WebSocket, is reported once.
                open.requests.clear();
                (self.raise)(pid, Alarm::SlowRequest(request));
            }
        }
    }
}

/// What has begun and not ended, on the process's own clock.
#[derive(Default)]
struct Open {
    /// By the thread that asked for each.
    pauses: FxHashMap<u64, u64>,
    /// By id. An end can arrive before its beginning, so each says which it is.
    requests: HashMap<String, (u64, bool)>,
    /// A pause and a request, since they were last taken.
    longest_ns: [u64; 2],
}

impl Open {
    fn take(&mut self, event: &Event) {
        let (kind, other_end) = match TimelineEvent::parse(event) {
            Some(TimelineEvent::SuspendBegin { is_for_gc }) => {
                self.pauses.remove(&event.thread);
                let is_kept = is_for_gc && self.pauses.len() < MAX_OPEN;
                return self.pauses.extend(is_kept.then_some((event.thread, event.time)));
            }
            Some(TimelineEvent::RestartEnd) => (0, self.pauses.remove(&event.thread)),
            Some(TimelineEvent::Forwarded(request)) => {
                let (id, is_start) = (request.field("id"), request.name.ends_with("BeginRequest"));
                let other_end = self.requests.remove(id).filter(|&(_, was_start)| was_start != is_start);
                if other_end.is_none() && self.requests.len() < MAX_OPEN && id.len() < 256 {
                    self.requests.insert(id.to_owned(), (event.time, is_start));
                }
                (1, other_end.map(|(time, _)| time))
            }
            _ => return,
        };
        self.longest_ns[kind] =
            self.longest_ns[kind].max(other_end.map_or(0, |time| time.abs_diff(event.time)));
    }

    /// Every event up to `time` has arrived.
    fn reach(&mut self, time: u64) {
        self.requests.retain(|_, &mut (since, is_start)| is_start || since > time);
        let oldest = self.requests.values().map(|&(since, _)| since).min();
        self.longest_ns[1] = self.longest_ns[1].max(oldest.map_or(0, |since| time.saturating_sub(since)));
    }
}

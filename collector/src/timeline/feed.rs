//! The timeline sessions of one process, as the recorder sees them: their events in one order, how
//! far in time they reach, and what they missed.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use clrscope_snapshot::{Accuracy, EventGroup, Writer};
use diagnostics_ipc::events::CodeEvent;
use diagnostics_ipc::timeline_events::TimelineEvent;
use tokio::sync::watch;

use super::interpreter::Interpreter;
use super::session::{Arrival, TimelineSession, Update};
use super::subscriptions::{self, Subscription};
use super::{Output, TimelineOptions};
use crate::event_pipe::{EVENT_DELAY_NS, Updates};
use crate::host::port::DiagnosticsPort;
use crate::raw;

/// Past this, events stop waiting for a session that is behind.
const MAX_QUEUED: usize = 200_000;

#[derive(PartialEq, Eq)]
enum Stage {
    Starting,
    Live,
    Shed,
    Ended,
}

struct Channel {
    subscription: Subscription,
    stage: Stage,
    sorted_until: u64,
    heard_at: u64,
    /// Whether it is known to have begun before the part of the program that is recorded.
    was_in_time: bool,
}

enum Queued {
    Event(Arrival),
    /// Events of these groups are missing from here on.
    Gap(Vec<EventGroup>),
}

pub struct EventFeed {
    stop: watch::Sender<()>,
    /// The number of its first session. Those of an earlier stretch of collection have lower ones.
    first: usize,
    channels: Vec<Channel>,
    queue: Vec<(u64, Queued)>,
    pub(super) interpreter: Interpreter,
    /// Every event up to this time has been interpreted.
    pub(super) interpreted_until: u64,
}

/// Where a process's sessions go, and what they need to know of it.
pub struct Source<'a> {
    pub port: DiagnosticsPort,
    pub key: u64,
    pub updates: &'a Updates,
    pub major_version: u32,
    /// How long the runtime has been loaded.
    pub age: Duration,
    pub clock_offset: i64,
}

impl EventFeed {
    pub fn open(source: Source, options: &TimelineOptions, writer: &mut Writer<impl Write>) -> Self {
        let Source { port, key, updates, major_version, age, clock_offset } = source;
        static SESSIONS: AtomicUsize = AtomicUsize::new(0);
        let (stop, plan) = (watch::Sender::new(()), subscriptions::plan(options, major_version));
        let first = SESSIONS.fetch_add(plan.len(), Ordering::Relaxed);
        let open = |(index, subscription): (usize, Subscription)| {
            let (port, updates) = (port.clone(), updates.clone());
            let session = TimelineSession {
                port,
                key: (key, index),
                updates,
                subscription: subscription.clone(),
                age,
                clock_offset,
            };
            tokio::spawn(session.run(stop.subscribe()));
            let was_in_time = !age.is_zero() || subscription.is_counters();
            Channel {
                subscription,
                stage: Stage::Starting,
                sorted_until: 0,
                heard_at: raw::now(),
                was_in_time,
            }
        };
        let channels = (first..).zip(plan).map(open).collect();
        if options.has(EventGroup::Allocations) && major_version < 10 {
            let remark =
                "before .NET 10 the runtime reports the object that crosses each 100 KB, which is biased";
            writer.cover(EventGroup::Allocations, Accuracy::Estimate, remark);
        }
        if options.has(EventGroup::Locks) && major_version < 8 {
            writer.cover(EventGroup::Locks, Accuracy::Exact, "their owners are unavailable before .NET 8");
        }
        Self {
            stop,
            first,
            channels,
            queue: Vec::new(),
            interpreter: Interpreter::new(options),
            interpreted_until: 0,
        }
    }

    pub fn stop(&self) {
        self.stop.send_replace(());
    }

    pub fn is_starting(&self) -> bool {
        self.channels
            .iter()
            .any(|channel| channel.stage == Stage::Starting && !channel.subscription.is_counters())
    }

    pub fn has_ended(&self) -> bool {
        self.channels.iter().all(|channel| channel.stage == Stage::Ended)
    }

    /// A session that has not started by now will miss some of the recording.
    pub fn begin(&mut self) {
        self.channels.iter_mut().for_each(|channel| {
            channel.was_in_time &= channel.stage != Stage::Starting || channel.subscription.is_counters()
        });
    }

    pub fn apply(&mut self, session: usize, update: Update, writer: &mut Writer<impl Write>) {
        let Some(channel) = self.channels.get_mut(session.wrapping_sub(self.first)) else { return };
        channel.heard_at = raw::now();
        let (accuracy, remark) = match update {
            Update::Live => {
                channel.stage = Stage::Live;
                (Accuracy::Exact, String::new())
            }
            Update::Events { arrivals, sorted_until, dropped } => {
                for arrival in arrivals {
                    // It is loaded just before `Main` runs.
                    channel.was_in_time |= matches!(&arrival.event, TimelineEvent::Code(CodeEvent::ModuleLoad(module))
                        if module.path.ends_with("System.Runtime.dll"));
                    self.queue.push((arrival.time, Queued::Event(arrival)));
                }
                channel.sorted_until = sorted_until;
                if dropped == 0 {
                    return;
                }
                (
                    Accuracy::LowerBound,
                    "the runtime dropped some, since they came faster than they were read".to_owned(),
                )
            }
            Update::Paced => {
                (Accuracy::LowerBound, "they came at the pace of another tool that reads them".to_owned())
            }
            Update::Shed => {
                channel.stage = Stage::Shed;
                let rate = channel.subscription.max_rate();
                (
                    Accuracy::LowerBound,
                    format!(
                        "they were shed for 10 s at a time, to spare the target, when over {rate} came each second"
                    ),
                )
            }
            Update::Ended { is_whole } => match std::mem::replace(&mut channel.stage, Stage::Ended) {
                Stage::Starting if channel.subscription.is_counters() => {
                    (Accuracy::Unavailable, "the recording ended before they began".to_owned())
                }
                Stage::Starting => {
                    (Accuracy::Unavailable, "the process did not answer on its diagnostics port".to_owned())
                }
                Stage::Live if !is_whole => (
                    Accuracy::LowerBound,
                    "the process was killed or stopped before it sent the last ones".to_owned(),
                ),
                _ => return,
            },
            Update::Failed(reason) => {
                channel.stage = Stage::Ended;
                (Accuracy::Unavailable, reason)
            }
        };
        let groups = &channel.subscription.groups;
        groups.iter().for_each(|&group| writer.cover(group, accuracy, &remark));
        if accuracy == Accuracy::LowerBound && channel.stage != Stage::Ended {
            let newest = self.queue.iter().map(|(time, _)| *time).max();
            self.queue.push((newest.unwrap_or(channel.sorted_until), Queued::Gap(groups.clone())));
        }
    }

    /// The time up to which every event has arrived.
    fn complete_until(&self, now: u64) -> u64 {
        let quiet_since = now.saturating_sub(EVENT_DELAY_NS);
        let is_talking = |channel: &&Channel| channel.stage == Stage::Live && channel.heard_at > quiet_since;
        self.channels
            .iter()
            .filter(is_talking)
            .map(|channel| channel.sorted_until)
            .fold(quiet_since, u64::min)
    }

    /// Interprets the events that are in, up to `limit`. `u64::MAX` says that no more will come.
    pub fn interpret(&mut self, limit: u64, output: &mut Output<impl Write>) -> std::io::Result<()> {
        let is_complete = limit == u64::MAX || self.has_ended();
        let until = if is_complete { limit } else { limit.min(self.complete_until(raw::now())) };
        self.queue.sort_by_key(|(time, _)| *time);
        let ready = self
            .queue
            .partition_point(|(time, _)| *time <= until)
            .max(self.queue.len().saturating_sub(MAX_QUEUED));
        for (time, queued) in self.queue.drain(..ready) {
            match queued {
                Queued::Event(arrival) => self.interpreter.take(arrival, output),
                Queued::Gap(groups) => self.interpreter.forget(&groups, time),
            }
            output.flush_if_full()?;
        }
        self.interpreted_until = self.interpreted_until.max(until);
        Ok(())
    }

    /// Says that threads were settled up to `time`, as far as events allowed, less at most `margin`.
    pub fn forget_before(&mut self, time: u64, margin: u64) {
        self.interpreter.scopes.forget_before(time.min(self.interpreted_until).saturating_sub(margin));
    }

    /// Writes what never ended, and what was missed.
    pub fn finish(&mut self, end: u64, output: &mut Output<impl Write>) -> std::io::Result<()> {
        self.interpret(u64::MAX, output)?;
        for index in 0..self.channels.len() {
            self.apply(self.first + index, Update::Ended { is_whole: false }, output.writer);
            let Channel { subscription, was_in_time, sorted_until, .. } = &self.channels[index];
            for &group in subscription.groups.iter().filter(|_| !was_in_time && *sorted_until > 0) {
                output.writer.cover(
                    group,
                    Accuracy::LowerBound,
                    "the program was already running when they were turned on",
                );
            }
        }
        self.interpreter.finish(end, output)
    }
}

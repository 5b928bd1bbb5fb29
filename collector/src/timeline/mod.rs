//! Timeline mode: joins the kernel's account of each thread with the runtime's events.
//!
//! What a thread did is held in its [`ledger`] until the runtime's events for that time are in, since
//! they say which request it worked for and whether a collection held it up.

mod awaits;
mod calls;
mod collections;
pub mod feed;
mod interpreter;
mod ledger;
mod output;
mod reasons;
mod requests;
mod scopes;
pub mod session;
mod sql_text;
mod subscriptions;
pub mod threads;

use std::collections::BTreeSet;

use clrscope_snapshot::EventGroup;
use output::Output;

/// What a timeline records.
#[derive(Clone)]
pub struct TimelineOptions {
    /// The events, besides the states of threads.
    pub groups: BTreeSet<EventGroup>,
    /// Whether to keep query strings, SQL literals and exception messages.
    pub keeps_sensitive: bool,
}

impl TimelineOptions {
    pub(crate) fn has(&self, group: EventGroup) -> bool {
        self.groups.contains(&group)
    }

    /// Those that need a session in the target.
    pub fn runtime_groups(&self) -> impl Iterator<Item = EventGroup> {
        self.groups.iter().copied().filter(|&group| group != EventGroup::Io)
    }

    /// What these events do to the target that its owner should know before they are turned on.
    pub fn side_effects(&self) -> impl Iterator<Item = &'static str> {
        let uses_bridge =
            [EventGroup::Http, EventGroup::Sql, EventGroup::Activities].map(|group| self.has(group));
        let effects = [
            (
                uses_bridge.contains(&true),
                "these events replace the DiagnosticSource rules of any other tool, such as dotnet-monitor, until that tool starts again",
            ),
            (
                self.has(EventGroup::Http),
                "http events turn on the flow of EventSource activity ids, which stays on until the process exits",
            ),
            (
                self.has(EventGroup::Activities),
                "activities makes unsampled spans where the application's own tracing makes none, and its outgoing calls carry their ids",
            ),
        ];
        effects.into_iter().filter_map(|(applies, effect)| applies.then_some(effect))
    }
}

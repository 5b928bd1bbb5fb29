//! Everything that a recording waits for.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Stopper;
use super::orders::{Orders, Sent};
use crate::backend::reader::Reader;
use crate::event_pipe::Update;
use crate::names::NameFeed;
use crate::process::Process;
use crate::raw::{self, RecordKind};
use crate::recorder::Recorder;
use crate::timeline::feed::EventFeed;

/// Collection begins once the runtime has listed its code, so that the listing is not in the
/// profile, or else after this long.
pub const MAX_PREPARATION: Duration = Duration::from_secs(2);
const MAX_WIND_DOWN: Duration = Duration::from_secs(3);

pub struct Inputs<'a, W> {
    pub recorder: Recorder<W>,
    pub updates: mpsc::Receiver<(u64, Update)>,
    pub reader: Reader,
    pub orders: Orders<W>,
    /// The order whose turn it is. No other is taken meanwhile.
    pub due: VecDeque<Sent<W>>,
    pub stopper: &'a Stopper,
    pub has_ended: bool,
}

impl<W: Write> Inputs<'_, W> {
    /// Handles one input. Returns false at the deadline.
    pub async fn take_next(&mut self, deadline: Option<Instant>) -> io::Result<bool> {
        tokio::select! {
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return Ok(false),
            () = self.stopper.stopped() => self.has_ended = true,
            Some((key, update)) = self.updates.recv() => self.recorder.take_update(key, update),
            Some(order) = self.orders.0.recv(), if self.due.is_empty() => self.due.push_back(order),
            batch = self.reader.batches.recv() => match batch {
                Some(batch) => self.recorder.take_batch(batch)?,
                None => self.has_ended = true,
            },
        }
        Ok(true)
    }

    pub async fn wait_while(
        &mut self,
        patience: Option<Duration>,
        holds: impl Fn(&Recorder<W>) -> bool,
    ) -> io::Result<()> {
        let deadline = patience.map(|patience| Instant::now() + patience);
        while holds(&self.recorder) && !self.has_ended && self.take_next(deadline).await? {}
        Ok(())
    }

    pub async fn wait_for_sessions(&mut self, patience: Duration) -> io::Result<()> {
        let is_catching_up = |Process { feed, events, .. }: &Process| {
            feed.as_ref().is_some_and(NameFeed::is_catching_up)
                || events.as_ref().is_some_and(EventFeed::is_starting)
        };
        self.wait_while(Some(patience), |recorder| {
            recorder.processes.all().any(|process| is_catching_up(&process.borrow()))
        })
        .await
    }

    /// Returns once it is so, or the recording has ended.
    pub async fn set_collecting(&mut self, is_on: bool) -> io::Result<()> {
        if self.recorder.is_collecting() != is_on {
            self.reader.set_collecting(is_on);
        }
        self.wait_while(None, |recorder| recorder.is_collecting() != is_on).await?;
        if !is_on && !self.has_ended {
            self.recorder
                .processes
                .all()
                .for_each(|process| process.borrow().events.iter().for_each(EventFeed::stop));
        }
        Ok(())
    }

    /// Takes the last events of a stretch that has stopped, and writes the rest of it.
    pub async fn close_stretch(&mut self) -> io::Result<()> {
        let is_listening =
            |process: &Process| process.events.as_ref().is_some_and(|events| !events.has_ended());
        let has_more = |recorder: &Recorder<W>| {
            recorder.is_behind() || recorder.processes.all().any(|process| is_listening(&process.borrow()))
        };
        self.wait_while(Some(MAX_WIND_DOWN), has_more).await?;
        // The end of the recording waits for them too.
        if self.has_ended { Ok(()) } else { self.recorder.close_stretch() }
    }

    /// Takes the last samples, then the last events.
    pub async fn wind_down(&mut self) -> io::Result<()> {
        let was_collecting = self.recorder.is_collecting();
        self.recorder.pause(raw::now());
        self.recorder.is_ending = true;
        self.reader.stop();
        while let Some(mut batch) = self.reader.batches.recv().await {
            // A timeline runs up to its last scan, and tracing up to its last report.
            let has_counts = batch.records.iter().any(|record| matches!(record.kind, RecordKind::Traced(_)));
            if was_collecting && (self.recorder.processes.timeline.is_some() || has_counts) {
                self.recorder.end = self.recorder.end.max(batch.until);
            }
            // It may have been told to begin just before the end.
            batch.began = None;
            self.recorder.take_batch(batch)?;
        }
        for process in self.recorder.processes.all() {
            process.borrow().feed.iter().for_each(NameFeed::stop);
            process.borrow().events.iter().for_each(EventFeed::stop);
        }
        let deadline = Instant::now() + MAX_WIND_DOWN;
        while self.recorder.processes.all().any(|process| process.borrow().is_listening()) {
            let Ok(Some((key, update))) = tokio::time::timeout_at(deadline, self.updates.recv()).await else {
                break;
            };
            self.recorder.take_update(key, update);
        }
        Ok(())
    }
}

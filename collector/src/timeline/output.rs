//! Where the events of one process are written, and what turns their threads, times and stacks into rows.

use std::io::{self, Write};

use clr_symbols::{CodeAddress, Name};
use clrscope_snapshot::{Event, EventKind, FrameId, FunctionKind, StackId, Writer};

use super::scopes::Scope;
use crate::process::{Process, RowCounts};
use crate::stacks::cues::{self, Layer};
use crate::stacks::{self, write_named_frame};

/// The runtime keeps this many frames of an event's stack, from the leaf.
const MAX_EVENT_FRAMES: usize = 100;

pub struct Output<'a, W> {
    pub process: &'a mut Process,
    pub rows: &'a mut RowCounts,
    pub writer: &'a mut Writer<W>,
    /// What the snapshot's times count from.
    pub origin: u64,
    /// When collection last began.
    pub start: u64,
    /// When it then ended, or `u64::MAX`.
    pub end: u64,
    /// How far the snapshot has been written, in microseconds.
    pub flushed_us: u64,
}

/// When, where and for what something began.
#[derive(Clone, Copy)]
pub struct Origin {
    pub time: u64,
    /// The row of the thread.
    pub thread: u32,
    pub context: u32,
    pub stack: Option<StackId>,
}

/// The stack of an event, leaf first.
pub struct EventStack {
    /// Each with its return address.
    pub frames: Vec<(FrameId, u64)>,
    /// What the frames continue.
    pub callers: Option<StackId>,
}

impl<W: Write> Output<'_, W> {
    /// The row of the thread that the process knows by this id.
    pub fn thread(&mut self, inner_tid: u32) -> u32 {
        let tid = self.process.outer_tid(inner_tid);
        self.process.thread_row(tid, self.rows, self.writer).0.0
    }

    /// An event from `origin` to `end`, with the rest to be filled in.
    pub fn event(&mut self, kind: EventKind, origin: Origin, end: u64, name: &str) -> Option<Event> {
        let Origin { time, thread, context, stack } = origin;
        (end >= self.start && time < self.end).then_some(())?;
        let time = time.max(self.start);
        Some(Event {
            time_us: (time - self.origin) / 1000,
            duration_ns: end.saturating_sub(time),
            thread,
            context,
            stack: stack.map(|stack| stack.0),
            name: self.writer.text(name),
            ..Event::of(kind)
        })
    }

    /// Writes an event from `origin` to `end`, unless that lies outside the recording.
    pub fn write(
        &mut self,
        kind: EventKind,
        origin: Origin,
        end: u64,
        name: &str,
        fill: impl FnOnce(&mut Event, &mut Writer<W>),
    ) {
        if let Some(mut event) = self.event(kind, origin, end, name) {
            fill(&mut event, self.writer);
            self.writer.event(event);
        }
    }

    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.writer.is_full() { self.writer.flush(self.flushed_us) } else { Ok(()) }
    }

    pub fn layer(&self, frame: FrameId) -> Layer {
        self.process.sites.cue(frame).layer
    }

    /// Names an event's stack. In an async method that was resumed, it continues that method's callers.
    pub fn frames(&mut self, addresses: &[u64], time: u64, scope: Scope) -> EventStack {
        let Process { sites, space, .. } = &mut *self.process;
        if time > sites.time {
            sites.advance(time, space, self.writer);
        }
        let named =
            addresses.iter().map(|&address| (sites.event_frame(address, time, space, self.writer), address));
        let mut frames = Vec::from_iter(named);
        let innermost = frames.iter().take_while(|(frame, _)| sites.cue(*frame).layer != Layer::Caller);
        let reporters =
            innermost.enumerate().filter(|(_, (frame, _))| sites.cue(*frame).layer == Layer::Reporter);
        frames.drain(
            ..reporters.last().map(|(index, _)| index + 1).filter(|&len| len < frames.len()).unwrap_or(0),
        );
        let resumed =
            scope.callers.and_then(|_| cues::resumed_frames(&frames, |(frame, _)| sites.cue(*frame)));
        frames.truncate(resumed.unwrap_or(usize::MAX));
        let is_cut = addresses.len() >= MAX_EVENT_FRAMES || frames.is_empty();
        let callers = match resumed {
            Some(_) => scope.callers,
            None => is_cut.then(|| stacks::write_marker(self.writer, "[truncated]", FunctionKind::Truncated)),
        };
        EventStack { frames, callers }
    }

    pub fn intern(&mut self, frames: &[(FrameId, u64)], callers: Option<StackId>) -> Option<StackId> {
        stacks::extend(callers, frames.iter().rev().map(|(frame, _)| *frame), self.writer)
    }

    /// A frame for the whole of the method that holds a return address.
    pub fn method_frame(&mut self, address: u64) -> FrameId {
        let name: &Name =
            &self.process.space.locate(CodeAddress { value: address, is_return: true }).symbol.name;
        write_named_frame(self.writer, name)
    }
}

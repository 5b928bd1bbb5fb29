//! Tells each library whether to collect, and knows which have yet to answer.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use profiler_link::channel::Channel;
use profiler_link::{PAUSE, RESUME};

/// A thread that panics leaves nothing half done in these locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One library. Whoever writes to its channel holds this meanwhile.
pub struct Line {
    /// Spares an order the wait for the library's next message.
    writer: Option<Channel>,
    /// What it was last told, and has answered.
    pub is_paused: bool,
    pub owes_answer: bool,
}

pub struct SharedLine(Arc<Mutex<Line>>);

impl SharedLine {
    pub fn lock(&self) -> MutexGuard<'_, Line> {
        lock(&self.0)
    }
}

pub struct Switchboard {
    is_paused: AtomicBool,
    lines: Mutex<Vec<Weak<Mutex<Line>>>>,
}

impl Switchboard {
    pub fn new(is_paused: bool) -> Self {
        Self { is_paused: is_paused.into(), lines: Mutex::default() }
    }

    /// Adds a library that is about to be told how to start.
    pub fn add(&self, channel: &Channel) -> SharedLine {
        let (mut lines, is_paused) = (lock(&self.lines), self.is_paused.load(Ordering::SeqCst));
        let line =
            Arc::new(Mutex::new(Line { writer: channel.second_writer(), is_paused, owes_answer: true }));
        lines.retain(|line| line.strong_count() > 0);
        lines.push(Arc::downgrade(&line));
        SharedLine(line)
    }

    /// The order that a library needs now. It has at most one at a time, so writing it never blocks.
    fn order_for(&self, line: &mut Line) -> Option<u8> {
        let is_paused = self.is_paused.load(Ordering::SeqCst);
        (!line.owes_answer && line.is_paused != is_paused).then(|| {
            (line.is_paused, line.owes_answer) = (is_paused, true);
            if is_paused { PAUSE } else { RESUME }
        })
    }

    /// Sends a library its order, if one is due.
    pub fn pass_on(&self, line: &SharedLine, channel: &mut Channel) -> io::Result<()> {
        self.order_for(&mut line.lock()).map_or(Ok(()), |order| channel.write_all(&[order]))
    }

    /// Says whether every library has done as it should. Call it until they have.
    pub fn set_paused(&self, is_paused: bool) -> bool {
        self.is_paused.store(is_paused, Ordering::SeqCst);
        let is_done = |line: Arc<Mutex<Line>>| {
            let Ok(mut line) = line.try_lock() else { return false };
            if let Some(order) = line.writer.is_some().then(|| self.order_for(&mut line)).flatten() {
                // If it has closed, its own thread finds out.
                line.writer.iter_mut().for_each(|writer| _ = writer.write_all(&[order]));
            }
            !line.owes_answer && line.is_paused == is_paused
        };
        lock(&self.lines).iter().filter_map(Weak::upgrade).map(is_done).filter(|is_done| !is_done).count()
            == 0
    }
}

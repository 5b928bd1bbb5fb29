//! The thread that listens to one process's library, and puts what it says in our own ids and time.

use std::io::{self, BufReader, Write};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clrscope_snapshot::Loss;
use diagnostics_ipc::events::{self, CodeEvent};
use profiler_link::channel::Channel;
use profiler_link::{GO, Hello, Look, Message, Role, STOP, Start, VERSION};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use super::counts::Counts;
use super::switchboard::{SharedLine, Switchboard};
use crate::host::launch::Selection;
use crate::host::target::ProcTarget;
use crate::raw::{self, Joined, Record, RecordKind};
use crate::tracing::TracingOptions;

pub const NOT_64_BIT: &str =
    "it is a 32-bit process, whose stacks clrscope cannot unwind yet. Run it as 64-bit";
/// The library waits a little longer than this.
const MAX_HOLD: Duration = Duration::from_millis(1500);
const MAX_EARLY_RECORDS: usize = 1500;
const IS_JITTED: u32 = 0x8;

pub enum News {
    Record(Record),
    /// With the stack.
    Look(Origin, Box<Look>, Vec<u8>),
    ThreadExit(Origin),
    /// No more will be heard of the process with this pid.
    Closed(u32),
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub inner_tid: u32,
}

pub enum Failure {
    Closed,
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

/// What all connections of a recording share.
#[derive(Clone)]
pub struct Link {
    pub news: mpsc::SyncSender<News>,
    pub start: Start,
    pub tracing: Option<TracingOptions>,
    pub switchboard: Arc<Switchboard>,
    /// Set if only some processes of a launch are wanted.
    pub selection: Option<Selection>,
    pub is_stopping: Arc<AtomicBool>,
    /// How many connections have more to say.
    pub open: Arc<AtomicUsize>,
}

impl Link {
    pub fn role(&self) -> Role {
        if self.tracing.is_some() { Role::Tracer } else { Role::Sampler }
    }

    /// Listens on a new thread. The result says whether the library has answered, and then whether it has begun.
    pub fn serve(&self, channel: Channel) -> mpsc::Receiver<Result<(), Failure>> {
        let (link, (greeted, greeting)) = (self.clone(), mpsc::channel());
        let work = move || {
            let mut connection = Connection::new(&link, channel);
            let greeting = connection.greet(|| drop(greeted.send(Ok(()))));
            let has_begun = greeting.is_ok();
            // Nobody asks after the processes of a launch, so their refusals go into the snapshot.
            if let Err(mpsc::SendError(Err(Failure::Refused(reason)))) = greeted.send(greeting) {
                drop(connection.send(
                    0,
                    0,
                    RecordKind::Note(format!(
                        "Process {} was left out, since {reason}.",
                        connection.target.pid
                    )),
                ));
            }
            if has_begun {
                link.open.fetch_add(1, Ordering::Release);
                if connection.listen().is_err() {
                    let note = format!(
                        "Process {} was killed, crashed or ran another program, so about its last second, and all after that, is missing.",
                        connection.target.pid
                    );
                    drop(connection.send(0, 0, RecordKind::Note(note)));
                }
                drop(link.news.send(News::Closed(connection.target.pid)));
                link.open.fetch_sub(1, Ordering::Release);
            }
        };
        // If there can be no thread, the closed channel says so.
        let _ = std::thread::Builder::new().name("library".into()).spawn(work);
        greeting
    }
}

struct Connection<'a> {
    link: &'a Link,
    input: BufReader<Channel>,
    target: Rc<ProcTarget>,
    line: SharedLine,
    counts: Option<Counts>,
    clock_offset: i64,
    outer_tids: FxHashMap<u32, u32>,
    /// Closes when a runtime that is starting may go on.
    held: Option<mpsc::Receiver<()>>,
}

impl<'a> Connection<'a> {
    fn new(link: &'a Link, channel: Channel) -> Self {
        let target = Rc::new(ProcTarget::new(channel.peer_pid().unwrap_or(0), None));
        let line = link.switchboard.add(&channel);
        let (input, clock_offset) = (BufReader::with_capacity(256 << 10, channel), target.monotonic_offset());
        Self {
            link,
            input,
            target,
            line,
            counts: None,
            clock_offset,
            outer_tids: FxHashMap::default(),
            held: None,
        }
    }

    fn tell(&self, news: News) -> io::Result<()> {
        self.link.news.send(news).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn send(&self, time: u64, tid: u32, kind: RecordKind) -> io::Result<()> {
        self.tell(News::Record(Record { time, pid: self.target.pid, tid, kind }))
    }

    fn greet(&mut self, on_answer: impl FnOnce()) -> Result<(), Failure> {
        if self.link.selection.as_ref().is_some_and(|selection| !selection.has(&self.target)) {
            return Err(Failure::Closed);
        }
        let memory = self.input.get_mut().borrow_memory()?;
        let hello = Hello::read_from_io(&mut self.input)?;
        let refusal = match hello {
            Hello { version: VERSION, pointer_bytes: 8, .. } => None,
            Hello { version: VERSION, .. } => Some(NOT_64_BIT),
            _ => Some(
                "it has the profiler library of another version of clrscope. Run `clrscope env` again, and restart it",
            ),
        };
        refusal.map_or(Ok(()), |reason| Err(Failure::Refused(reason.to_owned())))?;
        on_answer();
        if let Some(options) = self.link.tracing.clone() {
            let lent = memory.as_ref().map(std::fs::File::try_clone).transpose()?;
            self.counts =
                Some(Counts::new(options, ProcTarget::new(self.target.pid, None).with_memory(lent).into()));
        }
        let start = Start { is_paused: self.line.lock().is_paused.into(), ..self.link.start };
        self.input.get_mut().write_all(start.as_bytes())?;
        let (mut buffer, mut early) = (Vec::new(), Vec::new());
        loop {
            match Message::read(&mut self.input, &mut buffer)?.2 {
                Message::Started | Message::Paused => break,
                Message::Refused(reason) => return Err(Failure::Refused(reason.to_owned())),
                message => {
                    early.extend(self.take_traced(message)?.filter(|_| early.len() < MAX_EARLY_RECORDS))
                }
            }
        }
        let (hold, held) = (hello.is_starting != 0).then(mpsc::channel).unzip();
        self.held = held;
        // At time 0, so that they wait for no other record.
        let joined = RecordKind::Joined(Joined { memory, has_port: hello.is_framework == 0, hold }.into());
        [joined].into_iter().chain(early).try_for_each(|kind| self.send(0, 0, kind))?;
        self.line.lock().owes_answer = false;
        Ok(())
    }

    fn take_traced(&mut self, message: Message) -> io::Result<Option<RecordKind>> {
        let Some(mut traced) = (match (message, &mut self.counts) {
            (Message::Note(note), _) => return Ok(Some(RecordKind::Note(note.chars().take(1024).collect()))),
            (message, Some(counts)) => {
                let _may_write = self.line.lock();
                counts.take(message, self.input.get_mut())?
            }
            (_, None) => None,
        }) else {
            return Ok(None);
        };
        traced.counts.iter_mut().for_each(|count| count.tid = self.outer_tid(count.tid));
        Ok(Some(RecordKind::Traced(traced.into())))
    }

    /// A thread that is gone from another pid namespace has no id of ours.
    fn outer_tid(&mut self, inner_tid: u32) -> u32 {
        *self.outer_tids.entry(inner_tid).or_insert_with(|| self.target.outer_tid(inner_tid).unwrap_or(0))
    }

    fn origin(&mut self, time: u64, inner_tid: u32) -> Origin {
        let tid = self.outer_tid(inner_tid);
        // A time in the future would wait for ever for its turn.
        Origin {
            time: time.saturating_sub_signed(self.clock_offset).min(raw::now()),
            pid: self.target.pid,
            tid,
            inner_tid,
        }
    }

    fn listen(&mut self) -> io::Result<()> {
        if let Some(held) = self.held.take() {
            // It is only ever closed.
            let _ = held.recv_timeout(MAX_HOLD);
            self.input.get_mut().write_all(&[GO])?;
        }
        let (mut buffer, mut is_told) = (Vec::new(), false);
        loop {
            if self.link.is_stopping.load(Ordering::Relaxed) && !std::mem::replace(&mut is_told, true) {
                self.input.get_mut().write_all(&[STOP])?;
            }
            self.link.switchboard.pass_on(&self.line, self.input.get_mut())?;
            let (time, inner_tid, message) = Message::read(&mut self.input, &mut buffer)?;
            let origin @ Origin { time, tid, .. } = self.origin(time, inner_tid);
            let code = |event| RecordKind::Code(Box::new(event));
            let kind = match message {
                Message::Look(look, stack) => {
                    self.tell(News::Look(origin, look.into(), stack.to_vec()))?;
                    continue;
                }
                Message::ThreadExit => {
                    self.outer_tids.remove(&inner_tid);
                    self.tell(News::ThreadExit(origin))?;
                    RecordKind::ThreadExit
                }
                Message::ThreadName(name) => RecordKind::Rename { name: name.chars().take(256).collect() },
                Message::Pump => RecordKind::Pump,
                Message::Lost(0) => continue,
                Message::Lost(count) if self.counts.is_some() => {
                    RecordKind::Lost(Loss::TooManyCalls, count.min(1 << 40))
                }
                Message::Lost(count) => RecordKind::Lost(Loss::BufferFull, count.min(u32::MAX.into())),
                Message::LostThreads(count) => {
                    RecordKind::Lost(Loss::TooManyThreads, count.min(u32::MAX.into()))
                }
                Message::Module(id, path) => {
                    code(CodeEvent::ModuleLoad(events::Module { id, path: path.to_owned(), pdb_guid: None }))
                }
                Message::ModuleUnload(id) => code(CodeEvent::ModuleUnload(id)),
                Message::Method(profiler_link::Method { id, module, start, size, token }) => {
                    code(CodeEvent::MethodLoad(events::Method {
                        id,
                        module,
                        start,
                        size,
                        token,
                        flags: IS_JITTED,
                        ..Default::default()
                    }))
                }
                Message::Started | Message::Paused => {
                    self.take_traced(message)?.into_iter().try_for_each(|kind| self.send(time, 0, kind))?;
                    self.line.lock().owes_answer = false;
                    continue;
                }
                Message::Refused(reason) => RecordKind::Note(format!(
                    "Process {} was left out, since {}.",
                    self.target.pid,
                    String::from_iter(reason.chars().take(256))
                )),
                Message::Tick => continue,
                Message::End if is_told => return Ok(()),
                Message::End => {
                    let (hold, held) = mpsc::channel();
                    self.send(time, 0, RecordKind::Leaving(hold))?;
                    // It is only ever closed.
                    let _ = held.recv_timeout(MAX_HOLD);
                    return Ok(());
                }
                message => match self.take_traced(message)? {
                    Some(kind) => kind,
                    None => continue,
                },
            };
            self.send(time, tid, kind)?;
        }
    }
}

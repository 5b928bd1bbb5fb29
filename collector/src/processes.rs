//! The recorded processes, as they fork, exec and exit.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use clr_symbols::{AddressSpace, Images, NameSources};
use clrscope_snapshot::Writer;
use rustc_hash::FxHashMap;

use crate::event_pipe::Updates;
use crate::host::root::Root;
use crate::host::target::ProcTarget;
use crate::process::Process;
use crate::timeline::TimelineOptions;

pub type Shared = Rc<RefCell<Process>>;

pub struct Processes {
    by_pid: FxHashMap<u32, Shared>,
    /// Also those that were replaced or have exited, while samples or events of theirs are pending.
    by_key: FxHashMap<u64, Shared>,
    next_key: u64,
    images: Rc<Images>,
    sources: NameSources,
    pub timeline: Option<TimelineOptions>,
    updates: Updates,
    own_root: Option<Root>,
    pub follows_children: bool,
    /// The launched program, which is recorded from its `exec` on.
    pub awaited: Option<u32>,
}

impl Processes {
    pub fn new(sources: NameSources, timeline: Option<TimelineOptions>, updates: Updates) -> Self {
        let (by_pid, by_key, images) = Default::default();
        let own_root = ProcTarget::new(std::process::id(), None).root;
        Self {
            by_pid,
            by_key,
            next_key: 0,
            images,
            sources,
            timeline,
            updates,
            own_root,
            follows_children: false,
            awaited: None,
        }
    }

    pub fn with_pid(&self, pid: u32) -> Option<&Shared> {
        self.by_pid.get(&pid)
    }

    pub fn with_key(&self, key: u64) -> Option<&Shared> {
        self.by_key.get(&key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Shared> {
        self.by_key.values()
    }

    pub fn is_current(&self, process: &Process) -> bool {
        self.by_pid.get(&process.target.pid).is_some_and(|current| std::ptr::eq(current.as_ptr(), process))
    }

    fn add(&mut self, target: Rc<ProcTarget>, space: AddressSpace, name: String) -> Shared {
        self.next_key += 1;
        let pid = target.pid;
        let process = Rc::new(RefCell::new(Process::new(self.next_key, target, space, name)));
        process.borrow_mut().sites.cues = self.timeline.is_some().then(FxHashMap::default);
        self.by_key.insert(self.next_key, process.clone());
        self.by_pid.insert(pid, process.clone());
        process
    }

    fn add_image(&mut self, pid: u32, fallback_root: Option<Root>, fallback_name: String) -> Shared {
        let target = Rc::new(ProcTarget::new(pid, fallback_root));
        let space = AddressSpace::new(target.clone(), self.images.clone(), self.sources);
        let name = target.name().unwrap_or(fallback_name);
        self.add(target, space, name)
    }

    /// Adds a process that is already running. The back end must be on, so that no mapping is missed.
    pub fn attach(&mut self, pid: u32, writer: &mut Writer<impl Write>) -> Shared {
        let shared = self.add_image(pid, None, String::new());
        let mut process = shared.borrow_mut();
        process.read_mappings(0);
        let age = process.target.age().unwrap_or_default().max(Duration::from_nanos(1));
        self.open_feeds(&mut process, age, writer);
        drop(process);
        shared
    }

    /// The age is zero for a runtime that was seen to load.
    pub fn open_feeds(&self, process: &mut Process, runtime_age: Duration, writer: &mut Writer<impl Write>) {
        if let Some(options) = &self.timeline {
            process.open_events(runtime_age, options, &self.updates, writer);
        }
        if self.sources.events {
            process.open_feed(runtime_age, self.sources.memory, &self.updates);
        }
    }

    pub fn fork(&mut self, parent_pid: u32, pid: u32) {
        let Some(parent) = self.by_pid.get(&parent_pid).filter(|_| self.follows_children).cloned() else {
            // A stranger may have been given a dead target's pid.
            self.by_pid.remove(&pid);
            return;
        };
        let parent = parent.borrow();
        let target = Rc::new(ProcTarget::new(pid, parent.target.root.clone()));
        self.add(target.clone(), parent.space.forked(target), parent.name().to_owned());
    }

    pub fn exec(&mut self, pid: u32, name: String) {
        if let Some(previous) = self.by_pid.get(&pid).cloned() {
            let previous = previous.borrow();
            self.add_image(pid, previous.target.root.clone(), name).borrow_mut().succeed(&previous);
        } else if self.awaited.take_if(|awaited| *awaited == pid).is_some() {
            self.add_image(pid, self.own_root.clone(), name);
        }
    }

    /// Makes up for news of mappings that was lost before `time`.
    pub fn reread_mappings(&self, time: u64, writer: &mut Writer<impl Write>) {
        for mut process in self.by_pid.values().map(|process| process.borrow_mut()) {
            if process.read_mappings(time) {
                self.open_feeds(&mut process, Duration::ZERO, writer);
            }
        }
    }

    /// Drops the processes that have nothing pending, given that all records up to `time` are in.
    pub fn sweep(&mut self, time: u64) {
        self.by_key.retain(|_, process| Rc::strong_count(process) > 1 || process.borrow().events.is_some());
        self.by_pid.retain(|_, process| process.borrow().gone_at.is_none_or(|gone_at| gone_at > time));
    }
}

//! The recorded processes, as they fork, exec and exit.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clr_symbols::{AddressSpace, Images, NameSources};
use clrscope_snapshot::{Accuracy, Writer};
use rustc_hash::FxHashMap;

use crate::alarms::Alarms;
use crate::event_pipe::Updates;
use crate::host::launch::Selection;
use crate::host::target::{ProcTarget, Root};
use crate::process::Process;
use crate::raw::Joined;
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
    pub alarms: Option<Arc<Alarms>>,
    updates: Updates,
    own_root: Option<Root>,
    pub rotates_files: bool,
    pub follows_children: bool,
    pub selection: Option<Selection>,
    /// Whether a timeline's sessions wait for collection to begin.
    pub is_paused: bool,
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
            alarms: None,
            updates,
            own_root,
            rotates_files: false,
            follows_children: false,
            selection: None,
            is_paused: false,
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

    pub fn has_had_any(&self) -> bool {
        self.next_key > 0
    }

    /// Those that have their pids now.
    pub fn current(&self) -> impl Iterator<Item = (u32, &Shared)> {
        self.by_pid.iter().map(|(&pid, process)| (pid, process))
    }

    /// Ends the time in which a pid stands for the program that has had it.
    #[cfg(unix)]
    pub fn release(&mut self, pid: u32, time: u64) -> Option<Shared> {
        self.by_pid.remove(&pid).inspect(|process| _ = process.borrow_mut().gone_at.get_or_insert(time))
    }

    fn add(&mut self, target: Rc<ProcTarget>, space: AddressSpace, name: String) -> Shared {
        self.next_key += 1;
        let pid = target.pid;
        let is_left_out = self.selection.as_ref().is_some_and(|selection| !selection.has_named(pid, &name));
        let process = Rc::new(RefCell::new(Process::new(self.next_key, target, space, name)));
        process.borrow_mut().is_left_out = is_left_out;
        process.borrow_mut().sites.cues = self.timeline.is_some().then(FxHashMap::default);
        process.borrow_mut().sites.places = self.rotates_files.then(FxHashMap::default);
        self.by_key.insert(self.next_key, process.clone());
        self.by_pid.insert(pid, process.clone());
        process
    }

    pub fn add_image(&mut self, target: ProcTarget, fallback_name: String) -> Shared {
        let target = Rc::new(target);
        let space = AddressSpace::new(target.clone(), self.images.clone(), self.sources);
        let name = target.name().or_else(|| target.program()).unwrap_or(fallback_name);
        self.add(target, space, name)
    }

    pub fn add_fork(&mut self, parent: &Process, target: ProcTarget) -> Shared {
        let target = Rc::new(target);
        self.add(target.clone(), parent.space.forked(target), parent.name().to_owned())
    }

    /// Adds a process that is already running. The back end must be on, so that no mapping is missed.
    pub fn attach(&mut self, pid: u32, writer: &mut Writer<impl Write>) -> Shared {
        let shared = self.add_image(ProcTarget::new(pid, None), String::new());
        let mut process = shared.borrow_mut();
        process.read_mappings(0);
        let age = process.age();
        self.open_feeds(&mut process, age, writer);
        drop(process);
        shared
    }

    /// Adds a process whose profiler library has connected. Nothing reports its mappings, so they are asked for.
    pub fn join(&mut self, pid: u32, joined: &mut Joined, writer: &mut Writer<impl Write>) -> Shared {
        let shared =
            self.add_image(ProcTarget::new(pid, None).with_memory(joined.memory.take()), String::new());
        let mut process = shared.borrow_mut();
        process.is_reporting = true;
        process.space.ask_for_mappings();
        process.read_mappings(0);
        let age = if joined.hold.is_some() { Duration::ZERO } else { process.age() };
        if joined.has_port {
            self.open_feeds(&mut process, age, writer);
        } else {
            let groups = self.timeline.iter().flat_map(TimelineOptions::runtime_groups);
            groups.for_each(|group| writer.cover(group, Accuracy::Unavailable, ".NET Framework sends none"));
        }
        drop(process);
        shared
    }

    /// The age is zero for a runtime that was seen to load.
    pub fn open_feeds(&self, process: &mut Process, runtime_age: Duration, writer: &mut Writer<impl Write>) {
        if process.is_left_out {
            return;
        }
        self.open_events(process, runtime_age, writer);
        self.alarms.iter().for_each(|alarms| process.open_alarms(runtime_age, alarms));
        if self.sources.events {
            process.open_feed(runtime_age, self.sources.memory, &self.updates);
        }
    }

    fn open_events(&self, process: &mut Process, runtime_age: Duration, writer: &mut Writer<impl Write>) {
        if let Some(options) = self.timeline.as_ref().filter(|_| !self.is_paused) {
            process.open_events(runtime_age, options, &self.updates, writer);
        }
    }

    /// The .NET processes that are recorded, and have not exited.
    pub fn living(&self) -> impl Iterator<Item = &Shared> {
        self.by_pid.values().filter(|process| {
            let process = process.borrow();
            process.space.runtime().is_some() && process.gone_at.is_none() && !process.is_left_out
        })
    }

    /// Opens the sessions of a timeline whose collection is about to begin.
    pub fn resume(&mut self, writer: &mut Writer<impl Write>) {
        self.is_paused = false;
        for mut process in self.living().map(|process| process.borrow_mut()) {
            let age = process.age();
            self.open_events(&mut process, age, writer);
        }
    }

    pub fn fork(&mut self, parent_pid: u32, pid: u32) {
        let Some(parent) = self.by_pid.get(&parent_pid).filter(|_| self.follows_children).cloned() else {
            // A stranger may have been given a dead target's pid.
            self.by_pid.remove(&pid);
            return;
        };
        let parent = parent.borrow();
        self.add_fork(&parent, ProcTarget::new(pid, parent.target.root.clone()));
    }

    pub fn exec(&mut self, pid: u32, name: String) {
        if let Some(previous) = self.by_pid.get(&pid).cloned() {
            let previous = previous.borrow();
            self.add_image(ProcTarget::new(pid, previous.target.root.clone()), name)
                .borrow_mut()
                .succeed(&previous);
        } else if self.awaited.take_if(|awaited| *awaited == pid).is_some() {
            self.add_image(ProcTarget::new(pid, self.own_root.clone()), name);
        }
    }

    /// Makes up for news of mappings that was lost before `time`.
    pub fn reread_mappings(&self, time: u64, writer: &mut Writer<impl Write>) {
        for mut process in self.by_pid.values().map(|process| process.borrow_mut()) {
            process.may_be_gone = true;
            if process.read_mappings(time) {
                self.open_feeds(&mut process, Duration::ZERO, writer);
            }
        }
    }

    /// Drops the processes that have nothing pending, given that all records up to `time` are in.
    /// Returns the pids that are free again.
    pub fn sweep(&mut self, time: u64) -> Vec<u32> {
        self.by_key.retain(|_, process| Rc::strong_count(process) > 1 || process.borrow().events.is_some());
        let gone = self.by_pid.extract_if(|_, process| {
            let process = process.borrow();
            !process.is_reporting && process.gone_at.is_some_and(|gone_at| gone_at <= time)
        });
        gone.map(|(pid, _)| pid).collect()
    }
}

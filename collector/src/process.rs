//! One program image of one recorded process: its code, its threads and its CPU account.

use std::io::Write;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clr_symbols::{AddressSpace, Mapping, RangeMap, Runtime};
use clrscope_snapshot::{self as snapshot, Accuracy, Loss, ThreadId, Writer};
use rustc_hash::FxHashMap;

use crate::alarms::Alarms;
use crate::event_pipe::{self, Updates};
use crate::host::Membership;
use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;
use crate::host::throttling::Throttling;
use crate::names::session::Update;
use crate::names::{NameFeed, Needs};
use crate::stacks::Sites;
use crate::timeline::TimelineOptions;
use crate::timeline::feed::{EventFeed, Source};

/// Samples and events follow an exit for a moment, so an exited thread is kept for this many seconds.
const SWEEPS_AFTER_EXIT: u8 = 3;
/// A rundown holds locks that the JIT needs for as long as it takes to list every method. Past
/// this much generated code, older methods are looked up in memory instead.
const MAX_RUNDOWN_CODE_BYTES: u64 = 1 << 20;

/// Hands out the snapshot's process and thread rows, which only what was sampled gets.
#[derive(Default)]
pub struct RowCounts {
    processes: u32,
    threads: u32,
    contexts: u32,
}

impl RowCounts {
    /// A number for a request, which is never 0.
    pub fn next_context(&mut self) -> u32 {
        self.contexts = self.contexts.checked_add(1).unwrap_or(1);
        self.contexts
    }
}

#[derive(Default)]
struct Thread {
    name: String,
    row: Option<ThreadId>,
    sweeps_since_exit: Option<u8>,
}

#[derive(Clone, Copy, Default)]
struct CpuTimes {
    user_ns: u64,
    system_ns: u64,
}

pub struct Process {
    /// Unique within the recording.
    pub key: u64,
    pub target: Rc<ProcTarget>,
    pub space: AddressSpace,
    pub sites: Sites,
    pub traced: crate::tracing::TracedRows,
    pub feed: Option<NameFeed>,
    pub events: Option<EventFeed>,
    /// The last batch of samples that its caches were prepared for.
    pub batch: u64,
    /// When it was found to have exited.
    pub gone_at: Option<u64>,
    /// Whether it was sampled since its account was read.
    pub has_run: bool,
    /// Whether it may be gone: its first thread is, or news was lost.
    pub may_be_gone: bool,
    /// Whether its library may have more to say, which can arrive well after it has exited.
    pub is_reporting: bool,
    /// Whether it is followed only for the sake of its descendants.
    pub is_left_out: bool,
    row: snapshot::Process,
    /// The row as the file has it.
    written_row: Option<snapshot::Process>,
    /// What to count as lost once it has a row.
    loss: Option<Loss>,
    has_runtime: bool,
    threads: FxHashMap<u32, Thread>,
    /// In a pid namespace, our id for each id that the process knows a thread by.
    outer_tids: FxHashMap<u32, u32>,
    cpu: CpuTimes,
    /// Counted from when it gets its row, or collection begins again, on top of this much.
    throttling: Option<(Throttling, u64)>,
    generated_code: RangeMap<()>,
    generated_code_bytes: u64,
    memory_serves: bool,
    clock_offset: Option<i64>,
}

impl Process {
    pub fn new(key: u64, target: Rc<ProcTarget>, space: AddressSpace, name: String) -> Self {
        let start_ticks = target.status().map_or(0, |status| status.start_ticks);
        let membership = Membership::of(&target);
        let mut process = Self {
            key,
            row: snapshot::Process { pid: target.pid, start_ticks, name, ..Default::default() },
            target,
            space,
            sites: Sites::default(),
            traced: Default::default(),
            feed: None,
            events: None,
            outer_tids: FxHashMap::default(),
            batch: 0,
            gone_at: None,
            has_run: false,
            may_be_gone: false,
            is_reporting: false,
            is_left_out: false,
            written_row: None,
            loss: None,
            has_runtime: false,
            threads: FxHashMap::default(),
            cpu: CpuTimes::default(),
            throttling: None,
            generated_code: RangeMap::default(),
            generated_code_bytes: 0,
            memory_serves: false,
            clock_offset: None,
        };
        process.join(membership);
        process
    }

    pub fn join(&mut self, Membership { container, pod_uid, pod_name, unit }: Membership) {
        self.row = snapshot::Process { container, pod_uid, pod_name, unit, ..std::mem::take(&mut self.row) };
    }

    /// For one that exited before it could be read.
    #[cfg(unix)]
    pub fn mark_unread(&mut self, is_dotnet: bool) {
        (self.loss, self.may_be_gone) = (Some(Loss::ExitedUnread), true);
        self.row.runtime = if is_dotnet { Runtime::CoreClr(None).to_string() } else { String::new() };
    }

    /// How long its runtime may have been loaded. Never zero, which stands for one that was seen to load.
    pub fn age(&self) -> Duration {
        self.target.age().unwrap_or_default().max(Duration::from_nanos(1))
    }

    /// Forgets the rows that it had in the last file.
    pub fn start_file(&mut self) {
        (self.written_row, self.throttling) = (None, None);
        self.sites.start_file();
        self.traced.start_file();
        (self.row.accounted_cpu_ns, self.row.throttled_ns) = (0, 0);
        self.threads.values_mut().for_each(|thread| thread.row = None);
        self.space.rest();
    }

    /// Takes over from the image that `exec` replaced.
    pub fn succeed(&mut self, previous: &Self) {
        (self.cpu, self.row.exec_count) = (previous.cpu, previous.row.exec_count + 1);
    }

    pub fn name(&self) -> &str {
        &self.row.name
    }

    pub fn label(&self) -> String {
        format!("{} (pid {})", self.row.name, self.row.pid)
    }

    /// Returns true if this is the mapping that shows the process to be .NET.
    pub fn map(&mut self, time: u64, range: Range<u64>, mapping: Mapping) -> bool {
        if mapping.file.as_ref().is_none_or(|file| file.holds_generated_code()) {
            // The kernel reports a whole code heap each time that it grows.
            let known = self
                .generated_code
                .overlay(range.clone(), ())
                .into_iter()
                .map(|(known, ())| known.end - known.start);
            self.generated_code_bytes += range.end - range.start - known.sum::<u64>();
            if let Some(feed) = self.feed.as_ref().filter(|_| self.is_too_large_for_rundown()) {
                feed.call_off_rundown();
            }
        }
        self.target.note_mapping(range.clone(), &mapping);
        self.space.map(time, range, mapping);
        let Some(runtime) = self.space.runtime().filter(|_| !self.has_runtime) else {
            return false;
        };
        (self.row.runtime, self.has_runtime) = (runtime.to_string(), true);
        self.target.remember_perf_map_location();
        true
    }

    /// Takes the mappings that exist now, as of `time`. Returns true if that shows the process to be .NET.
    pub fn read_mappings(&mut self, time: u64) -> bool {
        let entries = self.target.read_mappings().into_iter().flatten().filter(|entry| entry.is_executable);
        entries.fold(false, |is_dotnet, entry| self.map(time, entry.range, entry.mapping) | is_dotnet)
    }

    fn is_too_large_for_rundown(&self) -> bool {
        self.memory_serves && self.generated_code_bytes > MAX_RUNDOWN_CODE_BYTES
    }

    /// Starts the session for names, if the runtime has a port. `age` is how long the runtime has been loaded.
    pub fn open_feed(&mut self, age: Duration, may_read_memory: bool, updates: &Updates) {
        let Some(Runtime::CoreClr(version)) =
            self.space.runtime().filter(|_| !event_pipe::is_turned_off(&self.target))
        else {
            return;
        };
        // A runtime that was only just loaded cannot be probed yet, so its version has to tell.
        let is_starting = age.is_zero()
            && self.target.can_read_memory()
            && version.is_some_and(|version| version.has_known_layout(cfg!(windows)));
        self.memory_serves = may_read_memory && (is_starting || self.space.memory_obstacle().is_none());
        // Before .NET 9 a rundown also walks every precompiled method, so a running service is spared it.
        let is_cheap = age.is_zero() || version.is_some_and(|version| version.major >= 9);
        let wants_rundown = !self.memory_serves || (is_cheap && !self.is_too_large_for_rundown());
        // The stacks of events arrive late, perhaps after the process and its memory are gone.
        let can_wait = self.memory_serves && self.sites.cues.is_none();
        let needs = Needs { memory_serves: self.memory_serves, wants_rundown, can_wait };
        self.clock_offset();
        self.feed = DiagnosticsPort::of(&self.target)
            .map(|port| NameFeed::open(port, self.key, updates.clone(), age, needs));
    }

    /// How far its monotonic clock is ahead of ours.
    pub fn clock_offset(&mut self) -> i64 {
        *self.clock_offset.get_or_insert_with(|| self.target.monotonic_offset())
    }

    pub fn open_alarms(&mut self, age: Duration, alarms: &Arc<Alarms>) {
        let has_port = matches!(self.space.runtime(), Some(Runtime::CoreClr(_)))
            && !event_pipe::is_turned_off(&self.target);
        if let Some(port) = DiagnosticsPort::of(&self.target).filter(|_| has_port) {
            alarms.listen(port, age, self.target.monotonic_offset());
        }
    }

    /// Starts the sessions of a timeline, or says why there can be none.
    pub fn open_events(
        &mut self,
        age: Duration,
        options: &TimelineOptions,
        updates: &Updates,
        writer: &mut Writer<impl Write>,
    ) {
        let obstacle = match (self.space.runtime(), DiagnosticsPort::of(&self.target)) {
            (Some(Runtime::CoreClr(_)), _) if event_pipe::is_turned_off(&self.target) => {
                "its diagnostics port is turned off"
            }
            (Some(Runtime::CoreClr(version)), Some(port)) => {
                let (key, clock_offset) = (self.key, self.clock_offset());
                let major_version = version.map_or(u32::MAX, |version| version.major);
                let source = Source { port, key, updates, major_version, age, clock_offset };
                return self.events = Some(EventFeed::open(source, options, writer));
            }
            (Some(Runtime::Framework), _) => ".NET Framework sends none",
            (Some(Runtime::CoreClr(_)), None) => "it exited too soon",
            _ => "only CoreCLR sends them",
        };
        options.runtime_groups().for_each(|group| writer.cover(group, Accuracy::Unavailable, obstacle));
    }

    /// Whether a session that it should have from its first moment is not open yet.
    pub fn is_opening_sessions(&self) -> bool {
        self.feed.as_ref().is_some_and(NameFeed::is_opening)
            || self.events.as_ref().is_some_and(EventFeed::is_starting)
    }

    /// Whether a session has yet to say all that it will.
    pub fn is_listening(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| !feed.has_ended())
            || self.events.as_ref().is_some_and(|events| !events.has_ended())
    }

    pub fn set_inner_tid(&mut self, tid: u32, inner_tid: u32) {
        if tid != inner_tid {
            self.outer_tids.insert(inner_tid, tid);
        }
    }

    /// Our id for a thread that the process knows by this one, or 0 if that cannot be told.
    pub fn outer_tid(&self, inner_tid: u32) -> u32 {
        if self.outer_tids.is_empty() {
            inner_tid
        } else {
            self.outer_tids.get(&inner_tid).copied().unwrap_or(0)
        }
    }

    pub fn has_thread(&self, tid: u32) -> bool {
        tid != 0 && self.threads.contains_key(&tid)
    }

    pub fn thread_name(&self, tid: u32) -> &str {
        self.threads.get(&tid).map_or("", |thread| &thread.name)
    }

    pub fn update_names(&mut self, update: Update) {
        if let Some(feed) = &mut self.feed {
            feed.apply(update, self.clock_offset.unwrap_or(0), &mut self.space);
        }
    }

    /// Reads the kernel's account, and returns the system time since the last reading.
    pub fn read_cpu(&mut self) -> u64 {
        let status = self.target.status();
        if status.as_ref().is_none_or(|status| status.is_gone) {
            self.gone_at.get_or_insert_with(crate::raw::now);
        }
        self.has_run = false;
        let Some(status) = status else { return 0 };
        self.may_be_gone &= status.is_exiting || self.has_ended_thread(self.target.pid);
        let now = CpuTimes { user_ns: status.user_ns, system_ns: status.system_ns };
        let before = std::mem::replace(&mut self.cpu, now);
        self.row.accounted_cpu_ns +=
            (now.user_ns + now.system_ns).saturating_sub(before.user_ns + before.system_ns);
        now.system_ns.saturating_sub(before.system_ns)
    }

    /// Leaves the time since the last reading out of the account.
    pub fn skip_account(&mut self) {
        let accounted = self.row.accounted_cpu_ns;
        self.read_cpu();
        (self.row.accounted_cpu_ns, self.throttling) = (accounted, None);
    }

    /// Writes the process's row, if it is new or its account has changed.
    pub fn write_row(&mut self, rows: &mut RowCounts, writer: &mut Writer<impl Write>) {
        if !self.has_row() {
            self.row.id = rows.processes;
            rows.processes += 1;
            self.loss.take().into_iter().for_each(|loss| writer.lost(loss, 1));
        }
        if self.written_row.as_ref() != Some(&self.row) {
            let (throttling, earlier) =
                self.throttling.get_or_insert_with(|| (Throttling::of(&self.target), self.row.throttled_ns));
            self.row.throttled_ns =
                throttling.nanoseconds().map_or(self.row.throttled_ns, |ns| *earlier + ns);
            writer.process(self.written_row.insert(self.row.clone()).clone());
        }
        writer.lost(Loss::SlowTarget, self.target.take_complaint().into());
    }

    pub fn has_row(&self) -> bool {
        self.written_row.is_some()
    }

    fn has_ended_thread(&self, tid: u32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.sweeps_since_exit.is_some())
    }

    fn thread(&mut self, tid: u32) -> &mut Thread {
        let name = || self.target.thread_name(tid).unwrap_or_default();
        self.threads.entry(tid).or_insert_with(|| Thread { name: name(), ..Thread::default() })
    }

    /// A new thread has its creator's name until it sets its own.
    pub fn start_thread(&mut self, tid: u32, creator: u32) {
        let name = self.thread(creator).name.clone();
        self.threads.insert(tid, Thread { name, ..Thread::default() });
    }

    pub fn rename_thread(&mut self, tid: u32, name: String, writer: &mut Writer<impl Write>) {
        let thread = self.threads.entry(tid).or_default();
        thread.name.clone_from(&name);
        if let Some(ThreadId(id)) = thread.row {
            writer.thread(snapshot::Thread { id, process: self.row.id, tid, name });
        }
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.may_be_gone |= tid == self.target.pid;
        self.threads.entry(tid).or_default().sweeps_since_exit = Some(0);
    }

    pub fn sweep_threads(&mut self) {
        self.threads.retain(|_, thread| {
            thread
                .sweeps_since_exit
                .as_mut()
                .is_none_or(|sweeps| std::mem::replace(sweeps, *sweeps + 1) < SWEEPS_AFTER_EXIT)
        });
        self.outer_tids.retain(|_, tid| self.threads.contains_key(tid));
    }

    /// A thread's row, and whether it is one of the garbage collector's own.
    pub fn thread_row(
        &mut self,
        tid: u32,
        rows: &mut RowCounts,
        writer: &mut Writer<impl Write>,
    ) -> (ThreadId, bool) {
        self.has_run = true;
        if !self.has_row() {
            self.write_row(rows, writer);
        }
        let process = self.row.id;
        let thread = self.thread(tid);
        let row = *thread.row.get_or_insert_with(|| {
            writer.thread(snapshot::Thread { id: rows.threads, process, tid, name: thread.name.clone() });
            rows.threads += 1;
            ThreadId(rows.threads - 1)
        });
        (row, matches!(thread.name.as_str(), ".NET BGC" | ".NET Server GC"))
    }
}

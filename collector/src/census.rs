//! Decides which of a host's processes are recorded.
//!
//! The kernel samples each process in scope until it is told to ignore it. One that is not known to be
//! .NET is a stranger: all that is kept of it is what would name its frames if it turned out to be.

use std::io::Write;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use clr_symbols::{Mapping, Runtime};
use clrscope_bpf::{Verdict, Verdicts};
use clrscope_snapshot::{Loss, Writer};
use rustc_hash::FxHashMap;

use crate::host::file::Limits;
use crate::host::patience::Patience;
use crate::host::{self, target::ProcTarget};
use crate::host::{Membership, cgroups::Cgroup};
use crate::processes::{Processes, Shared};
use crate::raw::{self, Account, Moment, Record, RecordKind, TimelineRecord};

/// For this long after its start, a process may yet load a runtime, and may be gone at any moment.
const YOUTH_NS: u64 = 1_000_000_000;
const MAX_REMEMBERED_MAPPINGS: usize = 256;
const MAX_REMEMBERED_ACCOUNTS: usize = 256;
/// A process that maps code without end is read afresh at this size.
const MAX_SPACE_SIZE: usize = 150_000;
/// The kernel counts a start time in hundredths of a second.
const START_TIME_ERROR: Duration = Duration::from_millis(30);

/// Which processes of this machine to record.
pub struct Host {
    /// `None` for all of it.
    pub cgroup: Option<Cgroup>,
    /// Whether to take those that are not .NET too.
    pub includes_native: bool,
    /// What to call it, if not by its host name.
    pub name: Option<String>,
}

#[derive(Default)]
struct Stranger {
    /// When it forked or called `exec`, if that was seen.
    born: Option<u64>,
    /// Its program's name, if its `exec` was seen.
    name: Option<String>,
    parent: u32,
    /// All that it has mapped since its `exec`. Kept only while it is young.
    mappings: Option<Vec<(u64, Range<u64>, Mapping)>>,
    /// How many of those are known to hold no runtime.
    checked: usize,
    is_announced: bool,
    is_ignored: bool,
    exited_at: Option<u64>,
    /// The recorded program that its `exec` replaced.
    predecessor: Option<Shared>,
    /// The last of each thread, which is where its time in a timeline begins.
    accounts: FxHashMap<u32, (u64, Account)>,
}

impl Stranger {
    fn is_young(&self, time: u64) -> bool {
        self.born.is_some_and(|born| time.saturating_sub(born) < YOUTH_NS)
    }

    /// Whether what has this pid now is still the program that it was at `time`.
    fn is_still(&self, target: &ProcTarget, time: u64) -> bool {
        let since = Duration::from_nanos(raw::now().saturating_sub(time));
        let is_mapped = |(_, range, mapping): &(u64, Range<u64>, Mapping)| {
            let entries = target.read_mappings().unwrap_or_default();
            entries.iter().any(|entry| entry.range.start == range.start && entry.mapping == *mapping)
        };
        target.age().is_some_and(|age| age + START_TIME_ERROR >= since)
            && self.mappings.iter().flatten().next().is_none_or(is_mapped)
    }
}

pub struct Census {
    host: Host,
    /// `None` if the back end cannot leave a process out.
    verdicts: Option<Verdicts>,
    strangers: FxHashMap<u32, Stranger>,
    /// The recorded processes whose samples still wake the recorder, and when each was taken on.
    newcomers: Vec<(u32, u64)>,
    /// All processes of a container share theirs, so that it gains nothing by forking.
    container_limits: FxHashMap<String, Rc<Limits>>,
    /// Records for the recorder to take before the one in hand, with the process of each.
    pub replayed: Vec<(Shared, Record)>,
}

impl Census {
    pub fn new(host: Host, verdicts: Option<Verdicts>) -> Self {
        let (strangers, newcomers, container_limits, replayed) = Default::default();
        Self { host, verdicts, strangers, newcomers, container_limits, replayed }
    }

    /// What it records, in words.
    pub fn label(&self) -> String {
        let place = self
            .host
            .cgroup
            .as_ref()
            .map_or("on this host".to_owned(), |cgroup| format!("in {}", cgroup.label));
        format!("every {}process {place}", if self.host.includes_native { "" } else { ".NET " })
    }

    fn tell_kernel(&mut self, pid: u32, verdict: Option<Verdict>) {
        self.verdicts.iter_mut().for_each(|verdicts| verdicts.set(pid, verdict));
    }

    fn ignore(&mut self, pid: u32) {
        self.strangers.insert(pid, Stranger { is_ignored: true, ..Stranger::default() });
        self.tell_kernel(pid, Some(Verdict::Ignore));
    }

    fn is_in_scope(&self, pid: u32) -> bool {
        self.host.cgroup.as_ref().is_none_or(|cgroup| cgroup.holds(&host::cgroups_of(pid)))
    }

    fn open(&mut self, pid: u32) -> ProcTarget {
        let limits = match Membership::container_in(&host::cgroups_of(pid)) {
            Some(id) => {
                self.container_limits.entry(id).or_insert_with(|| Limits::new(Patience::limited)).clone()
            }
            None => Limits::new(Patience::limited),
        };
        ProcTarget::within(limits, pid, None)
    }

    /// Judges each running process that is not recorded. Call it at the start, and after news was lost.
    pub fn survey(&mut self, processes: &mut Processes, writer: &mut Writer<impl Write>) {
        for (pid, _) in Vec::from_iter(self.strangers.extract_if(|&pid, _| !host::process_exists(pid))) {
            self.tell_kernel(pid, None);
        }
        self.ignore(std::process::id());
        for pid in host::processes().filter(|&pid| pid != std::process::id()) {
            if processes.with_pid(pid).is_none() && self.is_in_scope(pid) {
                // What was seen of it may have gaps.
                self.strangers.remove(&pid);
                self.tell_kernel(pid, None);
                self.judge(pid, raw::now(), false, processes, writer);
            }
        }
    }

    /// Takes each record before the recorder does. Returns false if that is to skip it.
    pub fn take(
        &mut self,
        record: &Record,
        processes: &mut Processes,
        writer: &mut Writer<impl Write>,
    ) -> bool {
        let &Record { time, pid, tid, ref kind } = record;
        match kind {
            // Its process is outside our pid namespace, or it has none.
            _ if pid == 0 => {}
            &RecordKind::Spawn { parent_pid: parent, .. } if parent != pid => {
                processes.release(pid, time);
                self.meet(pid, Stranger { born: Some(time), parent, ..Stranger::default() });
                return false;
            }
            RecordKind::Exec { name } => {
                let earlier = self.strangers.get_mut(&pid);
                let (parent, inherited) =
                    earlier.map_or((0, None), |earlier| (earlier.parent, earlier.predecessor.take()));
                let (name, predecessor) = (Some(name.clone()), processes.release(pid, time).or(inherited));
                let mappings = Some(Vec::new());
                self.meet(
                    pid,
                    Stranger { born: Some(time), name, parent, mappings, predecessor, ..Stranger::default() },
                );
                return false;
            }
            _ if processes.with_pid(pid).is_some() => {}
            RecordKind::Map(range, mapping) => {
                let announces = mapping.file.as_deref().is_some_and(Runtime::is_announced_by);
                if announces && self.strangers.entry(pid).or_default().is_ignored {
                    self.meet(pid, Stranger::default());
                }
                let Some(stranger) = self.strangers.get_mut(&pid) else { return false };
                stranger.mappings.take_if(|mappings| mappings.len() >= MAX_REMEMBERED_MAPPINGS);
                stranger
                    .mappings
                    .iter_mut()
                    .for_each(|known| known.push((time, range.clone(), mapping.clone())));
                stranger.is_announced |= announces;
                if announces && self.is_in_scope(pid) {
                    self.judge(pid, time, false, processes, writer);
                }
                return false;
            }
            RecordKind::ThreadExit if tid == pid => {
                self.strangers.entry(pid).and_modify(|stranger| stranger.exited_at = Some(time));
            }
            RecordKind::Sample(sample) if !sample.is_patches_only => {
                self.judge(pid, time, true, processes, writer)
            }
            RecordKind::Timeline(timeline) => self.take_timeline(record, timeline, processes, writer),
            _ => {}
        }
        true
    }

    fn take_timeline(
        &mut self,
        record: &Record,
        timeline: &TimelineRecord,
        processes: &mut Processes,
        writer: &mut Writer<impl Write>,
    ) {
        let (&Record { time, pid, tid, .. }, &TimelineRecord::Account(account)) = (record, timeline) else {
            return;
        };
        let stranger = self.strangers.entry(pid).or_default();
        if let Some(predecessor) = stranger.predecessor.clone().filter(|_| stranger.accounts.is_empty()) {
            let last = TimelineRecord::Account(Account { moment: Moment::End, ..account });
            self.replayed.push((predecessor, Record::timeline(time, pid, tid, last)));
        }
        if stranger.accounts.len() < MAX_REMEMBERED_ACCOUNTS && !stranger.is_ignored {
            stranger.accounts.insert(tid, (time, account));
        }
        self.judge(pid, time, true, processes, writer);
    }

    fn meet(&mut self, pid: u32, stranger: Stranger) {
        self.newcomers.retain(|&(newcomer, _)| newcomer != pid);
        // The kernel has dropped the old verdict itself, unless we gave it too late.
        if self.strangers.insert(pid, stranger).is_some_and(|earlier| earlier.is_ignored) {
            self.tell_kernel(pid, None);
        }
    }

    /// Takes a stranger on, has it ignored, or leaves it for later. `has_run` says that a record of it is in hand.
    fn judge(
        &mut self,
        pid: u32,
        time: u64,
        has_run: bool,
        processes: &mut Processes,
        writer: &mut Writer<impl Write>,
    ) {
        let mut stranger = self.strangers.remove(&pid).unwrap_or_default();
        let is_wanted = stranger.is_announced || (self.host.includes_native && has_run);
        // Until its `exec`, a fork only looks like its parent.
        let has_nothing_new = stranger.is_young(time)
            && stranger
                .mappings
                .as_ref()
                .map_or(stranger.name.is_none(), |known| known.len() == stranger.checked);
        if stranger.is_ignored || (has_nothing_new && !is_wanted) {
            self.strangers.insert(pid, stranger);
            return;
        }
        let target = self.open(pid);
        if target.is_forbidden {
            // A program is out of reach for a moment as it starts, and counts only if it stays so.
            if stranger.is_young(time) {
                self.strangers.insert(pid, stranger);
            } else {
                writer.lost(Loss::Unreadable, 1);
                self.ignore(pid);
            }
            return;
        }
        stranger.is_announced |= match stranger.mappings.as_ref().filter(|_| stranger.is_young(time)) {
            _ if is_wanted && stranger.born.is_some() => false,
            Some(mappings) => {
                let unchecked = &mappings[std::mem::replace(&mut stranger.checked, mappings.len())..];
                unchecked
                    .iter()
                    .filter_map(|(.., mapping)| mapping.file.as_ref())
                    .any(|file| Runtime::of_file(file, &target).is_some())
            }
            None => matches!(target.runtime(), Ok(Some(_))) || target.announces_runtime(),
        };
        if is_wanted || stranger.is_announced {
            self.take_on(stranger, target, time, processes, writer);
        } else if stranger.is_young(time)
            || self.host.includes_native
            || target.age().is_none_or(|age| age.as_nanos() < YOUTH_NS.into())
        {
            self.strangers.insert(pid, stranger);
        } else {
            self.ignore(pid);
        }
    }

    fn take_on(
        &mut self,
        stranger: Stranger,
        target: ProcTarget,
        time: u64,
        processes: &mut Processes,
        writer: &mut Writer<impl Write>,
    ) {
        let (pid, is_fork) = (target.pid, stranger.name.is_none() && stranger.is_young(time));
        if is_fork && processes.with_pid(stranger.parent).is_none() && stranger.parent != 0 {
            self.judge(stranger.parent, time, true, processes, writer);
        }
        let is_readable = stranger.is_still(&target, time);
        // Its parent's files are nearly always its own, and are checked by their inodes.
        let parent = (!is_readable).then(|| self.open(stranger.parent));
        let target = match &parent {
            Some(parent) => target.gone(parent.root.clone()),
            None => target,
        };
        let shared = match processes.with_pid(stranger.parent).cloned().filter(|_| is_fork) {
            Some(parent) => processes.add_fork(&parent.borrow(), target),
            None => processes.add_image(target, stranger.name.unwrap_or_else(|| "[exited]".to_owned())),
        };
        let mut process = shared.borrow_mut();
        if let Some(parent) = parent {
            process.mark_unread(stranger.is_announced);
            // A unit's manager, unlike a container's first process, is not in the cgroup of its children.
            Some(Membership::of(&parent))
                .into_iter()
                .filter(|parent| !parent.container.is_empty())
                .for_each(|parent| process.join(parent));
        }
        match &stranger.predecessor {
            Some(predecessor) => process.succeed(&predecessor.borrow()),
            None if stranger.born.is_none_or(|born| time.saturating_sub(born) >= YOUTH_NS) => {
                process.skip_account()
            }
            None => {}
        }
        let is_starting = stranger.mappings.is_some();
        let has_runtime = match stranger.mappings {
            Some(mappings) => mappings
                .into_iter()
                .fold(false, |has, (time, range, mapping)| process.map(time, range, mapping) | has),
            None => !is_fork && process.read_mappings(0),
        };
        if has_runtime && is_readable {
            let age = if is_starting { Duration::ZERO } else { process.age() };
            processes.open_feeds(&mut process, age, writer);
        }
        for (tid, (time, account)) in
            stranger.accounts.into_iter().filter(|(_, (_, last))| last.moment != Moment::End)
        {
            let first = TimelineRecord::Account(Account { moment: Moment::Beginning, ..account });
            self.replayed.push((shared.clone(), Record::timeline(time, pid, tid, first)));
        }
        self.newcomers.push((pid, time));
    }

    /// Call about once a second, when all records up to `time` are in.
    pub fn sweep(&mut self, time: u64, processes: &mut Processes, writer: &mut Writer<impl Write>) {
        let is_past = |moment: u64| time.saturating_sub(moment) >= YOUTH_NS;
        for (pid, _) in Vec::from_iter(self.newcomers.extract_if(.., |(_, since)| is_past(*since))) {
            if processes.with_pid(pid).is_some_and(|process| process.borrow().gone_at.is_none()) {
                self.tell_kernel(pid, Some(Verdict::Sample));
            }
        }
        let mut gone = processes.sweep(time);
        self.strangers.retain(|&pid, stranger| {
            if !stranger.is_young(time) {
                (stranger.mappings, stranger.predecessor) = (None, None);
            }
            let is_gone = stranger.exited_at.is_some_and(is_past);
            gone.extend((is_gone && stranger.is_ignored).then_some(pid));
            !is_gone
        });
        gone.into_iter().for_each(|pid| self.tell_kernel(pid, None));
        processes.all().for_each(|process| process.borrow().space.rest());
        let bloated =
            processes.current().filter(|(_, process)| process.borrow().space.size() > MAX_SPACE_SIZE);
        for pid in Vec::from_iter(bloated.map(|(pid, _)| pid)) {
            let predecessor = processes.release(pid, time);
            self.meet(pid, Stranger { predecessor, ..Stranger::default() });
            self.judge(pid, time, true, processes, writer);
        }
        self.container_limits.retain(|_, limits| {
            Rc::strong_count(limits) > 1 || limits.files.is_stuck() || limits.memory.is_stuck()
        });
    }
}

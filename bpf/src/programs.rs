//! Loads the programs, and reads what they send.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use aya::maps::{Array, HashMap, MapData, RingBuf};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Iter, PerfEvent, RawTracePoint};
pub use aya::util::online_cpus;
use aya::{Btf, Ebpf, EbpfLoader};

use crate::{KernelNames, MIRRORS_PER_CPU, Timeline, Verdicts, cgroups};

/// Why the programs could not be loaded or used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each wraps the error that it names")]
pub enum Error {
    #[error(transparent)]
    Load(#[from] aya::EbpfError),
    #[error(transparent)]
    Program(#[from] aya::programs::ProgramError),
    #[error(transparent)]
    Map(#[from] aya::maps::MapError),
    #[error(transparent)]
    Btf(#[from] aya::BtfError),
    #[error(transparent)]
    Link(#[from] aya::programs::links::LinkError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Which program a timer runs.
#[derive(Clone, Copy)]
pub enum TimerProgram {
    /// The sampler.
    Sample,
    /// An empty program, to measure the least that sampling can cost.
    Empty,
}

/// What the programs had to drop since they were loaded: samples that did not fit in the ring buffer,
/// processes and threads that did not fit in their tables, and other records of a timeline.
pub type Losses = [u64; 4];

/// Which processes to sample.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    /// The one with this pid.
    Process(u32),
    /// Every process that this one starts from now on, and their descendants.
    Children,
    /// All but the ignored, under a run of nested cgroups with these names. The root's name is empty.
    Host(&'a [String]),
}

const BUCKET_SLOTS: usize = 16;
const MAX_TARGETS: u32 = 8192;
const MAX_HOST_VERDICTS: u32 = 32_768;
const TARGET_FOLLOW_CHILDREN: u32 = 2;
/// Each program, and the tracepoint that runs it. Waits need the return from a call for their stacks.
const TIMELINE_PROGRAMS: [(&str, &str); 4] = [
    ("on_new_thread", "sched_wakeup_new"),
    ("on_switch", "sched_switch"),
    ("on_waking", "sched_waking"),
    ("on_system_call_return", "sys_exit"),
];

/// The loaded programs and their maps.
pub struct Programs {
    object: Ebpf,
    samples: RingBuf<MapData>,
    targets: HashMap<MapData, u32, u32>,
    losses: Array<MapData, u64>,
    /// Those of a timeline, each with its link while it runs.
    tracers: Vec<(&'static str, Option<BtfTracePointLink>)>,
}

impl Programs {
    /// Creates the maps, and starts all programs but the timer's.
    pub fn load(targets: Targets, timeline: Option<Timeline>) -> Result<(Self, KernelNames), Error> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let (programs_with_stacks, bytes) = match timeline {
            Some(_) => (3, aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/timeline.o"))),
            None => (1, aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/sampler.o"))),
        };
        let ring_bytes =
            (cpus << 19).next_power_of_two().clamp(2 << 20, 8 << 20) * programs_with_stacks.min(2);
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid")?.ino() as u32;
        let (only_pid, is_host, cgroups) = match targets {
            Targets::Process(pid) => (pid, false, &[][..]),
            Targets::Children => (0, false, &[][..]),
            Targets::Host(cgroups) => (0, true, cgroups),
        };
        let (samples_host, name_count, names) =
            (u32::from(is_host), cgroups.len() as u32, cgroups::hashes(cgroups));
        let mut loader = EbpfLoader::new();
        let kernel_names = KernelNames::load(&mut loader)?;
        let mut object = loader
            .override_global("samples_host", &samples_host, true)
            .override_global("wanted_name_count", &name_count, true)
            .override_global("wanted_names", &names, true)
            .map_max_entries("targets", if is_host { MAX_HOST_VERDICTS } else { MAX_TARGETS })
            .override_global("cpu_count", &cpus, true)
            .override_global("only_pid", &only_pid, true)
            .override_global("recorder_pid_namespace", &pid_namespace, true)
            .override_global("wake_recorder_at_bytes", &(ring_bytes / 4), true)
            .map_max_entries("samples", ring_bytes)
            .map_max_entries("mirrors", programs_with_stacks * cpus * MIRRORS_PER_CPU)
            .map_max_entries("outboxes", programs_with_stacks)
            .load(bytes)?;
        let mut map = |name| object.take_map(name).expect("the embedded object defines this map");
        let (samples, table, losses) = (map("samples"), map("targets"), map("losses"));
        let mut programs = Self {
            object,
            samples: samples.try_into()?,
            targets: table.try_into()?,
            losses: losses.try_into()?,
            tracers: Vec::new(),
        };
        if let Targets::Children = targets {
            programs.targets.insert(std::process::id(), TARGET_FOLLOW_CHILDREN, 0)?;
        }
        let followers = [
            ("follow_fork", "sched_process_fork", only_pid == 0),
            ("forget_verdict", "sched_process_exec", is_host),
        ];
        for (name, tracepoint, _) in followers.into_iter().filter(|(.., is_needed)| *is_needed) {
            let program: &mut RawTracePoint = programs.program(name).try_into()?;
            program.load()?;
            program.attach(tracepoint)?;
        }
        if let Some(timeline) = timeline {
            programs.start_timeline(timeline, is_host, &Btf::from_sys_fs()?)?;
        }
        Ok((programs, kernel_names))
    }

    fn start_timeline(&mut self, timeline: Timeline, is_host: bool, btf: &Btf) -> Result<(), Error> {
        let scan: &mut Iter = self.program("scan_threads").try_into()?;
        scan.load("task", btf)?;
        let optional = [
            timeline.records_io.then_some(("on_system_call", "sys_enter")),
            is_host.then_some(("on_exec", "sched_process_exec")),
        ];
        for (name, tracepoint) in TIMELINE_PROGRAMS.into_iter().chain(optional.into_iter().flatten()) {
            let program: &mut BtfTracePoint = self.program(name).try_into()?;
            program.load(tracepoint, btf)?;
            self.tracers.push((name, None));
        }
        self.resume_timeline()
    }

    /// Runs the programs of a timeline, if there are any.
    pub fn resume_timeline(&mut self) -> Result<(), Error> {
        for index in 0..self.tracers.len() {
            let program: &mut BtfTracePoint = self.program(self.tracers[index].0).try_into()?;
            let link = program.attach()?;
            self.tracers[index].1 = Some(program.take_link(link)?);
        }
        Ok(())
    }

    /// Takes them off their tracepoints, and forgets the threads, which they no longer follow.
    pub fn pause_timeline(&mut self) -> Result<(), Error> {
        self.tracers.iter_mut().for_each(|(_, link)| *link = None);
        let buckets = self.object.map_mut("buckets").expect("the embedded object defines this map");
        let mut buckets: Array<_, [u32; BUCKET_SLOTS]> = buckets.try_into()?;
        Ok((0..buckets.len()).try_for_each(|index| buckets.set(index, [0; BUCKET_SLOTS], 0))?)
    }

    /// The account of each thread in a timeline, in records of [`ACCOUNT_BYTES`](crate::ACCOUNT_BYTES). The threads that an
    /// attach finds are followed from its first scan on.
    pub fn scan_threads(&mut self) -> Result<Vec<u8>, Error> {
        let scan: &mut Iter = self.program("scan_threads").try_into()?;
        let link = scan.attach()?;
        let mut accounts = Vec::new();
        scan.take_link(link)?.into_file()?.read_to_end(&mut accounts)?;
        Ok(accounts)
    }

    /// Ends the timing of operations, so that the sums in the next scan are the last.
    pub fn stop_io(&mut self) {
        self.tracers.iter_mut().filter(|(name, _)| *name == "on_system_call").for_each(|(_, link)| *link = None);
    }

    fn program(&mut self, name: &str) -> &mut aya::programs::Program {
        self.object.program_mut(name).expect("the embedded object defines this program")
    }

    /// Loads a program, and returns the descriptor to attach to perf events. It lives as long as `self`.
    pub fn timer_program(&mut self, which: TimerProgram) -> Result<RawFd, Error> {
        let name = match which {
            TimerProgram::Sample => "take_sample",
            TimerProgram::Empty => "do_nothing",
        };
        let program: &mut PerfEvent = self.program(name).try_into()?;
        program.load()?;
        Ok(program.fd()?.as_fd().as_raw_fd())
    }

    /// A handle to the table of targets, for another thread.
    pub fn verdicts(&self) -> Result<Verdicts, Error> {
        Verdicts::sharing(&self.targets)
    }

    /// Frees the places of targets that are gone.
    pub fn forget_targets(&mut self, is_gone: impl Fn(u32) -> bool) {
        let gone: Vec<u32> = self.targets.keys().flatten().filter(|&pid| is_gone(pid)).collect();
        for pid in gone {
            // The fork program may have removed it first.
            let _ = self.targets.remove(&pid);
        }
    }

    /// Passes on each record that is waiting. [`parse`](crate::parse) reads them.
    pub fn drain(&mut self, mut on_record: impl FnMut(&[u8])) {
        while let Some(record) = self.samples.next() {
            on_record(&record);
        }
    }

    /// Becomes readable when the ring buffer is filling up.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.samples.as_fd()
    }

    /// What was dropped so far.
    pub fn losses(&self) -> Result<Losses, Error> {
        let count = |cause| self.losses.get(&cause, 0);
        Ok([count(0)?, count(1)?, count(2)?, count(3)?])
    }
}

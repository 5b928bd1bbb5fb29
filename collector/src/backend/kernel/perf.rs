//! Samples with perf events alone, which needs no privilege for one's own processes.
//!
//! The kernel copies a fixed slice of the stack, and walks frame pointers for the rest.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use clrscope_snapshot::{Loss, ThreadState};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler, data};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;

use super::perf_events::{self, Format, Hotplug};
use super::perf_switches::{Switch, Switches};
use crate::backend::{Backend, Scope};
use crate::host;
use crate::raw::{self, BeyondLeaf, Moment, RawSample, Record, RecordKind, Region, Registers};

/// Without privilege, all rings together must fit in the locked-memory limit.
const RING_SIZES: [usize; 6] = [2 << 20, 1 << 20, 512 << 10, 256 << 10, 128 << 10, 64 << 10];
const MAX_BYTES_IN_ALL_RINGS: usize = 32 << 20;
const MAX_SLICE_BYTES: usize = 32 << 10;
/// `ax` to `ip`, then `r8` to `r15`.
const REGISTER_MASK: u64 = 0xff_01ff;
/// Where each register, by DWARF number, is among those of the mask.
const REGISTER_SLOTS: [usize; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16];
const IP_SLOT: usize = 8;
/// In a call chain, this marker comes before the user-mode addresses, and others like it before other parts.
const USER_CONTEXT: u64 = -512i64 as u64;
const FIRST_CONTEXT_MARKER: u64 = -4095i64 as u64;
const MAX_LISTINGS: usize = 20;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;
/// How often a timeline looks for threads that are waiting.
const TIMELINE_INTERVAL: Duration = Duration::from_millis(5);
/// A process can be read only while it lives, and nothing wakes us for a new one.
const HOST_INTERVAL: Duration = Duration::from_millis(25);

struct Cpu {
    number: usize,
    ring: Sampler,
    /// A thread that was started while we attached has both an inherited timer and one of its own.
    /// Only the first that is heard from counts.
    timer_of_thread: FxHashMap<u32, u64>,
    /// The recorder's mirror for this CPU, as of the records made so far.
    mirror: Vec<u8>,
}

pub struct Perf {
    cpus: Vec<Cpu>,
    timers: Vec<Counter>,
    reporters: Vec<Counter>,
    is_paused: bool,
    is_host: bool,
    hotplug: Hotplug,
    reported_losses: u64,
    format: Format,
    max_chain_len: usize,
    switches: Option<Switches>,
    interval: Option<Duration>,
}

/// One ring for each CPU. They belong to an idle event of our own, so they outlive any thread of the target.
fn rings(cpus: &[usize]) -> io::Result<(Vec<Sampler>, usize)> {
    let open = |bytes: usize| {
        let mut builder = Builder::new(Software::DUMMY);
        builder.clockid(Clock::MONOTONIC).wakeup_watermark(bytes / 4);
        let rings = cpus.iter().map(|&cpu| builder.one_cpu(cpu).build()?.sampled(bytes));
        rings.collect::<io::Result<_>>().map(|rings| (rings, bytes))
    };
    let [larger @ .., smallest] = RING_SIZES;
    let mut larger = larger.into_iter().filter(|bytes| bytes * cpus.len() <= MAX_BYTES_IN_ALL_RINGS);
    larger.find_map(|bytes| open(bytes).ok()).map_or_else(|| open(smallest), Ok)
}

#[allow(unsafe_code, reason = "perf-event2 has no wrapper for this ioctl")]
fn write_to(ring: &Sampler, timer: &Counter) -> io::Result<()> {
    // SAFETY: both descriptors are open perf events, and the ioctl takes no pointer.
    let result = unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(timer.as_raw_fd(), ring.as_raw_fd()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn may_sample_kernel() -> bool {
    Builder::new(Software::CPU_CLOCK).include_kernel().build().is_ok()
}

impl Perf {
    pub fn start(scope: &Scope, period_ns: u64, sees_kernel: bool, is_timeline: bool) -> io::Result<Self> {
        let numbers = perf_events::online_cpus()?;
        let (rings, ring_bytes) = rings(&numbers)?;
        let cpu = |(number, ring)| Cpu {
            number,
            ring,
            timer_of_thread: FxHashMap::default(),
            mirror: vec![0; 2 * MAX_SLICE_BYTES],
        };
        let cpus: Vec<_> = numbers.iter().copied().zip(rings).map(cpu).collect();

        let cgroup = if let Scope::Host(Some(cgroup)) = scope {
            Some(File::open(cgroup.perf_folder())?)
        } else {
            None
        };
        let mut builder = perf_events::timer(period_ns);
        builder.sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
        builder
            .sample_regs_user(REGISTER_MASK)
            .sample_stack_user((ring_bytes / 64).clamp(4096, MAX_SLICE_BYTES) as u32);
        let format = builder
            .context_switch(is_timeline)
            .exclude_kernel(!sees_kernel)
            .exclude_callchain_kernel(!sees_kernel)
            .build()?
            .config()
            .clone();

        let (mut builders, mut events) = ([perf_events::reporter(), builder], [Vec::new(), Vec::new()]);
        for builder in &mut builders {
            match (scope, &cgroup) {
                // Children inherit these events from our thread, and each one's `exec` turns its copy on.
                (Scope::Children(_), _) => builder.inherit(true).observe_self().enable_on_exec(true),
                (Scope::Host(_), Some(cgroup)) => {
                    builder.observe_cgroup(cgroup).exclude_idle(true).enabled(true)
                }
                (Scope::Host(_), None) => builder.any_pid().exclude_idle(true).enabled(true),
                (Scope::Process(_), _) => builder.inherit(true).enabled(true),
            };
        }
        let mut open = |tid: Option<u32>| {
            for (builder, events) in builders.iter_mut().zip(&mut events) {
                tid.into_iter().for_each(|tid| _ = builder.observe_pid(tid.cast_signed()));
                for cpu in &cpus {
                    events.push(builder.one_cpu(cpu.number).build()?);
                    write_to(&cpu.ring, &events[events.len() - 1])?;
                }
            }
            Ok(())
        };
        match scope.pid() {
            Some(pid) => for_each_thread(pid, |tid| open(Some(tid)))?,
            None => open(None)?,
        }
        let [reporters, timers] = events;
        let max_chain_len = host::sysctl("kernel/perf_event_max_stack").unwrap_or(127) as usize;
        let switches = is_timeline.then(|| Switches::new(scope.pid()));
        let is_host = matches!(scope, Scope::Host(_));
        let interval = is_timeline.then_some(TIMELINE_INTERVAL).or(is_host.then_some(HOST_INTERVAL));
        Ok(Self {
            interval,
            cpus,
            timers,
            reporters,
            is_paused: false,
            is_host,
            hotplug: Hotplug(numbers),
            reported_losses: 0,
            format,
            max_chain_len,
            switches,
        })
    }
}

/// Lists the threads again until no new one appears, since one may start another before it is visited.
fn for_each_thread(pid: u32, mut visit: impl FnMut(u32) -> io::Result<()>) -> io::Result<()> {
    let mut visited = FxHashSet::default();
    for _ in 0..MAX_LISTINGS {
        let before = visited.len();
        for tid in host::threads(pid).into_iter().filter(|&tid| visited.insert(tid)) {
            match visit(tid) {
                Err(error) if Errno::from_io_error(&error) != Some(Errno::SRCH) => return Err(error),
                _ => {}
            }
        }
        if visited.len() == before {
            break;
        }
    }
    Ok(())
}

/// The patch that makes `mirror` hold `stack` at `offset`. Outer frames seldom change, so it is a prefix.
fn patch(mirror: &mut [u8], offset: usize, stack: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 512;
    let mirror = &mut mirror[offset..offset + stack.len()];
    let last_change =
        mirror.chunks(BLOCK_BYTES).zip(stack.chunks(BLOCK_BYTES)).rposition(|(old, new)| old != new);
    let len = last_change.map_or(0, |block| ((block + 1) * BLOCK_BYTES).min(stack.len()));
    mirror[..len].copy_from_slice(&stack[..len]);
    raw::patch(offset, &stack[..len])
}

fn sample(sample: &data::Sample, cpu: usize, mirror: &mut [u8], max_chain_len: usize) -> Option<Record> {
    let registers =
        sample.regs_user().map(|user| &user.regs[..]).filter(|slots| slots.len() > REGISTER_SLOTS.len());
    let registers = registers
        .map(|slots| Registers { ip: slots[IP_SLOT], general: REGISTER_SLOTS.map(|slot| slots[slot]) });
    let (sp, stack) = (registers.unwrap_or_default().general[7], sample.stack_user().unwrap_or_default());
    let offset = sp as usize % MAX_SLICE_BYTES;

    let chain = sample.callchain()?;
    let (kernel, user) =
        chain.split_at(chain.iter().position(|&entry| entry == USER_CONTEXT).unwrap_or(chain.len()));
    let addresses =
        |part: &[u64]| Vec::from_iter(part.iter().copied().filter(|&entry| entry < FIRST_CONTEXT_MARKER));
    let (kernel_stack, marker_and_ip) = (addresses(kernel), 2);
    let returns = user.get(marker_and_ip..).unwrap_or_default().to_vec();
    let raw = RawSample {
        mirror: cpu as u32,
        patches: patch(mirror, offset, stack),
        is_patches_only: false,
        site: None,
        weight: None,
        registers,
        leaf: Region { address: sp, offset: offset as u32, length: stack.len() as u32 },
        beyond_leaf: BeyondLeaf::Chain {
            is_cut: kernel_stack.len() + 1 + returns.len() >= max_chain_len,
            returns,
        },
        kernel_stack,
    };
    Some(Record {
        time: sample.time()?,
        pid: sample.pid()?,
        tid: sample.tid()?,
        kind: RecordKind::Sample(raw.into()),
    })
}

fn switch(metadata: &data::RecordMetadata) -> Option<Switch> {
    let state = match (metadata.misc() & MISC_SWITCH_OUT, metadata.misc() & MISC_PREEMPTED) {
        (0, _) => ThreadState::Running,
        (_, 0) => ThreadState::Waiting,
        _ => ThreadState::Ready,
    };
    let id = metadata.sample_id();
    Some(Switch { time: id.time()?, pid: id.pid()?, tid: id.tid()?, state: Some(state) })
}

fn start_or_end(&Record { time, pid, tid, ref kind }: &Record) -> Option<Switch> {
    let state = match kind {
        RecordKind::Spawn { .. } => Some(ThreadState::Ready),
        RecordKind::Exec { .. } => Some(ThreadState::Running),
        RecordKind::ThreadExit => None,
        _ => return None,
    };
    Some(Switch { time, pid, tid, state })
}

impl Backend for Perf {
    fn interval(&self) -> Option<Duration> {
        self.interval.filter(|_| !self.is_paused || self.switches.is_none())
    }

    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        self.drain(records);
        self.switches.iter_mut().for_each(|switches| switches.scan(moment, records));
    }

    fn pause(&mut self, records: &mut Vec<Record>) {
        self.scan(Moment::End, records);
        perf_events::switch(&mut self.timers, false);
        self.is_paused = true;
    }

    fn resume(&mut self, records: &mut Vec<Record>) {
        self.drain(records);
        perf_events::switch(&mut self.timers, true);
        self.is_paused = false;
    }

    fn tidy(&mut self, records: &mut Vec<Record>) {
        // The events of a thread outlive their CPU.
        let is_missed = |cpu: &usize| self.is_host || self.cpus.iter().all(|known| known.number != *cpu);
        let note = |cpu| {
            format!(
                "CPU {cpu} came online during the recording, and was not sampled. The eBPF back end follows such CPUs."
            )
        };
        records.extend(self.hotplug.arrivals().into_iter().filter(is_missed).map(note).map(Record::note));
    }

    fn stop(&mut self, records: &mut Vec<Record>) {
        self.drain(records);
        records.push(Record::lost(
            Loss::BufferFull,
            perf_events::unreported_losses(
                self.timers.iter_mut().chain(&mut self.reporters),
                self.reported_losses,
            ),
        ));
    }

    fn wakeups(&self) -> Vec<RawFd> {
        self.cpus.iter().map(|cpu| cpu.ring.as_raw_fd()).collect()
    }

    fn drain(&mut self, records: &mut Vec<Record>) {
        let (first, until, mut switches) = (records.len(), raw::now(), Vec::new());
        for Cpu { number, ring, timer_of_thread, mirror } in &mut self.cpus {
            perf_events::drain(ring, &self.format, |metadata, record| match record {
                data::Record::Sample(taken) => {
                    let (tid, timer) = taken.tid().zip(taken.id()).unwrap_or_default();
                    if *timer_of_thread.entry(tid).or_insert(timer) == timer {
                        records.extend(sample(&taken, *number, mirror, self.max_chain_len));
                    }
                }
                data::Record::Switch => switches.extend(switch(metadata)),
                other => records.extend(perf_events::side_band(metadata, other, Loss::BufferFull)),
            });
        }
        self.reported_losses += perf_events::reported_losses(&records[first..], Loss::BufferFull);
        for exit in records[first..].iter().filter(|record| matches!(record.kind, RecordKind::ThreadExit)) {
            self.cpus.iter_mut().for_each(|cpu| _ = cpu.timer_of_thread.remove(&exit.tid));
        }
        // An `exec` has turned on the copies that its process inherited.
        if self.is_paused
            && records[first..].iter().any(|record| matches!(record.kind, RecordKind::Exec { .. }))
        {
            perf_events::switch(&mut self.timers, false);
        }
        if let Some(timeline) = &mut self.switches {
            timeline.arrived.extend(records[first..].iter().filter_map(start_or_end).chain(switches));
            if self.is_paused { timeline.skip() } else { timeline.advance(until, records) }
        }
    }
}

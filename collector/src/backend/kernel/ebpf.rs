//! Samples with eBPF: a timer on each CPU runs a program that picks out the targets.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use clr_symbols::KernelSymbols;
use clrscope_bpf::{
    self as bpf, ACCOUNT_BYTES, Body, Head, Losses, Programs, Targets, Timeline, TimerProgram,
};
use clrscope_snapshot::{Loss, ThreadState};
use perf_event::{Counter, Sampler};
use rustc_hash::FxHashMap;

use super::ebpf_records;
use super::perf_events::{self, Hotplug};
use crate::backend::{Backend, BackendKind, Scope, Started};
use crate::host::process_exists;
use crate::raw::{Moment, Record};

const SIDE_BAND_RING_BYTES: usize = 128 << 10;
/// Threads beyond this get their turn in the next scan.
const MAX_SCANNED_STACK_BYTES: usize = 8 << 20;
/// What each of the programs' [`Losses`] counts.
const LOSS_CAUSES: [Loss; 4] =
    [Loss::BufferFull, Loss::TooManyProcesses, Loss::TooManyThreads, Loss::TimelineRecords];

pub struct Ebpf {
    /// By CPU, like the reporters.
    timers: BTreeMap<usize, Counter>,
    reporters: BTreeMap<usize, Sampler>,
    hotplug: Hotplug,
    period_ns: u64,
    program: RawFd,
    is_paused: bool,
    is_timeline: bool,
    programs: Programs,
    is_launch: bool,
    reported: Losses,
    reported_side_band_losses: u64,
    /// For each thread, the start of the episode whose stack was read.
    read_stacks: FxHashMap<u32, u64>,
}

fn open_timer(cpu: usize, period_ns: u64) -> io::Result<Counter> {
    perf_events::timer(period_ns).any_pid().one_cpu(cpu).include_kernel().exclude_idle(true).build()
}

fn failure(error: bpf::Error) -> Record {
    let note = format!(
        "The timeline could not be stopped or started again ({error}), so waits are missing or wrong."
    );
    Record::note(note)
}

impl Ebpf {
    pub fn start(
        scope: &Scope,
        period_ns: u64,
        program: TimerProgram,
        timeline: Option<Timeline>,
    ) -> Result<Started, clrscope_bpf::Error> {
        // This finds out in microseconds whether we may.
        let cpus = perf_events::online_cpus()?;
        cpus.iter().take(1).try_for_each(|&cpu| open_timer(cpu, period_ns).map(drop))?;
        let targets = match *scope {
            Scope::Process(pid) => Targets::Process(pid),
            Scope::Children(_) => Targets::Children,
            Scope::Host(ref cgroup) => Targets::Host(cgroup.as_ref().map_or(&[], |cgroup| &cgroup.names)),
        };
        let (mut programs, kernel_names) = Programs::load(targets, timeline)?;
        let verdicts = matches!(scope, Scope::Host(_)).then(|| programs.verdicts()).transpose()?;
        let program = programs.timer_program(program)?;
        let mut backend = Self {
            timers: BTreeMap::new(),
            reporters: BTreeMap::new(),
            hotplug: Hotplug(cpus.clone()),
            period_ns,
            program,
            is_paused: false,
            is_timeline: timeline.is_some(),
            programs,
            is_launch: matches!(scope, Scope::Children(_)),
            reported: Losses::default(),
            reported_side_band_losses: 0,
            read_stacks: FxHashMap::default(),
        };
        cpus.into_iter().try_for_each(|cpu| backend.add_cpu(cpu))?;
        let kernel = Some(KernelSymbols::new(move |address| kernel_names.find(address)));
        Ok(Started { verdicts, ..Started::new(backend, BackendKind::Ebpf, kernel) })
    }

    fn add_cpu(&mut self, cpu: usize) -> io::Result<()> {
        let mut reporter = perf_events::reporter();
        reporter.any_pid().one_cpu(cpu).enabled(true).wakeup_watermark(SIDE_BAND_RING_BYTES / 4);
        self.reporters.insert(cpu, reporter.build()?.sampled(SIDE_BAND_RING_BYTES)?);
        let mut timer = open_timer(cpu, self.period_ns)?;
        timer.set_bpf(self.program)?;
        perf_events::switch([&mut timer], !self.is_paused);
        self.timers.insert(cpu, timer);
        Ok(())
    }

    fn accounts(&mut self) -> Vec<(Head, Box<bpf::Account>)> {
        // A scan that fails leaves its time to the next one.
        let bytes = self.programs.scan_threads().unwrap_or_default();
        let account = |record| match bpf::parse(record)? {
            (head, Body::Account(account)) => Some((head, account)),
            _ => None,
        };
        bytes.chunks(ACCOUNT_BYTES).filter_map(account).collect()
    }

    /// A thread that sleeps on cannot send its own stack.
    fn read_sleepers(&mut self, accounts: &[(Head, Box<bpf::Account>)], moment: Moment) -> Vec<Record> {
        let (mut known, mut stacks, mut bytes) =
            (std::mem::take(&mut self.read_stacks), FxHashMap::default(), 0);
        for (head, account) in accounts {
            let thread = ebpf_records::scanned_thread(head, account);
            let is_wanted = match moment {
                Moment::Between => thread.is_in_long_episode(head.time),
                _ => thread.state != ThreadState::Running,
            };
            if known.remove(&head.tid) == Some(thread.since) {
                self.read_stacks.insert(head.tid, thread.since);
            } else if is_wanted
                && bytes < MAX_SCANNED_STACK_BYTES
                && let Some((stack, len)) =
                    thread.read_stack(ebpf_records::registers(&account.registers), account.stack_top)
            {
                stacks.insert((head.tid, thread.since), stack);
                bytes += len;
            }
        }
        let afterwards = if stacks.is_empty() { Vec::new() } else { self.accounts() };
        let unchanged = afterwards.iter().filter_map(|(head, account)| {
            stacks
                .remove(&(head.tid, account.since))
                .inspect(|_| _ = self.read_stacks.insert(head.tid, account.since))
        });
        unchanged.collect()
    }
}

impl Backend for Ebpf {
    fn wakeups(&self) -> Vec<RawFd> {
        self.reporters.values().map(AsRawFd::as_raw_fd).chain([self.programs.wakeup().as_raw_fd()]).collect()
    }

    fn drain(&mut self, records: &mut Vec<Record>) {
        let first = records.len();
        for reporter in self.reporters.values_mut() {
            let format = reporter.config().clone();
            perf_events::drain(reporter, &format, |metadata, record| {
                records.extend(perf_events::side_band(metadata, record, Loss::ProcessEventsLost));
            });
        }
        self.reported_side_band_losses +=
            perf_events::reported_losses(&records[first..], Loss::ProcessEventsLost);
        self.programs.drain(|record| ebpf_records::add(record, records));
    }

    fn scan(&mut self, moment: Moment, records: &mut Vec<Record>) {
        if moment == Moment::End {
            self.programs.stop_io();
        }
        let accounts = self.accounts();
        accounts.iter().for_each(|(head, account)| ebpf_records::add_account(head, account, moment, records));
        records.extend(self.read_sleepers(&accounts, moment));
    }

    fn pause(&mut self, records: &mut Vec<Record>) {
        perf_events::switch(self.timers.values_mut(), false);
        self.is_paused = true;
        if self.is_timeline {
            self.scan(Moment::End, records);
            self.read_stacks.clear();
            records.extend(self.programs.pause_timeline().err().map(failure));
        }
    }

    fn resume(&mut self, records: &mut Vec<Record>) {
        records.extend(self.programs.resume_timeline().err().map(failure));
        perf_events::switch(self.timers.values_mut(), true);
        self.is_paused = false;
    }

    fn stop(&mut self, records: &mut Vec<Record>) {
        self.drain(records);
        let reporters = self.reporters.values_mut().map(Sampler::as_counter_mut);
        records.push(Record::lost(
            Loss::ProcessEventsLost,
            perf_events::unreported_losses(reporters, self.reported_side_band_losses),
        ));
    }

    fn tidy(&mut self, records: &mut Vec<Record>) {
        for cpu in self.hotplug.arrivals() {
            let missing = if self.add_cpu(cpu).is_ok() { "its first second or so" } else { "all its time" };
            records.push(Record::note(format!(
                "CPU {cpu} came online during the recording, and {missing} was not sampled."
            )));
            records.push(Record::lost(Loss::ProcessEventsLost, 1));
        }
        if self.is_launch {
            self.programs.forget_targets(|pid| !process_exists(pid));
        }
        let Ok(losses) = self.programs.losses() else { return };
        let before = std::mem::replace(&mut self.reported, losses);
        records.extend(
            (0..losses.len()).map(|cause| Record::lost(LOSS_CAUSES[cause], losses[cause] - before[cause])),
        );
    }
}

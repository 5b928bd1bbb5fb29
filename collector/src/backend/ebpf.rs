//! Samples with eBPF: a timer on each CPU runs a program that picks out the targets.

use std::os::fd::{AsRawFd, RawFd};

use clr_symbols::KernelSymbols;
use clrscope_bpf::{KERNEL_STACK_PATCH, Losses, Programs, SampleHeader, TimerProgram};
use clrscope_snapshot::Loss;
use perf_event::Sampler;

use super::{Backend, Scope, perf_events};
use crate::host::process_exists;
use crate::raw::{self, BeyondLeaf, RawSample, Record, RecordKind, Registers};

const SIDE_BAND_RING_BYTES: usize = 128 << 10;
/// Where each register, by DWARF number, is in the kernel's `struct pt_regs`.
const REGISTER_SLOTS: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
const IP_SLOT: usize = 16;

pub struct Ebpf {
    timers: Vec<Sampler>,
    programs: Programs,
    reported: Losses,
    reported_side_band_losses: u64,
}

impl Ebpf {
    /// Getting a second handle to a program takes CAP_SYS_ADMIN, so with less this reads kallsyms.
    pub fn kernel_symbols(&mut self) -> KernelSymbols {
        match self.programs.kernel_names() {
            Ok(names) => KernelSymbols::new(move |address| names.find(address)),
            Err(_) => KernelSymbols::from_kallsyms(),
        }
    }

    pub fn start(scope: Scope, period_ns: u64, program: TimerProgram) -> Result<Self, clrscope_bpf::Error> {
        // Opening the timers first finds out in microseconds whether we may.
        let mut builder = perf_events::timer(period_ns);
        builder.any_pid().include_kernel().exclude_idle(true).wakeup_watermark(SIDE_BAND_RING_BYTES / 4);
        let open = |cpu| builder.one_cpu(cpu).build()?.sampled(SIDE_BAND_RING_BYTES);
        let mut timers: Vec<_> =
            perf_events::online_cpus()?.into_iter().map(open).collect::<Result<_, _>>()?;
        let mut programs = Programs::load(scope.pid())?;
        let program = programs.timer_program(program)?;
        if let Scope::Children = scope {
            programs.sample_descendants(std::process::id())?;
        }
        for timer in &mut timers {
            timer.set_bpf(program)?;
            timer.enable()?;
        }
        Ok(Self { timers, programs, reported: Losses::default(), reported_side_band_losses: 0 })
    }
}

fn sample(record: &[u8]) -> Option<Record> {
    let (header, patches) = SampleHeader::parse(record)?;
    let mut rest = patches;
    let kernel_stack =
        std::iter::from_fn(|| raw::next_patch(&mut rest)).find(|&(offset, _)| offset == KERNEL_STACK_PATCH);
    let kernel_stack = kernel_stack.map_or(&[][..], |(_, bytes)| bytes.as_chunks().0);
    let registers = Registers {
        ip: header.registers[IP_SLOT],
        general: REGISTER_SLOTS.map(|slot| header.registers[slot]),
    };
    let sample = RawSample {
        mirror: header.mirror,
        patches: patches.to_vec(),
        is_patches_only: header.continues(),
        registers: header.has_user_stack().then_some(registers),
        kernel_stack: kernel_stack.iter().map(|&word| u64::from_le_bytes(word)).collect(),
        leaf: header.leaf,
        beyond_leaf: if header.has_gap() {
            BeyondLeaf::Gap { root: header.root, links: header.links }
        } else {
            BeyondLeaf::Nothing
        },
    };
    Some(Record {
        time: header.time,
        pid: header.pid,
        tid: header.tid,
        kind: RecordKind::Sample(sample.into()),
    })
}

impl Backend for Ebpf {
    fn wakeups(&self) -> Vec<RawFd> {
        self.timers.iter().map(AsRawFd::as_raw_fd).chain([self.programs.wakeup().as_raw_fd()]).collect()
    }

    fn drain(&mut self, records: &mut Vec<Record>) {
        let first = records.len();
        for timer in &mut self.timers {
            let format = timer.config().clone();
            perf_events::drain(timer, &format, |metadata, record| {
                records.extend(perf_events::side_band(metadata, record, Loss::ProcessEventsLost));
            });
        }
        self.reported_side_band_losses +=
            perf_events::reported_losses(&records[first..], Loss::ProcessEventsLost);
        self.programs.drain(|record| records.extend(sample(record)));
    }

    fn last_losses(&mut self) -> Record {
        let timers = self.timers.iter_mut().map(Sampler::as_counter_mut);
        Record::lost(
            Loss::ProcessEventsLost,
            perf_events::unreported_losses(timers, self.reported_side_band_losses),
        )
    }

    fn tidy(&mut self, records: &mut Vec<Record>) {
        self.programs.forget_targets(|pid| !process_exists(pid));
        let Ok(losses) = self.programs.losses() else { return };
        let before = std::mem::replace(&mut self.reported, losses);
        records.push(Record::lost(Loss::BufferFull, losses.buffer_full - before.buffer_full));
        records.push(Record::lost(
            Loss::TooManyProcesses,
            losses.too_many_processes - before.too_many_processes,
        ));
    }
}

//! What both kernel back ends take from perf events: the timer, and news of processes and mappings.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clrscope_snapshot::Loss;
use perf_event::data::parse::Parser;
use perf_event::data::{self, RecordMetadata};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag, Sampler};

use crate::host::maps;
use crate::raw::{Record, RecordKind};

const MISC_COMM_EXEC: u16 = 1 << 13;

pub fn online_cpus() -> io::Result<Vec<usize>> {
    let cpus = clrscope_bpf::online_cpus().map_err(|(_, error)| error)?;
    Ok(cpus.into_iter().map(|cpu| cpu as usize).collect())
}

/// Notices CPUs that come online. An event that was opened for all of a CPU's tasks ends when that goes offline.
pub struct Hotplug(pub Vec<usize>);

impl Hotplug {
    /// Those that were not online at the last call.
    pub fn arrivals(&mut self) -> Vec<usize> {
        let Ok(online) = online_cpus() else { return Vec::new() };
        let before = std::mem::replace(&mut self.0, online);
        self.0.iter().copied().filter(|cpu| !before.contains(cpu)).collect()
    }
}

/// A CPU-time timer. It starts disabled.
pub fn timer<'a>(period_ns: u64) -> Builder<'a> {
    let mut builder = event(Software::CPU_CLOCK);
    builder.sample_period(period_ns);
    builder
}

/// Reports processes, threads and executable mappings, also while the timers are off. It starts disabled.
pub fn reporter<'a>() -> Builder<'a> {
    let mut builder = event(Software::DUMMY);
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    builder
}

fn event<'a>(kind: Software) -> Builder<'a> {
    let mut builder = Builder::new(kind);
    builder
        .clockid(Clock::MONOTONIC)
        .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::ID)
        .sample_id_all(true);
    // Linux 6.0 and later count the records that a full ring turned away.
    if Builder::new(Software::DUMMY).read_format(ReadFormat::LOST).build().is_ok() {
        builder.read_format(ReadFormat::LOST);
    }
    builder
}

/// Turns timers on or off. One whose thread is gone may refuse.
pub fn switch<'a>(timers: impl IntoIterator<Item = &'a mut Counter>, is_on: bool) {
    timers.into_iter().for_each(|timer| _ = if is_on { timer.enable() } else { timer.disable() });
}

/// A ring reports its losses along with its next record. This finds those that no record followed.
pub fn unreported_losses<'a>(timers: impl Iterator<Item = &'a mut Counter>, reported: u64) -> u64 {
    timers.filter_map(|timer| timer.read_full().ok()?.lost()).sum::<u64>().saturating_sub(reported)
}

/// How many losses of one cause these records report.
pub fn reported_losses(records: &[Record], overflow: Loss) -> u64 {
    let count = |record: &Record| match record.kind {
        RecordKind::Lost(cause, count) if cause == overflow => count,
        _ => 0,
    };
    records.iter().map(count).sum()
}

/// How to read the records in a ring, which depends on the events that write there.
pub type Format = data::parse::ParseConfig<data::endian::Native>;

/// Passes on every record that is waiting in a ring.
pub fn drain(ring: &mut Sampler, format: &Format, mut visit: impl FnMut(&RecordMetadata, data::Record)) {
    while let Some(record) = ring.next_record() {
        let header = perf_event_open_sys::bindings::perf_event_header {
            type_: record.ty(),
            misc: record.misc(),
            size: (record.len() + 8) as u16,
        };
        let bytes = record.to_contiguous();
        let mut parser = Parser::new(&bytes[..], format.clone());
        let Ok((_, metadata)) = parser.clone().parse_metadata_with_header(header) else { continue };
        // The library cannot parse a record that is nothing but its metadata.
        if header.type_ == perf_event_open_sys::bindings::PERF_RECORD_SWITCH {
            visit(&metadata, data::Record::Switch);
        } else if let Ok(parsed) = data::Record::parse_with_header(&mut parser, header) {
            visit(&metadata, parsed);
        }
    }
}

/// Converts any record but a sample. `overflow` is what a full ring loses.
pub fn side_band(metadata: &RecordMetadata, record: data::Record, overflow: Loss) -> Option<Record> {
    let (pid, tid, kind) = match record {
        data::Record::Mmap2(map) => {
            let path = Path::new(OsStr::from_bytes(&map.filename));
            let mapping = maps::mapping(map.addr, map.pgoff, map.ino()?, path);
            (map.pid, map.tid, RecordKind::Map(map.addr..map.addr + map.len, mapping))
        }
        data::Record::Comm(comm) => {
            let name = String::from_utf8_lossy(&comm.comm).into_owned();
            let is_exec = metadata.misc() & MISC_COMM_EXEC != 0;
            (
                comm.pid,
                comm.tid,
                if is_exec { RecordKind::Exec { name } } else { RecordKind::Rename { name } },
            )
        }
        data::Record::Fork(task) => {
            (task.pid, task.tid, RecordKind::Spawn { parent_pid: task.ppid, parent_tid: task.ptid })
        }
        data::Record::Exit(task) => (task.pid, task.tid, RecordKind::ThreadExit),
        data::Record::Lost(lost) => return Some(Record::lost(overflow, lost.lost)),
        data::Record::Throttle(_) => return Some(Record::lost(Loss::Throttled, 1)),
        _ => return None,
    };
    Some(Record { time: metadata.sample_id().time()?, pid, tid, kind })
}

//! Reads from outside the stack that a thread sleeps on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use clrscope_bpf::MIRROR_BYTES;

use crate::backend::scan::ScannedThread;
use crate::raw::{self, BeyondLeaf, RawSample, Record, RecordKind, Region, Registers};

const SLEEPERS_MIRROR: u32 = u32::MAX;
const RED_ZONE_BYTES: u64 = 128;

impl ScannedThread {
    /// Copies its stack, and returns that and its size. The caller must check that it has not run meanwhile.
    pub fn read_stack(&self, registers: Registers, top: u64) -> Option<(Record, usize)> {
        let address = registers.general[7].checked_sub(RED_ZONE_BYTES)?;
        let mut bytes = vec![0; top.wrapping_sub(address).min(MIRROR_BYTES as u64) as usize];
        let len = File::open(format!("/proc/{}/mem", self.pid)).ok()?.read_at(&mut bytes, address).ok()?;
        let sample = RawSample {
            mirror: SLEEPERS_MIRROR,
            patches: raw::patch(0, &bytes[..len]),
            site: Some(self.departure.site),
            registers: Some(registers),
            leaf: Region { address, offset: 0, length: len as u32 },
            beyond_leaf: BeyondLeaf::Gap { root: Region::default(), links: Region::default() },
            ..RawSample::default()
        };
        let kind = RecordKind::Sample(sample.into());
        Some((Record { time: raw::now(), pid: self.pid, tid: self.tid, kind }, len))
    }
}

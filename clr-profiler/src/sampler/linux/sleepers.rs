//! For a timeline, reads the stack of each thread that has newly blocked. It is never signalled.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use profiler_link::{Look, Message, now};

use super::handler::RED_ZONE_BYTES;

/// The kernel does not say where the stack ends, and a deeper one is cut.
const STACK_BYTES: usize = 64 << 10;
const NO_SYSTEM_CALL: u32 = 0xFFFF;
const MAX_AT_ONCE: usize = 200;

pub struct Sleepers {
    memory: File,
    /// The CPU time of each thread when it was last found blocked.
    seen: BTreeMap<u32, u64>,
    stack: Vec<u8>,
}

fn cpu_ns(tid: u32) -> Option<u64> {
    super::read_clock(super::cpu_clock(tid), libc::clock_gettime)
}

/// `None` if it is running.
fn blocked_at(tid: u32) -> Option<Look> {
    // The call's number and arguments, or -1, and then the stack and instruction pointers.
    let text = std::fs::read_to_string(format!("/proc/self/task/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace();
    let system_call = words.next()?.parse().unwrap_or(NO_SYSTEM_CALL);
    let values: Vec<_> =
        words.map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect::<Option<_>>()?;
    let &[.., sp, ip] = &values[..] else { return None };
    let mut look = Look {
        is_waiting: 1,
        system_call,
        argument: values[0],
        ip,
        stack_start: sp.checked_sub(RED_ZONE_BYTES)?,
        ..Look::default()
    };
    look.registers[7] = sp;
    Some(look)
}

impl Sleepers {
    pub fn new(memory: File) -> Self {
        Self { memory, seen: BTreeMap::new(), stack: vec![0; STACK_BYTES] }
    }

    /// Takes the threads in order.
    pub fn look(&mut self, threads: &[u32], out: &mut Vec<u8>) {
        self.seen.retain(|tid, _| threads.binary_search(tid).is_ok());
        let changed = threads
            .iter()
            .filter_map(|&tid| Some((tid, cpu_ns(tid).filter(|cpu| self.seen.get(&tid) != Some(cpu))?)));
        for (tid, before) in Vec::from_iter(changed.take(MAX_AT_ONCE)) {
            let (time, Some(look)) = (now(), blocked_at(tid)) else { continue };
            let len = self.memory.read_at(&mut self.stack, look.stack_start).unwrap_or(0);
            if cpu_ns(tid) == Some(before) {
                self.seen.insert(tid, before);
                Message::Look(look, &self.stack[..len]).write(time, tid, out);
            }
        }
    }
}

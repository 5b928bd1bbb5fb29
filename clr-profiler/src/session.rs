//! One recording, from the recorder's connection until either side ends it.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use profiler_link::channel::Channel;
use profiler_link::{GO, Hello, Message, Start, VERSION, now};
use zerocopy::{FromBytes, IntoBytes};

use crate::com::info::Runtime;
use crate::profiler::Profiler;
use crate::sampler::Sampler;

const SEND_INTERVAL_NS: u64 = 10_000_000;
const SHORTEST_PERIOD_NS: u64 = 50_000;

/// `go` is dropped to let a runtime that is starting go on.
pub fn run(
    profiler: &Profiler,
    runtime: &Runtime,
    mut channel: Channel,
    mut go: Option<mpsc::Sender<()>>,
) -> io::Result<()> {
    let (pointer_bytes, is_framework) = (size_of::<usize>() as u32, runtime.is_framework());
    let hello = Hello {
        version: VERSION,
        pointer_bytes,
        is_starting: go.is_some().into(),
        is_framework: is_framework.into(),
    };
    channel.lend_memory()?;
    channel.write_all(hello.as_bytes())?;
    let (start, mut out) = (Start::read_from_io(&mut channel)?, Vec::new());
    let mut sampler = match Sampler::start(start.period_ns.max(SHORTEST_PERIOD_NS), start.is_timeline != 0) {
        Ok(sampler) => sampler,
        Err(reason) => {
            Message::Refused(&reason.to_string()).write(now(), 0, &mut out);
            return channel.write_all(&out);
        }
    };
    if is_framework {
        profiler.names.begin(runtime);
    }
    Message::Started.write(now(), 0, &mut out);
    let mut sent_at = 0;
    while !profiler.is_exiting.load(Ordering::SeqCst) {
        let (time, pause) = (now(), sampler.take(&mut out));
        if time - sent_at >= SEND_INTERVAL_NS {
            sent_at = time;
            profiler.names.take(runtime, &mut out);
            Message::Tick.write(time, 0, &mut out);
            channel.write_all(&out)?;
            out.clear();
        }
        let mut order = [0];
        if channel.wait(pause) {
            channel.read_exact(&mut order)?;
            if order != [GO] {
                break;
            }
            go.take();
        }
    }
    sampler.take(&mut out);
    drop(sampler);
    profiler.names.take(runtime, &mut out);
    Message::End.write(now(), 0, &mut out);
    channel.write_all(&out)?;
    // A pipe that is closed loses what was not read, and a process that exits loses its code.
    while !channel.wait(Duration::from_millis(2)) || channel.read(&mut [0])? > 0 {}
    Ok(())
}

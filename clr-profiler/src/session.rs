//! One recording, from the recorder's connection until either side ends it.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use profiler_link::channel::Channel;
use profiler_link::{GO, Hello, Message, PAUSE, RESUME, Start, VERSION, now};
use zerocopy::{FromBytes, IntoBytes};

use crate::com::info::Runtime;
use crate::profiler::Profiler;
use crate::sampler::Sampler;
use crate::tracer;

const SEND_INTERVAL_NS: u64 = 10_000_000;
const PAUSED_TICK: Duration = Duration::from_millis(20);
const SHORTEST_PERIOD_NS: u64 = 50_000;

/// Dropped to let a runtime that is starting go on.
pub type Hold = Option<mpsc::Sender<()>>;

/// Returns the messages that are still to be sent.
fn sample(
    profiler: &Profiler,
    runtime: &Runtime,
    channel: &mut Channel,
    start: Start,
    mut go: Hold,
) -> io::Result<Vec<u8>> {
    let (mut out, mut sampler, mut sent_at) = (Vec::new(), None::<Sampler>, 0);
    let mut order = if start.is_paused != 0 { PAUSE } else { RESUME };
    if runtime.is_framework() {
        profiler.names.begin(runtime);
    }
    profiler.chain.tell_of_faults(&mut out);
    while !profiler.is_exiting.load(Ordering::SeqCst) {
        match std::mem::take(&mut order) {
            0 => {}
            GO => drop(go.take()),
            PAUSE => {
                sampler.take().into_iter().for_each(|mut sampler| _ = sampler.take(&mut out));
                Message::Paused.write(now(), 0, &mut out);
                sent_at = 0;
            }
            RESUME if sampler.is_none() => {
                match Sampler::start(start.period_ns.max(SHORTEST_PERIOD_NS), start.is_timeline != 0) {
                    Ok(started) => (sampler, sent_at) = (Some(started), 0),
                    Err(reason) => {
                        Message::Refused(&reason.to_string()).write(now(), 0, &mut out);
                        break;
                    }
                }
                Message::Started.write(now(), 0, &mut out);
            }
            _ => break,
        }
        let (time, pause) = (now(), sampler.as_mut().map_or(PAUSED_TICK, |sampler| sampler.take(&mut out)));
        if time - sent_at >= SEND_INTERVAL_NS {
            sent_at = time;
            profiler.names.take(runtime, &mut out);
            Message::Tick.write(time, 0, &mut out);
            channel.write_all(&out)?;
            out.clear();
        }
        if channel.wait(pause) {
            channel.read_exact(std::slice::from_mut(&mut order))?;
        }
    }
    sampler.into_iter().for_each(|mut sampler| _ = sampler.take(&mut out));
    profiler.names.take(runtime, &mut out);
    Ok(out)
}

pub fn run(profiler: &Profiler, runtime: &Runtime, mut channel: Channel, go: Hold) -> io::Result<()> {
    let hello = Hello {
        version: VERSION,
        pointer_bytes: size_of::<usize>() as u32,
        is_starting: go.is_some().into(),
        is_framework: runtime.is_framework().into(),
    };
    channel.lend_memory()?;
    channel.write_all(hello.as_bytes())?;
    let mut out = match Start::read_from_io(&mut channel)? {
        Start { is_tracing: 1, is_paused, .. } => {
            tracer::session::run(profiler, runtime, &mut channel, is_paused != 0, go)?
        }
        start => sample(profiler, runtime, &mut channel, start, go)?,
    };
    Message::End.write(now(), 0, &mut out);
    channel.write_all(&out)?;
    // A pipe that is closed loses what was not read, and a process that exits loses its code.
    while !channel.wait(Duration::from_millis(2)) || channel.read(&mut [0])? > 0 {}
    Ok(())
}

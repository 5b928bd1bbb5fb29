//! One recording of calls, from its first plan until the original code is back.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use profiler_link::channel::Channel;
use profiler_link::{GO, Message, ON_STACK, PAUSE, PLAN, Plan, RESUME, now};

use super::paths::Paths;
use super::report::Reporter;
use super::{Recording, probes};
use crate::com::info::Runtime;
use crate::com::interfaces::Info;
use crate::com::masks;
use crate::lock;
use crate::profiler::Profiler;
use crate::session::Hold;

const REPORT_INTERVAL_NS: u64 = 1_000_000_000;
/// With many paths reports come less often, so that we rest at least this many times as long as we work.
const REST: u64 = 20;
/// A thread that loads a module waits for our next look, so we look often while modules come.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
const BUSY_FOR_NS: u64 = 1_000_000_000;
const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// Dropping it takes the probes out.
struct Session<'a> {
    profiler: &'a Profiler,
    runtime: &'a Runtime,
    paths: &'static Paths,
}

impl Session<'_> {
    /// Turns the probes on. Those of a launch are on before any code runs.
    fn begin_counting(&self, is_starting: bool, out: &mut Vec<u8>) {
        let tracer = &self.profiler.tracer;
        // No probe runs while the runtime is suspended, so none that was late for the last stretch can spoil this one.
        let turn_on = || {
            self.paths.clear();
            probes::turn_on();
        };
        is_starting.then(turn_on);
        match if is_starting { Some(Vec::new()) } else { self.runtime.methods_on_stacks(turn_on) } {
            Some(running) => {
                _ = tracer.with(|recording| {
                    let probes = Vec::from_iter(
                        running.iter().filter_map(|key| Some(recording.methods.get(key)?.probe)),
                    );
                    probes.into_iter().for_each(|probe| recording.untraced(probe, ON_STACK));
                })
            }
            None => Message::Note(
                "The methods that were already running could not be listed. Those calls are not counted.",
            )
            .write(now(), 0, out),
        }
        Message::Started.write(now(), 0, out);
    }

    fn take_news(&self, out: &mut Vec<u8>) {
        self.profiler.tracer.with(|recording| out.append(&mut recording.messages));
        let threads = std::mem::take(&mut *lock(&probes::NEW_THREADS));
        threads.into_iter().for_each(|(tid, name)| Message::ThreadName(&name).write(now(), tid, out));
    }

    fn report(&self, reporter: &mut Reporter, is_last: bool, channel: &mut Channel) -> io::Result<()> {
        let (costs, time, mut out) = (reporter.costs(), now(), Vec::new());
        is_last.then(probes::turn_off);
        self.take_news(&mut out);
        reporter.report(costs, probes::ticks(), |message| {
            message.write(time, 0, &mut out);
            if out.len() < 64 << 10 { Ok(()) } else { channel.write_all(out.drain(..).as_slice()) }
        })?;
        channel.write_all(&out)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let tracer = &self.profiler.tracer;
        probes::turn_off();
        let _in_turn = lock(&tracer.requesting);
        let Recording { methods, inliners, .. } = lock(&tracer.recording).take().unwrap_or_default();
        if self.profiler.is_exiting.load(Ordering::SeqCst) {
            return;
        }
        tracer.is_recording.store(false, Ordering::Relaxed);
        tracer.has_unguarded.store(false, Ordering::Relaxed);
        // The first code may have inlined what another profiler has changed since.
        if lock(&tracer.taken).is_empty() {
            self.runtime.revert(&Vec::from_iter(methods.into_keys().chain(inliners)));
        } else {
            self.runtime.rejit(&Vec::from_iter(methods.into_keys()));
        }
        self.runtime.monitor(0);
        self.paths.clear();
    }
}

fn begin<'a>(profiler: &'a Profiler, runtime: &'a Runtime, is_starting: bool) -> io::Result<Session<'a>> {
    if !is_starting && !runtime.has(Info::RequestReJITWithInliners) {
        return Err(io::Error::other(
            ".NET Framework can be traced only from its start. Launch it with clrscope",
        ));
    }
    let session = Session { profiler, runtime, paths: Paths::create()? };
    profiler.tracer.is_recording.store(true, Ordering::Relaxed);
    *lock(&profiler.tracer.recording) = Some(Recording::default());
    let mask = masks::MODULES | masks::JIT | masks::EXCEPTIONS | masks::STACK_SNAPSHOTS;
    runtime.monitor(mask).ok_or(io::Error::other("its runtime refused the events that tracing needs"))?;
    runtime.modules().into_iter().for_each(|module| _ = profiler.tracer.announce(runtime, module, None));
    Ok(session)
}

/// Returns the messages that are still to be sent.
pub fn run(
    profiler: &Profiler,
    runtime: &Runtime,
    channel: &mut Channel,
    mut is_paused: bool,
    mut go: Hold,
) -> io::Result<Vec<u8>> {
    let (is_starting, mut out) = (go.is_some(), Vec::new());
    let session = match begin(profiler, runtime, is_starting) {
        Ok(session) => session,
        Err(reason) => {
            Message::Refused(&reason.to_string()).write(now(), 0, &mut out);
            return Ok(out);
        }
    };
    profiler.chain.tell_of_faults(&mut out);
    // While collection is on: what reads the paths, and when it next does.
    let mut counting: Option<(Reporter, u64)> = None;
    let (mut is_stopped, mut owes_answer, mut planned_at) = (false, true, now());
    while !is_stopped && !profiler.is_exiting.load(Ordering::SeqCst) {
        if let Some((mut reporter, _)) = counting.take_if(|_| is_paused) {
            session.report(&mut reporter, true, channel)?;
        }
        if owes_answer && profiler.tracer.with(|recording| recording.unplanned.is_empty()) == Some(true) {
            owes_answer = false;
            if is_paused {
                Message::Paused.write(now(), 0, &mut out);
            } else {
                let reporter = Reporter::new(session.paths);
                session.begin_counting(go.is_some(), &mut out);
                // This makes room for the first trials.
                reporter.costs();
                counting = Some((reporter, now() + REPORT_INTERVAL_NS));
            }
        }
        let began = now();
        if let Some((reporter, due)) = counting.as_mut().filter(|(_, due)| *due <= began) {
            session.report(reporter, false, channel)?;
            *due = now() + REPORT_INTERVAL_NS.max(REST * (now() - began).min(REPORT_INTERVAL_NS));
        }
        session.take_news(&mut out);
        let module = profiler.tracer.with(|recording| recording.to_announce.pop_front()).flatten();
        module.as_ref().map_or(Message::Tick, |(loaded, path)| Message::Loaded(*loaded, path)).write(
            now(),
            0,
            &mut out,
        );
        channel.write_all(out.drain(..).as_slice())?;
        // Nothing is sent while a plan is due, or each side could wait for the other to read.
        let mut awaits_plan = module.is_some();
        let pause = if now() - planned_at < BUSY_FOR_NS { BUSY_PAUSE } else { IDLE_PAUSE };
        let mut has_order = !awaits_plan && channel.wait(pause);
        while std::mem::take(&mut has_order) || awaits_plan {
            let mut order = [0];
            channel.read_exact(&mut order)?;
            match order {
                [GO] => drop(go.take()),
                [PLAN] => {
                    profiler.tracer.apply(runtime, Plan::read(channel)?);
                    (awaits_plan, planned_at) = (false, now());
                }
                [order @ (PAUSE | RESUME)] => (is_paused, owes_answer) = (order == PAUSE, true),
                _ => is_stopped = true,
            }
        }
    }
    counting.iter_mut().try_for_each(|(reporter, _)| session.report(reporter, true, channel))?;
    Ok(out)
}

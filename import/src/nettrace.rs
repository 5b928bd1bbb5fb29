//! The samples in a `.nettrace` file, as dotnet-trace writes it. Its names come last, so they are joined at the end.

use std::io::Read;

use clr_symbols::{Name, RangeMap};
use clrscope_snapshot::{
    Frame, Function, FunctionKind, Loss, Sample, Thread, ThreadId, ThreadState, Tier, Writer,
};
use diagnostics_ipc::events::CodeEvent;
use diagnostics_ipc::nettrace::{self, Event, Parser};
use rustc_hash::FxHashMap;

use crate::{BIAS, Error};

const SAMPLER: &str = "Microsoft-DotNETCore-SampleProfiler";
const IN_MANAGED_CODE: u8 = 2;
const MAX_EVENT_FRAMES: usize = 100;
/// The sampler aims for this, and a thread's first sample has no other measure.
const INTERVAL_NS: u64 = 1_000_000;
const MAX_INTERVAL_NS: u64 = 100 * INTERVAL_NS;

#[derive(Default)]
struct Trace {
    code: RangeMap<std::rc::Rc<Name>>,
    stacks: FxHashMap<Vec<u64>, usize>,
    /// By thread: each one's time, stack, and whether it was in managed code.
    samples: FxHashMap<u64, Vec<(u64, usize, bool)>>,
}

impl Trace {
    fn take(&mut self, event: &Event) {
        if event.kind.provider == SAMPLER && !event.stack.is_empty() {
            let next = self.stacks.len();
            let stack = self
                .stacks
                .get(event.stack)
                .copied()
                .unwrap_or_else(|| *self.stacks.entry(event.stack.to_vec()).or_insert(next));
            self.samples.entry(event.thread).or_default().push((
                event.time,
                stack,
                event.payload.first() == Some(&IN_MANAGED_CODE),
            ));
        } else if let Some(CodeEvent::MethodLoad(method)) = CodeEvent::parse(event) {
            self.code.overlay(
                method.start..method.start.saturating_add(method.size.max(1).into()),
                Name::of_event(&method).into(),
            );
        }
    }
}

fn frame(name: &Name, writer: &mut Writer<Vec<u8>>) -> clrscope_snapshot::FrameId {
    let function = Function {
        name: name.name.clone(),
        parameters: name.parameters.clone(),
        kind: name.kind.into(),
        ..Function::default()
    };
    let code = writer.code(function, Tier::Unknown);
    writer.frame(Frame { code, ..Frame::default() })
}

pub fn convert(mut input: impl Read, name: &str) -> Result<Vec<u8>, Error> {
    let (mut trace, mut parser, mut buffer) = (Trace::default(), Parser::default(), vec![0; 1 << 20]);
    while let len @ 1.. = input.read(&mut buffer)? {
        match parser.feed(&buffer[..len], |event| trace.take(&event)) {
            Ok(()) => {}
            Err(nettrace::Error::UnknownFormat) => return Err(Error::NewerNetTrace),
            Err(nettrace::Error::Malformed(_)) => break,
        }
    }
    let start = trace
        .samples
        .values()
        .filter_map(|samples| Some(samples.first()?.0))
        .min()
        .ok_or(Error::NoSamples)?;

    let mut writer = crate::start_snapshot("nettrace", name, true)?;
    writer.note(format!("{BIAS} Time in managed code counts as running, and all other time as waiting."));
    if !parser.ended() {
        writer.note(
            "The file is cut short or damaged, so its last samples and its names may be missing.".to_owned(),
        );
    }
    writer.lost(Loss::BufferFull, parser.dropped_events());
    let (unknown, truncated) =
        (Name::unknown("not in the trace's rundown"), Name::new("[truncated]", FunctionKind::Truncated));
    let (mut stacks, mut frames) = (vec![None; trace.stacks.len()], FxHashMap::default());
    for (addresses, &index) in &trace.stacks {
        let root = (addresses.len() >= MAX_EVENT_FRAMES).then(|| frame(&truncated, &mut writer));
        stacks[index] =
            addresses.iter().rev().fold(root.map(|root| writer.stack(None, root)), |parent, &address| {
                let name = || {
                    trace
                        .code
                        .get(address)
                        .or(trace.code.get(address.wrapping_sub(1)))
                        .map_or(&unknown, |(_, name)| name)
                };
                let frame = *frames.entry(address).or_insert_with(|| frame(name(), &mut writer));
                Some(writer.stack(parent, frame))
            });
        if writer.is_full() {
            writer.flush(0)?;
        }
    }
    let (mut threads, mut end_us) = (Vec::from_iter(trace.samples), 0);
    threads.sort_by_key(|(tid, _)| *tid);
    for (id, (tid, samples)) in (0..).zip(threads) {
        writer.thread(Thread { id, process: 0, tid: tid as u32, name: String::new() });
        for (index, &(time, stack, is_managed)) in samples.iter().enumerate() {
            let gap = samples.get(index + 1).map(|next| next.0.saturating_sub(time));
            let (time_us, weight) = (
                time.saturating_sub(start) / 1000,
                gap.filter(|&gap| gap <= MAX_INTERVAL_NS).unwrap_or(INTERVAL_NS),
            );
            let state = if is_managed { ThreadState::Running } else { ThreadState::Waiting };
            stacks[stack].into_iter().for_each(|stack| {
                writer.sample(Sample { state, ..Sample::running(time_us, ThreadId(id), stack, weight) })
            });
            end_us = end_us.max(time_us.saturating_add(weight / 1000));
            if writer.is_full() {
                writer.flush(0)?;
            }
        }
    }
    Ok(writer.finish(end_us)?)
}

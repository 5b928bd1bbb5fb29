//! Folded stacks. They do not say what their weights are, so those stay plain numbers.

use std::io::Read;

use clrscope_snapshot::{FOLDED_BACKEND, Frame, Function, FunctionKind, Sample, Thread, ThreadId, Tier};
use rustc_hash::FxHashMap;

use crate::{BIAS, Error};

const MAX_BYTES: u64 = 1 << 30;

fn function(frame: &str) -> Function {
    // dotnet-trace writes `Assembly!Type.Method(parameters)`, and perf's scripts mark the kernel with `_[k]`.
    let (name, kind) = match frame.strip_suffix("_[k]").or(frame.strip_suffix(" [kernel]")) {
        Some(name) => (name, FunctionKind::Kernel),
        None if frame.contains('.') && !frame.starts_with('[') => {
            (frame.split_once('!').map_or(frame, |(_, name)| name), FunctionKind::Managed)
        }
        None => (frame, FunctionKind::Native),
    };
    Function { name: name.to_owned(), kind: kind.into(), ..Function::default() }
}

pub fn convert(input: impl Read, name: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES).read_to_end(&mut bytes)? as u64 == MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let (mut writer, mut frames) =
        (crate::start_snapshot(FOLDED_BACKEND, name, false)?, FxHashMap::default());
    writer.thread(Thread::default());
    for (number, line) in
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        let parse = || {
            let (path, weight) = line.rsplit_once([' ', '\t'])?;
            Some((
                path,
                weight.parse::<f64>().ok().filter(|weight| (0.0..1e18).contains(weight))?.round() as u64,
            ))
        };
        let (path, weight) =
            parse().ok_or(if frames.is_empty() { Error::UnknownFormat } else { Error::BadLine(number) })?;
        let stack = path.split(';').map(str::trim).fold(None, |parent, frame| {
            let frame = *frames.entry(frame).or_insert_with(|| {
                let code = writer.code(function(frame), Tier::Unknown);
                writer.frame(Frame { code, ..Frame::default() })
            });
            Some(writer.stack(parent, frame))
        });
        stack.into_iter().for_each(|stack| writer.sample(Sample::running(0, ThreadId(0), stack, weight)));
        if writer.is_full() {
            writer.flush(0)?;
        }
    }
    if frames.is_empty() {
        return Err(Error::UnknownFormat);
    }
    if ["CPU_TIME", "UNMANAGED_CODE_TIME"].iter().any(|marker| frames.contains_key(marker)) {
        writer.note(BIAS.to_owned());
    }
    Ok(writer.finish(0)?)
}

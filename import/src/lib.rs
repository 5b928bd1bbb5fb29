//! Converts the profiles that people already have into snapshots, in memory.

mod folded;
mod nettrace;

use std::io::{self, Read};

/// Says that samples came from the runtime's own sampler.
const BIAS: &str = "These samples come from the runtime's own sampler, which stops threads only at safe points. It blames the wrong methods in tight loops, cuts stacks at 100 frames, and cannot tell running from blocked. Record with clrscope for a true profile.";

/// Why a file could not be converted.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "it is not a clrscope snapshot, a .nettrace file or folded stacks; pass a .csnap file that `clrscope record` wrote"
    )]
    UnknownFormat,
    #[error("line {0} is not a folded stack. Each needs frames joined by ';', a space and a weight")]
    BadLine(usize),
    #[error("it is over the limit of 1 GB for folded stacks. Filter it first")]
    TooLarge,
    #[error("it is in a NetTrace version newer than 5. Record with `dotnet-trace collect`, or with clrscope")]
    NewerNetTrace,
    #[error(
        "it holds no samples. Record with the runtime's sample profiler on, as `dotnet-trace collect` does by default, or with clrscope"
    )]
    NoSamples,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Converts a file of either kind, told by how it starts, into the bytes of a snapshot.
pub fn convert(start: &[u8], input: impl Read, name: &str) -> Result<Vec<u8>, Error> {
    if start.starts_with(b"Nettrace") { nettrace::convert(input, name) } else { folded::convert(input, name) }
}

fn start_snapshot(
    backend: &str,
    name: &str,
    is_timeline: bool,
) -> io::Result<clrscope_snapshot::Writer<Vec<u8>>> {
    use clrscope_snapshot::{Info, Process, Writer};
    let mut writer = Writer::new(
        Vec::new(),
        Info { backend: backend.to_owned(), frequency: 1000, is_timeline, ..Info::default() },
    )?;
    writer.process(Process { name: name.to_owned(), ..Process::default() });
    Ok(writer)
}

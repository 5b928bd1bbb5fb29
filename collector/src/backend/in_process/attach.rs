//! Reaches the library in a running process, and has the runtime load it first if it is not there.

use std::time::{Duration, Instant};

use clr_symbols::Runtime;
use diagnostics_ipc::client;
use profiler_link::CLSID;
use profiler_link::channel::Channel;

use super::connection::{Failure, Link, NOT_64_BIT};
use crate::error::Error;
use crate::event_pipe;
use crate::host::library::{flavour, place};
use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;
use crate::library::{Flavour, Library};

pub const NO_PLACE: &str = "there is no folder that the profiler library can be written to and run from. Set TMPDIR to one, or install the library with `clrscope env`";
const DEADLINE: Duration = Duration::from_secs(10);
const GREETING_DEADLINE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// The runtime is still starting, all its slots are taken, or the library has yet to leave from the last time.
const PASSING: [u32; 3] = [0x8013_135B, 0x8013_136A, 0x8013_1375];

fn unavailable(reason: impl ToString) -> Error {
    Error::InProcessUnavailable(reason.to_string())
}

/// The library to load, if the runtime can be told to load one.
fn attachable(target: &ProcTarget) -> Result<Library, Error> {
    let restart = "Restart it with the variables from `clrscope env`, or launch it with clrscope";
    match target.runtime().ok().flatten() {
        _ if flavour(target) == Flavour::Windows32 => Err(unavailable(NOT_64_BIT)),
        Some(Runtime::CoreClr(_)) if event_pipe::is_turned_off(target) => {
            Err(unavailable(format!("its diagnostics port is turned off. {restart}")))
        }
        Some(Runtime::CoreClr(_)) => Library::find(flavour(target)),
        Some(Runtime::Framework) => {
            Err(unavailable(format!(".NET Framework cannot load a profiler later. {restart}")))
        }
        _ => Err(unavailable("only CoreCLR and .NET Framework load profilers")),
    }
}

pub fn check(pid: u32) -> Result<&'static str, Error> {
    attachable(&ProcTarget::new(pid, None)).map(|_| "the profiler library can be attached")
}

/// Returns `None` if it is worth trying again.
async fn load(target: &ProcTarget, port: &DiagnosticsPort) -> Result<Option<Channel>, Error> {
    let (library, mut failure) = (attachable(target)?, NO_PLACE.to_owned());
    for placed in place(target, &library).flatten() {
        match client::attach_profiler(port, CLSID, &placed.path.to_string_lossy()).await {
            Ok(()) => return Ok(port.connect_to_library().await.ok()),
            Err(client::Error::Refused(code)) if PASSING.contains(&code) => return Ok(None),
            Err(client::Error::Io(_))
                if target.age().is_some_and(|age| age < event_pipe::SOCKET_APPEARS_WITHIN) =>
            {
                return Ok(None);
            }
            Err(client::Error::Io(error)) => return Err(unavailable(port.explain(&error))),
            Err(error) => {
                failure = format!(
                    "it could not load {}: {error}. Profilers may be turned off (DOTNET_EnableDiagnostics_Profiler), or its C library may be older than the one that clrscope was built with",
                    placed.path.display()
                );
            }
        }
    }
    Err(unavailable(failure))
}

pub fn attach(pid: u32, link: &Link) -> Result<(), Error> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
    let (target, began) = (ProcTarget::new(pid, None), Instant::now());
    let silent =
        || unavailable("it does not answer. It may be stopped, or another recorder may be sampling it");
    while began.elapsed() < DEADLINE {
        let port = DiagnosticsPort::of(&target).ok_or(Error::Exited(pid))?;
        let reach = async {
            match port.connect_to_library().await {
                Ok(channel) => Ok(Some(channel)),
                Err(_) => load(&target, &port).await,
            }
        };
        let channel = runtime
            .block_on(async { tokio::time::timeout(DEADLINE, reach).await })
            .map_err(|_| silent())??;
        match channel.map(|channel| link.serve(channel).recv_timeout(GREETING_DEADLINE)) {
            Some(Ok(Ok(()))) => return Ok(()),
            Some(Ok(Err(Failure::Refused(reason)))) => return Err(unavailable(reason)),
            Some(Err(_)) => return Err(silent()),
            // The library was just leaving.
            Some(Ok(Err(Failure::Closed))) | None => std::thread::sleep(RETRY_INTERVAL),
        }
    }
    Err(unavailable("its runtime has no free slot for a profiler, or its temp folder cannot be written to"))
}

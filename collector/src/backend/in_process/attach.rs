//! Reaches the library in a running process, and has the runtime load it first if it is not there.

use std::time::{Duration, Instant};

use clr_symbols::Runtime;
use diagnostics_ipc::client;
use profiler_link::Role;
use profiler_link::channel::Channel;

use super::connection::{Failure, Link, NOT_64_BIT};
use super::slot::explain_holder;
use crate::error::Error;
use crate::event_pipe;
use crate::host::library::{flavour, place};
use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;
use crate::library::{Flavour, Library};

pub const NO_PLACE: &str = "there is no folder that the profiler library can be written to and run from. Set TMPDIR to one, or install the library with `clrscope env`";
const DEADLINE: Duration = Duration::from_secs(10);
const GREETING_DEADLINE: Duration = Duration::from_secs(3);
/// Every assembly in scope gets its probes first.
const START_DEADLINE: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// The runtime is still starting, all its slots are taken, or the library has yet to leave from the last time.
const PASSING: [u32; 3] = [0x8013_135B, SLOT_TAKEN, 0x8013_1375];
const SLOT_TAKEN: u32 = 0x8013_136A;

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

/// Says what attaching would do, without doing it.
pub fn check(pid: u32) -> Result<&'static str, Error> {
    attachable(&ProcTarget::new(pid, None)).map(|_| "the profiler library can be attached")
}

/// The same for tracing.
pub fn check_tracing(pid: u32) -> Result<&'static str, String> {
    let target = ProcTarget::new(pid, None);
    let is_framework = matches!(target.runtime(), Ok(Some(Runtime::Framework)));
    match explain_holder(&target, is_framework) {
        Some(holder) => Err(holder),
        None if is_framework => {
            Err(".NET Framework can be traced only from its start. Launch it with clrscope".to_owned())
        }
        None => Ok("no other profiler was given its slot at start"),
    }
}

/// Returns `None` if it is worth trying again.
async fn load(target: &ProcTarget, port: &DiagnosticsPort, role: Role) -> Result<Option<Channel>, Error> {
    let (library, mut failure) = (attachable(target)?, NO_PLACE.to_owned());
    for placed in place(target, &library).flatten() {
        match client::attach_profiler(port, role.class(), &placed.path.to_string_lossy()).await {
            Ok(()) => return Ok(port.connect_to_library(role).await.ok()),
            Err(client::Error::Refused(SLOT_TAKEN)) if role == Role::Tracer => {
                let attached = "a profiler that another tool attached has its one slot for tracing. End that tool, or restart the process";
                return Err(unavailable(explain_holder(target, false).unwrap_or(attached.to_owned())));
            }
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
        || unavailable("it does not answer. It may be stopped, or another recorder may be recording it");
    while began.elapsed() < DEADLINE {
        let port = DiagnosticsPort::of(&target).ok_or(Error::Exited(pid))?;
        let reach = async {
            // Where nothing can be attached, the library in the main slot samples too.
            for role in [link.role()].into_iter().chain(attachable(&target).is_err().then_some(Role::Tracer))
            {
                if let Ok(channel) = port.connect_to_library(role).await {
                    return Ok(Some(channel));
                }
            }
            load(&target, &port, link.role()).await
        };
        let channel = runtime
            .block_on(async { tokio::time::timeout(DEADLINE, reach).await })
            .map_err(|_| silent())??;
        let greet = |greeting: std::sync::mpsc::Receiver<_>| match greeting.recv_timeout(GREETING_DEADLINE) {
            Ok(Ok(())) => greeting.recv_timeout(START_DEADLINE),
            failure => failure,
        };
        match channel.map(|channel| greet(link.serve(channel))) {
            Some(Ok(Ok(()))) => return Ok(()),
            Some(Ok(Err(Failure::Refused(reason)))) => return Err(unavailable(reason)),
            Some(Err(_)) => return Err(silent()),
            // The library was just leaving.
            Some(Ok(Err(Failure::Closed))) | None => std::thread::sleep(RETRY_INTERVAL),
        }
    }
    Err(unavailable("its runtime has no free slot for a profiler, or its temp folder cannot be written to"))
}

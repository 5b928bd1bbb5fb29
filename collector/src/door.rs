//! How the managed API in an application finds its recorder.
//!
//! Its invitation is an address and a token, which we say first. Any user can see the address, and take
//! it once we are gone.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use diagnostics_ipc::client::{Provider, SessionConfig};
use profiler_link::channel::{self, Channel, Listener};
use tokio::sync::oneshot;

use crate::error::Error;
use crate::event_pipe::{self, Session};
use crate::host;
use crate::host::launch::{InvokingUser, Program};
use crate::host::port::DiagnosticsPort;
use crate::host::target::ProcTarget;

const VARIABLE: &str = "CLRSCOPE_API";
const PROVIDER: &str = "ClrScope-Api";
const ASSEMBLY: &str = "ClrScope.Api.dll";
const INVITED_WITHIN: Duration = Duration::from_secs(3);

/// Takes the connections of applications.
pub struct Door {
    listener: Listener,
    /// What to greet them with.
    pub token: String,
    only_pid: Option<u32>,
}

/// Dropping it closes the door, and withdraws the invitation.
pub struct Doorstop {
    wake: Box<dyn Fn() + Send + Sync>,
    invitation: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl Drop for Doorstop {
    fn drop(&mut self) {
        (self.wake)();
        if let Some((withdraw, inviter)) = self.invitation.take() {
            drop(withdraw);
            drop(inviter.join());
        }
    }
}

/// Keeps a session open that asks for no events, but carries the invitation to the API whenever that is loaded.
async fn invite(
    pid: u32,
    invitation: &str,
    answer: mpsc::Sender<Result<(), String>>,
    withdrawn: oneshot::Receiver<()>,
) {
    let (target, arguments) = (ProcTarget::new(pid, None), format!("invitation=\"{invitation}\""));
    let Some(port) = DiagnosticsPort::of(&target).filter(|_| !event_pipe::is_turned_off(&target)) else {
        return drop(answer.send(Err("its diagnostics port is turned off".to_owned())));
    };
    let providers = [Provider { arguments: &arguments, ..Provider::new(PROVIDER, 0, 4) }];
    let config =
        SessionConfig { buffer_mb: 1, providers: &providers, rundown_keywords: 0, with_stacks: false };
    let started = Session::start(&port, &config, event_pipe::loaded_at(target.age().unwrap_or_default()));
    let Ok(started) = tokio::time::timeout(INVITED_WITHIN, started).await else { return };
    drop(answer.send(started.as_ref().map(drop).map_err(String::clone)));
    let Ok(mut session) = started else { return };
    let id = session.id;
    tokio::select! {
        () = async { while session.read(|_| {}).await.is_some() {} } => {}
        () = async { drop(withdrawn.await); event_pipe::stop(&port, id).await } => {}
    }
}

impl Door {
    /// Also returns the invitation.
    fn open(only_pid: Option<u32>, user: Option<u32>) -> io::Result<(Self, Doorstop, String)> {
        let [name, token] = [getrandom::u64()?, getrandom::u64()?].map(|secret| format!("{secret:x}"));
        let address = channel::recorder_address(&name);
        let listener = host::in_network_of(only_pid, || Listener::bind(&address, user))?;
        let (stop, invitation) =
            (Doorstop { wake: listener.waker()?, invitation: None }, format!("{address},{token}"));
        Ok((Self { listener, token, only_pid }, stop, invitation))
    }

    /// For a program that is about to be launched, and its descendants.
    pub fn for_launch(program: &mut Program) -> Result<(Self, Doorstop), Error> {
        let (door, stop, invitation) =
            Self::open(None, InvokingUser::get().map(|user| user.uid)).map_err(Error::System)?;
        program.variables.push((VARIABLE.into(), invitation.into()));
        Ok((door, stop))
    }

    /// Whether a running process has loaded the API.
    pub fn is_expected_by(pid: u32) -> bool {
        let mut mappings = ProcTarget::new(pid, None).read_mappings().into_iter().flatten();
        mappings
            .any(|entry| entry.mapping.file.is_some_and(|file| file.name().eq_ignore_ascii_case(ASSEMBLY)))
    }

    /// For a running process, which knows of it when this returns.
    pub fn for_process(pid: u32) -> Result<(Self, Doorstop), Error> {
        let (door, mut stop, invitation) = Self::open(Some(pid), host::user_of(pid)).map_err(|error| {
            Error::ApiUnreachable(format!("no socket can be opened in its network ({error})"))
        })?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::System)?;
        let ((answer, answered), (withdraw, withdrawn)) = (mpsc::channel(), oneshot::channel());
        let inviter = std::thread::Builder::new()
            .name("invitation".into())
            .spawn(move || runtime.block_on(invite(pid, &invitation, answer, withdrawn)));
        stop.invitation = Some((withdraw, inviter.map_err(Error::System)?));
        answered
            .recv()
            .unwrap_or(Err("it does not answer on its diagnostics port".to_owned()))
            .map_err(Error::ApiUnreachable)?;
        Ok((door, stop))
    }

    /// The next application's pid and channel. `None` once its [`Doorstop`] is gone.
    pub fn accept(&mut self) -> Option<(u32, Channel)> {
        loop {
            let channel = self.listener.accept().ok()?;
            match channel.peer_pid() {
                Some(pid) if pid == std::process::id() => return None,
                Some(pid) if self.only_pid.is_none_or(|only| only == pid) => return Some((pid, channel)),
                _ => {}
            }
        }
    }
}

//! A process's diagnostics pipe.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::time::Duration;

use diagnostics_ipc::client::Port;
use profiler_link::Role;
use profiler_link::channel::{self, Channel};
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient};
use tokio::sync::Mutex;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;
use windows_sys::Win32::System::Pipes::GetNamedPipeServerProcessId;

use super::target::ProcTarget;

/// The runtime has one instance of its pipe waiting, and makes the next after each command.
const ATTEMPTS: usize = 1000;
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct DiagnosticsPort {
    pub pid: u32,
}

impl DiagnosticsPort {
    /// Returns `None` if the process is gone.
    pub fn of(target: &ProcTarget) -> Option<Self> {
        target.status().filter(|status| !status.is_gone).map(|_| Self { pid: target.pid })
    }

    /// Says why connecting failed, and how to mend it.
    pub fn explain(&self, error: &io::Error) -> String {
        match error.kind() {
            io::ErrorKind::NotFound => {
                "it has no diagnostics pipe (it is still starting, or diagnostics are off)".to_owned()
            }
            io::ErrorKind::PermissionDenied => {
                "its diagnostics pipe belongs to another user (run as administrator)".to_owned()
            }
            _ => format!("its diagnostics pipe failed: {error}"),
        }
    }

    /// Connects to the profiler library, if the process has it.
    pub async fn connect_to_library(&self, role: Role) -> io::Result<Channel> {
        let channel = Channel::connect(&channel::library_name(self.pid, role))?;
        if channel.peer_pid() == Some(self.pid) {
            Ok(channel)
        } else {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
    }

    #[allow(unsafe_code, reason = "tokio does not say who serves a pipe")]
    fn open(&self) -> io::Result<NamedPipeClient> {
        let (pipe, mut server) =
            (ClientOptions::new().open(format!(r"\\.\pipe\dotnet-diagnostic-{}", self.pid))?, 0);
        // SAFETY: the handle is an open pipe.
        channel::check(unsafe { GetNamedPipeServerProcessId(pipe.as_raw_handle(), &mut server) })?;
        if server == self.pid { Ok(pipe) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }
}

impl Port for DiagnosticsPort {
    type Stream = NamedPipeClient;

    /// The runtime never answers again if a client connects while it is making its next instance.
    async fn turn(&self) -> impl Sized {
        static TURNS: [Mutex<()>; 61] = [const { Mutex::const_new(()) }; _];
        TURNS[self.pid as usize % TURNS.len()].lock().await
    }

    async fn connect(&self) -> io::Result<NamedPipeClient> {
        for attempt in 0..ATTEMPTS {
            match self.open() {
                Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) => {}
                // Between two instances there may be none.
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempt < ATTEMPTS / 20 => {}
                opened => return opened,
            }
            tokio::time::sleep(POLL).await;
        }
        self.open()
    }
}

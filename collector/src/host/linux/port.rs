//! Finds a process's diagnostics socket, wherever its `TMPDIR` and namespaces put it.

use std::io;
use std::path::PathBuf;

use diagnostics_ipc::client::Port;
use profiler_link::Role;
use profiler_link::channel::{self, Channel};
use rustix::fs::FileType;
use tokio::net::UnixStream;

use crate::host::root::{self, Root};
use crate::host::target::ProcTarget;

const MAX_FOLDER_ENTRIES: usize = 100_000;

#[derive(Clone)]
pub struct DiagnosticsPort {
    root: Root,
    folder: PathBuf,
    inner_pid: u32,
    start_ticks: u64,
    pub pid: u32,
}

impl DiagnosticsPort {
    /// Returns `None` if the process is gone.
    pub fn of(target: &ProcTarget) -> Option<Self> {
        Some(Self {
            root: target.root.clone()?,
            folder: target.temp_folder(),
            inner_pid: target.inner_pid(),
            start_ticks: target.status()?.start_ticks,
            pid: target.pid,
        })
    }

    async fn connect_to(&self, name: &str) -> io::Result<UnixStream> {
        // Going by handle also gets around the 108-byte limit on a socket's path.
        let handle = self.root.handle(&self.folder.join(name))?;
        if root::file_type(&handle)? != FileType::Socket {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let stream = UnixStream::connect(root::path_of(&handle)).await?;
        let is_target = stream.peer_cred()?.pid() == Some(self.pid.cast_signed());
        if is_target { Ok(stream) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }

    /// Connects to the profiler library, if the process has it.
    pub async fn connect_to_library(&self, role: Role) -> io::Result<Channel> {
        let stream = self.connect_to(&channel::library_name(self.inner_pid, role)).await?.into_std()?;
        stream.set_nonblocking(false).map(|()| stream.into())
    }

    /// Says why connecting failed, and how to mend it.
    pub fn explain(&self, error: &io::Error) -> String {
        let folder = self.folder.display();
        match error.kind() {
            io::ErrorKind::NotFound => format!(
                "it has no diagnostics socket in {folder} (the folder is read-only, or was cleaned; restart it with a writable TMPDIR)"
            ),
            io::ErrorKind::ConnectionRefused => format!(
                "its diagnostics socket in {folder} is stale (delete the file and restart the process)"
            ),
            io::ErrorKind::PermissionDenied => {
                format!("its diagnostics socket in {folder} belongs to another user (run with sudo)")
            }
            _ => format!("its diagnostics socket failed: {error}"),
        }
    }
}

impl Port for DiagnosticsPort {
    type Stream = UnixStream;

    async fn connect(&self) -> io::Result<UnixStream> {
        let prefix = format!("dotnet-diagnostic-{}-", self.inner_pid);
        let mut result = self.connect_to(&format!("{prefix}{}-socket", self.start_ticks)).await;
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            // In a time namespace, the process sees another start time than we do.
            let entries = std::fs::read_dir(root::path_of(&self.root.handle(&self.folder)?))?;
            let names = entries
                .take(MAX_FOLDER_ENTRIES)
                .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
            for name in Vec::from_iter(names.filter(|name| name.starts_with(&prefix))) {
                result = self.connect_to(&name).await;
                if result.is_ok() {
                    break;
                }
            }
        }
        result
    }
}

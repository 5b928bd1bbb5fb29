//! Finds a process's diagnostics socket, wherever its `TMPDIR` and namespaces put it.

use std::io;
use std::path::PathBuf;

use diagnostics_ipc::client::Port;
use rustix::fs::FileType;
use tokio::net::UnixStream;

use crate::host::root::{self, Root};
use crate::host::target::ProcTarget;

const MAX_FOLDER_ENTRIES: usize = 100_000;

#[derive(Clone)]
pub struct DiagnosticsPort {
    root: Root,
    folder: PathBuf,
    prefix: String,
    start_ticks: u64,
    pub pid: u32,
}

impl DiagnosticsPort {
    /// Returns `None` if the process is gone.
    pub fn of(target: &ProcTarget) -> Option<Self> {
        Some(Self {
            root: target.root.clone()?,
            folder: target.variable("TMPDIR").unwrap_or_else(|| "/tmp".into()),
            prefix: format!("dotnet-diagnostic-{}-", target.inner_pid()),
            start_ticks: target.stat()?.starttime,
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
        let mut result = self.connect_to(&format!("{}{}-socket", self.prefix, self.start_ticks)).await;
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            // In a time namespace, the process sees another start time than we do.
            let entries = std::fs::read_dir(root::path_of(&self.root.handle(&self.folder)?))?;
            let names = entries
                .take(MAX_FOLDER_ENTRIES)
                .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
            for name in Vec::from_iter(names.filter(|name| name.starts_with(&self.prefix))) {
                result = self.connect_to(&name).await;
                if result.is_ok() {
                    break;
                }
            }
        }
        result
    }
}

/// Whether the process was told not to open a port.
pub fn is_turned_off(target: &ProcTarget) -> bool {
    ["EnableDiagnostics", "EnableDiagnostics_IPC"]
        .iter()
        .any(|name| target.runtime_setting(name).is_some_and(|value| value.as_os_str() == "0"))
}

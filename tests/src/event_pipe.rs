//! An EventPipe session, as other tools would start one: a peer to measure, and a witness to check against.

use std::io;
use std::path::PathBuf;

use diagnostics_ipc::client::{self, Port, SessionConfig};
use diagnostics_ipc::nettrace::{Event, Parser};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::target::Target;

struct Socket(PathBuf);

impl Port for Socket {
    type Stream = UnixStream;

    async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.0).await
    }
}

/// The target's diagnostics socket.
pub fn socket_of(target: &Target) -> PathBuf {
    let mut paths = target.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.to_string_lossy().ends_with("-socket")).unwrap()
}

/// Keeps a session open while `during` runs, and passes on its events.
pub fn with_session<T>(
    socket: PathBuf,
    config: &SessionConfig,
    mut on_event: impl FnMut(Event) + Send,
    during: impl FnOnce() -> T,
) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let port = Socket(socket);
    let mut session = runtime.block_on(client::start_session(&port, config)).unwrap();
    let (id, stream) = (session.id, &mut session.stream);
    let (port, runtime) = (&port, &runtime);
    std::thread::scope(|scope| {
        let (finished, wait) = tokio::sync::oneshot::channel::<()>();
        let read = async move {
            let (mut parser, mut buffer) = (Parser::default(), vec![0; 1 << 16]);
            while let len @ 1.. = stream.read(&mut buffer).await.unwrap() {
                parser.feed(&buffer[..len], &mut on_event).unwrap();
            }
        };
        let stop = async move {
            let _ = wait.await;
            client::stop_session(port, id).await.unwrap();
        };
        scope.spawn(move || runtime.block_on(async { tokio::join!(read, stop) }));
        let _stops_on_drop = finished;
        during()
    })
}

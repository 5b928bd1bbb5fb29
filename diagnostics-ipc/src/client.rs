//! The commands of the diagnostics port. A connection carries one command.
//!
//! Protocol: `documentation/design-docs/ipc-protocol.md` in dotnet/diagnostics.

use std::io;

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::wire::{Cursor, put_counted_text};

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_LEN: usize = 20;
const UNKNOWN_COMMAND: u32 = 0x8013_1385;
const NETTRACE_FORMAT: u32 = 1;

type Command = [u8; 2];
const STOP_TRACING: Command = [2, 1];
const COLLECT_TRACING_2: Command = [2, 3];
const COLLECT_TRACING_3: Command = [2, 4];
const COLLECT_TRACING_4: Command = [2, 5];
const COLLECT_TRACING_5: Command = [2, 6];
const ATTACH_PROFILER: Command = [3, 1];
const PROCESS_INFO_2: Command = [4, 4];
const REPLY_OK: Command = [0xff, 0];
const REPLY_ERROR: Command = [0xff, 0xff];

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the reply is not in the diagnostics protocol")]
    Malformed,
    #[error("the runtime refused with error {0:#010x}")]
    Refused(u32),
    #[error("the request is over the protocol's limit of 64 KB")]
    TooLarge,
}

/// Opens connections to one runtime.
pub trait Port {
    /// A connection.
    type Stream: AsyncRead + AsyncWrite + Unpin;

    /// Opens a new connection.
    fn connect(&self) -> impl Future<Output = io::Result<Self::Stream>>;

    /// Waits until a command may be sent. What it returns is held until the reply has come.
    fn turn(&self) -> impl Future<Output = impl Sized> {
        async {}
    }
}

/// What a runtime says about itself. Its command line is left out, since it may hold secrets.
#[derive(Debug, PartialEq, Eq)]
pub struct ProcessInfo {
    /// The assembly that holds `Main`. Empty early in start-up.
    pub entry_assembly: String,
    /// Such as `8.0.15`.
    pub runtime_version: String,
}

/// Events to turn on.
#[derive(Clone, Copy)]
pub struct Provider<'a> {
    /// The provider's name.
    pub name: &'a str,
    /// A mask of the provider's keywords.
    pub keywords: u64,
    /// 4 is informational and 5 verbose.
    pub level: u32,
    /// As `key=value;key=value`.
    pub arguments: &'a str,
    /// If there are any, only these events are wanted. Before .NET 10 the rest are sent as well.
    pub only_events: &'a [u32],
}

impl<'a> Provider<'a> {
    /// With no arguments, and all the events of those keywords.
    pub const fn new(name: &'a str, keywords: u64, level: u32) -> Self {
        Self { name, keywords, level, arguments: "", only_events: &[] }
    }
}

/// The settings of an EventPipe session.
pub struct SessionConfig<'a> {
    /// The most memory that the target may use for events that we have not read yet.
    pub buffer_mb: u32,
    /// The events.
    pub providers: &'a [Provider<'a>],
    /// What the runtime lists when the session stops, or 0 for nothing. Before .NET 9 any other
    /// value lists everything.
    pub rundown_keywords: u64,
    /// Whether events need their stacks. Before .NET 8 they have them regardless.
    pub with_stacks: bool,
}

/// A running session. The runtime ends it when it finds the stream closed.
pub struct Session<S> {
    /// For [`stop_session`].
    pub id: u64,
    /// The events, in the NetTrace format.
    pub stream: S,
}

async fn call<P: Port>(port: &P, command: Command, payload: &[u8]) -> Result<(Vec<u8>, P::Stream), Error> {
    let size = u16::try_from(HEADER_LEN + payload.len()).map_err(|_| Error::TooLarge)?;
    let _turn = port.turn().await;
    let mut stream = port.connect().await?;
    stream.write_all(&[MAGIC, &size.to_le_bytes()[..], &command, &[0, 0], payload].concat()).await?;

    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let Some(&[size_low, size_high, set, id, _, _]) = header.strip_prefix(MAGIC) else {
        return Err(Error::Malformed);
    };
    let size = usize::from(u16::from_le_bytes([size_low, size_high]));
    let mut reply = vec![0; size.checked_sub(HEADER_LEN).ok_or(Error::Malformed)?];
    stream.read_exact(&mut reply).await?;
    match [set, id] {
        REPLY_OK => Ok((reply, stream)),
        REPLY_ERROR => Err(Cursor(&reply).u32().map_or(Error::Malformed, Error::Refused)),
        _ => Err(Error::Malformed),
    }
}

/// Asks the runtime about itself.
pub async fn process_info(port: &impl Port) -> Result<ProcessInfo, Error> {
    let (reply, _) = call(port, PROCESS_INFO_2, &[]).await?;
    let parse = |mut reply: Cursor| {
        let _pid_and_cookie = reply.take(24)?;
        for _command_line_os_architecture in 0..3 {
            reply.counted_text()?;
        }
        let entry_assembly = reply.counted_text()?;
        let version = reply.counted_text()?;
        Some(ProcessInfo { entry_assembly, runtime_version: version.split('+').next()?.to_owned() })
    };
    parse(Cursor(&reply)).ok_or(Error::Malformed)
}

/// Has the runtime load a profiler from a path in its own file system.
pub async fn attach_profiler(port: &impl Port, clsid: u128, path: &str) -> Result<(), Error> {
    let (mut payload, wait_for_gc, client_data_len) = (Vec::new(), 5000, 0);
    payload.put_u32_le(wait_for_gc);
    payload.put_u32_le((clsid >> 96) as u32);
    payload.put_u16_le((clsid >> 80) as u16);
    payload.put_u16_le((clsid >> 64) as u16);
    payload.put_u64(clsid as u64);
    put_counted_text(&mut payload, path);
    payload.put_u32_le(client_data_len);
    match Cursor(&call(port, ATTACH_PROFILER, &payload).await?.0).u32().ok_or(Error::Malformed)? {
        0 => Ok(()),
        code => Err(Error::Refused(code)),
    }
}

impl SessionConfig<'_> {
    fn request(&self, command: Command) -> Vec<u8> {
        let mut payload = Vec::new();
        if command == COLLECT_TRACING_5 {
            let streaming_session = 0;
            payload.put_u32_le(streaming_session);
        }
        payload.put_u32_le(self.buffer_mb);
        payload.put_u32_le(NETTRACE_FORMAT);
        match command >= COLLECT_TRACING_4 {
            true => payload.put_u64_le(self.rundown_keywords),
            false => payload.push(u8::from(self.rundown_keywords != 0)),
        }
        payload.extend((command >= COLLECT_TRACING_3).then_some(u8::from(self.with_stacks)));
        payload.put_u32_le(self.providers.len() as u32);
        for provider in self.providers {
            payload.put_u64_le(provider.keywords);
            payload.put_u32_le(provider.level);
            put_counted_text(&mut payload, provider.name);
            match provider.arguments {
                "" => payload.put_u32_le(0),
                arguments => put_counted_text(&mut payload, arguments),
            }
            if command == COLLECT_TRACING_5 {
                payload.push(u8::from(!provider.only_events.is_empty()));
                payload.put_u32_le(provider.only_events.len() as u32);
                provider.only_events.iter().for_each(|&id| payload.put_u32_le(id));
            }
        }
        payload
    }
}

/// Starts an EventPipe session, with the newest command that the runtime knows.
pub async fn start_session<P: Port>(
    port: &P,
    config: &SessionConfig<'_>,
) -> Result<Session<P::Stream>, Error> {
    for command in [COLLECT_TRACING_5, COLLECT_TRACING_4, COLLECT_TRACING_3, COLLECT_TRACING_2] {
        match call(port, command, &config.request(command)).await {
            Err(Error::Refused(UNKNOWN_COMMAND)) => {}
            Err(error) => return Err(error),
            Ok((reply, stream)) => {
                return Ok(Session { id: Cursor(&reply).u64().ok_or(Error::Malformed)?, stream });
            }
        }
    }
    Err(Error::Refused(UNKNOWN_COMMAND))
}

/// Stops a session. The runtime replies only after it has written the rest of the stream, so keep
/// reading that meanwhile.
pub async fn stop_session(port: &impl Port, session_id: u64) -> Result<(), Error> {
    call(port, STOP_TRACING, &session_id.to_le_bytes()).await.map(drop)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::io::DuplexStream;

    use super::*;

    /// Answers each connection with the next canned reply.
    struct Scripted {
        replies: RefCell<std::vec::IntoIter<Vec<u8>>>,
        peers: RefCell<Vec<DuplexStream>>,
    }

    impl Scripted {
        fn new(replies: Vec<Vec<u8>>) -> Self {
            Self { replies: replies.into_iter().into(), peers: RefCell::default() }
        }
    }

    impl Port for Scripted {
        type Stream = DuplexStream;

        async fn connect(&self) -> io::Result<DuplexStream> {
            let (ours, mut peer) = tokio::io::duplex(4096);
            let reply = self.replies.borrow_mut().next().unwrap();
            peer.write_all(&reply).await?;
            peer.shutdown().await?;
            self.peers.borrow_mut().push(peer);
            Ok(ours)
        }
    }

    fn reply(kind: Command, payload: &[u8]) -> Vec<u8> {
        [MAGIC, &((HEADER_LEN + payload.len()) as u16).to_le_bytes()[..], &kind, &[0, 0], payload].concat()
    }

    #[tokio::test]
    async fn an_older_runtime_gets_the_older_command() {
        let mut replies = vec![reply(REPLY_ERROR, &UNKNOWN_COMMAND.to_le_bytes()); 3];
        replies.push(reply(REPLY_OK, &7u64.to_le_bytes()));
        let port = Scripted::new(replies);
        let config =
            SessionConfig { buffer_mb: 1, providers: &[], rundown_keywords: 0x118, with_stacks: true };
        assert_eq!(start_session(&port, &config).await.unwrap().id, 7);
        let mut request = [0; HEADER_LEN + 13];
        port.peers.take()[3].read_exact(&mut request).await.unwrap();
        assert_eq!(request[16..18], COLLECT_TRACING_2);
        assert_eq!(request[HEADER_LEN..], [1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0]);
    }

    #[tokio::test]
    async fn bad_replies_are_errors() {
        let mut undersized = reply(REPLY_OK, &[]);
        undersized[14] = 3;
        for bad in [b"HTTP/1.1 400 Bad Request".to_vec(), undersized, reply(REPLY_OK, &[0xff; 40])] {
            assert!(matches!(process_info(&Scripted::new(vec![bad])).await, Err(Error::Malformed)));
        }
        assert!(matches!(process_info(&Scripted::new(vec![vec![]])).await, Err(Error::Io(_))));
    }
}

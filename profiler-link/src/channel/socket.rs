//! The channel on Linux. An address is a path, or `@` and a name in the abstract namespace.

use std::fs::{File, Permissions};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use crate::Role;

/// The name of the library's socket, in its process's temp folder.
pub fn library_name(pid: u32, role: Role) -> String {
    format!("clrscope-{pid}-{}", role.name())
}

/// Where the library of this very process listens.
pub fn own_address(role: Role) -> String {
    let folder = std::env::var("TMPDIR").ok().filter(|folder| !folder.is_empty());
    format!("{}/{}", folder.as_deref().unwrap_or("/tmp"), library_name(std::process::id(), role))
}

/// An address for a recorder, made of a name that is hard to guess.
pub fn recorder_address(secret: &str) -> String {
    format!("@clrscope-{secret}")
}

/// Runs `action` on a socket address. Going by its folder's descriptor gets around the 108-byte limit on a path.
fn with_address<T>(address: &str, action: impl FnOnce(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
    if let Some(name) = address.strip_prefix('@') {
        return action(&SocketAddr::from_abstract_name(name)?);
    }
    let (folder, name) = address.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
    let folder = rustix::fs::open(
        format!("{folder}/"),
        rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC,
        rustix::fs::Mode::empty(),
    )?;
    action(&SocketAddr::from_pathname(format!(
        "/proc/self/fd/{}/{name}",
        std::os::fd::AsRawFd::as_raw_fd(&folder)
    ))?)
}

/// One end of a connection.
pub struct Channel(UnixStream);

/// Takes connections. Dropping it removes its socket.
pub struct Listener {
    socket: UnixListener,
    address: String,
    also_allowed: Option<u32>,
}

/// Removes what a listener at this address would leave behind if its process exited now.
pub fn clean_up(address: &str) {
    if Path::new(address).is_absolute() {
        // It may be gone already.
        let _ = std::fs::remove_file(address);
    }
}

impl Listener {
    /// `also_allowed` is one more user who may connect.
    pub fn bind(address: &str, also_allowed: Option<u32>) -> io::Result<Self> {
        clean_up(address);
        let listener = Self {
            socket: with_address(address, UnixListener::bind_addr)?,
            address: address.to_owned(),
            also_allowed,
        };
        if Path::new(address).is_absolute() {
            std::fs::set_permissions(address, Permissions::from_mode(0o600))?;
        }
        Ok(listener)
    }

    /// Gives what ends a wait in [`Listener::accept`], from another thread.
    pub fn waker(&self) -> io::Result<Box<dyn Fn() + Send + Sync>> {
        let socket = self.socket.try_clone()?;
        Ok(Box::new(move || _ = net::shutdown(&socket, net::Shutdown::Both)))
    }

    /// Waits for the next one that is allowed.
    pub fn accept(&mut self) -> io::Result<Channel> {
        loop {
            let channel = Channel(self.socket.accept()?.0);
            if channel.is_trusted(self.also_allowed) {
                return Ok(channel);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        clean_up(&self.address);
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl Channel {
    /// Connects to a listener of our own user, or of root.
    pub fn connect(address: &str) -> io::Result<Self> {
        let channel = Self(with_address(address, UnixStream::connect_addr)?);
        if channel.is_trusted(None) { Ok(channel) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    #[allow(unsafe_code, reason = "rustix cannot hold the pid 0 of a peer outside our pid namespace")]
    fn peer(&self) -> Option<libc::ucred> {
        let (mut peer, mut len) =
            (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
        let socket = std::os::fd::AsRawFd::as_raw_fd(&self.0);
        // SAFETY: the option is a `ucred`, and `len` is the size of one.
        (unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
        } == 0)
            .then_some(peer)
    }

    fn is_trusted(&self, also_allowed: Option<u32>) -> bool {
        self.peer().is_some_and(|peer| {
            [Some(0), Some(rustix::process::geteuid().as_raw()), also_allowed].contains(&Some(peer.uid))
        })
    }

    /// For a thread that writes while another reads.
    pub fn second_writer(&self) -> Option<Self> {
        self.0.try_clone().ok().map(Self)
    }

    /// The process at the other end.
    pub fn peer_pid(&self) -> Option<u32> {
        self.peer().map(|peer| peer.pid.cast_unsigned())
    }

    /// Waits until it can be read or has closed, and says whether it can.
    pub fn wait(&self, timeout: Duration) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Timespec::try_from(timeout).ok().as_ref())
            .is_ok_and(|ready| ready > 0)
    }

    /// Lends the recorder our memory, which Yama may forbid it to open for itself.
    pub fn lend_memory(&mut self) -> io::Result<()> {
        let (memory, mut space) =
            (File::open("/proc/self/mem").ok(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let (descriptors, mut control) =
            (Vec::from_iter(memory.iter().map(AsFd::as_fd)), SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        Ok(net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
    }

    /// Takes what [`Channel::lend_memory`] sent.
    pub fn borrow_memory(&mut self) -> io::Result<Option<File>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let memory = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok(memory.map(File::from))
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

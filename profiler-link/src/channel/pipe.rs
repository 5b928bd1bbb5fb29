//! The channel on Windows. An address is the name of a pipe.
#![allow(unsafe_code, reason = "std has no named pipes or access lists")]

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{
    ERROR_NO_DATA, ERROR_PIPE_BUSY, ERROR_PIPE_CONNECTED, INVALID_HANDLE_VALUE, LocalFree,
};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW,
};
use windows_sys::Win32::Security::{GetTokenInformation, SECURITY_ATTRIBUTES, TOKEN_USER, TokenUser};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_DUPLEX, SECURITY_ANONYMOUS,
};
use windows_sys::Win32::System::Pipes::{self, PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES};

use crate::Role;

const BUFFER_BYTES: u32 = 1 << 20;
const BUSY_FOR_AT_MOST: Duration = Duration::from_secs(1);
/// What `GetCurrentProcessToken` gives.
const OWN_TOKEN: isize = -4;

/// Where the library of a process listens.
pub fn library_name(pid: u32, role: Role) -> String {
    format!(r"\\.\pipe\clrscope-{pid}-{}", role.name())
}

/// Where the library of this very process listens.
pub fn own_address(role: Role) -> String {
    library_name(std::process::id(), role)
}

/// An address for a recorder, made of a name that is hard to guess.
pub fn recorder_address(secret: &str) -> String {
    format!(r"\\.\pipe\clrscope-recorder-{secret}")
}

/// A pipe leaves nothing behind.
pub fn clean_up(_address: &str) {}

/// Text as Windows takes it.
pub fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

/// Takes text that Windows allocated, and frees it.
///
/// # Safety
/// It must end with a NUL, come from `LocalAlloc`, and not be used again.
pub unsafe fn take_text(text: *mut u16) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let owned = String::from_utf16_lossy(&Vec::from_iter(
            (0..).map(|at| *text.add(at)).take_while(|&unit| unit != 0),
        ));
        LocalFree(text.cast());
        owned
    }
}

/// The result of a call that returns a `BOOL`.
pub fn check(result: i32) -> io::Result<()> {
    if result != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn own_sid() -> io::Result<String> {
    let (mut user, mut len, mut text) = ([0usize; 32], 0, null_mut());
    // SAFETY: the buffer is aligned for a `TOKEN_USER` and large enough for any SID, which it outlives.
    unsafe {
        check(GetTokenInformation(
            OWN_TOKEN as _,
            TokenUser,
            user.as_mut_ptr().cast(),
            size_of_val(&user) as u32,
            &mut len,
        ))?;
        check(ConvertSidToStringSidW((*user.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text))?;
        Ok(take_text(text))
    }
}

/// One end of a connection.
pub struct Channel {
    pipe: File,
    is_server: bool,
}

/// Takes connections.
pub struct Listener {
    address: Vec<u16>,
    next: File,
}

/// A pipe's default access list would let every user read it.
fn instance(address: &[u16], flags: u32) -> io::Result<File> {
    let (list, mut descriptor) =
        (wide(&format!("D:P(A;;GA;;;{})(A;;GA;;;SY)(A;;GA;;;BA)", own_sid()?)), null_mut());
    // SAFETY: both texts end with a NUL, the descriptor is freed after its use, and the new handle is ours.
    unsafe {
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            list.as_ptr(),
            1,
            &mut descriptor,
            null_mut(),
        ))?;
        let security = SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: descriptor,
            bInheritHandle: 0,
        };
        let (access, mode) = (PIPE_ACCESS_DUPLEX | flags, PIPE_REJECT_REMOTE_CLIENTS);
        let pipe = Pipes::CreateNamedPipeW(
            address.as_ptr(),
            access,
            mode,
            PIPE_UNLIMITED_INSTANCES,
            BUFFER_BYTES,
            BUFFER_BYTES,
            0,
            &security,
        );
        let result = check((pipe != INVALID_HANDLE_VALUE).into()).map(|()| File::from_raw_handle(pipe));
        LocalFree(descriptor);
        result
    }
}

impl Listener {
    /// Fails if another program has the name. Windows has no `sudo`, so no other user is ever allowed.
    pub fn bind(address: &str, _also_allowed: Option<u32>) -> io::Result<Self> {
        let address = wide(address);
        Ok(Self { next: instance(&address, FILE_FLAG_FIRST_PIPE_INSTANCE)?, address })
    }

    /// Gives what ends a wait in [`Listener::accept`], from another thread.
    pub fn waker(&self) -> io::Result<Box<dyn Fn() + Send + Sync>> {
        let address = String::from_utf16_lossy(&self.address);
        Ok(Box::new(move || drop(Channel::connect(address.trim_end_matches('\0')))))
    }

    /// Waits for the next one.
    pub fn accept(&mut self) -> io::Result<Channel> {
        // SAFETY: the handle is open, and not for overlapped use.
        match check(unsafe { Pipes::ConnectNamedPipe(self.next.as_raw_handle(), null_mut()) }) {
            Err(error)
                if !matches!(
                    error.raw_os_error().map(i32::cast_unsigned),
                    Some(ERROR_PIPE_CONNECTED | ERROR_NO_DATA)
                ) =>
            {
                Err(error)
            }
            _ => Ok(Channel {
                pipe: std::mem::replace(&mut self.next, instance(&self.address, 0)?),
                is_server: true,
            }),
        }
    }
}

impl Channel {
    /// The listener cannot act in our name.
    pub fn connect(address: &str) -> io::Result<Self> {
        let began = Instant::now();
        loop {
            match OpenOptions::new()
                .read(true)
                .write(true)
                .security_qos_flags(SECURITY_ANONYMOUS)
                .open(address)
            {
                Err(error)
                    if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed())
                        && began.elapsed() < BUSY_FOR_AT_MOST =>
                {
                    std::thread::sleep(Duration::from_millis(2))
                }
                opened => return opened.map(|pipe| Self { pipe, is_server: false }),
            }
        }
    }

    /// There is none, since a write would wait for a read that is under way.
    pub fn second_writer(&self) -> Option<Self> {
        None
    }

    /// The process at the other end.
    pub fn peer_pid(&self) -> Option<u32> {
        let (ask, mut pid) = (
            if self.is_server {
                Pipes::GetNamedPipeClientProcessId
            } else {
                Pipes::GetNamedPipeServerProcessId
            },
            0,
        );
        // SAFETY: the handle is an open pipe.
        (unsafe { ask(self.pipe.as_raw_handle(), &mut pid) } != 0).then_some(pid)
    }

    /// Says whether it can be read or has closed. If not, it takes `timeout` to do so.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut waiting = 0;
        // SAFETY: the handle is an open pipe, and only the count is asked for.
        let is_open = unsafe {
            Pipes::PeekNamedPipe(
                self.pipe.as_raw_handle(),
                null_mut(),
                0,
                null_mut(),
                &mut waiting,
                null_mut(),
            )
        } != 0;
        if is_open && waiting == 0 {
            std::thread::sleep(timeout);
        }
        !is_open || waiting > 0
    }

    /// Whoever may connect may also read our memory.
    pub fn lend_memory(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// See [`Channel::lend_memory`].
    pub fn borrow_memory(&mut self) -> io::Result<Option<File>> {
        Ok(None)
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pipe.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

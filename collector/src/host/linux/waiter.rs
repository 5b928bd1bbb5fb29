//! What the reader's thread sleeps on.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::backend::Backend;
use crate::backend::reader::Wake;

pub struct Waiter {
    orders: io::PipeReader,
    exit: Option<OwnedFd>,
}

/// A byte turns collection on or off, and closing it stops the reader.
pub struct Orders(io::PipeWriter);

impl Orders {
    pub fn set_collecting(&mut self, is_on: bool) {
        // If the thread has ended, its closed channel says so.
        let _ = io::Write::write_all(&mut self.0, &[is_on.into()]);
    }
}

impl Waiter {
    /// It also wakes when `pid` exits.
    pub fn new(pid: Option<u32>) -> io::Result<(Self, Orders)> {
        let (orders, control) = io::pipe()?;
        let exit = match pid
            .and_then(|pid| Pid::from_raw(pid.cast_signed()))
            .map(|pid| pidfd_open(pid, PidfdFlags::empty()))
        {
            Some(Err(Errno::SRCH)) => Some(io::pipe()?.0.into()),
            exit => exit.transpose()?,
        };
        Ok((Self { orders, exit }, Orders(control)))
    }

    #[allow(unsafe_code, reason = "perf-event2 gives only raw descriptors")]
    pub fn wait(&mut self, backend: &dyn Backend, timeout: Duration) -> Wake {
        // SAFETY: `backend` owns these descriptors, and is borrowed for as long as they are.
        let rings =
            backend.wakeups().into_iter().map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        let descriptors =
            [self.orders.as_fd()].into_iter().chain(self.exit.iter().map(AsFd::as_fd)).chain(rings);
        let mut polled =
            Vec::from_iter(descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
        let is_ready = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()).is_ok();
        let [has_order, has_exited] =
            [0, 1].map(|index| is_ready && polled.get(index).is_some_and(|one| !one.revents().is_empty()));
        let mut order = [0];
        match has_order.then(|| self.orders.read_exact(&mut order).is_ok()) {
            Some(true) if order == [0] => Wake::Pause,
            Some(true) => Wake::Begin,
            Some(false) => Wake::End,
            None if has_exited && self.exit.is_some() => Wake::End,
            None => Wake::Read,
        }
    }
}

//! What the reader's thread sleeps on.

use std::io;
use std::os::windows::io::OwnedHandle;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use windows_sys::Win32::System::Threading::PROCESS_SYNCHRONIZE;

use super::target::{has_exited, open_process};
use crate::backend::Backend;
use crate::backend::reader::Wake;

pub struct Waiter {
    orders: mpsc::Receiver<Wake>,
    process: Option<io::Result<OwnedHandle>>,
}

/// Dropping it stops the reader.
pub struct Orders(mpsc::Sender<Wake>);

impl Orders {
    pub fn set_collecting(&mut self, is_on: bool) {
        // If the thread has ended, its closed channel says so.
        let _ = self.0.send(if is_on { Wake::Begin } else { Wake::Pause });
    }
}

impl Waiter {
    /// It also ends when `pid` exits.
    pub fn new(pid: Option<u32>) -> io::Result<(Self, Orders)> {
        let (control, orders) = mpsc::channel();
        Ok((Self { orders, process: pid.map(|pid| open_process(pid, PROCESS_SYNCHRONIZE)) }, Orders(control)))
    }

    pub fn wait(&mut self, _backend: &dyn Backend, timeout: Duration) -> Wake {
        match self.orders.recv_timeout(timeout) {
            Ok(order) => order,
            Err(RecvTimeoutError::Timeout)
                if self
                    .process
                    .iter()
                    .all(|process| process.as_ref().is_ok_and(|process| !has_exited(process))) =>
            {
                Wake::Read
            }
            Err(_) => Wake::End,
        }
    }
}

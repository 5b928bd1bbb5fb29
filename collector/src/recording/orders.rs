//! What other threads can tell a recording to do.

use tokio::sync::{mpsc, oneshot};

use crate::recorder::Mark;

/// Marks keep coming while a stretch is being closed.
const MAX_WAITING: usize = 1 << 16;

/// Orders are carried out in turn.
pub enum Order<W> {
    /// Turns collection on.
    Start,
    /// Turns it off.
    Stop,
    /// Turns it off, completes the snapshot, and begins the next in this output.
    Cut(W),
    /// From the process with this pid.
    Mark(u32, Mark),
}

/// The recording had ended.
#[derive(Debug, thiserror::Error)]
#[error("the recording is over")]
pub struct Over;

/// With whom to tell once it is done.
pub(super) type Sent<W> = (Order<W>, Option<oneshot::Sender<()>>);

/// The end that a recording listens to.
pub struct Orders<W>(pub(super) mpsc::Receiver<Sent<W>>);

/// The end that gives orders, from any thread but the recording's.
pub struct Remote<W>(mpsc::Sender<Sent<W>>);

/// Makes both ends.
pub fn remote<W>() -> (Remote<W>, Orders<W>) {
    let (sender, receiver) = mpsc::channel(MAX_WAITING);
    (Remote(sender), Orders(receiver))
}

impl<W> Remote<W> {
    /// Returns once it has been carried out.
    pub fn order(&self, order: Order<W>) -> Result<(), Over> {
        let (done, is_done) = oneshot::channel();
        self.0.blocking_send((order, Some(done))).map_err(|_| Over)?;
        is_done.blocking_recv().map_err(|_| Over)
    }

    /// Does not wait for that.
    pub fn post(&self, order: Order<W>) -> Result<(), Over> {
        self.0.blocking_send((order, None)).map_err(|_| Over)
    }
}

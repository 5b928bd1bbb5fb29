//! A limit on how long one process can keep the recorder of many waiting.
//!
//! No signal frees a thread from a dead network share or a FUSE server that never answers. So reads
//! that may hang are done by a helper thread, which is left behind if it does not come back.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// The most that may be waited at once. A cold disk needs far less.
const FULL: Duration = Duration::from_secs(1);
/// Waiting time is earned at this fraction of real time.
const EARNED: f64 = 0.2;
const LEAST: Duration = Duration::from_millis(20);

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static HELPER: RefCell<Option<mpsc::Sender<Job>>> = const { RefCell::new(None) };
}

fn start_helper() -> Option<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let work = move || jobs.into_iter().for_each(|job| job());
    std::thread::Builder::new().name("helper".into()).spawn(work).ok().map(|_| sender)
}

pub struct Patience {
    /// What is left, and since when. `None` waits for ever, on the caller's own thread.
    left: Cell<Option<(Duration, Instant)>>,
    /// Shared with each job until that is done.
    running: Arc<()>,
    has_run_out: Cell<bool>,
}

impl Patience {
    pub fn endless() -> Self {
        Self { left: Cell::new(None), running: Arc::new(()), has_run_out: Cell::new(false) }
    }

    pub fn limited() -> Self {
        Self { left: Cell::new(Some((FULL, Instant::now()))), ..Self::endless() }
    }

    pub fn is_endless(&self) -> bool {
        self.left.get().is_none()
    }

    /// Whether any job was given up or refused.
    pub fn has_run_out(&self) -> bool {
        self.has_run_out.get()
    }

    /// Whether a job that was given up has yet to return.
    pub fn is_stuck(&self) -> bool {
        Arc::strong_count(&self.running) > 1
    }

    /// Returns `None` if the job takes too long, or an earlier one still does.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let Some((left, since)) = self.left.get() else { return Some(job()) };
        let (left, began) = ((left + since.elapsed().mul_f64(EARNED)).min(FULL), Instant::now());
        let result = (left >= LEAST && !self.is_stuck()).then(|| self.hand_over(job, left)).flatten();
        self.left.set(Some((left.saturating_sub(began.elapsed()), began)));
        self.has_run_out.set(self.has_run_out() || result.is_none());
        result
    }

    fn hand_over<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
        left: Duration,
    ) -> Option<T> {
        let (helper, running) = (HELPER.take().or_else(start_helper)?, self.running.clone());
        let (sender, result) = mpsc::sync_channel(1);
        let job = move || {
            let value = job();
            drop(running);
            // Nobody listens if it was given up.
            let _ = sender.send(value);
        };
        helper.send(Box::new(job)).ok()?;
        let value = result.recv_timeout(left).ok()?;
        HELPER.set(Some(helper));
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_job_holds_up_only_its_own_process_and_only_once() {
        let (hung, other) = (Patience::limited(), Patience::limited());
        let (_release, released) = mpsc::channel::<()>();
        assert_eq!(hung.run(move || released.recv()), None);
        assert_eq!(hung.run(|| unreachable!("it is refused")), None::<()>);
        assert_eq!(other.run(|| 1), Some(1));
        assert!(hung.is_stuck() && hung.has_run_out() && !other.has_run_out());
    }
}

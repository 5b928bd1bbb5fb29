//! The one controller of a recording. Keys, service messages, the home page and the API all drive it.

mod api;
mod files;
mod hottest;
mod job;

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use clrscope_collector::{Order, Over, Remote, Stopper};
use files::Sink;
pub use files::{Files, Place, Saved};
pub use hottest::Hottest;
pub use job::{Api, Job, Launched, Running, Subject};

use crate::lock;

/// What has become of a recording, whoever asked for it.
pub enum News<'a> {
    Started,
    Stopped,
    /// With whether the recording ended with it.
    Saved(&'a Saved, bool),
    Dropped,
}

#[derive(Clone, Default)]
pub struct Status {
    pub is_collecting: bool,
    /// Whether anything was collected since the last snapshot.
    pub has_data: bool,
    pub hottest: Hottest,
    pub last_path: Option<PathBuf>,
    pub is_over: bool,
    kills: bool,
}

pub struct Controller {
    remote: Remote<Sink>,
    stopper: Stopper,
    /// Held for the whole of each operation.
    files: Mutex<Files>,
    status: Mutex<Status>,
    over: Condvar,
    listener: Box<dyn Fn(News) + Send + Sync>,
    pub is_launch: bool,
}

/// Runs `work` on a thread of its own.
pub fn drive(
    controller: &Arc<Controller>,
    name: &str,
    work: impl FnOnce(&Arc<Controller>) + Send + 'static,
) -> Result<()> {
    let controller = controller.clone();
    Ok(std::thread::Builder::new().name(name.into()).spawn(move || work(&controller)).map(drop)?)
}

impl Controller {
    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    fn set_collecting(&self, is_on: bool) {
        let was_on = {
            let mut status = lock(&self.status);
            status.has_data |= is_on;
            std::mem::replace(&mut status.is_collecting, is_on)
        };
        if is_on != was_on {
            (self.listener)(if is_on { News::Started } else { News::Stopped });
        }
    }

    fn announce(&self, saved: &Saved, is_last: bool) {
        lock(&self.status).last_path.clone_from(&saved.path);
        (self.listener)(News::Saved(saved, is_last));
    }

    /// Returns once collection is on.
    pub fn start(&self) -> Result<()> {
        let mut files = lock(&self.files);
        ensure!(!self.status().is_over, Over);
        files.open()?;
        self.remote.order(Order::Start)?;
        self.set_collecting(true);
        Ok(())
    }

    /// Returns once it is off. What was collected stays for the next snapshot.
    pub fn stop(&self) -> Result<()> {
        let _in_turn = lock(&self.files);
        self.remote.order(Order::Stop)?;
        self.set_collecting(false);
        Ok(())
    }

    /// Stops collection, and returns the sink of a snapshot that is now whole.
    fn cut(&self, files: &mut Files) -> Result<Sink> {
        ensure!(
            self.status().has_data,
            "nothing has been collected since the last snapshot. Start collection first"
        );
        ensure!(!files.is_stream(), "a stream holds only one snapshot. Give -o a file");
        let next = Sink::default();
        let hottest = files.watch(&next);
        self.remote.order(Order::Cut(next.clone()))?;
        self.set_collecting(false);
        let mut status = lock(&self.status);
        (status.has_data, status.hottest) = (false, hottest);
        Ok(std::mem::replace(&mut files.sink, next))
    }

    /// Stops collection, and returns once the file is whole.
    pub fn save(&self, name: Option<&str>) -> Result<Saved> {
        let mut files = lock(&self.files);
        let sink = self.cut(&mut files)?;
        let saved = files.keep(&sink, name);
        self.announce(&saved, false);
        Ok(saved)
    }

    /// Stops collection, and throws away all since the last snapshot.
    pub fn discard(&self) -> Result<()> {
        let mut files = lock(&self.files);
        if self.status().has_data {
            self.cut(&mut files)?.delete()?;
        }
        (self.listener)(News::Dropped);
        Ok(())
    }

    /// Saves what there is, and ends the recording. The target runs on.
    pub fn detach(&self) {
        self.stopper.stop();
        self.wait_for_end(Duration::MAX);
    }

    /// The same, but a launched program is then ended.
    pub fn kill(&self) -> Result<()> {
        ensure!(self.is_launch, "clrscope ends only a program that it launched. Detach instead");
        lock(&self.status).kills = true;
        self.detach();
        Ok(())
    }

    /// Says whether the recording is over.
    pub fn wait_for_end(&self, patience: Duration) -> bool {
        let waited = self.over.wait_timeout_while(lock(&self.status), patience, |status| !status.is_over);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_over
    }

    /// Keeps the last snapshot of a recording that has ended, if there is one.
    fn finish(&self, is_whole: bool) -> Option<Saved> {
        let mut files = lock(&self.files);
        self.set_collecting(false);
        let sink = std::mem::take(&mut files.sink);
        let saved = if self.status().has_data {
            is_whole.then(|| files.keep(&sink, None))
        } else {
            // A start that came too late may have made an empty one.
            drop(sink.delete());
            None
        };
        saved.iter().for_each(|saved| self.announce(saved, true));
        lock(&self.status).is_over = true;
        self.over.notify_all();
        saved
    }
}

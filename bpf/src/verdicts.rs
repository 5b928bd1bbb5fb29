//! The table of targets, as the recorder of a whole host uses it.

use std::os::fd::AsFd;

use aya::maps::{HashMap, IterableMap, Map, MapData};

use crate::Error;

/// What the kernel is to do with a process, until that calls `exec` or its pid is used again.
#[derive(Clone, Copy)]
pub enum Verdict {
    /// Sample it. One with no verdict is sampled too, and its samples wake the recorder.
    Sample = 1,
    /// Leave it alone.
    Ignore = 4,
}

/// Tells the kernel which of a host's processes matter.
pub struct Verdicts(HashMap<MapData, u32, u32>);

impl Verdicts {
    pub(crate) fn sharing(targets: &HashMap<MapData, u32, u32>) -> Result<Self, Error> {
        let data = MapData::from_fd(targets.map().fd().as_fd().try_clone_to_owned()?)?;
        Ok(Self(Map::HashMap(data).try_into()?))
    }

    /// `None` takes the verdict back.
    pub fn set(&mut self, pid: u32, verdict: Option<Verdict>) {
        // A full table, or an entry that the kernel removed first, only leaves the process with no verdict.
        let _ = match verdict {
            Some(verdict) => self.0.insert(pid, verdict as u32, 0),
            None => self.0.remove(&pid),
        };
    }
}

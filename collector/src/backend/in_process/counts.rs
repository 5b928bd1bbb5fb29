//! A connection's part in tracing: it answers each module with a plan, and turns each report into a record.

use std::io::{self, Write};
use std::rc::Rc;

use profiler_link::Message;
use profiler_link::channel::Channel;

use crate::host::target::ProcTarget;
use crate::tracing::{Paths, Planner, Traced, TracingOptions};

pub struct Counts {
    planner: Planner,
    paths: Paths,
    busy: Vec<[u64; 2]>,
}

impl Counts {
    pub fn new(options: TracingOptions, target: Rc<ProcTarget>) -> Self {
        Self { planner: Planner::new(options, target), paths: Paths::default(), busy: Vec::new() }
    }

    /// Threads have the ids that their process knows them by.
    pub fn take(&mut self, message: Message, channel: &mut Channel) -> io::Result<Option<Traced>> {
        let mut news = Traced::default();
        match message {
            Message::Loaded(loaded, path) => {
                channel.write_all(&self.planner.plan(loaded, path, &mut news).to_bytes())?
            }
            Message::Started => (self.paths, news.is_fresh) = (Paths::default(), true),
            Message::Untraced(probe, reason) => {
                let function = self.planner.place(probe as u32).function;
                news.untraced
                    .push((function.name + &function.parameters, reason.chars().take(256).collect()));
            }
            Message::Paths(first, bytes) => self.paths.update(first, bytes),
            Message::Busy(busy) if self.busy.len() < profiler_link::MAX_PATHS as usize => {
                self.busy.push(busy)
            }
            Message::Counted(costs) => {
                return Ok(Some(self.paths.count(costs, &std::mem::take(&mut self.busy), &self.planner)));
            }
            _ => {}
        }
        Ok(Some(news).filter(|news| news.is_fresh || news.untraced.len() + news.notes.len() > 0))
    }
}

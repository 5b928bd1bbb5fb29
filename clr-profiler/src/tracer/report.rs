//! Reads the paths for the recorder.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use profiler_link::{Costs, Message, Path, ROOT, now};
use zerocopy::IntoBytes;

use super::calibration;
use super::paths::{BLOCK, Paths};
use super::probes::ticks;

const BLOCKS_IN_MESSAGE: usize = 256;

pub struct Reporter {
    paths: &'static Paths,
    began: (u64, u64),
    /// For each block, the sum of its numbers as they were last sent. They only grow.
    sent: Vec<u64>,
    lost: u64,
}

impl Reporter {
    pub fn new(paths: &'static Paths) -> Self {
        Self { paths, began: (now(), ticks()), sent: Vec::new(), lost: 0 }
    }

    pub fn costs(&self) -> Costs {
        let [inner, outer, step] = calibration::costs();
        Costs {
            ns_per_tick: (now() - self.began.0) as f64 / (ticks() - self.began.1).max(1) as f64,
            inner,
            outer,
            step,
        }
    }

    /// Passes on the messages for all up to `until`, a few at a time.
    pub fn report<E>(
        &mut self,
        costs: Costs,
        until: u64,
        mut send: impl FnMut(Message) -> Result<(), E>,
    ) -> Result<(), E> {
        let (paths, mut changed, mut roots) =
            (self.paths, Vec::<(u32, [Path; BLOCK as usize])>::new(), Vec::new());
        self.sent.resize((paths.len() / BLOCK) as usize, 0);
        let mut flush = |changed: &mut Vec<(u32, [Path; BLOCK as usize])>| {
            for run in changed.chunk_by(|left, right| left.0 + BLOCK == right.0) {
                let rows = Vec::from_iter(run.iter().flat_map(|(_, block)| block).copied());
                send(Message::Paths(run[0].0.into(), rows.as_bytes()))?;
            }
            changed.clear();
            Ok(())
        };
        for (first, sent) in (0..).step_by(BLOCK as usize).zip(&mut self.sent) {
            let block: [Path; BLOCK as usize] = std::array::from_fn(|index| paths.read(first + index as u32));
            let sum = block.iter().fold(0u64, |sum, path| {
                sum.wrapping_add(path.calls).wrapping_add(path.ticks).wrapping_add(path.probe.into())
            });
            roots.extend((block[0].probe == ROOT).then_some(first));
            changed.extend((std::mem::replace(sent, sum) != sum).then_some((first, block)));
            if changed.len() == BLOCKS_IN_MESSAGE {
                flush(&mut changed)?;
            }
        }
        flush(&mut changed)?;
        // After the paths, so that no time is in both.
        for root in roots {
            let current = paths.thread(root).current().load(Acquire);
            if current != root {
                send(Message::Busy([
                    current.into(),
                    until.saturating_sub(paths.thread(root).since().load(Acquire)),
                ]))?;
            }
        }
        let lost = paths.lost.load(Relaxed);
        send(Message::Lost(lost - std::mem::replace(&mut self.lost, lost)))?;
        send(Message::Counted(costs))
    }
}

//! The methods with the most self time so far, from a snapshot that is still being written.

use std::collections::HashMap;
use std::io::{self, PipeWriter};
use std::sync::{Arc, Mutex};

use clrscope_analysis::printable;
use clrscope_snapshot::{Reader, ThreadState};

use crate::lock;
use crate::units::percent;

const LISTED: usize = 8;

/// Each name with its percentage, the largest first.
#[derive(Clone, Default)]
pub struct Hottest(Arc<Mutex<Vec<(String, f64)>>>);

impl Hottest {
    /// It follows what is written to the pipe.
    pub(super) fn watch() -> Option<(PipeWriter, Self)> {
        let ((input, output), hottest) = (io::pipe().ok()?, Self::default());
        let own = hottest.clone();
        std::thread::Builder::new().name("hottest".into()).spawn(move || own.follow(input)).ok()?;
        Some((output, hottest))
    }

    fn follow(&self, input: io::PipeReader) -> Option<()> {
        let (mut reader, mut by_frame) = (Reader::new(input).ok()?, HashMap::<_, u64>::new());
        loop {
            let (records, tables) = (reader.next_records().ok()??, reader.tables());
            for sample in records.samples.iter().filter(|sample| sample.state == ThreadState::Running) {
                *by_frame.entry(tables.stacks[sample.stack.index()].frame).or_default() += sample.weight_ns;
            }
            // A frame may get its name after its samples.
            let mut by_name = HashMap::<&str, u64>::new();
            for (frame, weight) in &by_frame {
                *by_name.entry(&tables.function_of(&tables.frames[frame.index()]).name).or_default() +=
                    weight;
            }
            let (total, mut methods) = (by_name.values().sum(), Vec::from_iter(by_name));
            methods.sort_unstable_by_key(|&(name, weight)| (std::cmp::Reverse(weight), name));
            *lock(&self.0) = methods
                .iter()
                .take(LISTED)
                .map(|&(name, weight)| (printable(name), percent(weight, total)))
                .collect();
        }
    }

    pub fn list(&self) -> Vec<(String, f64)> {
        lock(&self.0).clone()
    }
}

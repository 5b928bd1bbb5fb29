//! The generated code that a perf map or jitdump lists. The file is opened only once it is needed.

use std::rc::Rc;

use super::body::Body;
use super::perf_map::PerfMap;
use super::{Context, Lazy, lazy, stdio_buffer};
use crate::ranges::RangeMap;
use crate::space::{Invalidation, Revision};

/// Several times the methods of the largest applications. A longer list is taken to be endless.
const MAX_ENTRIES: usize = 1 << 19;

/// One file, and its entries so far.
#[derive(Default)]
struct List {
    file: Option<PerfMap>,
    /// Whether the file may have grown since we last reached its end.
    may_have_grown: bool,
    entries: RangeMap<Rc<Lazy<String>>>,
}

impl List {
    fn follow(&mut self, time: u64) -> Vec<Invalidation> {
        let mut changed = Vec::new();
        let Some(perf_map) = &mut self.file else { return changed };
        while self.entries.len() < MAX_ENTRIES
            && let Some(entry) = perf_map.next_by(time, self.may_have_grown)
        {
            // .NET 10 lists whole blocks of stubs, which later methods overlap. Stubs need no entry.
            if entry.name.starts_with("stub") {
                continue;
            }
            let displaced = self.entries.replace(entry.range.clone(), lazy(entry.name));
            // The file may lag behind the code, so a first entry also names the samples before it.
            let revision = if displaced.is_empty() { Revision::Since(entry.time) } else { Revision::None };
            changed.extend(displaced.into_iter().map(|(range, _)| Invalidation { range, revision }));
            changed.push(Invalidation { range: entry.range, revision });
        }
        self.may_have_grown = perf_map.has_more();
        changed
    }
}

/// The jitdump comes first, since its times settle which method had a reused address. The text map
/// still counts, because .NET 10 can stop writing the jitdump at its first block of stubs.
#[derive(Default)]
pub struct Listed {
    is_needed: bool,
    jitdump: List,
    text: List,
}

impl Listed {
    pub fn start_batch(&mut self, context: &Context) {
        (self.jitdump.may_have_grown, self.text.may_have_grown) = (true, true);
        if self.is_needed && self.jitdump.file.is_none() && self.text.file.is_none() {
            let files = context.target.perf_map_files();
            self.jitdump.file = files.jitdump.and_then(PerfMap::jitdump);
            self.text.file = files.text.map(|text| {
                PerfMap::text(stdio_buffer::with_unflushed_tail(text, files.text_descriptor, context))
            });
        }
    }

    /// Takes in the entries up to `time`.
    pub fn follow(&mut self, time: u64) -> Vec<Invalidation> {
        let mut changed = self.text.follow(time);
        changed.retain(|change| self.jitdump.entries.get(change.range.start).is_none());
        changed.extend(self.jitdump.follow(time));
        changed
    }

    pub fn body_at(&mut self, address: u64, time: u64, context: &Context) -> Option<&Body> {
        if !std::mem::replace(&mut self.is_needed, true) {
            self.start_batch(context);
            self.follow(time);
        }
        let (range, entry) = self.jitdump.entries.get(address).or(self.text.entries.get(address))?;
        Some(entry.body.get_or_init(|| Body::from_list(range, &entry.description, context).into()))
    }
}

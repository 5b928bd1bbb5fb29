//! With no events, nothing says when dynamic or collectible code is freed. So such code is looked
//! at again before each batch of samples, and a name that may have been wrong is taken back.

use std::ops::Range;

use crate::ranges::RangeMap;
use crate::runtime::{CoreClr, Found, MethodRef};
use crate::space::{Invalidation, Revision};

/// Code that has stayed this long was no passing tenant of its address.
const SETTLED_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Watched {
    /// With when each was first sampled.
    code: Vec<(Range<u64>, MethodRef, u64)>,
    /// Addresses that change hands too fast for a later look to say who had them.
    churned: RangeMap<()>,
    just_changed: RangeMap<()>,
}

fn has_same_header(range: &Range<u64>, method: &MethodRef, runtime: &CoreClr) -> bool {
    let header = runtime.code_header(range.start).filter(|header| header.end() == range.end);
    header.and_then(|header| runtime.method(header.method_desc)).as_ref() == Some(method)
}

/// `None` if the process cannot be read any more.
fn is_still_there(
    range: &Range<u64>,
    method: &MethodRef,
    is_settled: bool,
    runtime: &CoreClr,
) -> Option<bool> {
    // Code that takes its place overwrites its header, which is far cheaper to read than the index.
    if is_settled && has_same_header(range, method, runtime) {
        return Some(true);
    }
    let same_start = matches!(runtime.find(range.start)?, Found::Code { start, .. } if start == range.start);
    Some(same_start && has_same_header(range, method, runtime))
}

impl Watched {
    pub fn add(&mut self, range: Range<u64>, method: MethodRef, time: u64) {
        self.code.push((range, method, time));
    }

    pub fn has_churned(&self, address: u64) -> bool {
        self.churned.get(address).or(self.just_changed.get(address)).is_some()
    }

    /// Returns the code that has gone.
    pub fn check(&mut self, time: u64, runtime: &CoreClr) -> Vec<(Invalidation, MethodRef)> {
        self.just_changed = RangeMap::default();
        let gone = self.code.extract_if(.., |(range, method, first_seen)| {
            is_still_there(range, method, time.saturating_sub(*first_seen) >= SETTLED_NS, runtime)
                == Some(false)
        });
        let outcome = |(range, method, first_seen): (Range<u64>, _, u64)| {
            let was_brief = time.saturating_sub(first_seen) < SETTLED_NS;
            if was_brief { &mut self.churned } else { &mut self.just_changed }.overlay(range.clone(), ());
            (
                Invalidation { range, revision: if was_brief { Revision::Retract } else { Revision::None } },
                method,
            )
        };
        gone.map(outcome).collect()
    }
}

//! Sets of times, such as those inside some regions.

use std::ops::Range;

use clrscope_snapshot::{EventGroup, EventKind};

use crate::snapshot::Snapshot;
use crate::{filter, measure};

/// Ranges of microseconds, in order and apart.
#[derive(Clone, Default)]
pub(crate) struct Intervals(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Intervals {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        Self(ranges)
    }
}

impl Intervals {
    /// For each process, the time inside the regions whose names fit a glob.
    pub fn of_regions(pattern: &str, snapshot: &Snapshot) -> Result<Vec<Self>, String> {
        let (tables, matches) = (&snapshot.tables, filter::glob(pattern));
        measure::require(EventGroup::Regions, tables)?;
        if tables.info.counts_calls {
            return Err("tracing does not keep the time of each call, so it cannot be cut to a region. Start and stop collection around that code instead".to_owned());
        }
        let mut ranges = vec![Vec::new(); tables.processes.len()];
        for region in
            snapshot.events(EventKind::Region).iter().filter(|region| matches(tables.text(region.name)))
        {
            ranges[tables.threads[region.thread as usize].process as usize]
                .push(region.time_us..region.end_us());
        }
        Ok(ranges.into_iter().map(Self::from_iter).collect())
    }

    /// Its parts that lie in a range.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let rest = &self.0[self.0.partition_point(|own| own.end <= range.start)..];
        rest.iter()
            .map(move |own| own.start.max(range.start)..own.end.min(range.end))
            .take_while(|part| !part.is_empty())
    }

    /// Whether it has any moment from `start` to `end`, both included.
    pub fn touches(&self, start: u64, end: u64) -> bool {
        self.within(start..end.saturating_add(1)).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_moment_counts_once_however_the_ranges_overlap(ends in prop::collection::vec((0..50u64, 0..50u64), 0..8), start in 0..50u64, end in 0..50u64) {
            let intervals = Intervals::from_iter(ends.iter().map(|&(start, end)| start..end));
            let expected = (start..end).filter(|moment| ends.iter().any(|&(start, end)| (start..end).contains(moment)));
            prop_assert_eq!(Vec::from_iter(intervals.within(start..end).flatten()), Vec::from_iter(expected));
        }
    }
}

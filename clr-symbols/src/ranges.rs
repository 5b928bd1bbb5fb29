//! A map from address ranges that do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

/// Values by address range.
#[derive(Clone)]
pub struct RangeMap<T> {
    by_start: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<T: Clone> RangeMap<T> {
    /// The entry that holds `address`.
    pub fn get(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (&start, (end, value)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// How many entries it has.
    #[allow(clippy::len_without_is_empty, reason = "it serves only limits")]
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    /// Every entry, by address.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &T)> {
        self.by_start.iter().map(|(&start, (end, value))| (start..*end, value))
    }

    /// Removes, whole, every entry that overlaps `range`, and returns them.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<(Range<u64>, T)> {
        if range.is_empty() {
            return Vec::new();
        }
        let first = self.get(range.start).map_or(range.start, |(entry, _)| entry.start);
        let removed = self.by_start.extract_if(first..range.end, |_, _| true);
        removed.map(|(start, (end, value))| (start..end, value)).collect()
    }

    /// Adds an entry, and returns those that it displaced.
    pub fn replace(&mut self, range: Range<u64>, value: T) -> Vec<(Range<u64>, T)> {
        let removed = self.remove(&range);
        if !range.is_empty() {
            self.by_start.insert(range.start, (range.end, value));
        }
        removed
    }

    /// Adds an entry as `mmap` would: older ones keep their parts outside it. Returns the parts covered.
    pub fn overlay(&mut self, range: Range<u64>, value: T) -> Vec<(Range<u64>, T)> {
        let mut covered = self.replace(range.clone(), value);
        for (old, value) in &mut covered {
            self.replace(old.start..range.start, value.clone());
            self.replace(range.end..old.end, value.clone());
            *old = old.start.max(range.start)..old.end.min(range.end);
        }
        covered
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_overlay_acts_like_painting(strokes in prop::collection::vec((0..40u64, 0..40u64), 0..20)) {
            let (mut map, mut painted) = (RangeMap::default(), [None; 40]);
            for (colour, &(start, end)) in strokes.iter().enumerate() {
                map.overlay(start..end, colour);
                (start..end).for_each(|address| painted[address as usize] = Some(colour));
            }
            for address in 0..40 {
                prop_assert_eq!(map.get(address).map(|(_, &colour)| colour), painted[address as usize]);
            }
        }
    }
}

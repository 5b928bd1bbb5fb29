//! What changed between two recordings.

use clrscope_snapshot::EventKind;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::hot_spots::hot_spots;
use crate::measure::{Measure, Unit};
use crate::profile::Profile;
use crate::selection::Selection;
use crate::tree::CallTree;

/// A change is real if it is this many standard errors of the sampling, and this share of the weight.
const STANDARD_ERRORS: f64 = 3.0;
const LEAST_SHARE: f64 = 0.05;
/// Tracing has no samples, but a stall of this long may fall anywhere.
const TRACING_GRAIN_NS: f64 = 200_000.0;

named! {
    /// What makes two recordings comparable.
    pub enum Basis {
        /// Per second of recording
        Duration = "duration",
        /// Per request
        Request = "request",
        /// As recorded, for two runs of the same job
        Total = "total",
    }
}

impl Basis {
    /// Two launches are taken for two runs of one job, whose length is the very thing to compare.
    pub fn fitting(before: &Selection, after: &Selection) -> Self {
        let is_whole_job =
            |selection: &Selection| selection.snapshot.tables.info.is_launch || selection.duration_us() == 0;
        if is_whole_job(before) && is_whole_job(after) { Self::Total } else { Self::Duration }
    }

    fn divisor(self, selection: &Selection, measure: Measure) -> Result<f64, String> {
        let (divisor, lack) = match self {
            Self::Duration => (
                if measure == Measure::Cpu { selection.duration_us() } else { selection.timeline_us() }
                    as f64
                    / 1e6,
                "no recorded time is selected in one snapshot. Check --from and --to, or use --per total",
            ),
            Self::Request => (
                selection.requests() as f64,
                "one snapshot has no requests. Record both with --events +http, or use --per duration",
            ),
            Self::Total => (1.0, ""),
        };
        if divisor > 0.0 { Ok(divisor) } else { Err(lack.to_owned()) }
    }
}

impl Selection<'_> {
    fn requests(&self) -> usize {
        let is_selected = |event: &&clrscope_snapshot::Event| {
            self.time.contains(&event.time_us) && self.keeps_context(event.context)
        };
        self.snapshot.events(EventKind::Request).iter().filter(is_selected).count()
    }
}

/// A weight in both recordings, on their common basis and in the measure's unit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// In the first.
    pub before: f64,
    /// In the second.
    pub after: f64,
    /// False if the chance of sampling could explain the difference.
    pub significant: bool,
}

impl Change {
    /// The second less the first.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }
}

/// One method in both recordings.
pub struct MethodChange<'a> {
    /// Its name.
    pub name: &'a str,
    /// In the method itself.
    pub own: Change,
    /// With it anywhere in the stack.
    pub total: Change,
    /// Its calls, if both counted them.
    pub calls: Option<Change>,
}

/// One of the two recordings.
pub struct Side<'a> {
    /// Its stacks.
    pub profile: &'a Profile<'a>,
    /// Their tree.
    pub tree: &'a CallTree,
    /// What they were selected from.
    pub selection: &'a Selection<'a>,
}

/// Two recordings on one basis.
pub struct Comparison<'a> {
    pub(crate) sides: [Side<'a>; 2],
    /// For each side, what turns a weight into a comparable value, and the weight that one sample has.
    pub(crate) scales: [(f64, f64); 2],
    pub(crate) basis: Basis,
}

impl<'a> Comparison<'a> {
    /// Fails, with the way to mend it, if one lacks what the basis needs.
    pub fn new(before: Side<'a>, after: Side<'a>, basis: Basis) -> Result<Self, String> {
        if before.profile.measure != after.profile.measure {
            return Err(
                "one snapshot was traced and the other sampled. Compare two of the same mode".to_owned()
            );
        }
        if before.profile.unit != after.profile.unit {
            return Err(
                "one file has times and the other only counts. Compare two of the same kind".to_owned()
            );
        }
        let scale = |Side { profile, selection, .. }: &Side| {
            let grain = match (profile.measure, profile.unit) {
                (_, Unit::Time) if profile.snapshot.tables.info.counts_calls => TRACING_GRAIN_NS,
                (Measure::Cpu | Measure::Wall, Unit::Time) => {
                    1e9 / f64::from(profile.snapshot.tables.info.frequency.max(1))
                }
                (_, Unit::Count) => 1.0,
                _ => {
                    profile.total() as f64
                        / profile.stacks.iter().map(|weighted| weighted.samples).sum::<u64>().max(1) as f64
                }
            };
            let unit = if profile.unit == Unit::Time { 1e-6 } else { 1.0 };
            Ok::<_, String>((unit / basis.divisor(selection, profile.measure)?, grain))
        };
        Ok(Self { scales: [scale(&before)?, scale(&after)?], sides: [before, after], basis })
    }

    /// Takes a weight from each side. Counts of samples follow a Poisson law, so their variance is their mean.
    pub fn change(&self, weights: [u64; 2]) -> Change {
        let [(before, first), (after, second)] = [0, 1].map(|side| {
            let ((scale, grain), weight) = (self.scales[side], weights[side] as f64);
            (weight * scale, weight.max(grain) * grain * scale * scale)
        });
        let least = f64::max(STANDARD_ERRORS * (first + second).sqrt(), LEAST_SHARE * before.max(after));
        Change { before, after, significant: (after - before).abs() > least }
    }

    /// Counts are exact, so between two runs of one job any difference is real.
    fn change_in_calls(&self, calls: [u64; 2]) -> Option<Change> {
        let on_basis = |side: usize| {
            let Side { profile, selection, .. } = self.sides[side];
            Some(calls[side] as f64 / self.basis.divisor(selection, profile.measure).ok()?)
                .filter(|_| profile.snapshot.tables.info.counts_calls)
        };
        let (before, after) = (on_basis(0)?, on_basis(1)?);
        let least = if self.basis == Basis::Total { 0.0 } else { LEAST_SHARE * before.max(after) };
        Some(Change { before, after, significant: calls[0] != calls[1] && (after - before).abs() > least })
    }

    /// Of everything that was selected.
    pub fn total(&self) -> Change {
        self.change(self.sides.each_ref().map(|side| side.tree.total()))
    }

    /// Each method's own weight, total weight and calls, on both sides.
    pub(crate) fn weights(&self) -> FxHashMap<&'a str, [[u64; 2]; 3]> {
        let mut weights = FxHashMap::<&str, [[u64; 2]; 3]>::default();
        for (index, Side { profile, tree, .. }) in self.sides.iter().enumerate() {
            for spot in hot_spots(profile, tree) {
                let [own, total, calls]: &mut [[u64; 2]; 3] =
                    weights.entry(self.name(index, spot.method)).or_default();
                (own[index], total[index]) = (own[index] + spot.own, total[index].max(spot.total));
                calls[index] += spot.calls;
            }
        }
        weights
    }

    /// Every method of either side, the largest change in its own weight first.
    pub fn methods(&self) -> Vec<MethodChange<'a>> {
        let change = |(name, [own, total, calls]): (&'a str, [[u64; 2]; 3])| MethodChange {
            name,
            own: self.change(own),
            total: self.change(total),
            calls: self.change_in_calls(calls),
        };
        let mut changes = Vec::from_iter(self.weights().into_iter().map(change));
        let size = |change: &MethodChange| [change.own, change.total].map(|change| change.difference().abs());
        changes.sort_by(|left, right| {
            size(right)
                .partial_cmp(&size(left))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(left.name.cmp(right.name))
        });
        changes
    }

    /// A method has its parameters only in a snapshot that holds another overload. If the other
    /// snapshot has the bare name, that is the one that they share.
    fn name(&self, side: usize, method: crate::MethodId) -> &'a str {
        let name = &self.sides[side].profile.snapshot.methods[method].name;
        let bare = name.split_once('(').map(|(bare, _)| bare);
        bare.filter(|bare| self.sides[1 - side].profile.snapshot.methods.find(bare).is_some()).unwrap_or(name)
    }

    /// For each node of one side's tree, 0 for the first and 1 for the second, the change in its path's total.
    pub fn paths(&self, side: usize) -> Vec<Change> {
        let (own, other) = (self.sides[side].tree, self.sides[1 - side].tree);
        let mut others = FxHashMap::default();
        for ((index, node), parent) in (0..).zip(&other.nodes).zip(other.parents()) {
            others.entry((parent, self.name(1 - side, node.method))).or_insert(index);
        }
        let mut matches: Vec<Option<u32>> = Vec::with_capacity(own.nodes.len());
        for (node, parent) in own.nodes.iter().zip(own.parents()) {
            let parent = parent.map_or(Some(None), |parent| matches[parent as usize].map(Some));
            matches
                .push(parent.and_then(|parent| others.get(&(parent, self.name(side, node.method))).copied()));
        }
        let change = |(node, found): (&crate::Node, Option<u32>)| {
            let mut weights = [found.map_or(0, |found| other.nodes[found as usize].total); 2];
            weights[side] = node.total;
            self.change(weights)
        };
        own.nodes.iter().zip(matches).map(change).collect()
    }
}

//! A process's call paths, as its library reports them, and the time in each once the probes' own is taken out.

use profiler_link::{Costs, JIT, MAX_PATHS, OVERFLOW, Path, ROOT, SPARE_PATHS};
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::Planner;
use super::rows::{Count, Traced};

/// No true count or time of one report is larger, and sums must not overflow.
const MAX_AMOUNT: u64 = 1 << 40;
const FULL: &str = "There were over 2,000,000 call paths. Calls by later ones are under [truncated], so each method's calls and self time are still right. Narrow the scope with --include or --exclude.";

#[derive(Clone, Copy, Default)]
struct State {
    latest: Path,
    /// As they were last passed on.
    calls: u64,
    ticks: u64,
    /// Set once it has been passed on, and its parent before it.
    tid: Option<u32>,
}

#[derive(Default)]
pub struct Paths {
    states: Vec<State>,
    placed: FxHashSet<u32>,
}

impl Paths {
    /// The sender may be hostile.
    pub fn update(&mut self, first: u64, bytes: &[u8]) {
        let paths =
            bytes.chunks_exact(size_of::<Path>()).filter_map(|bytes| Path::read_from_bytes(bytes).ok());
        for (index, path) in (first..u64::from(MAX_PATHS + SPARE_PATHS)).zip(paths) {
            self.states.resize(self.states.len().max(index as usize + 1), State::default());
            let state = &mut self.states[index as usize];
            state.latest = if state.tid.is_some() {
                Path { calls: path.calls, ticks: path.ticks, ..state.latest }
            } else {
                path
            };
        }
    }

    /// Returns each thread's id, as its process knows it, in its counts. `busy` is the time that paths do not have yet.
    pub fn count(&mut self, costs: Costs, busy: &[[u64; 2]], planner: &Planner) -> Traced {
        let (mut news, mut gains) = (Traced::default(), vec![(0, 0.0); self.states.len()]);
        for &[index, ticks] in busy {
            gains.get_mut(index as usize).into_iter().for_each(|gain| gain.0 = ticks);
        }
        let mut changed = Vec::new();
        for (index, (pending, gain)) in gains.iter_mut().enumerate() {
            let State { latest, calls, ticks, tid } = self.states[index];
            let parent = self.states[..index].get(latest.parent as usize);
            let found = match planner.is_statement(latest.probe) {
                _ if latest.probe == ROOT => Some(latest.parent),
                known => known.and(parent).and_then(|parent| parent.tid),
            };
            let ticks_now = latest.ticks.saturating_add(*pending).max(ticks);
            self.states[index].tid = found;
            if let Some(found) = found.filter(|_| {
                latest.probe != ROOT && (tid.is_none() || (latest.calls, ticks_now) != (calls, ticks))
            }) {
                (self.states[index].calls, self.states[index].ticks) = (latest.calls, ticks_now);
                *gain = (ticks_now - ticks) as f64;
                let calls = latest.calls.saturating_sub(calls).min(MAX_AMOUNT);
                changed.push(Count {
                    path: index as u32,
                    parent: latest.parent,
                    probe: latest.probe,
                    tid: found,
                    calls,
                    ns: 0,
                });
            }
        }
        // Callees come first. Where more was taken from one than it had, that was its caller's.
        for count in changed.iter_mut().rev() {
            let (own, callers) = if planner.is_statement(count.probe) == Some(true) {
                (costs.step, 0.0)
            } else {
                (costs.inner, costs.outer)
            };
            let left = gains[count.path as usize].1 - own * count.calls as f64;
            gains[count.parent as usize].1 += left.min(0.0) - callers * count.calls as f64;
            count.ns = ((left * costs.ns_per_tick) as u64).min(MAX_AMOUNT);
            count.calls *= u64::from(count.probe != JIT);
            news.places
                .extend(self.placed.insert(count.probe).then(|| (count.probe, planner.place(count.probe))));
        }
        news.notes.extend(news.places.iter().find(|place| place.0 == OVERFLOW).map(|_| FULL.to_owned()));
        Traced { counts: changed, ..news }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::TracingOptions;
    use crate::host::target::ProcTarget;

    fn planner() -> Planner {
        let options = TracingOptions { counts_lines: false, include: None, exclude: None };
        Planner::new(options, ProcTarget::new(std::process::id(), None).into())
    }

    #[test]
    fn the_probes_time_comes_off_and_time_still_running_counts_once() {
        let (mut paths, costs) =
            (Paths::default(), Costs { ns_per_tick: 2.0, inner: 10.0, outer: 5.0, step: 0.0 });
        let mut report = |caller_ticks, busy| {
            let rows = [(77, ROOT, 0, 0), (0, OVERFLOW, 1, caller_ticks), (1, OVERFLOW, 100, 900)];
            paths.update(
                0,
                rows.map(|(parent, probe, calls, ticks)| Path { parent, probe, calls, ticks }).as_bytes(),
            );
            let counts = paths.count(costs, &[[1, busy]], &planner()).counts;
            Vec::from_iter(counts.iter().map(|count| (count.tid, count.calls, count.ns)))
        };
        // The callee has 100 ticks fewer than its probes took, which come off its caller too.
        assert_eq!(report(1000, 500), [(77, 1, 2 * (1500 - 10 - 500 - 100)), (77, 100, 0)]);
        assert_eq!(report(1600, 0), [(77, 0, 200)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_is_reported_a_path_comes_after_its_parent(reports in prop::collection::vec((0..9u64, prop::collection::vec((0..9u32, 0..5u32, any::<[u64; 2]>()), 0..9), any::<[f64; 4]>(), any::<[u64; 2]>()), 1..5)) {
            let (mut paths, planner) = (Paths::default(), planner());
            for (first, rows, [ns_per_tick, inner, outer, step], busy) in reports {
                let rows = Vec::from_iter(rows.into_iter().map(|(parent, probe, [calls, ticks])| Path { parent, probe, calls, ticks }));
                paths.update(first, rows.as_bytes());
                for count in paths.count(Costs { ns_per_tick, inner, outer, step }, &[busy], &planner).counts {
                    prop_assert!(count.parent < count.path && count.ns.max(count.calls) <= MAX_AMOUNT);
                }
            }
        }
    }
}

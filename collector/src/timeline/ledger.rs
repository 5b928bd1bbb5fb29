//! One thread's time. Samples say where it went and the kernel's account says how much there was,
//! so the samples are made to add up to the account.

use clrscope_snapshot::{ThreadId, ThreadState};
use rustc_hash::FxHashMap;

use crate::raw::{Account, Episode, IoSum, Moment};
use crate::stacks::Unwound;

/// Time that no sample explains is carried over until there is this much, since its sample may be late.
const MAX_CARRIED_NS: i64 = 10_000_000;
const REMEMBERED_SITES: usize = 64;
const STATES: [ThreadState; 3] = [ThreadState::Running, ThreadState::Ready, ThreadState::Waiting];

pub enum Entry {
    /// With its weight, if that was measured.
    Cpu(Unwound, Option<u64>),
    /// With the thread that woke it.
    Episode(Episode, Option<ThreadId>),
    Io(IoSum),
    Account(Account),
}

/// What a thread did, with its final weight.
pub enum Settled<'a> {
    Cpu {
        time: u64,
        weight: u64,
        stack: &'a Unwound,
    },
    /// `start` is later than the episode's own if an earlier part of it is settled already.
    Episode {
        start: u64,
        end: u64,
        weight: u64,
        episode: &'a Episode,
        waker: Option<ThreadId>,
        stack: Option<&'a Unwound>,
    },
    Io {
        sum: IoSum,
        stack: Option<&'a Unwound>,
    },
    Unsampled {
        start: u64,
        weight: u64,
        state: ThreadState,
    },
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<(u64, ThreadId, Entry)>,
    /// The stacks at each site, oldest first.
    stacks: FxHashMap<u64, Vec<(u64, Unwound)>>,
    totals: [u64; 3],
    /// By state, the time in the account that no sample has had yet: now, and one account earlier.
    owed: [[i64; 2]; 3],
    accounted_until: u64,
    /// The end of the last long episode.
    covered_until: u64,
    has_ended: bool,
}

impl Ledger {
    pub fn add(&mut self, time: u64, thread: ThreadId, entry: Entry) {
        self.entries.push((time, thread, entry));
    }

    pub fn add_stack(&mut self, site: u64, time: u64, stack: Unwound) {
        self.stacks.entry(site).or_default().push((time, stack));
    }

    pub fn is_closed(&self) -> bool {
        self.has_ended && self.entries.is_empty()
    }

    /// A wait's own stack is the first that was taken at its site after it began.
    fn stack(&self, site: u64, start: u64) -> Option<&Unwound> {
        let stacks = self.stacks.get(&site)?;
        stacks
            .get(stacks.partition_point(|(time, _)| *time < start))
            .or(stacks.last())
            .map(|(_, stack)| stack)
    }

    /// Settles all up to the last account before `until`. A sample of the CPU may stand for `max_cpu_weight`.
    pub fn settle(&mut self, until: u64, max_cpu_weight: u64, mut write: impl FnMut(ThreadId, Settled)) {
        self.entries.sort_by_key(|(time, ..)| *time);
        let is_account =
            |(time, _, entry): &(u64, _, Entry)| *time <= until && matches!(entry, Entry::Account(_));
        let ready = Vec::from_iter(
            self.entries.drain(..self.entries.iter().rposition(is_account).map_or(0, |last| last + 1)),
        );
        for period in ready.split_inclusive(is_account) {
            let Some(((end, thread, Entry::Account(account)), entries)) = period.split_last() else {
                continue;
            };
            if std::mem::replace(&mut self.has_ended, account.moment == Moment::End) {
                // Another thread has been given its id.
                (self.totals, self.owed) = Default::default();
            }
            if account.moment == Moment::Beginning {
                (self.totals, self.owed, self.covered_until) = (account.totals, Default::default(), *end);
            } else {
                self.settle_period(entries, account, max_cpu_weight, &mut write);
                self.write_unexplained(*end, account.moment, |settled| write(*thread, settled));
            }
            self.accounted_until = *end;
        }
        let is_crowded = self.stacks.len() > REMEMBERED_SITES;
        let newest = self.stacks.values().filter_map(|stacks| Some(stacks.last()?.0)).max();
        self.stacks.retain(|_, stacks| {
            stacks
                .drain(..stacks.partition_point(|(time, _)| *time < self.accounted_until).saturating_sub(1));
            !is_crowded
                || stacks
                    .last()
                    .is_some_and(|(time, _)| *time >= self.accounted_until || Some(*time) == newest)
        });
    }

    fn settle_period(
        &mut self,
        entries: &[(u64, ThreadId, Entry)],
        account: &Account,
        max_cpu_weight: u64,
        write: &mut impl FnMut(ThreadId, Settled),
    ) {
        for (state, &total) in account.totals.iter().enumerate() {
            self.owed[state][0] += total.saturating_sub(self.totals[state]).cast_signed();
            self.totals[state] = self.totals[state].max(total);
        }
        let samples = entries.iter().filter(|(.., entry)| matches!(entry, Entry::Cpu(..))).count();
        // Whole microseconds compress better, and the rest is carried over.
        let cpu_weight = (self.owed[0][0].max(0).cast_unsigned() / samples.max(1) as u64).min(max_cpu_weight)
            / 1000
            * 1000;
        for &(time, thread, ref entry) in entries {
            match entry {
                Entry::Cpu(stack, measured) if measured.unwrap_or(cpu_weight) >= 1000 => {
                    let weight = measured.unwrap_or(cpu_weight) / 1000 * 1000;
                    self.owed[0][0] -= weight.cast_signed();
                    write(thread, Settled::Cpu { time, weight, stack });
                }
                Entry::Episode(episode, waker) => {
                    let start = episode.start.max(self.covered_until);
                    let weight = episode.weight.saturating_sub(start - episode.start) / 1000 * 1000;
                    self.covered_until = self.covered_until.max(time);
                    self.owed[episode.state as usize][0] -= weight.cast_signed();
                    let stack = self.stack(episode.departure.site, episode.start);
                    if weight > 0 {
                        write(
                            thread,
                            Settled::Episode { start, end: time, weight, episode, waker: *waker, stack },
                        );
                    }
                }
                &Entry::Io(sum) => write(thread, Settled::Io { sum, stack: self.stack(sum.site, sum.start) }),
                Entry::Cpu(..) | Entry::Account(_) => {}
            }
        }
    }

    fn write_unexplained(&mut self, end: u64, moment: Moment, mut write: impl FnMut(Settled)) {
        for ([owed, owed_before], state) in self.owed.iter_mut().zip(STATES) {
            let (due, least) = if moment == Moment::End {
                (*owed, 10_000)
            } else {
                ((*owed).min(*owed_before), MAX_CARRIED_NS)
            };
            if due >= least {
                let weight = due.cast_unsigned();
                write(Settled::Unsampled { start: end.saturating_sub(weight), weight, state });
                *owed -= due;
            }
            *owed_before = *owed;
        }
    }
}

#[cfg(test)]
mod tests {
    use clrscope_snapshot::StackId;
    use proptest::prelude::*;

    use super::*;
    use crate::stacks::cues::Surroundings;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// Each step is a state, its length in microseconds, whether its record arrives, and whether a scan falls in it.
        #[test]
        fn each_state_adds_up_to_the_account_whatever_is_lost(steps in prop::collection::vec((0..3usize, 1..30_000u64, any::<bool>(), any::<bool>()), 1..60)) {
            let (mut ledger, mut now, mut totals, mut settled) = (Ledger::default(), 1, [0; 3], [0; 3]);
            let mut settle = |ledger: &mut Ledger, until| ledger.settle(until, 4_000_000, |_, part| match part {
                Settled::Cpu { weight, .. } => settled[0] += weight,
                Settled::Episode { weight, episode: &Episode { state, .. }, .. } | Settled::Unsampled { weight, state, .. } => settled[state as usize] += weight,
                Settled::Io { .. } => {}
            });
            let account = |totals, moment| Entry::Account(Account { totals, inner_tid: 0, moment });
            for (state, length, arrives, is_scanned) in steps {
                let (start, length) = (now, length * 1000);
                let entry = |weight| match state {
                    0 => Entry::Cpu(Unwound { stack: StackId(0), surroundings: Surroundings::Unknown, resumed: None }, None),
                    _ => Entry::Episode(Episode { start, weight, state: STATES[state], departure: Default::default() }, None),
                };
                if is_scanned {
                    ledger.add(start + length / 2, ThreadId(0), entry(length / 2));
                    ledger.add(start + length / 2, ThreadId(0), account(totals, Moment::Between));
                    settle(&mut ledger, start);
                }
                (now, totals[state]) = (now + length, totals[state] + length);
                if arrives {
                    ledger.add(now, ThreadId(0), entry(length));
                }
            }
            ledger.add(now, ThreadId(0), account(totals, Moment::End));
            settle(&mut ledger, now);
            prop_assert!(ledger.is_closed());
            prop_assert!((0..3).all(|state| totals[state].abs_diff(settled[state]) < 10_000), "{settled:?} of {totals:?}");
        }
    }
}

//! Says whether some methods got worse by more than a rule allows.

use std::str::FromStr;

use serde::Serialize;

use crate::compare::{Basis, Comparison, Side};
use crate::filter::method_matcher;
use crate::measure::{Measure, Unit};

/// A rise must be this many standard errors of the sampling. One of many methods gets more chances, so it needs more.
const ERRORS_FOR_ALL: f64 = 3.0;
const ERRORS_FOR_ONE: f64 = 3.5;
/// Below this share of all that a rule matches, a method's weight moves with the JIT's inlining.
const LEAST_SHARE: f64 = 0.05;
/// A timer measures long bursts almost exactly, but programs vary too. So this part of a Poisson variance is always assumed.
const LEAST_VARIANCE: f64 = 0.25;

/// `GLOB:+N%`
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// For methods.
    pub pattern: String,
    /// The rise that is allowed, in percent.
    pub allowed: f64,
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (pattern, rise) = text.rsplit_once(':')?;
            let allowed: f64 = rise.trim().strip_suffix('%')?.trim().parse().ok()?;
            (!pattern.trim().is_empty() && allowed.is_finite() && allowed >= 0.0)
                .then(|| Self { pattern: pattern.trim().to_owned(), allowed })
        };
        parse().ok_or("expected a glob for methods and the rise to allow, such as 'Orders.*:+10%'")
    }
}

/// What became of a check. A later one is worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It rose by no more than is allowed.
    Passed,
    /// It rose by more, but there are too few samples to tell that from chance.
    Unsure,
    /// It really rose by more.
    Regressed,
}

/// One weight in both recordings, on their common basis.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "their names and types say it")]
pub struct Check {
    pub pattern: String,
    /// `None` for all that the pattern matches, together.
    pub method: Option<String>,
    pub measure: Measure,
    pub unit: Unit,
    pub before: f64,
    pub after: f64,
    pub allowed: f64,
    pub verdict: Verdict,
}

/// The share of some methods' samples that do not follow straight on from another of theirs. A timer errs only where
/// a burst begins or ends, so this is what is left of a Poisson variance.
fn burstiness(Side { profile, selection, .. }: &Side, is_wanted: &dyn Fn(&str) -> bool) -> f64 {
    let (snapshot, period_us) = (profile.snapshot, profile.snapshot.tables.info.period_ns() / 1000);
    let (stacks, mut last, [mut samples, mut bursts]) =
        (snapshot.stacks_with(|method| is_wanted(&method.name)), None, [0.0; 2]);
    selection.for_each_sample(|sample, _| {
        if stacks[sample.stack.index()] && selection.counts(sample, profile.measure) {
            let follows = |(thread, end): (_, u64)| {
                thread == sample.thread && sample.time_us.saturating_sub(end) < period_us / 2
            };
            samples += 1.0;
            bursts += f64::from(!last.replace((sample.thread, sample.end_us())).is_some_and(follows));
        }
    });
    bursts / f64::max(samples, 1.0)
}

impl Comparison<'_> {
    fn variance(&self, side: usize, weight: u64, is_wanted: &dyn Fn(&str) -> bool) -> f64 {
        let (profile, (scale, grain)) = (self.sides[side].profile, self.scales[side]);
        let part = match profile.measure {
            Measure::Calls if self.basis == Basis::Total => 0.0,
            Measure::Wall if profile.snapshot.tables.info.counts_calls => 1.0,
            Measure::Cpu | Measure::Wall if profile.unit == Unit::Time => {
                burstiness(&self.sides[side], is_wanted).max(LEAST_VARIANCE)
            }
            _ => 1.0,
        };
        part * (weight as f64).max(grain) * grain * scale * scale
    }

    fn check(&self, rule: &Rule, method: Option<&str>, weights: [u64; 2]) -> Check {
        let [before, after] = [0, 1].map(|side| weights[side] as f64 * self.scales[side].0);
        let error = || {
            let matches = method_matcher(method.unwrap_or(&rule.pattern));
            (self.variance(0, weights[0], &matches) + self.variance(1, weights[1], &matches)).sqrt()
        };
        let verdict = if after * 100.0 <= before * (100.0 + rule.allowed) {
            Verdict::Passed
        } else if after - before > error() * if method.is_some() { ERRORS_FOR_ONE } else { ERRORS_FOR_ALL } {
            Verdict::Regressed
        } else {
            Verdict::Unsure
        };
        let (Rule { pattern, allowed }, profile) = (rule.clone(), self.sides[1].profile);
        let (method, measure, unit) = (method.map(String::from), profile.measure, profile.unit);
        Check { pattern, method, measure, unit, before, after, allowed, verdict }
    }

    /// The check of all that a rule matches, and then each method that regressed by itself. Empty if it matches nothing.
    pub fn judge(&self, rule: &Rule) -> Vec<Check> {
        let (matches, are_calls) =
            (method_matcher(&rule.pattern), self.sides[1].profile.measure == Measure::Calls);
        // A method's time includes its callees', and its calls do not.
        let weights = self.weights().into_iter().filter(|(name, _)| matches(name));
        let methods = Vec::from_iter(
            weights.map(|(name, [own, total, _])| (name, if are_calls { own } else { total })),
        );
        let all = [0, 1].map(|side| {
            let Side { profile, tree, .. } = self.sides[side];
            let is_matched =
                Vec::from_iter(profile.snapshot.methods.all().iter().map(|method| matches(&method.name)));
            match are_calls {
                true => methods.iter().map(|(_, calls)| calls[side]).sum(),
                false => tree.total_through(|node| is_matched[node.method as usize]),
            }
        });
        // A method that is new may only have been renamed, or split off another.
        let counts = |[before, after]: [u64; 2]| {
            before > 0 && (are_calls || after as f64 >= LEAST_SHARE * all[1] as f64)
        };
        let each = methods.iter().filter(|(_, weights)| counts(*weights) && methods.len() > 1);
        let each = each.map(|&(name, weights)| self.check(rule, Some(name), weights));
        let mut worse = Vec::from_iter(each.filter(|check| check.verdict == Verdict::Regressed));
        worse.sort_by(|left, right| {
            (right.after - right.before)
                .total_cmp(&(left.after - left.before))
                .then(left.method.cmp(&right.method))
        });
        (all != [0, 0]).then(|| self.check(rule, None, all)).into_iter().chain(worse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_a_glob_and_a_percentage() {
        for text in ["std::sort*:+12.5%", " std::sort* : 12.5 % "] {
            assert_eq!(text.parse(), Ok(Rule { pattern: "std::sort*".to_owned(), allowed: 12.5 }));
        }
        for text in ["Orders.*", "Orders.*:10", ":+10%", "A:-5%", "A:NaN%", "A:inf%"] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}

//! Sorts time into the parts of a program that people think in.

use clrscope_snapshot::{FunctionKind, Sample, StackId};

use crate::activity::Activity;
use crate::filter;
use crate::measure::Measure;
use crate::methods::Method;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

/// A subsystem of the user's own.
#[derive(Clone, Debug, PartialEq)]
pub struct SubsystemRule {
    /// What to call it. Several rules may share a name.
    pub name: String,
    /// A namespace or type, or an assembly's file name.
    pub code: String,
}

impl std::str::FromStr for SubsystemRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, code) = text.split_once('=').unwrap_or((text, text));
        let [name, code] = [name, code].map(|part| crate::printable(part.trim()));
        if name.is_empty() || code.is_empty() {
            Err("expected NAME=NAMESPACE or NAME=ASSEMBLY.dll")
        } else {
            Ok(Self { name, code })
        }
    }
}

/// How well a subsystem keeps the time of what it calls. JSON keeps the reflection that it uses, but
/// the network stack does not keep the JSON that runs on its threads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Loose,
    Firm,
    /// It takes the time from any caller, and a firm one takes it back.
    Claims,
    Always,
}

const OTHER: u16 = 0;
const USER: u16 = 1;
const GC: u16 = 2;
const JIT: u16 = 3;
const LOCKS: u16 = 4;
const BUILT_IN: [(&str, Hold, &[&str]); 11] = [
    ("Runtime and framework", Hold::Loose, &[]),
    ("User code", Hold::Claims, &[]),
    ("GC", Hold::Always, &["System.GC."]),
    ("JIT", Hold::Always, &[]),
    (
        "Locks",
        Hold::Loose,
        &[
            "System.Threading.Monitor.Enter",
            "System.Threading.Monitor.TryEnter",
            "System.Threading.Lock.",
            "System.Threading.ReaderWriterLock",
            "System.Threading.SemaphoreSlim.",
            "System.Threading.SpinLock.",
        ],
    ),
    (
        "File I/O",
        Hold::Loose,
        &[
            "System.IO.File",
            "System.IO.Directory",
            "System.IO.RandomAccess.",
            "System.IO.Strategies.",
            "System.IO.Enumeration.",
        ],
    ),
    ("Network", Hold::Loose, &["System.Net."]),
    (
        "SQL",
        Hold::Firm,
        &[
            "System.Data.",
            "Microsoft.Data.",
            "Microsoft.EntityFrameworkCore.",
            "Npgsql.",
            "MySqlConnector.",
            "MySql.",
            "Oracle.",
            "Dapper.",
        ],
    ),
    ("LINQ", Hold::Firm, &["System.Linq."]),
    ("JSON", Hold::Firm, &["System.Text.Json.", "Newtonsoft.Json."]),
    ("Reflection", Hold::Firm, &["System.Reflection.", "System.RuntimeType.", "System.Activator."]),
];

/// The subsystem of each stack of a snapshot.
pub struct Subsystems {
    /// The built-in ones, then the user's.
    pub names: Vec<String>,
    of_stack: Vec<u16>,
}

impl Subsystems {
    /// The user's rules come before the built-in ones.
    pub fn new(snapshot: &Snapshot, rules: &[SubsystemRule]) -> Self {
        let Snapshot { tables, methods, .. } = snapshot;
        let mut names = Vec::from_iter(BUILT_IN.map(|(name, ..)| name.to_owned()));
        let mut index_of = |name: &String| {
            names.iter().position(|known| known == name).unwrap_or_else(|| {
                names.push(name.clone());
                names.len() - 1
            }) as u16
        };
        let rules = Vec::from_iter(rules.iter().take(1000).map(|rule| (index_of(&rule.name), &rule.code)));
        let classify = |method: &Method| {
            let module = method.module.map_or("", |module| &tables.modules[module as usize].name);
            let is_in = |code: &str| {
                filter::is_in_namespace(&method.name, code)
                    || [module, module.trim_end_matches(".dll")]
                        .iter()
                        .any(|name| name.eq_ignore_ascii_case(code))
            };
            let built_in = BUILT_IN
                .iter()
                .position(|(.., starts)| starts.iter().any(|start| method.name.starts_with(start)));
            let index = match (rules.iter().find(|(_, code)| is_in(code)), built_in) {
                (Some(&(index, _)), _) => return Some((index, Hold::Claims)),
                _ if method.kind == FunctionKind::UnnamedGc => GC,
                _ if module.starts_with("libclrjit") => JIT,
                (_, Some(index)) => index as u16,
                _ => method.is_user_code.then_some(USER)?,
            };
            Some((index, BUILT_IN[usize::from(index)].1))
        };
        let of_method = Vec::from_iter(methods.all().iter().map(classify));
        let (mut of_stack, mut chain) = (Vec::<(u16, Hold)>::with_capacity(tables.stacks.len()), Vec::new());
        for stack in &tables.stacks {
            chain.extend(
                tables
                    .inline_chain(stack.frame)
                    .filter_map(|frame| of_method[methods.of_frame(frame) as usize]),
            );
            let caller = stack.parent.map_or((OTHER, Hold::Loose), |parent| of_stack[parent.index()]);
            of_stack.push(chain.drain(..).rev().fold(caller, |caller, callee| match (caller.1, callee.1) {
                (Hold::Firm | Hold::Always, Hold::Loose | Hold::Firm) => caller,
                _ => callee,
            }));
        }
        Self { names, of_stack: of_stack.into_iter().map(|(index, _)| index).collect() }
    }

    pub(crate) fn of_stack(&self, stack: StackId) -> u16 {
        self.of_stack[stack.index()]
    }

    pub(crate) fn of_sample(&self, sample: &Sample) -> u16 {
        let (activity, by_stack) = (Activity::of(sample), self.of_stack(sample.stack));
        std::hint::select_unpredictable(
            activity == Activity::Gc,
            GC,
            std::hint::select_unpredictable(activity == Activity::Lock, LOCKS, by_stack),
        )
    }

    /// Each subsystem that has weight in a selection, the heaviest first.
    pub fn weights(&self, selection: &Selection, measure: Measure) -> Vec<(&str, u64)> {
        let mut sums = vec![0; self.names.len()];
        if measure.event_kind().is_some() {
            selection
                .weighted_events(measure)
                .for_each(|(_, stack, weight)| sums[usize::from(self.of_stack(stack))] += weight);
        } else {
            let slot =
                |sample: &Sample| (usize::from(self.of_sample(sample)), selection.counts(sample, measure));
            sums = selection.sum_by_stack(sums.len(), slot).into_iter().map(|sum| sum.weight).collect();
        }
        let mut weights =
            Vec::from_iter(self.names.iter().map(String::as_str).zip(sums).filter(|(_, weight)| *weight > 0));
        weights.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
        weights
    }
}

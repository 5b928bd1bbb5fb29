//! A selection as a series of call paths for each thread, which the formats that keep time are made from.

use clrscope_snapshot::Sample;

use crate::profile::Profile;
use crate::selection::Selection;
use crate::tree::CallTree;

/// A sample, or an event with a stack.
pub struct Item {
    pub time_us: u64,
    pub node: u32,
    pub weight: u64,
    /// `None` for an event.
    pub sample: Option<Sample>,
}

pub struct Paths {
    pub tree: CallTree,
    pub parents: Vec<Option<u32>>,
    /// Each thread that has any, by its row, in order of time.
    pub threads: Vec<(usize, Vec<Item>)>,
}

impl Paths {
    pub fn new(selection: &Selection, profile: &Profile) -> Self {
        let (tree, tables) = (CallTree::new(profile), &profile.snapshot.tables);
        let mut nodes = vec![0; tables.stacks.len()];
        profile
            .stacks
            .iter()
            .zip(&tree.leaves)
            .for_each(|(weighted, leaf)| nodes[weighted.stack.index()] = leaf.unwrap_or(0));
        let mut threads = Vec::from_iter(tables.threads.iter().map(|_| Vec::new()));
        for (event, stack, weight) in selection.weighted_events(profile.measure) {
            threads[event.thread as usize].push(Item {
                time_us: event.time_us,
                node: nodes[stack.index()],
                weight,
                sample: None,
            });
        }
        selection.for_each_sample(|sample, weight| {
            if selection.counts(sample, profile.measure) {
                let time_us = sample.time_us.max(selection.time.start);
                threads[sample.thread.index()].push(Item {
                    time_us,
                    node: nodes[sample.stack.index()],
                    weight,
                    sample: Some(*sample),
                });
            }
        });
        Self {
            parents: tree.parents(),
            tree,
            threads: threads.into_iter().enumerate().filter(|(_, items)| !items.is_empty()).collect(),
        }
    }

    /// The nodes from a root to this one.
    pub fn to(&self, node: u32) -> Vec<u32> {
        let mut path = Vec::from_iter(std::iter::successors(Some(node), |&node| self.parents[node as usize]));
        path.reverse();
        path
    }

    pub fn method(&self, node: u32) -> crate::MethodId {
        self.tree.nodes[node as usize].method
    }
}

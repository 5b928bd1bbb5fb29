//! The callers and callees of one method.

use rustc_hash::FxHashMap;

use crate::methods::MethodId;
use crate::tree::CallTree;

/// Each with the weight of the paths on which it is next to the method, the heaviest first. A path
/// counts once for each, however often it has that call.
pub struct Neighbours {
    /// The methods that call it.
    pub callers: Vec<(MethodId, u64)>,
    /// The methods that it calls.
    pub callees: Vec<(MethodId, u64)>,
}

/// For each neighbour, its weight and the end of the last subtree that was counted.
#[derive(Default)]
struct Sums(FxHashMap<MethodId, (u64, u32)>);

impl Sums {
    fn add(&mut self, neighbour: MethodId, subtree: std::ops::Range<u32>, weight: u64) {
        let (sum, counted_until) = self.0.entry(neighbour).or_default();
        if subtree.start >= *counted_until {
            (*sum, *counted_until) = (*sum + weight, subtree.end);
        }
    }

    fn sorted(self) -> Vec<(MethodId, u64)> {
        let mut sums = Vec::from_iter(self.0.into_iter().map(|(method, (sum, _))| (method, sum)));
        sums.sort_by_key(|&(method, sum)| (std::cmp::Reverse(sum), method));
        sums
    }
}

impl Neighbours {
    /// Of a method in a tree.
    pub fn of(method: MethodId, tree: &CallTree) -> Self {
        let (mut callers, mut callees) = (Sums::default(), Sums::default());
        for ((index, node), parent) in (0..).zip(&tree.nodes).zip(tree.parents()) {
            let Some(caller) = parent.map(|parent| tree.nodes[parent as usize].method) else { continue };
            if node.method == method {
                callers.add(caller, index..node.end, node.total);
            }
            if caller == method {
                callees.add(node.method, index..node.end, node.total);
            }
        }
        Self { callers: callers.sorted(), callees: callees.sorted() }
    }
}

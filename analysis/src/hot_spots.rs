//! Self and total time for each method.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clrscope_snapshot::{FunctionKind, Tier};

use crate::methods::MethodId;
use crate::profile::Profile;
use crate::snapshot::Snapshot;
use crate::tree::CallTree;

/// One method's time.
#[derive(Clone, Debug, Default)]
pub struct HotSpot {
    /// The method.
    pub method: MethodId,
    /// Time in the method itself.
    pub own: u64,
    /// Time with the method anywhere in the stack. Recursion counts once.
    pub total: u64,
    /// Nanoseconds in its own awaits and those of its callees.
    pub awaited: u64,
    /// How often it was called, where that was counted.
    pub calls: u64,
    /// The part of the self time for which it was inlined into a caller.
    pub inlined: u64,
    /// The self time, by how the running code had been compiled, where that is known.
    pub tiers: BTreeMap<Tier, u64>,
}

impl HotSpot {
    /// The self time in code that the JIT had not optimised.
    pub fn unoptimised(&self) -> u64 {
        [Tier::MinOpts, Tier::Tier0].iter().filter_map(|tier| self.tiers.get(tier)).sum()
    }
}

/// Every method that has time, the largest self time first.
pub fn hot_spots(profile: &Profile, tree: &CallTree) -> Vec<HotSpot> {
    let Snapshot { tables, methods, .. } = profile.snapshot;
    let mut spots: Vec<_> =
        (0..methods.all().len() as MethodId).map(|method| HotSpot { method, ..HotSpot::default() }).collect();
    let (mut times_on_path, mut path) = (vec![0u32; spots.len()], Vec::<usize>::new());
    for node in &tree.nodes {
        path.drain(node.depth as usize..).for_each(|left| times_on_path[left] -= 1);
        let method = node.method as usize;
        // With the framework folded, what a library does after an await ends at the mark, and is its caller's.
        let is_mark = |method: &usize| methods[*method as MethodId].kind == FunctionKind::Continuation;
        spots[[method]
            .into_iter()
            .chain(path.iter().rev().copied())
            .find(|method| !is_mark(method))
            .unwrap_or(method)]
        .own += node.own;
        spots[method].total += if times_on_path[method] == 0 { node.total } else { 0 };
        spots[method].awaited += if times_on_path[method] == 0 { node.awaited } else { 0 };
        spots[method].calls += node.calls;
        times_on_path[method] += 1;
        path.push(method);
    }
    for (weighted, node) in profile.stacks.iter().zip(&tree.leaves) {
        let leaf = &tables.frames[tables.stacks[weighted.stack.index()].frame.index()];
        // Weight that was folded into a caller says nothing of how that was compiled.
        let method = node
            .map(|node| tree.nodes[node as usize].method)
            .filter(|&method| method == methods.of_frame(leaf));
        let Some(spot) = method.map(|method| &mut spots[method as usize]) else { continue };
        spot.inlined += if leaf.inline_parent.is_some() { weighted.weight } else { 0 };
        match tables.codes[leaf.code.index()].tier {
            Tier::Unknown => {}
            tier => *spot.tiers.entry(tier).or_default() += weighted.weight,
        }
    }
    spots.retain(|spot| {
        (spot.total > 0 || spot.awaited > 0 || spot.calls > 0)
            && (spot.own > 0 || methods[spot.method].kind != FunctionKind::Continuation)
    });
    spots.sort_unstable_by_key(|spot| (Reverse((spot.own, spot.total)), methods.rank(spot.method)));
    spots
}

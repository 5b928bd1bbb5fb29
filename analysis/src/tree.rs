//! The call tree by method, from which hot spots and exports are drawn.

use clrscope_snapshot::FunctionKind;
use rustc_hash::FxHashMap;

use crate::methods::{MethodId, Methods};
use crate::profile::Profile;
use crate::snapshot::Snapshot;

/// A method on one call path.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The method.
    pub method: MethodId,
    /// 0 for a root.
    pub depth: u32,
    /// Time in the method itself.
    pub own: u64,
    /// Time in it and all that it calls.
    pub total: u64,
    /// Whether the JIT had inlined it into its caller in any sample.
    pub is_inlined: bool,
}

/// The call paths that have time, depth first, with the heaviest callee first.
pub struct CallTree {
    /// A node's callees follow it.
    pub nodes: Vec<Node>,
    /// For each stack in the profile, the method that its self time goes to.
    pub(crate) leaf_methods: Vec<MethodId>,
}

const ABOVE_ROOTS: u32 = 0;

/// A run of frames without symbols in one library says no more than its first one does.
fn adds_nothing(caller: MethodId, callee: MethodId, methods: &Methods) -> bool {
    let is_unnamed = |id| matches!(methods[id].kind, FunctionKind::Unnamed | FunctionKind::UnnamedGc);
    let stays_in_gc =
        methods[caller].kind == FunctionKind::UnnamedGc && methods[caller].module == methods[callee].module;
    is_unnamed(callee) && (caller == callee || stays_in_gc)
}

impl CallTree {
    /// Takes time in proportion to the number of stacks, however deep they are.
    pub fn new(profile: &Profile) -> Self {
        let Snapshot { tables, methods, .. } = profile.snapshot;
        let mut is_used = vec![false; tables.stacks.len()];
        profile.stacks.iter().for_each(|weighted| is_used[weighted.stack.index()] = true);
        for (row, stack) in tables.stacks.iter().enumerate().rev() {
            if let Some(parent) = stack.parent {
                is_used[parent.index()] |= is_used[row];
            }
        }

        let empty = Node { method: 0, depth: 0, own: 0, total: 0, is_inlined: false };
        let mut nodes = vec![(ABOVE_ROOTS, empty)];
        let mut children = FxHashMap::<(u32, MethodId), u32>::default();
        let (mut node_of_stack, mut chain) = (vec![ABOVE_ROOTS; tables.stacks.len()], Vec::new());
        for (row, stack) in tables.stacks.iter().enumerate().filter(|&(row, _)| is_used[row]) {
            let mut node = stack.parent.map_or(ABOVE_ROOTS, |parent| node_of_stack[parent.index()]);
            chain.extend(tables.inline_chain(stack.frame));
            while let Some(frame) = chain.pop() {
                let (parent, method) = (node, methods.of_frame(frame));
                if parent == ABOVE_ROOTS || !adds_nothing(nodes[parent as usize].1.method, method, methods) {
                    node = *children.entry((parent, method)).or_insert_with(|| {
                        nodes.push((parent, Node { method, ..empty }));
                        nodes.len() as u32 - 1
                    });
                    nodes[node as usize].1.is_inlined |= frame.inline_parent.is_some();
                }
            }
            node_of_stack[row] = node;
        }
        drop(children);

        let mut leaf_methods = Vec::with_capacity(profile.stacks.len());
        for weighted in &profile.stacks {
            let node = &mut nodes[node_of_stack[weighted.stack.index()] as usize].1;
            node.own += weighted.weight;
            leaf_methods.push(node.method);
        }
        for index in (1..nodes.len()).rev() {
            let (parent, node) = &mut nodes[index];
            node.total += node.own;
            let (parent, total) = (*parent as usize, node.total);
            nodes[parent].1.total += total;
        }
        Self { nodes: depth_first(&nodes, methods), leaf_methods }
    }
}

/// Takes each node with the index of its parent.
fn depth_first(nodes: &[(u32, Node)], methods: &Methods) -> Vec<Node> {
    let mut siblings: Vec<u32> = (1..nodes.len() as u32).collect();
    let key = |&index: &u32| {
        let (parent, node) = &nodes[index as usize];
        (*parent, std::cmp::Reverse(node.total), &methods[node.method].name)
    };
    siblings.sort_unstable_by_key(key);
    let mut first_child = vec![u32::MAX; nodes.len()];
    for (position, &index) in siblings.iter().enumerate().rev() {
        first_child[nodes[index as usize].0 as usize] = position as u32;
    }
    let (mut ordered, mut path) = (Vec::with_capacity(siblings.len()), vec![(ABOVE_ROOTS, first_child[0])]);
    while let Some((parent, position)) = path.pop() {
        if let Some(&index) =
            siblings.get(position as usize).filter(|&&index| nodes[index as usize].0 == parent)
        {
            ordered.push(Node { depth: path.len() as u32, ..nodes[index as usize].1 });
            path.extend([(parent, position + 1), (index, first_child[index as usize])]);
        }
    }
    ordered
}

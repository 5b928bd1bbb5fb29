//! The call tree by method, from which hot spots, flame graphs and exports are drawn.

use clrscope_snapshot::FunctionKind;
use rustc_hash::FxHashMap;

use crate::methods::{MethodId, Methods};
use crate::profile::Profile;
use crate::snapshot::Snapshot;

/// A method on one call path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// The method.
    pub method: MethodId,
    /// 0 for a root.
    pub depth: u32,
    /// The index of the first node after it that is not one of its callees.
    pub end: u32,
    /// Weight in the method itself.
    pub own: u64,
    /// Weight in it and all that it calls.
    pub total: u64,
    /// Nanoseconds in its own awaits and those of its callees, which are no part of its total.
    pub awaited: u64,
    /// How often it was called on this path, where that was counted.
    pub calls: u64,
    /// Whether the JIT had inlined it into its caller in any sample.
    pub is_inlined: bool,
}

/// Ways to make a tree smaller. None changes its total, but for `focus`.
#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    /// Gives the weight of framework and native code to the application's method that called it.
    pub folds_framework: bool,
    /// Continues a recursive call at the method's outermost node. The methods between lose that weight,
    /// so this is for drawing a tree, and not for hot spots.
    pub folds_recursion: bool,
    /// Starts each stack at its outermost call of this method, and leaves out those without one.
    pub focus: Option<MethodId>,
}

/// The call paths that have weight, depth first, with the heaviest callee first.
#[derive(Default)]
pub struct CallTree {
    /// A node's callees follow it.
    pub nodes: Vec<Node>,
    /// For each stack in the profile, the node that its weight went to, if any.
    pub(crate) leaves: Vec<Option<u32>>,
}

const ABOVE_ROOTS: u32 = 0;

/// A run of frames without symbols in one library says no more than its first one does.
fn adds_nothing(caller: MethodId, callee: MethodId, methods: &Methods) -> bool {
    let is_unnamed = |id| matches!(methods[id].kind, FunctionKind::Unnamed | FunctionKind::UnnamedGc);
    let stays_in_gc =
        methods[caller].kind == FunctionKind::UnnamedGc && methods[caller].module == methods[callee].module;
    is_unnamed(callee) && (caller == callee || stays_in_gc)
}

/// A tree in the order that its nodes were made. Each has the index of its parent.
struct Builder<'a> {
    methods: &'a Methods,
    shape: &'a Shape,
    nodes: Vec<(u32, Node)>,
    children: FxHashMap<(u32, MethodId), u32>,
}

impl Builder<'_> {
    fn child(&mut self, parent: u32, method: MethodId) -> u32 {
        *self.children.entry((parent, method)).or_insert_with(|| {
            self.nodes.push((parent, Node { method, ..Node::default() }));
            self.nodes.len() as u32 - 1
        })
    }

    /// The node at which a stack goes on, once `parent` has called `method`.
    fn call(&mut self, parent: u32, method: MethodId, is_inlined: bool) -> u32 {
        let (shape, called) = (self.shape, &self.methods[method]);
        let is_marker = matches!(
            called.kind,
            FunctionKind::Continuation | FunctionKind::Truncated | FunctionKind::Unattributed
        );
        let is_skipped = match shape.focus {
            Some(focus) if parent == ABOVE_ROOTS => method != focus,
            _ if shape.folds_framework && called.kind == FunctionKind::Continuation => {
                parent == ABOVE_ROOTS || self.nodes[parent as usize].1.method == method
            }
            _ if shape.folds_framework => !called.is_user_code && !is_marker,
            _ => {
                parent != ABOVE_ROOTS
                    && adds_nothing(self.nodes[parent as usize].1.method, method, self.methods)
            }
        };
        if is_skipped {
            return parent;
        }
        if shape.folds_recursion
            && called.kind == FunctionKind::Managed
            && (called.is_user_code || method == self.nodes[parent as usize].1.method)
        {
            let is_inside = |node: &u32| *node != ABOVE_ROOTS;
            let path = std::iter::successors(Some(parent).filter(is_inside), |&node| {
                Some(self.nodes[node as usize].0).filter(is_inside)
            });
            // What runs after an await stays under the mark that says so.
            let mut path = path.take_while(|&node| {
                self.methods[self.nodes[node as usize].1.method].kind != FunctionKind::Continuation
            });
            if let Some(outer) = path.find(|&node| self.nodes[node as usize].1.method == method) {
                return outer;
            }
        }
        let node = self.child(parent, method);
        self.nodes[node as usize].1.is_inlined |= is_inlined;
        node
    }

    /// Returns the nodes depth first, and the new index of each.
    fn finish(mut self) -> (Vec<Node>, Vec<u32>) {
        drop(self.children);
        for index in (1..self.nodes.len()).rev() {
            let (parent, node) = &mut self.nodes[index];
            (node.total, node.end) = (node.total + node.own, node.end + 1);
            let (parent, node) = (*parent as usize, *node);
            let parent = &mut self.nodes[parent].1;
            (parent.total, parent.awaited, parent.end) =
                (parent.total + node.total, parent.awaited + node.awaited, parent.end + node.end);
        }
        // So far `end` is the size of each subtree. A parent is older than its children, so it is placed first.
        let mut siblings = Vec::from_iter((1..self.nodes.len() as u32).map(|index| {
            let (parent, node) = &self.nodes[index as usize];
            (*parent, std::cmp::Reverse(node.total), self.methods.rank(node.method), index)
        }));
        siblings.sort_unstable();
        let (mut ordered, mut places) = (vec![Node::default(); siblings.len()], vec![0; self.nodes.len()]);
        for family in siblings.chunk_by(|left, right| left.0 == right.0) {
            let parent = family[0].0 as usize;
            let (mut place, depth) = match family[0].0 {
                ABOVE_ROOTS => (0, 0),
                _ => (places[parent] + 1, ordered[places[parent] as usize].depth + 1),
            };
            for &(.., index) in family {
                let node = self.nodes[index as usize].1;
                (places[index as usize], ordered[place as usize]) =
                    (place, Node { depth, end: place + node.end, ..node });
                place += node.end;
            }
        }
        (ordered, places)
    }
}

impl CallTree {
    /// Passes on each path that has weight of its own, from its root to its leaf.
    pub(crate) fn for_each_path(&self, mut visit: impl FnMut(&[MethodId], u64)) {
        let mut path = Vec::new();
        for node in &self.nodes {
            path.truncate(node.depth as usize);
            path.push(node.method);
            if node.own > 0 {
                visit(&path, node.own);
            }
        }
    }

    /// The tree of every frame.
    pub fn new(profile: &Profile) -> Self {
        Self::shaped(profile, &Shape::default())
    }

    /// Takes time in proportion to the number of stacks, however deep they are.
    pub fn shaped(profile: &Profile, shape: &Shape) -> Self {
        let Snapshot { tables, methods, .. } = profile.snapshot;
        let mut is_used = vec![false; tables.stacks.len()];
        profile
            .stacks
            .iter()
            .chain(&profile.awaits)
            .chain(&profile.calls)
            .for_each(|weighted| is_used[weighted.stack.index()] = true);
        for (row, stack) in tables.stacks.iter().enumerate().rev() {
            if let Some(parent) = stack.parent {
                is_used[parent.index()] |= is_used[row];
            }
        }

        let mut builder = Builder {
            methods,
            shape,
            nodes: vec![(ABOVE_ROOTS, Node::default())],
            children: FxHashMap::default(),
        };
        let (mut node_of_stack, mut chain) = (vec![ABOVE_ROOTS; tables.stacks.len()], Vec::new());
        for (row, stack) in tables.stacks.iter().enumerate().filter(|&(row, _)| is_used[row]) {
            chain.extend(tables.inline_chain(stack.frame));
            let parent = stack.parent.map_or(ABOVE_ROOTS, |parent| node_of_stack[parent.index()]);
            let mut caller = stack
                .parent
                .map(|parent| methods.of_frame(&tables.frames[tables.stacks[parent.index()].frame.index()]));
            node_of_stack[row] = chain.drain(..).rev().fold(parent, |node, frame| {
                let method = methods.of_frame(frame);
                // An async method reaches its own state machine by way of the framework.
                let is_by_framework =
                    caller.replace(method).is_some_and(|caller| !methods[caller].is_user_code);
                match shape.folds_framework
                    && is_by_framework
                    && node != ABOVE_ROOTS
                    && builder.nodes[node as usize].1.method == method
                {
                    true => node,
                    false => builder.call(node, method, frame.inline_parent.is_some()),
                }
            });
        }

        let mut add = |stack: usize, own, awaited| {
            let node = match node_of_stack[stack] {
                ABOVE_ROOTS if shape.focus.is_some() => return None,
                ABOVE_ROOTS => builder.child(ABOVE_ROOTS, methods.framework()),
                node => node,
            };
            let sums = &mut builder.nodes[node as usize].1;
            (sums.own, sums.awaited) = (sums.own + own, sums.awaited + awaited);
            Some(node)
        };
        let leaves = Vec::from_iter(
            profile.stacks.iter().map(|weighted| add(weighted.stack.index(), weighted.weight, 0)),
        );
        profile.awaits.iter().for_each(|weighted| _ = add(weighted.stack.index(), 0, weighted.weight));
        for calls in profile.calls.iter().filter(|calls| node_of_stack[calls.stack.index()] != ABOVE_ROOTS) {
            let node = &mut builder.nodes[node_of_stack[calls.stack.index()] as usize].1;
            // The calls of what was folded into it are not its own.
            let is_own = node.method
                == methods.of_frame(&tables.frames[tables.stacks[calls.stack.index()].frame.index()]);
            node.calls += if is_own { calls.weight } else { 0 };
        }
        let (nodes, places) = builder.finish();
        Self { nodes, leaves: leaves.into_iter().map(|leaf| Some(places[leaf? as usize])).collect() }
    }

    /// The indexes of a node's callees or, for `None`, of the roots.
    pub fn children(&self, node: Option<u32>) -> impl Iterator<Item = u32> {
        let (first, end) =
            node.map_or((0, self.nodes.len() as u32), |node| (node + 1, self.nodes[node as usize].end));
        let inside = move |index: u32| (index < end).then_some(index);
        std::iter::successors(inside(first), move |&index| inside(self.nodes[index as usize].end))
    }

    /// The index of each node's caller.
    pub fn parents(&self) -> Vec<Option<u32>> {
        let mut path = Vec::new();
        let parent = |(index, node): (u32, &Node)| {
            path.truncate(node.depth as usize);
            let parent = path.last().copied();
            path.push(index);
            parent
        };
        (0..).zip(&self.nodes).map(parent).collect()
    }

    /// The weight of all its paths.
    pub fn total(&self) -> u64 {
        self.children(None).map(|root| self.nodes[root as usize].total).sum()
    }

    /// The weight of the paths through any node that passes `test`.
    pub fn total_through(&self, test: impl Fn(&Node) -> bool) -> u64 {
        let (mut index, mut total) = (0, 0);
        while let Some(node) = self.nodes.get(index) {
            (index, total) =
                if test(node) { (node.end as usize, total + node.total) } else { (index + 1, total) };
        }
        total
    }
}

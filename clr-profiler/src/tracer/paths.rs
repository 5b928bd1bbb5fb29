//! Every thread's tree of call paths, in one block of memory that the probes fill with no lock.
//!
//! A node has one writer, its thread. All fields are atomic, so that the session may read them, and so that
//! a probe which is late for the end of a recording can spoil nothing but a number.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use profiler_link::{MAX_PATHS, OVERFLOW, Path, ROOT, SPARE_PATHS};

use crate::pages::Pages;

/// A thread takes this many nodes at a time, so that it shares no cache line.
pub const BLOCK: u32 = 16;
/// Enough for any index, so that none needs a check.
pub const INDEX_BITS: u32 = 22;
const BUCKET_BITS: u32 = 20;
/// Far more than any has, unless a late probe has made a loop of it.
const LONGEST_BUCKET: usize = 256;

static PATHS: OnceLock<Paths> = OnceLock::new();

#[repr(C)]
pub struct Node {
    pub parent: AtomicU32,
    pub probe: AtomicU32,
    /// In its bucket.
    next: AtomicU32,
    /// The index of its thread's [`ROOT`].
    pub root: AtomicU32,
    pub calls: AtomicU64,
    pub ticks: AtomicU64,
}

/// A thread's state, which is the node after its root. That has no probe, so it is never read as a path.
#[derive(Clone, Copy)]
pub struct Thread<'a>(&'a Node);

impl<'a> Thread<'a> {
    /// The node that time goes to.
    pub fn current(self) -> &'a AtomicU32 {
        &self.0.parent
    }

    /// Since when it has.
    pub fn since(self) -> &'a AtomicU64 {
        &self.0.ticks
    }

    fn free_node(self) -> &'a AtomicU32 {
        &self.0.next
    }
}

pub struct Paths {
    nodes: Pages<Node>,
    buckets: Pages<AtomicU32>,
    /// The first block is left out, so that 0 is no node.
    used: AtomicU32,
    /// Calls that not even a spare path had room for.
    pub lost: AtomicU64,
}

fn bucket_of(parent: u32, probe: u32) -> usize {
    ((u64::from(parent) << 32 | u64::from(probe)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BUCKET_BITS))
        as usize
}

impl Paths {
    /// They are made once, and never freed, since instrumented code may run at any later time.
    pub fn create() -> io::Result<&'static Self> {
        if let Some(paths) = PATHS.get() {
            return Ok(paths);
        }
        // SAFETY: both are only integers.
        let (nodes, buckets) = unsafe { (Pages::zeroed(1 << INDEX_BITS)?, Pages::zeroed(1 << BUCKET_BITS)?) };
        Ok(PATHS.get_or_init(|| Self { nodes, buckets, used: BLOCK.into(), lost: 0.into() }))
    }

    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        PATHS.get()
    }

    #[inline(always)]
    pub fn node(&self, index: u32) -> &Node {
        // SAFETY: there are as many nodes as such indexes.
        unsafe { self.nodes.get_unchecked((index & ((1 << INDEX_BITS) - 1)) as usize) }
    }

    #[inline(always)]
    pub fn thread(&self, root: u32) -> Thread<'_> {
        Thread(self.node(root.wrapping_add(1)))
    }

    fn take_block(&self, limit: u32) -> Option<u32> {
        self.used.fetch_update(Relaxed, Relaxed, |used| (used < limit).then_some(used + BLOCK)).ok()
    }

    fn or_lost(&self, node: Option<u32>) -> Option<u32> {
        self.lost.fetch_add(node.is_none().into(), Relaxed);
        node
    }

    /// Returns the root of a new thread.
    pub fn add_thread(&self, tid: u32) -> Option<u32> {
        let root = self.or_lost(self.take_block(MAX_PATHS + SPARE_PATHS))?;
        self.thread(root).current().store(root, Relaxed);
        self.thread(root).free_node().store(root + 2, Relaxed);
        self.fill(root, root, tid, ROOT);
        Some(root)
    }

    fn fill(&self, index: u32, root: u32, parent: u32, probe: u32) {
        let node = self.node(index);
        node.parent.store(parent, Relaxed);
        node.root.store(root, Relaxed);
        node.probe.store(probe, Release);
    }

    #[inline(always)]
    fn find(&self, parent: u32, probe: u32) -> Option<u32> {
        let mut index = self.buckets.get(bucket_of(parent, probe))?.load(Acquire);
        for _ in 0..LONGEST_BUCKET {
            let node = self.node(Some(index).filter(|&index| index != 0)?);
            if (node.parent.load(Relaxed), node.probe.load(Relaxed)) == (parent, probe) {
                return Some(index);
            }
            index = node.next.load(Relaxed);
        }
        None
    }

    fn add(&self, root: u32, parent: u32, probe: u32, limit: u32) -> Option<u32> {
        let free = self.thread(root).free_node();
        let index = Some(free.load(Relaxed))
            .filter(|index| index % BLOCK != 0 && *index < limit)
            .or_else(|| self.take_block(limit))?;
        free.store(index + 1, Relaxed);
        self.fill(index, root, parent, probe);
        let link = |first| {
            self.node(index).next.store(first, Relaxed);
            Some(index)
        };
        self.buckets.get(bucket_of(parent, probe))?.fetch_update(Release, Relaxed, link).ok().map(|_| index)
    }

    #[cold]
    fn add_child(&self, root: u32, parent: u32, probe: u32) -> Option<u32> {
        let spare = |parent, probe| {
            self.find(parent, probe).or_else(|| self.add(root, parent, probe, MAX_PATHS + SPARE_PATHS))
        };
        let child = self.add(root, parent, probe, MAX_PATHS).or_else(|| spare(spare(root, OVERFLOW)?, probe));
        self.or_lost(child)
    }

    /// The node for a probe under `parent`, which is made if it is new.
    #[inline(always)]
    pub fn child(&self, root: u32, parent: u32, probe: u32) -> Option<u32> {
        self.find(parent, probe).or_else(|| self.add_child(root, parent, probe))
    }

    pub fn len(&self) -> u32 {
        self.used.load(Relaxed)
    }

    pub fn read(&self, index: u32) -> Path {
        let node = self.node(index);
        match node.probe.load(Acquire) {
            0 => Path::default(),
            probe => Path {
                probe,
                parent: node.parent.load(Relaxed),
                calls: node.calls.load(Relaxed),
                ticks: node.ticks.load(Acquire),
            },
        }
    }

    /// Forgets all, and gives the memory back.
    pub fn clear(&self) {
        // SAFETY: both are only atomic integers.
        unsafe { (self.nodes.zero(self.len() as usize), self.buckets.zero(self.buckets.len())) };
        self.used.store(BLOCK, Relaxed);
        self.lost.store(0, Relaxed);
    }
}

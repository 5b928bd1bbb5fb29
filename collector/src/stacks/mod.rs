//! Turns raw samples into the stacks of a snapshot.

pub mod cues;
mod mirror;
mod sites;
mod walk;

use std::io::Write;
use std::rc::Rc;

use clr_symbols::{AddressSpace, CodeAddress, KernelSymbols, Name};
use clrscope_snapshot::{FrameId, FunctionKind, Loss, StackId, Writer};
use cues::Surroundings;
use mirror::Mirrors;
use rustc_hash::FxHashMap;
use sites::{Lookup, write_place};
pub use sites::{Sites, write_named_frame};

use crate::raw::RawSample;

/// When a sample was taken, and of what.
pub struct Subject<'a> {
    pub time: u64,
    pub sites: &'a mut Sites,
    pub space: &'a mut AddressSpace,
    pub is_gc_thread: bool,
    /// Whether events from before `time` may still be on their way.
    pub may_wait: bool,
    pub follows_async: bool,
}

/// A stack, and what a timeline needs to know of it.
#[derive(Clone)]
pub struct Unwound {
    pub stack: StackId,
    pub surroundings: Surroundings,
    /// If it runs in an async method that was resumed, its frames from that method on, root first.
    pub resumed: Option<Rc<[FrameId]>>,
}

#[derive(Default)]
pub struct Stacks {
    pub mirrors: Mirrors,
    kernel: Option<KernelSymbols>,
    kernel_frames: FxHashMap<CodeAddress, FrameId>,
    /// The current sample's frames, leaf first.
    frames: Vec<FrameId>,
    /// Each mirror's last stack, root first. The next one mostly starts the same way.
    previous: FxHashMap<u32, Vec<(FrameId, StackId)>>,
}

/// The stack in which `callers` led to `frames`, which are given root first.
pub fn extend(
    callers: Option<StackId>,
    frames: impl Iterator<Item = FrameId>,
    writer: &mut Writer<impl Write>,
) -> Option<StackId> {
    frames.fold(callers, |stack, frame| Some(writer.stack(stack, frame)))
}

/// A stack of one frame, which stands for no code.
pub fn write_marker(writer: &mut Writer<impl Write>, name: &str, kind: FunctionKind) -> StackId {
    let frame = write_named_frame(writer, &Name::new(name, kind));
    writer.stack(None, frame)
}

impl Stacks {
    pub fn new(kernel: Option<KernelSymbols>) -> Self {
        Self { kernel, ..Self::default() }
    }

    /// Forgets the rows of the last file.
    pub fn start_file(&mut self) {
        self.kernel_frames.clear();
        self.previous.clear();
    }

    /// The stack of the sample last applied to its mirror, or `None` if it must wait for events.
    pub fn stack_of(
        &mut self,
        sample: &RawSample,
        subject: Subject,
        writer: &mut Writer<impl Write>,
    ) -> Option<Unwound> {
        let Subject { time, sites, space, is_gc_thread, may_wait, follows_async } = subject;
        sites.advance(time, space, writer);
        self.frames.clear();
        self.add_kernel_frames(&sample.kernel_stack, writer);
        // During `exec` and `exit` the registers describe a program that is no longer there.
        let registers = sample
            .registers
            .filter(|registers| sample.kernel_stack.is_empty() || space.is_mapped(registers.ip));
        let mut fault = None;
        if let Some(registers) = registers {
            let mut code =
                Lookup { sites, space, writer, time, saw_provisional: false, outermost_runtime_frame: None };
            fault = walk::walk(
                &registers,
                &self.mirrors.stack(sample),
                &sample.beyond_leaf,
                &mut code,
                &mut self.frames,
            );
            if code.saw_provisional && may_wait {
                return None;
            }
            if let Some((runtime, gc)) =
                code.outermost_runtime_frame.zip(sites.gc_frame).filter(|_| is_gc_thread)
                && let Some(index) = self.frames.iter().rposition(|&frame| frame == runtime)
            {
                self.frames.insert(index, gc);
            }
        }
        if self.frames.is_empty() {
            fault = Some(Loss::CutUnreadableStack);
        }
        let mut surroundings = Surroundings::Unknown;
        if sample.site.is_some() {
            let cues = || self.frames.iter().map(|&frame| sites.cue(frame));
            surroundings = Surroundings::of(cues(), fault.is_none());
            self.frames.drain(..cues::leading_plumbing(cues()));
        }
        let resumed =
            follows_async.then(|| cues::resumed_frames(&self.frames, |&frame| sites.cue(frame))).flatten();
        let resumed = resumed.map(|len| self.frames[..len].iter().rev().copied().collect());
        if let Some(cause) = fault {
            // A site's stack may never be used, and is marked where it is.
            writer.lost(cause, sample.site.is_none().into());
            let marker = match cause {
                Loss::Uncertain => Name::new("[uncertain]", FunctionKind::Uncertain),
                _ => Name::new("[truncated]", FunctionKind::Truncated),
            };
            self.frames.push(write_named_frame(writer, &marker));
        }
        Some(Unwound { stack: self.intern(sample.mirror, writer)?, surroundings, resumed })
    }

    fn add_kernel_frames(&mut self, addresses: &[u64], writer: &mut Writer<impl Write>) {
        let Some(kernel) = &self.kernel else { return };
        for (depth, &value) in addresses.iter().enumerate() {
            let at = CodeAddress { value, is_return: depth > 0 };
            self.frames.push(
                *self.kernel_frames.entry(at).or_insert_with(|| write_place(writer, &kernel.locate(at)).1),
            );
        }
    }

    fn intern(&mut self, mirror: u32, writer: &mut Writer<impl Write>) -> Option<StackId> {
        let path = self.previous.entry(mirror).or_default();
        let shared =
            path.iter().zip(self.frames.iter().rev()).take_while(|((old, _), new)| old == *new).count();
        path.truncate(shared);
        for &frame in self.frames.iter().rev().skip(shared) {
            path.push((frame, writer.stack(path.last().map(|&(_, stack)| stack), frame)));
        }
        path.last().map(|&(_, stack)| stack)
    }
}

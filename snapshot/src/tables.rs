//! The rows that samples refer to, and the checks that make every reference safe to follow.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::calls::{Calls, Untraced};
use crate::chunk::{CallColumns, Chunk, ColumnCoders, FrameColumns, SampleColumns};
use crate::events::{Accuracy, Coverage, Event, EventGroup, EventKind};
use crate::model::*;

/// The samples, events and calls of a chunk, in no particular order.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each is documented on its row type")]
pub struct Records {
    pub samples: Vec<Sample>,
    pub events: Vec<Event>,
    pub calls: Vec<Calls>,
}

/// Everything in a snapshot but its samples and events. Every row number in it is in range.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each table is documented on its row type")]
pub struct Tables {
    pub info: Info,
    /// How much of the recording has been read.
    pub duration_us: u64,
    /// When collection was off, in order and apart.
    pub pauses_us: Vec<Range<u64>>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub source_files: Vec<SourceFile>,
    pub codes: Vec<Code>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// The texts of events.
    pub texts: Vec<String>,
    pub coverage: Vec<Coverage>,
    pub untraced: Vec<Untraced>,
    pub losses: BTreeMap<Loss, u64>,
    /// What the recorder wants every reader to know, such as what it could not see.
    pub notes: Vec<String>,
}

fn row_in<T>(table: &[T], row: impl TryInto<u32>) -> Option<u32> {
    row.try_into().ok().filter(|&row| (row as usize) < table.len())
}

/// The row `distance` before the next one of `table`. A distance of 0 means none.
fn row_before<T>(table: &[T], distance: u32) -> Option<Option<u32>> {
    let row = u32::try_from(table.len()).ok()?.checked_sub(distance)?;
    Some((distance != 0).then_some(row))
}

fn put<T>(table: &mut Vec<T>, id: u32, row: T) -> Option<()> {
    if id as usize == table.len() {
        table.push(row);
    } else {
        *table.get_mut(id as usize)? = row;
    }
    Some(())
}

impl Tables {
    /// The times in which collection was on, in order.
    pub fn stretches_us(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = [0].into_iter().chain(self.pauses_us.iter().map(|pause| pause.end));
        let ends = self.pauses_us.iter().map(|pause| pause.start).chain([u64::MAX]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    /// For how long collection was on.
    pub fn collected_us(&self) -> u64 {
        self.stretches_us()
            .map(|stretch| stretch.end.min(self.duration_us).saturating_sub(stretch.start))
            .sum()
    }

    /// The function that a frame is in.
    pub fn function_of(&self, frame: &Frame) -> &Function {
        &self.functions[self.codes[frame.code.index()].function as usize]
    }

    /// A frame, then each frame that it was inlined into.
    pub fn inline_chain(&self, frame: FrameId) -> impl Iterator<Item = &Frame> {
        let at = |id: FrameId| &self.frames[id.index()];
        std::iter::successors(Some(at(frame)), move |frame| frame.inline_parent.map(at))
    }

    /// The frames of a stack, inlined ones included, from the leaf to the root.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        let at = |id: StackId| &self.stacks[id.index()];
        std::iter::successors(Some(at(stack)), move |stack| stack.parent.map(at))
            .flat_map(|stack| self.inline_chain(stack.frame))
    }

    /// Adds a chunk's rows and returns its records, or `None` if it refers to a row that is not there.
    pub(crate) fn absorb(&mut self, chunk: Chunk) -> Option<Records> {
        let mut coders = ColumnCoders::default();
        if let Some(info) = chunk.info {
            self.info = info;
        }
        for process in chunk.processes {
            put(&mut self.processes, process.id, process)?;
        }
        for thread in chunk.threads {
            row_in(&self.processes, thread.process)?;
            put(&mut self.threads, thread.id, thread)?;
        }
        self.modules.extend(chunk.modules);
        self.source_files.extend(chunk.source_files);
        for function in chunk.functions {
            FunctionKind::try_from(function.kind).ok()?;
            function.module.map_or(Some(0), |module| row_in(&self.modules, module))?;
            self.functions.push(function);
        }
        for (row, &step) in chunk.codes.function_step.iter().enumerate() {
            let function = row_in(&self.functions, coders.code_function.decode(step))?;
            self.codes.push(Code { function, tier: Tier::try_from(*chunk.codes.tier.get(row)?).ok()? });
        }
        self.absorb_frames(&chunk.frames, &mut coders)?;
        for late in chunk.late_names {
            let frame = self.frames.get_mut(late.frame as usize)?;
            frame.code = CodeId(row_in(&self.codes, late.code)?);
            frame.offset = late.offset;
        }
        for (row, &frame) in chunk.stacks.frame.iter().enumerate() {
            self.stacks.push(Stack {
                parent: row_before(&self.stacks, *chunk.stacks.parent_distance.get(row)?)?.map(StackId),
                frame: FrameId(row_in(&self.frames, coders.stack_frame.decode(frame)?)?),
            });
        }
        for loss in chunk.losses {
            let total = self.losses.entry(Loss::try_from(loss.cause).ok()?).or_default();
            *total = total.checked_add(loss.count)?;
        }
        for &[start, end] in chunk.pauses_us.as_chunks().0 {
            (self.pauses_us.last().map_or(0, |last| last.end) <= start && start <= end).then_some(())?;
            self.pauses_us.push(start..end);
        }
        self.notes.extend(chunk.notes);
        self.texts.extend(chunk.texts);
        for coverage in chunk.coverage {
            EventGroup::try_from(coverage.group).and(Accuracy::try_from(coverage.accuracy)).ok()?;
            self.coverage.push(coverage);
        }
        chunk.events.iter().try_for_each(|event| self.check(event))?;
        self.untraced.extend(chunk.untraced);
        let calls = self.calls(&chunk.calls.unwrap_or_default(), &mut coders)?;
        Some(Records { samples: self.samples(&chunk.samples, &mut coders)?, events: chunk.events, calls })
    }

    fn calls(&self, columns: &CallColumns, coders: &mut ColumnCoders) -> Option<Vec<Calls>> {
        let calls = |(row, &count): (usize, &u64)| {
            Some(Calls {
                time_us: coders.call_time.decode(*columns.time_step.get(row)?),
                thread: ThreadId(row_in(&self.threads, *columns.thread.get(row)?)?),
                stack: StackId(row_in(
                    &self.stacks,
                    coders.call_stack.decode(*columns.stack_step.get(row)?),
                )?),
                count,
            })
        };
        columns.count.iter().enumerate().map(calls).collect()
    }

    fn check(&self, event: &Event) -> Option<()> {
        let holds = |rows: &[Option<u32>], len: usize| rows.iter().flatten().all(|&row| (row as usize) < len);
        let is_sound = EventKind::try_from(event.kind).is_ok()
            && holds(&[Some(event.thread), event.owner], self.threads.len())
            && holds(&[event.stack], self.stacks.len())
            && holds(&[event.name, event.detail, event.tag].map(Some), self.texts.len());
        is_sound.then_some(())
    }

    /// A text of an event.
    pub fn text(&self, row: u32) -> &str {
        &self.texts[row as usize]
    }

    fn absorb_frames(&mut self, columns: &FrameColumns, coders: &mut ColumnCoders) -> Option<()> {
        for (row, &step) in columns.code_step.iter().enumerate() {
            let source = match columns.file.get(row)?.checked_sub(1) {
                Some(file) => Some(SourceLine {
                    file: row_in(&self.source_files, file)?,
                    line: *columns.line.get(row)?,
                }),
                None => None,
            };
            self.frames.push(Frame {
                code: CodeId(row_in(&self.codes, coders.frame_code.decode(step))?),
                offset: *columns.offset.get(row)?,
                inline_parent: row_before(&self.frames, *columns.inline_distance.get(row)?)?.map(FrameId),
                il_offset: columns.il_offset.get(row)?.checked_sub(1),
                source,
            });
        }
        Some(())
    }

    fn samples(&self, columns: &SampleColumns, coders: &mut ColumnCoders) -> Option<Vec<Sample>> {
        let mut samples = Vec::with_capacity(columns.time_step.len());
        for (row, &step) in columns.time_step.iter().enumerate() {
            let waker = match columns.waker.get(row)?.checked_sub(1) {
                Some(waker) => Some(ThreadId(row_in(&self.threads, waker)?)),
                None => None,
            };
            samples.push(Sample {
                waker,
                reason: WaitReason::try_from(*columns.reason.get(row)?).ok()?,
                time_us: coders.sample_time.decode(step),
                thread: ThreadId(row_in(&self.threads, *columns.thread.get(row)?)?),
                stack: StackId(row_in(&self.stacks, coders.sample_stack.decode(*columns.stack.get(row)?)?)?),
                weight_ns: *columns.weight_ns.get(row)?,
                state: ThreadState::try_from(*columns.state.get(row)?).ok()?,
                context: *columns.context.get(row)?,
            });
        }
        Some(samples)
    }
}

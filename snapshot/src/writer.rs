//! Interns rows and appends them to a snapshot, a chunk at a time.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};
use std::mem;

use prost::Message;
use rustc_hash::FxHashMap;
use zstd::stream::raw::CParameter;

use crate::calls::{Calls, Untraced};
use crate::chunk::{Chunk, ColumnCoders, LateName, LossCount};
use crate::events::{Accuracy, Coverage, Event, EventGroup};
use crate::framing::{ChunkHeader, MAGIC, VERSION, WINDOW_LOG};
use crate::model::*;

/// How many stacks the writer remembers: the most that fits a hash table of 2^18 slots.
const REMEMBERED_STACKS: usize = 229_000;
const REMEMBERED_FRAMES: usize = 14_000;
const REMEMBERED_ROWS: usize = 57_000;
/// A chunk with this many rows should be written now, to stay far below the reader's limit.
const FULL_CHUNK_ROWS: usize = 100_000;
const MAX_NAME_BYTES: usize = 4096;
const REMEMBERED_TEXTS: usize = 3500;
const MAX_REMARKS: usize = 100;
const MAX_UNTRACED: usize = 20_000;

/// Gives equal rows one number. To keep memory flat it forgets everything at a limit, which
/// costs only some repeated rows in the file.
struct Interner<T> {
    rows: FxHashMap<T, u32>,
    count: u32,
    limit: usize,
}

impl<T: Hash + Eq> Interner<T> {
    fn new(limit: usize) -> Self {
        Self { rows: FxHashMap::default(), count: 0, limit }
    }

    fn intern(&mut self, row: T, on_new: impl FnOnce(&T, u32)) -> u32 {
        if let Some(&id) = self.rows.get(&row) {
            return id;
        }
        if self.rows.len() >= self.limit {
            self.rows.clear();
        }
        let id = self.count;
        self.count += 1;
        on_new(&row, id);
        self.rows.insert(row, id);
        id
    }
}

/// Writes a snapshot. Nothing reaches the output between calls to [`Writer::flush`].
pub struct Writer<W> {
    output: W,
    compressor: zstd::stream::write::Encoder<'static, Vec<u8>>,
    checksum: u32,
    chunk: Chunk,
    coders: ColumnCoders,
    chunk_start_us: u64,
    chunk_name_bytes: usize,
    modules: Interner<Module>,
    functions: Interner<Function>,
    source_files: Interner<SourceFile>,
    codes: Interner<Code>,
    stacks: Interner<Stack>,
    frames: FxHashMap<Frame, FrameId>,
    frame_count: u32,
    texts: Interner<String>,
    notes: Vec<String>,
    untraced: usize,
    coverage: Vec<Coverage>,
    losses: BTreeMap<Loss, u64>,
}

impl<W: Write> Writer<W> {
    /// Starts a snapshot that is valid, and empty, at once.
    pub fn new(mut output: W, info: Info) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let mut compressor = zstd::stream::write::Encoder::new(Vec::new(), 6)?;
        compressor.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
        compressor.set_parameter(CParameter::HashLog(17))?;
        let mut writer = Self {
            output,
            compressor,
            checksum: 0,
            chunk: Chunk { info: Some(info), ..Chunk::default() },
            coders: ColumnCoders::default(),
            chunk_start_us: 0,
            chunk_name_bytes: 0,
            modules: Interner::new(REMEMBERED_ROWS),
            functions: Interner::new(REMEMBERED_ROWS),
            source_files: Interner::new(REMEMBERED_ROWS),
            codes: Interner::new(REMEMBERED_ROWS),
            stacks: Interner::new(REMEMBERED_STACKS),
            frames: FxHashMap::default(),
            frame_count: 0,
            texts: Interner::new(REMEMBERED_TEXTS),
            notes: Vec::new(),
            untraced: 0,
            coverage: Vec::new(),
            losses: BTreeMap::new(),
        };
        writer.text("");
        writer.flush(0)?;
        Ok(writer)
    }

    /// Replaces the description of the recording.
    pub fn info(&mut self, info: Info) {
        self.chunk.info = Some(info);
    }

    /// Adds a process, or replaces the one with its id. Ids count up from 0.
    pub fn process(&mut self, process: Process) {
        self.chunk.processes.push(process);
    }

    /// Adds a thread, or replaces the one with its id. Ids count up from 0.
    pub fn thread(&mut self, thread: Thread) {
        self.chunk.threads.push(thread);
    }

    /// The row of a module.
    pub fn module(&mut self, module: Module) -> u32 {
        self.modules.intern(module, |module, _| self.chunk.modules.push(module.clone()))
    }

    /// The row of a source file.
    pub fn source_file(&mut self, file: SourceFile) -> u32 {
        self.source_files.intern(file, |file, _| {
            self.chunk_name_bytes += file.path.len();
            self.chunk.source_files.push(file.clone());
        })
    }

    /// The row of one compilation of a function.
    pub fn code(&mut self, mut function: Function, tier: Tier) -> CodeId {
        for text in [&mut function.name, &mut function.parameters] {
            text.truncate(text.floor_char_boundary(MAX_NAME_BYTES));
        }
        let function = self.functions.intern(function, |function, _| {
            self.chunk_name_bytes += function.name.len() + function.parameters.len();
            self.chunk.functions.push(function.clone());
        });
        CodeId(self.codes.intern(Code { function, tier }, |_, _| {
            self.chunk.codes.function_step.push(self.coders.code_function.encode(function.into()));
            self.chunk.codes.tier.push(tier.into());
        }))
    }

    /// The row of a frame.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        if let Some(&id) = self.frames.get(&frame) {
            return id;
        }
        if self.frames.len() >= REMEMBERED_FRAMES {
            self.frames.clear();
        }
        let id = self.distinct_frame(frame);
        self.frames.insert(frame, id);
        id
    }

    /// Adds a row that is shared with no equal frame, so that it can be named late.
    pub fn distinct_frame(&mut self, frame: Frame) -> FrameId {
        let id = self.frame_count;
        self.frame_count += 1;
        let columns = &mut self.chunk.frames;
        columns.code_step.push(self.coders.frame_code.encode(frame.code.0.into()));
        columns.offset.push(frame.offset);
        columns.inline_distance.push(frame.inline_parent.map_or(0, |parent| id - parent.0));
        columns.il_offset.push(frame.il_offset.map_or(0, |offset| offset.wrapping_add(1)));
        columns.file.push(frame.source.map_or(0, |source| source.file + 1));
        columns.line.push(frame.source.map_or(0, |source| source.line));
        FrameId(id)
    }

    /// Moves a frame that was written as unknown into the code that it turned out to be in.
    pub fn name_late(&mut self, frame: FrameId, code: CodeId, offset: u32) {
        self.chunk.late_names.push(LateName { frame: frame.0, code: code.0, offset });
    }

    /// The row of the stack in which `parent` called `frame`.
    pub fn stack(&mut self, parent: Option<StackId>, frame: FrameId) -> StackId {
        StackId(self.stacks.intern(Stack { parent, frame }, |_, id| {
            self.chunk.stacks.parent_distance.push(parent.map_or(0, |parent| id - parent.0));
            self.chunk.stacks.frame.push(self.coders.stack_frame.encode(frame.0));
        }))
    }

    /// Adds a sample.
    pub fn sample(&mut self, sample: Sample) {
        let columns = &mut self.chunk.samples;
        columns.time_step.push(self.coders.sample_time.encode(sample.time_us));
        columns.thread.push(sample.thread.0);
        columns.stack.push(self.coders.sample_stack.encode(sample.stack.0));
        columns.weight_ns.push(sample.weight_ns);
        columns.state.push(sample.state.into());
        columns.context.push(sample.context);
        columns.reason.push(sample.reason.into());
        columns.waker.push(sample.waker.map_or(0, |waker| waker.0 + 1));
        self.chunk_start_us = self.chunk_start_us.min(sample.time_us);
    }

    /// Adds a count of calls.
    pub fn calls(&mut self, calls: Calls) {
        let columns = self.chunk.calls.get_or_insert_default();
        columns.time_step.push(self.coders.call_time.encode(calls.time_us));
        columns.thread.push(calls.thread.0);
        columns.stack_step.push(self.coders.call_stack.encode(calls.stack.0.into()));
        columns.count.push(calls.count);
    }

    /// Adds a method that is not counted in full.
    pub fn untraced(&mut self, mut untraced: Untraced) {
        self.untraced += 1;
        if self.untraced > MAX_UNTRACED {
            return self.lost(Loss::TooManyUntraced, 1);
        }
        untraced.method.truncate(untraced.method.floor_char_boundary(MAX_NAME_BYTES / 8));
        self.chunk.untraced.push(untraced);
    }

    /// The row of a text for an event.
    pub fn text(&mut self, text: &str) -> u32 {
        let text = &text[..text.floor_char_boundary(MAX_NAME_BYTES)];
        if text.is_empty() && self.texts.count > 0 {
            return 0;
        }
        self.texts.rows.get(text).copied().unwrap_or_else(|| {
            self.chunk_name_bytes += text.len();
            self.texts.intern(text.to_owned(), |text, _| self.chunk.texts.push(text.clone()))
        })
    }

    /// Says that collection was off for a time, which follows all earlier ones.
    pub fn pause(&mut self, start_us: u64, end_us: u64) {
        self.chunk.pauses_us.extend([start_us, end_us]);
    }

    /// Adds an event.
    pub fn event(&mut self, event: Event) {
        self.chunk_start_us = self.chunk_start_us.min(event.time_us);
        self.chunk.events.push(event);
    }

    /// Says, once, how far a group of events can be trusted.
    pub fn cover(&mut self, group: EventGroup, accuracy: Accuracy, remark: &str) {
        let remark = if self.coverage.len() < MAX_REMARKS { remark } else { "" };
        let coverage = Coverage { group: group.into(), accuracy: accuracy.into(), remark: remark.to_owned() };
        if !self.coverage.contains(&coverage) {
            self.coverage.push(coverage.clone());
            self.chunk.coverage.push(coverage);
        }
    }

    /// Adds to the count of something lost.
    pub fn lost(&mut self, cause: Loss, count: u64) {
        *self.losses.entry(cause).or_default() += count;
        let losses = &mut self.chunk.losses;
        match losses.iter_mut().find(|loss| loss.cause() == cause) {
            Some(loss) => loss.count += count,
            None if count > 0 => losses.push(LossCount { cause: cause.into(), count }),
            None => {}
        }
    }

    /// Adds, once, a sentence that every reader of the profile should see.
    pub fn note(&mut self, note: String) {
        if self.notes.len() < MAX_REMARKS && !self.notes.contains(&note) {
            self.notes.push(note.clone());
            self.chunk.notes.push(note);
        }
    }

    /// The notes so far.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// What was lost so far.
    pub fn losses(&self) -> &BTreeMap<Loss, u64> {
        &self.losses
    }

    /// Whether anything was added since the last chunk.
    pub fn has_news(&self) -> bool {
        self.chunk != Chunk::default()
    }

    /// Whether so much is waiting that it should be flushed before more is added.
    pub fn is_full(&self) -> bool {
        let chunk = &self.chunk;
        let rows = chunk.samples.thread.len() + chunk.stacks.frame.len() + chunk.frames.offset.len();
        let calls = chunk.calls.as_ref().map_or(0, |calls| calls.count.len());
        rows + calls + 4 * chunk.events.len() + self.chunk_name_bytes / 16 >= FULL_CHUNK_ROWS
    }

    /// Writes what was added as one chunk that covers the recording up to `end_us`.
    pub fn flush(&mut self, end_us: u64) -> io::Result<()> {
        let plain = mem::take(&mut self.chunk).encode_to_vec();
        self.coders = ColumnCoders::default();
        self.chunk_name_bytes = 0;
        self.compressor.write_all(&plain)?;
        self.compressor.flush()?;
        let compressed = mem::take(self.compressor.get_mut());
        let mut header = ChunkHeader {
            compressed_len: compressed.len().try_into().map_err(io::Error::other)?,
            plain_len: plain.len().try_into().map_err(io::Error::other)?,
            start_us: mem::replace(&mut self.chunk_start_us, end_us),
            end_us,
            checksum: 0,
        };
        self.checksum = header.checksum_of(self.checksum, &compressed);
        header.checksum = self.checksum;
        self.output.write_all(&[header.to_bytes(), compressed].concat())?;
        self.output.flush()
    }

    /// Writes the last chunk, which tells readers that nothing is missing.
    pub fn finish(mut self, end_us: u64) -> io::Result<W> {
        self.chunk.last = true;
        self.flush(end_us)?;
        Ok(self.output)
    }
}

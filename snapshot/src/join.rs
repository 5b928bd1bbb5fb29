//! Joins snapshots of one machine into one, along the wall clock.

use std::hash::Hash;
use std::io::{self, Read, Write};

use rustc_hash::FxHashMap;

use crate::model::*;
use crate::reader::{Ending, ReadError, Reader};
use crate::tables::{Records, Tables};
use crate::writer::Writer;

/// A whole snapshot, as it was read.
#[allow(missing_docs, reason = "each is documented on its type")]
pub struct Part {
    pub tables: Tables,
    pub records: Records,
    pub ending: Ending,
}

impl Part {
    /// Reads one that was sampled.
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let (mut reader, mut records) = (Reader::new(input)?, Records::default());
        while let Some(Records { samples, events, .. }) = reader.next_records()? {
            records.samples.extend(samples);
            records.events.extend(events);
        }
        let (tables, ending) = reader.finish();
        Ok(Self { tables, records, ending })
    }
}

/// The row that equals `row`, which is added if there is none.
fn intern<T: Clone + Hash + Eq>(rows: &mut FxHashMap<T, u32>, table: &mut Vec<T>, row: &T) -> u32 {
    rows.get(row).copied().unwrap_or_else(|| {
        table.push(row.clone());
        *rows.entry(row.clone()).or_insert(table.len() as u32 - 1)
    })
}

/// The rows of several snapshots, each held once.
#[derive(Default)]
pub struct Joined {
    /// All that the records so far refer to. Its `info` says when time 0 is.
    pub tables: Tables,
    /// By pid, start time, name and container.
    processes: FxHashMap<(u32, u64, String, String), u32>,
    threads: FxHashMap<(u32, u32), u32>,
    modules: FxHashMap<Module, u32>,
    functions: FxHashMap<Function, u32>,
    source_files: FxHashMap<SourceFile, u32>,
    codes: FxHashMap<Code, u32>,
    frames: FxHashMap<Frame, u32>,
    stacks: FxHashMap<Stack, u32>,
    texts: FxHashMap<String, u32>,
}

/// Copies the rows of one snapshot as they are first needed. Each list has the new number of each old row.
struct Copier<'a> {
    from: &'a Tables,
    to: &'a mut Joined,
    processes: Vec<Option<u32>>,
    threads: Vec<Option<ThreadId>>,
    codes: Vec<Option<CodeId>>,
    frames: Vec<Option<FrameId>>,
    stacks: Vec<Option<StackId>>,
}

impl Copier<'_> {
    fn process(&mut self, row: u32) -> u32 {
        *self.processes[row as usize].get_or_insert_with(|| {
            let (old, table) = (&self.from.processes[row as usize], &mut self.to.tables.processes);
            let key = (old.pid, old.start_ticks, old.name.clone(), old.container.clone());
            let id = *self.to.processes.entry(key).or_insert_with(|| {
                table.push(Process {
                    id: table.len() as u32,
                    accounted_cpu_ns: 0,
                    throttled_ns: 0,
                    ..old.clone()
                });
                table.len() as u32 - 1
            });
            let new = &mut table[id as usize];
            new.accounted_cpu_ns = new.accounted_cpu_ns.saturating_add(old.accounted_cpu_ns);
            new.throttled_ns = new.throttled_ns.saturating_add(old.throttled_ns);
            id
        })
    }

    fn thread(&mut self, row: ThreadId) -> ThreadId {
        self.threads[row.index()].unwrap_or_else(|| {
            let old = &self.from.threads[row.index()];
            let (process, table) = (self.process(old.process), &mut self.to.tables.threads);
            let id = *self.to.threads.entry((process, old.tid)).or_insert_with(|| {
                table.push(Thread { id: table.len() as u32, process, ..old.clone() });
                table.len() as u32 - 1
            });
            *self.threads[row.index()].insert(ThreadId(id))
        })
    }

    fn code(&mut self, row: CodeId) -> CodeId {
        *self.codes[row.index()].get_or_insert_with(|| {
            let (Joined { tables, modules, functions, codes, .. }, old) =
                (&mut *self.to, self.from.codes[row.index()]);
            let mut function = self.from.functions[old.function as usize].clone();
            function.module = function
                .module
                .map(|row| intern(modules, &mut tables.modules, &self.from.modules[row as usize]));
            let function = intern(functions, &mut tables.functions, &function);
            CodeId(intern(codes, &mut tables.codes, &Code { function, ..old }))
        })
    }

    fn frame(&mut self, row: FrameId) -> FrameId {
        let uncopied = |row: &FrameId| self.frames[row.index()].is_none();
        let chain = std::iter::successors(Some(row), |row| self.from.frames[row.index()].inline_parent);
        for row in Vec::from_iter(chain.take_while(uncopied)).into_iter().rev() {
            let old = self.from.frames[row.index()];
            let (code, inline_parent) =
                (self.code(old.code), old.inline_parent.and_then(|row| self.frames[row.index()]));
            let Joined { tables, source_files, frames, .. } = &mut *self.to;
            let source = old.source.map(|SourceLine { file, line }| SourceLine {
                file: intern(source_files, &mut tables.source_files, &self.from.source_files[file as usize]),
                line,
            });
            let new = intern(frames, &mut tables.frames, &Frame { code, inline_parent, source, ..old });
            self.frames[row.index()] = Some(FrameId(new));
        }
        self.frames[row.index()].unwrap_or_default()
    }

    fn stack(&mut self, row: StackId) -> StackId {
        let uncopied = |row: &StackId| self.stacks[row.index()].is_none();
        let chain = std::iter::successors(Some(row), |row| self.from.stacks[row.index()].parent);
        for row in Vec::from_iter(chain.take_while(uncopied)).into_iter().rev() {
            let old = self.from.stacks[row.index()];
            let new = Stack {
                parent: old.parent.and_then(|row| self.stacks[row.index()]),
                frame: self.frame(old.frame),
            };
            self.stacks[row.index()] =
                Some(StackId(intern(&mut self.to.stacks, &mut self.to.tables.stacks, &new)));
        }
        self.stacks[row.index()].unwrap_or_default()
    }

    fn text(&mut self, row: u32) -> u32 {
        intern(&mut self.to.texts, &mut self.to.tables.texts, &self.from.texts[row as usize])
    }
}

impl Joined {
    /// With no rows yet.
    pub fn new(info: Info) -> Self {
        let mut joined = Self { tables: Tables { info, ..Tables::default() }, ..Self::default() };
        intern(&mut joined.texts, &mut joined.tables.texts, &String::new());
        joined
    }

    /// Adds the rows that `records` refer to, and returns those records in the joined rows and time.
    pub fn add(&mut self, from: &Tables, mut records: Records) -> Records {
        let start_us = self.tables.info.start_unix_us;
        let shift = |time_us: u64| from.info.start_unix_us.saturating_add(time_us).saturating_sub(start_us);
        let tables = &mut self.tables;
        tables.duration_us = tables.duration_us.max(shift(from.duration_us));
        for (&cause, &count) in &from.losses {
            tables.losses.entry(cause).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
        }
        tables.pauses_us.extend(from.pauses_us.iter().map(|pause| shift(pause.start)..shift(pause.end)));
        tables.pauses_us.sort_by_key(|pause| pause.start);
        tables.pauses_us.dedup_by(|later, earlier| later.start < earlier.end);
        tables.coverage.extend(from.coverage.iter().cloned());
        tables
            .notes
            .extend(Vec::from_iter(from.notes.iter().filter(|note| !tables.notes.contains(note)).cloned()));
        let mut copier = Copier {
            from,
            to: self,
            processes: vec![None; from.processes.len()],
            threads: vec![None; from.threads.len()],
            codes: vec![None; from.codes.len()],
            frames: vec![None; from.frames.len()],
            stacks: vec![None; from.stacks.len()],
        };
        for sample in &mut records.samples {
            (sample.time_us, sample.stack) = (shift(sample.time_us), copier.stack(sample.stack));
            (sample.thread, sample.waker) =
                (copier.thread(sample.thread), sample.waker.map(|row| copier.thread(row)));
        }
        for event in &mut records.events {
            (event.time_us, event.stack) =
                (shift(event.time_us), event.stack.map(|row| copier.stack(StackId(row)).0));
            event.thread = copier.thread(ThreadId(event.thread)).0;
            event.owner = event.owner.map(|row| copier.thread(ThreadId(row)).0);
            [event.name, event.detail, event.tag] =
                [event.name, event.detail, event.tag].map(|row| copier.text(row));
        }
        records
    }

    /// Writes it as one snapshot. No two of its rows are equal, so the writer gives each the number that it has.
    pub fn write(self, records: impl IntoIterator<Item = Records>, output: impl Write) -> io::Result<()> {
        fn add<W: Write, T>(
            writer: &mut Writer<W>,
            rows: Vec<T>,
            put: impl Fn(&mut Writer<W>, T),
        ) -> io::Result<()> {
            rows.into_iter().try_for_each(|row| {
                put(writer, row);
                if writer.is_full() { writer.flush(0) } else { Ok(()) }
            })
        }
        let (tables, mut writer) = (self.tables, Writer::new(output, Info::default())?);
        writer.info(tables.info);
        tables.notes.into_iter().for_each(|note| writer.note(note));
        tables.pauses_us.iter().for_each(|pause| writer.pause(pause.start, pause.end));
        tables.losses.into_iter().for_each(|(cause, count)| writer.lost(cause, count));
        tables.coverage.iter().for_each(|row| writer.cover(row.group(), row.accuracy(), &row.remark));
        add(&mut writer, tables.processes, Writer::process)?;
        add(&mut writer, tables.threads, Writer::thread)?;
        add(&mut writer, tables.modules, |writer, row| _ = writer.module(row))?;
        add(&mut writer, tables.source_files, |writer, row| _ = writer.source_file(row))?;
        add(&mut writer, tables.codes, |writer, row| {
            _ = writer.code(tables.functions[row.function as usize].clone(), row.tier)
        })?;
        add(&mut writer, tables.frames, |writer, row| _ = writer.distinct_frame(row))?;
        add(&mut writer, tables.stacks, |writer, row| _ = writer.stack(row.parent, row.frame))?;
        add(&mut writer, tables.texts, |writer, row| _ = writer.text(&row))?;
        for Records { samples, events, .. } in records {
            add(&mut writer, samples, Writer::sample)?;
            add(&mut writer, events, Writer::event)?;
        }
        writer.finish(tables.duration_us).map(drop)
    }
}

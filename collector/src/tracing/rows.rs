//! Writes a process's counts into the snapshot.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clrscope_snapshot::{
    Calls, Frame, FrameId, Function, Module, Sample, SourceFile, SourceLine, StackId, ThreadId, Tier,
    Untraced, Writer,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

const REMEMBERED_UNTRACED: usize = 20_000;

/// What a probe stands for.
#[derive(Default)]
pub struct Place {
    pub function: Function,
    pub module: Option<Module>,
    pub is_resumption: bool,
    /// With its offset in the IL, and its line.
    pub statement: Option<(u32, SourceFile, u32)>,
}

/// What one path has gained.
pub struct Count {
    pub path: u32,
    pub parent: u32,
    pub probe: u32,
    pub tid: u32,
    pub calls: u64,
    pub ns: u64,
}

/// News of a traced process.
#[derive(Default)]
pub struct Traced {
    /// Whether collection has begun again, so that paths and places are numbered anew.
    pub is_fresh: bool,
    /// Each probe's comes before its first count.
    pub places: Vec<(u32, Place)>,
    /// Each path's first comes after that of its parent.
    pub counts: Vec<Count>,
    /// Methods, and why they are not counted in full.
    pub untraced: Vec<(String, String)>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
struct Site {
    frame: FrameId,
    /// The same for a state machine as for the method that makes it.
    name: u64,
    is_resumption: bool,
    is_statement: bool,
}

#[derive(Clone, Copy)]
struct PathRows {
    /// That of the method which called this one.
    caller: Option<StackId>,
    own: StackId,
    probe: u32,
}

#[derive(Default)]
pub struct TracedRows {
    sites: FxHashMap<u32, Site>,
    paths: Vec<Option<PathRows>>,
    /// For every file, each with whether this one has it.
    untraced: BTreeMap<(String, String), bool>,
}

impl TracedRows {
    /// Forgets the rows of the last file. What was running when that began says nothing of the next.
    pub fn start_file(&mut self) {
        (self.sites, self.paths) = Default::default();
        self.untraced.retain(|(_, reason), _| reason != profiler_link::ON_STACK);
        self.untraced.values_mut().for_each(|is_written| *is_written = false);
    }

    fn write_untraced(
        &mut self,
        news: Vec<(String, String)>,
        is_fresh: bool,
        pid: u32,
        writer: &mut Writer<impl Write>,
    ) {
        let mut write = |(method, reason)| writer.untraced(Untraced { pid, method, reason });
        for (entry, is_written) in self.untraced.iter_mut().take(if is_fresh { usize::MAX } else { 0 }) {
            (!std::mem::replace(is_written, true)).then(|| write(entry.clone()));
        }
        for entry in news {
            if self.untraced.len() >= REMEMBERED_UNTRACED
                || self.untraced.insert(entry.clone(), true) != Some(true)
            {
                write(entry);
            }
        }
    }

    fn add_place(
        &mut self,
        probe: u32,
        Place { function, module, is_resumption, statement }: Place,
        writer: &mut Writer<impl Write>,
    ) {
        let name = std::hash::BuildHasher::hash_one(&FxBuildHasher, (&function.name, &function.parameters));
        let function = Function { module: module.map(|module| writer.module(module)), ..function };
        let (il_offset, source) = statement
            .map(|(offset, file, line)| (offset, SourceLine { file: writer.source_file(file), line }))
            .unzip();
        let frame =
            Frame { code: writer.code(function, Tier::Unknown), il_offset, source, ..Frame::default() };
        self.sites.insert(
            probe,
            Site { frame: writer.frame(frame), name, is_resumption, is_statement: source.is_some() },
        );
    }

    fn add_path(&mut self, count: &Count, site: Site, writer: &mut Writer<impl Write>) -> PathRows {
        let parent = self.paths.get(count.parent as usize).copied().flatten();
        // A statement takes its method's place in the stack, and so does a state machine that its method starts.
        let replaces = |parent: &PathRows| {
            let method = self.sites.get(&parent.probe).filter(|method| method.name == site.name);
            method.is_some_and(|method| site.is_statement || (site.is_resumption && !method.is_resumption))
        };
        let caller =
            parent.and_then(|parent| if replaces(&parent) { parent.caller } else { Some(parent.own) });
        self.paths.resize(self.paths.len().max(count.path as usize + 1), None);
        *self.paths[count.path as usize].insert(PathRows {
            caller,
            own: writer.stack(caller, site.frame),
            probe: count.probe,
        })
    }

    /// Returns how many calls that was. `thread_row` gives the row of a thread's id.
    pub fn write<W: Write>(
        &mut self,
        traced: Traced,
        (pid, time_us): (u32, u64),
        writer: &mut Writer<W>,
        mut thread_row: impl FnMut(u32, &mut Writer<W>) -> ThreadId,
    ) -> io::Result<u64> {
        let flush_if_full =
            |writer: &mut Writer<W>| if writer.is_full() { writer.flush(time_us) } else { Ok(()) };
        traced.notes.into_iter().for_each(|note| writer.note(note));
        traced.is_fresh.then(|| self.paths.clear());
        self.write_untraced(traced.untraced, traced.is_fresh, pid, writer);
        for (probe, place) in traced.places {
            self.add_place(probe, place, writer);
            flush_if_full(writer)?;
        }
        let mut calls = 0;
        for count in traced.counts {
            let Some(&site) = self.sites.get(&count.probe) else { continue };
            let stack = self
                .paths
                .get(count.path as usize)
                .copied()
                .flatten()
                .unwrap_or_else(|| self.add_path(&count, site, writer))
                .own;
            let thread = thread_row(count.tid, writer);
            if count.ns > 0 {
                writer.sample(Sample::running(time_us, thread, stack, count.ns));
            }
            if count.calls > 0 && (site.is_statement || !site.is_resumption) {
                writer.calls(Calls { time_us, thread, stack, count: count.calls });
                calls += if site.is_statement { 0 } else { count.calls };
            }
            flush_if_full(writer)?;
        }
        Ok(calls)
    }
}

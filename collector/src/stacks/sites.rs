//! Names each address of a process once, and remembers its frame and its rule.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::ops::Range;

use clr_symbols::unwind::{Location, Register, Rule, Step, Value};
use clr_symbols::{AddressSpace, CodeAddress, Invalidation, Name, Place, Revision, Symbol};
use clrscope_snapshot::{CodeId, Frame, FrameId, Function, FunctionKind, SourceLine, Tier, Writer};
use rustc_hash::FxHashMap;

use super::cues::Cue;
use super::walk::{Code, InChain, Site};

/// The most that fits a hash table of 2^16 slots.
const MAX_SITES: usize = 57_000;
/// What is known of an address outlives this many files in which it was not seen.
const REMEMBERED_FILES: u32 = 20;
const REMEMBERED_CHANGES: usize = 4096;

fn write_code(writer: &mut Writer<impl Write>, name: &Name, tier: Tier) -> CodeId {
    let module = name.module.as_deref().map(|module| writer.module(module.clone()));
    let (parameters, kind) = (name.parameters.clone(), name.kind.into());
    writer.code(
        Function { name: name.name.clone(), parameters, module, kind, method_row: name.method_row },
        tier,
    )
}

/// A frame that stands for a whole function, or for no code at all.
pub fn write_named_frame(writer: &mut Writer<impl Write>, name: &Name) -> FrameId {
    let code = write_code(writer, name, Tier::Unknown);
    writer.frame(Frame { code, ..Frame::default() })
}

/// Returns the frame of the compiled function, and the innermost of those inlined into it.
pub fn write_place(writer: &mut Writer<impl Write>, place: &Place) -> (FrameId, FrameId) {
    let mut write = |symbol: &Symbol, inline_parent: Option<FrameId>| {
        let source = symbol
            .source
            .as_ref()
            .map(|(file, line)| SourceLine { file: writer.source_file((**file).clone()), line: *line });
        let code = write_code(writer, &symbol.name, place.tier);
        let frame = Frame { code, offset: place.offset, inline_parent, il_offset: symbol.il_offset, source };
        if place.transient { writer.frame(frame) } else { writer.distinct_frame(frame) }
    };
    let outer = write(&place.symbol, None);
    (outer, place.inlined.iter().fold(outer, |parent, symbol| write(symbol, Some(parent))))
}

fn in_chain(place: &Place) -> InChain {
    let is_managed = matches!(place.symbol.name.kind, FunctionKind::Managed | FunctionKind::Stub);
    match place.rule {
        _ if place.tier == Tier::Osr => InChain::LinkedPastTier0,
        Rule::Call(Step { sp: Value::Is(Location(Register::BP, 16)), .. }) => InChain::Linked,
        // A handler runs with its method's frame pointer, and managed code has no other use for `rbp`.
        Rule::Call(Step { bp, .. }) if is_managed && (place.in_handler || bp == Value::AtCallerSp(-16)) => {
            InChain::Linked
        }
        Rule::Call(Step { bp: Value::Is(Location(Register::BP, 0)), .. }) => InChain::Skipped,
        _ => InChain::Broken,
    }
}

#[derive(Clone, Copy)]
struct Entry {
    site: Site,
    outer_frame: FrameId,
    /// Whether that frame is this address's alone, and so may be renamed.
    is_own_row: bool,
    first_seen: u64,
    /// The number of the file that has its frames.
    file: u32,
    provisional: bool,
    /// Whether it is in the runtime's library, with no symbol.
    is_runtime: bool,
}

#[derive(Default)]
pub struct Sites {
    entries: FxHashMap<CodeAddress, Entry>,
    ordered: BTreeSet<CodeAddress>,
    transient: Vec<CodeAddress>,
    thread_starters: FxHashMap<CodeAddress, bool>,
    /// Stands for the runtime's library on the collector's own threads.
    pub gc_frame: Option<FrameId>,
    /// Kept only in a timeline.
    pub cues: Option<FxHashMap<FrameId, Cue>>,
    /// Code that came or went lately, and when, for the stacks of events that arrive after it.
    recent_changes: VecDeque<(Range<u64>, u64)>,
    pub time: u64,
    file: u32,
    /// Kept only if files rotate, so that the next can have its rows with no new look at the target.
    pub places: Option<FxHashMap<CodeAddress, Place>>,
}

impl Sites {
    /// Forgets the rows of the last file.
    pub fn start_file(&mut self) {
        (self.file, self.gc_frame) = (self.file + 1, None);
        self.cues.iter_mut().for_each(FxHashMap::clear);
        self.entries.retain(|_, entry| self.places.is_some() && entry.file + REMEMBERED_FILES >= self.file);
        self.ordered.retain(|at| self.entries.contains_key(at));
        self.places.iter_mut().for_each(|places| places.retain(|at, _| self.entries.contains_key(at)));
    }

    pub fn start_batch(&mut self) {
        for at in self.transient.drain(..) {
            self.entries.remove(&at);
            self.ordered.remove(&at);
        }
        if let Some(cues) = self.cues.as_mut().filter(|cues| cues.len() >= MAX_SITES) {
            cues.clear();
            self.entries.clear();
            self.ordered.clear();
        }
    }

    pub fn cue(&self, frame: FrameId) -> Cue {
        self.cues.as_ref().and_then(|cues| cues.get(&frame).copied()).unwrap_or_default()
    }

    /// The frame at a return address in the stack of an event, which may be older than the last sample.
    pub fn event_frame(
        &mut self,
        value: u64,
        time: u64,
        space: &mut AddressSpace,
        writer: &mut Writer<impl Write>,
    ) -> FrameId {
        let at = CodeAddress { value, is_return: true };
        let entry = self.entries.get(&at).copied().unwrap_or_else(|| self.add(at, time, space, writer));
        let mut later_changes = self.recent_changes.iter().rev().take_while(|(_, since)| *since > time);
        if !entry.site.plausible
            || (entry.provisional && later_changes.any(|(range, _)| range.contains(&at.instruction())))
        {
            return write_named_frame(writer, &Name::freed());
        }
        entry.site.frame
    }

    /// Brings `space` to `time`, and forgets what that outdates.
    pub fn advance(&mut self, time: u64, space: &mut AddressSpace, writer: &mut Writer<impl Write>) {
        let mut named_too_early = Vec::new();
        self.time = self.time.max(time);
        space.advance(time, |Invalidation { range, revision }| {
            if let (Some(_), Revision::Since(since)) = (&self.cues, revision) {
                self.recent_changes.drain(..self.recent_changes.len().saturating_sub(REMEMBERED_CHANGES));
                self.recent_changes.push_back((range.clone(), since));
            }
            // A return address belongs to the instruction before it.
            let bounds = CodeAddress { value: range.start, is_return: false }..=CodeAddress {
                value: range.end,
                is_return: true,
            };
            for at in self.ordered.extract_if(bounds, |at| range.contains(&at.instruction())) {
                let Some(entry) =
                    self.entries.remove(&at).filter(|entry| entry.is_own_row && entry.file == self.file)
                else {
                    continue;
                };
                match revision {
                    Revision::Since(time) if entry.first_seen >= time => {
                        named_too_early.push((at, entry.outer_frame))
                    }
                    Revision::Retract => {
                        let code = write_code(writer, &Name::freed(), Tier::Unknown);
                        writer.name_late(entry.outer_frame, code, 0);
                    }
                    _ => {}
                }
            }
        });
        // The frames written meanwhile lack the name or the tier that came late.
        for (at, frame) in named_too_early {
            let place = space.locate(at);
            if place.symbol.name.kind != FunctionKind::Unknown {
                let code = write_code(writer, &place.symbol.name, place.tier);
                writer.name_late(frame, code, place.offset);
            }
        }
    }

    fn add(
        &mut self,
        at: CodeAddress,
        time: u64,
        space: &mut AddressSpace,
        writer: &mut Writer<impl Write>,
    ) -> Entry {
        if self.entries.len() >= MAX_SITES {
            self.entries.clear();
            self.ordered.clear();
            self.places.iter_mut().for_each(FxHashMap::clear);
        }
        let known = self
            .places
            .as_mut()
            .and_then(|places| places.remove(&at))
            .filter(|_| self.entries.contains_key(&at));
        let place = known.unwrap_or_else(|| space.locate(at));
        // A walk stops before an implausible address, so that needs no row.
        let (outer_frame, frame) =
            if place.plausible { write_place(writer, &place) } else { Default::default() };
        if let Some(cues) = self.cues.as_mut().filter(|_| place.plausible) {
            cues.insert(frame, Cue::of(&place));
        }
        let gc_name = place.symbol.name.on_gc_thread();
        if let (None, Some(name)) = (self.gc_frame, &gc_name) {
            self.gc_frame = Some(write_named_frame(writer, name));
        }
        let method_start = at.value.wrapping_sub(place.offset.into());
        let handler_of = place.in_handler.then_some(method_start);
        let site = Site {
            frame,
            rule: place.rule,
            in_chain: in_chain(&place),
            handler_of,
            method_start,
            plausible: place.plausible,
        };
        let entry = Entry {
            site,
            outer_frame,
            is_own_row: place.plausible && !place.transient,
            first_seen: time,
            file: self.file,
            provisional: place.provisional,
            is_runtime: gc_name.is_some(),
        };
        if place.transient || !place.plausible {
            self.transient.push(at);
        } else if let Some(places) =
            self.places.as_mut().filter(|_| place.symbol.name.kind != FunctionKind::Unknown)
        {
            places.insert(at, place);
        }
        self.ordered.insert(at);
        self.entries.insert(at, entry);
        entry
    }
}

/// One sample's view of a process's code.
pub struct Lookup<'a, W> {
    pub sites: &'a mut Sites,
    pub space: &'a mut AddressSpace,
    pub writer: &'a mut Writer<W>,
    pub time: u64,
    /// Set once the walk passes through code that an event on its way could rename.
    pub saw_provisional: bool,
    /// The outermost frame so far that is in the runtime's library.
    pub outermost_runtime_frame: Option<FrameId>,
}

impl<W: Write> Code for Lookup<'_, W> {
    fn site(&mut self, at: CodeAddress) -> Site {
        let entry = match self.sites.entries.get(&at) {
            Some(entry) if entry.file == self.sites.file => entry,
            _ => &self.sites.add(at, self.time, self.space, self.writer),
        };
        self.saw_provisional |= entry.provisional;
        if entry.is_runtime {
            self.outermost_runtime_frame = Some(entry.site.frame);
        }
        entry.site
    }

    fn missing_caller(&mut self) -> FrameId {
        write_named_frame(self.writer, &Name::unknown("caller beyond the copied stack"))
    }

    fn starts_thread(&mut self, at: CodeAddress) -> bool {
        *self.sites.thread_starters.entry(at).or_insert_with(|| self.space.is_in_thread_starter(at))
    }
}

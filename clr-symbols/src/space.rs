//! The code of one process, as it changes over time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use diagnostics_ipc::events::CodeEvent;

use crate::files::{Image, MappedFiles};
use crate::images::Images;
use crate::jit::{Context, GeneratedCode};
use crate::native::{Library, Role};
use crate::place::{CodeAddress, Name, Place};
use crate::ranges::RangeMap;
use crate::runtime::{CoreClr, Runtime};
use crate::source::{PageCache, Source};
use crate::target::{MappedFile, Mapping, Target};
use crate::unwind::Rule;

const CACHED_PAGES: usize = 127;

/// Where the names of generated code may come from.
#[derive(Clone, Copy, Debug)]
pub struct NameSources {
    /// An EventPipe session.
    pub events: bool,
    /// The runtime's own structures.
    pub memory: bool,
    /// A perf map or jitdump that the process already writes.
    pub perf_map: bool,
}

/// Says that earlier answers for some addresses no longer hold.
pub struct Invalidation {
    /// The addresses.
    pub range: Range<u64>,
    /// What that means for the samples already written.
    pub revision: Revision,
}

/// How samples that were already written should be renamed.
#[derive(Clone, Copy)]
pub enum Revision {
    /// They were right at their time.
    None,
    /// Word came late: those from this time on should get what the addresses now mean.
    Since(u64),
    /// They may have been given another method's name, and should be [`Name::freed`].
    Retract,
}

enum Change {
    Map(Range<u64>, Mapping),
    Code(CodeEvent),
    EventsMissed,
}

/// All memory for generated code is alike.
fn without_code_file(mapping: Mapping) -> Mapping {
    if mapping.file.as_ref().is_none_or(|file| file.holds_generated_code()) {
        Mapping { file: None, file_base: 0 }
    } else {
        mapping
    }
}

fn is_libc(file: &MappedFile) -> bool {
    file.name().starts_with("libc.") || file.name().starts_with("libc-")
}

/// What to add to an address in a library to get that in the process, given an address of its code.
fn bias(library: &Library, address: u64, mapping: &Mapping) -> Option<u64> {
    Some(address.wrapping_sub(library.elf.code_address(address.wrapping_sub(mapping.file_base))?))
}

/// The code of one process. Changes are scheduled as they arrive, and take effect when
/// [`AddressSpace::advance`] reaches their time, so each sample sees the process as it then was.
pub struct AddressSpace {
    target: Rc<dyn Target>,
    /// Holds for one batch. The samples of a batch are older than it, so it shows all that they ran.
    recent_memory: Rc<PageCache>,
    memory: Source,
    images: Rc<Images>,
    sources: NameSources,
    now: u64,
    /// By time, then by order of arrival.
    scheduled: BTreeMap<(u64, u64), Change>,
    arrivals: u64,
    mappings: RangeMap<Mapping>,
    files: MappedFiles,
    generated: GeneratedCode,
    runtime: Option<Runtime>,
    /// With the file that holds it.
    core_clr: Option<(Image, CoreClr)>,
    /// `None` if mappings are reported. Otherwise, whether asking the target for one may still help in this batch.
    may_ask: Option<bool>,
    events_are_live: bool,
    is_new_batch: bool,
}

impl AddressSpace {
    /// A process with nothing mapped.
    pub fn new(target: Rc<dyn Target>, images: Rc<Images>, sources: NameSources) -> Self {
        let recent_memory = Rc::new(PageCache::new(Source::shared(target.clone()), CACHED_PAGES));
        Self {
            memory: Source::shared(recent_memory.clone()),
            recent_memory,
            target,
            images,
            sources,
            now: 0,
            scheduled: BTreeMap::new(),
            arrivals: 0,
            mappings: RangeMap::default(),
            files: MappedFiles::default(),
            generated: GeneratedCode::default(),
            runtime: None,
            core_clr: None,
            may_ask: None,
            events_are_live: false,
            is_new_batch: false,
        }
    }

    /// The child of a `fork`, which has its parent's mappings until it calls `exec`.
    pub fn forked(&self, target: Rc<dyn Target>) -> Self {
        let mut child =
            Self { mappings: self.mappings.clone(), ..Self::new(target, self.images.clone(), self.sources) };
        for change in self.scheduled.values() {
            if let Change::Map(range, mapping) = change {
                child.mappings.overlay(range.clone(), mapping.clone());
            }
        }
        child
    }

    /// The runtime among the files mapped so far, scheduled ones included.
    pub fn runtime(&self) -> Option<Runtime> {
        self.runtime
    }

    /// Why names cannot be read from the runtime's memory, if they cannot.
    pub fn memory_obstacle(&self) -> Option<&'static str> {
        self.recent_memory.clear();
        self.core_clr.as_ref().map_or(Some("it is not CoreCLR"), |(_, runtime)| runtime.obstacle())
    }

    fn schedule(&mut self, time: u64, change: Change) {
        self.arrivals += 1;
        self.scheduled.insert((time, self.arrivals), change);
    }

    /// Schedules an executable mapping.
    pub fn map(&mut self, time: u64, range: Range<u64>, mapping: Mapping) {
        if self.runtime.is_none() {
            self.recognise_runtime(range.start, &mapping);
        }
        self.schedule(time, Change::Map(range, mapping));
    }

    fn recognise_runtime(&mut self, address: u64, mapping: &Mapping) -> Option<()> {
        let file = mapping.file.as_ref().filter(|file| Runtime::may_be_in(file))?;
        let (image, memory) = (self.files.image(file, &*self.target, &self.images)?, self.memory.clone());
        // An assembly inside a single-file program maps the same file, but says nothing of where the program is.
        let (runtime, base) = match &image {
            Image::Library(library) => {
                (Runtime::of_elf(file, &library.elf), bias(library, address, mapping)?)
            }
            Image::Dll(dll) => (Runtime::of_dll(dll), mapping.file_base),
            Image::Assembly(..) => return None,
        };
        self.runtime = runtime;
        let core_clr = match (self.runtime?, &image) {
            (Runtime::CoreClr(version), Image::Library(library)) => {
                CoreClr::of_elf(memory, &library.elf, version, base)
            }
            (Runtime::CoreClr(version), Image::Dll(dll)) => CoreClr::of_dll(memory, dll, version, base),
            (Runtime::Framework, Image::Dll(dll)) => CoreClr::of_dll(memory, dll, None, base),
            _ => None,
        };
        self.core_clr = Some((image, core_clr?));
        Some(())
    }

    /// Says that nothing reports new mappings, so that the target must be asked.
    pub fn ask_for_mappings(&mut self) {
        self.may_ask = Some(true);
    }

    fn ask_for_mapping(&mut self, address: u64) {
        for (range, mapping) in self.target.code_mappings(address) {
            if range.contains(&address) {
                self.mappings.overlay(range.clone(), without_code_file(mapping.clone()));
            }
            self.map(self.now, range, mapping);
        }
        self.may_ask = Some(self.is_mapped(address));
    }

    /// Schedules an event of a live session.
    pub fn code_event(&mut self, time: u64, event: CodeEvent) {
        // Precompiled code is named from its file, and stubs by their absence from the events.
        if !matches!(&event, CodeEvent::MethodLoad(method) if !method.is_jitted() || method.is_stub()) {
            self.generated.expect(&event);
            self.schedule(time, Change::Code(event));
        }
    }

    /// Takes an entry of a rundown that ran after the live session began, at `session_start`.
    pub fn rundown_event(&mut self, session_start: u64, event: CodeEvent) {
        match &event {
            // The live session knows better when that code came and went.
            CodeEvent::MethodLoad(method) if self.generated.will_change(method.start) => {}
            CodeEvent::MethodLoad(method) if method.is_dynamic() => self.code_event(session_start, event),
            _ => self.code_event(0, event),
        }
    }

    /// Says whether a session is now delivering every code event.
    pub fn set_events_live(&mut self, live: bool) {
        self.events_are_live = live;
    }

    /// Says that code events from `time` on were missed.
    pub fn events_missed(&mut self, time: u64) {
        self.schedule(time, Change::EventsMissed);
    }

    /// Call between batches of samples. Answers marked transient hold for one batch.
    pub fn start_batch(&mut self) {
        self.recent_memory.clear();
        (self.is_new_batch, self.may_ask) = (true, self.may_ask.map(|_| true));
    }

    /// Frees the memory that serves only one batch.
    pub fn rest(&self) {
        self.recent_memory.release();
    }

    /// How many mappings it holds, scheduled changes included.
    pub fn size(&self) -> usize {
        self.mappings.len() + self.scheduled.len()
    }

    /// Applies the changes up to `time`.
    pub fn advance(&mut self, time: u64, mut invalidate: impl FnMut(Invalidation)) {
        self.now = time;
        while let Some(entry) = self.scheduled.first_entry().filter(|entry| entry.key().0 <= time) {
            let ((since, _), change) = entry.remove_entry();
            let changed = match change {
                Change::Map(range, mapping) => self.apply_mapping(range, mapping),
                Change::Code(event) => self.generated.apply(event),
                Change::EventsMissed => {
                    self.generated.distrust_events();
                    invalidate(Invalidation { range: 0..u64::MAX, revision: Revision::None });
                    continue;
                }
            };
            changed
                .into_iter()
                .for_each(|range| invalidate(Invalidation { range, revision: Revision::Since(since) }));
        }
        if std::mem::take(&mut self.is_new_batch) {
            self.with_generated(|generated, context| generated.start_batch(time, context))
                .into_iter()
                .for_each(&mut invalidate);
        }
        self.generated.follow_perf_map(time).into_iter().for_each(invalidate);
    }

    /// The kernel reports a whole code heap again each time that it grows, which changes nothing.
    fn apply_mapping(&mut self, range: Range<u64>, mapping: Mapping) -> Vec<Range<u64>> {
        let mapping = without_code_file(mapping);
        let covered = self.mappings.overlay(range, mapping.clone()).into_iter();
        let changed: Vec<_> = covered.filter(|(_, old)| *old != mapping).map(|(range, _)| range).collect();
        changed.iter().for_each(|range| drop(self.generated.forget(range)));
        changed
    }

    /// What was at an address at the time last given to [`AddressSpace::advance`].
    pub fn locate(&mut self, at: CodeAddress) -> Place {
        if self.may_ask == Some(true) && !self.is_mapped(at.instruction()) {
            self.ask_for_mapping(at.instruction());
        }
        let Some((_, mapping)) = self.mappings.get(at.instruction()) else {
            let name = Name::unknown("not in any code mapping");
            return Place { plausible: !at.is_return, transient: true, ..Place::new(name, 0, Rule::Unknown) };
        };
        if let Some(file) = &mapping.file {
            let in_file = at.relative_to(mapping.file_base);
            let place = match self.files.image_at(file, in_file.instruction(), &*self.target, &self.images) {
                Some(Image::Library(library)) => {
                    library.locate(in_file, &*self.target, |function| self.role_of(&library, function))
                }
                Some(Image::Dll(dll)) => dll.locate(
                    in_file,
                    matches!(&self.core_clr, Some((Image::Dll(own), _)) if Rc::ptr_eq(own, &dll)),
                ),
                Some(Image::Assembly(assembly, _)) if file.is_image => {
                    assembly.locate_rva(in_file.instruction() as u32, in_file, &*self.target)
                }
                Some(Image::Assembly(assembly, start)) => {
                    assembly.locate(in_file.relative_to(start), &*self.target)
                }
                None => None,
            };
            match place {
                Some(place) => return place,
                // The runtime may still hold an assembly's image, and other JITs map their code from files.
                None if file.name().ends_with(".dll") || file.name().starts_with("memfd:") => {}
                None => {
                    return Place::new(
                        Name::unknown(&format!("cannot read {}", file.name())),
                        0,
                        Rule::Unknown,
                    );
                }
            }
        }
        let now = self.now;
        self.with_generated(|generated, context| generated.locate(at, now, context))
    }

    fn with_generated<T>(&mut self, action: impl FnOnce(&mut GeneratedCode, &Context) -> T) -> T {
        let libc_export = |name: &str| {
            let (range, mapping) =
                self.mappings.iter().find(|(_, mapping)| mapping.file.as_deref().is_some_and(is_libc))?;
            let library = self.files.library(mapping.file.as_ref()?, &*self.target, &self.images)?;
            library.elf.exports([name])[0]?.checked_add(bias(&library, range.start, mapping)?)
        };
        let context = Context {
            uncached_memory: &|| Source::shared(self.target.clone()),
            libc_export: &libc_export,
            target: &*self.target,
            memory: &self.memory,
            images: &self.images,
            files: &self.files,
            runtime: self.core_clr.as_ref().map(|(_, runtime)| runtime),
            sources: self.sources,
            events_are_live: self.events_are_live,
        };
        action(&mut self.generated, &context)
    }

    /// Whether any code is mapped at an address.
    pub fn is_mapped(&self, address: u64) -> bool {
        self.mappings.get(address).is_some()
    }

    /// Whether this is a return address in a function of the C library that never returns itself,
    /// as only those that start a thread or end the process do.
    pub fn is_in_thread_starter(&self, at: CodeAddress) -> bool {
        let check = || {
            let (_, mapping) = self.mappings.get(at.instruction())?;
            let file = mapping
                .file
                .as_ref()
                .filter(|file| is_libc(file) || file.name().starts_with("libpthread"))?;
            let library = self.files.library(file, &*self.target, &self.images)?;
            library.never_returns(at.relative_to(mapping.file_base))
        };
        check() == Some(true)
    }

    fn role_of(&self, library: &Rc<Library>, function: u64) -> Option<Role> {
        let (_, runtime) = self
            .core_clr
            .as_ref()
            .filter(|(own, _)| matches!(own, Image::Library(own) if Rc::ptr_eq(own, library)))?;
        Some(match runtime.waiting_method(&library.elf, function) {
            Some(method) => Role::Method(method),
            None if runtime.is_gc_entry_point(function) => Role::Gc,
            None => Role::Runtime,
        })
    }
}

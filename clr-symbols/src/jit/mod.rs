//! Code that a process generates as it runs.
//!
//! Events name it best, since they carry times. What they do not cover is looked up in the
//! runtime's memory, and failing that in a perf map.

mod body;
mod listed;
mod modules;
mod perf_map;
mod stdio_buffer;
mod watched;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use body::Body;
use diagnostics_ipc::events::{self, CodeEvent};
use listed::Listed;
use modules::Modules;
use rustc_hash::FxHashMap;
use watched::Watched;

use crate::assembly::Assembly;
use crate::files::MappedFiles;
use crate::images::Images;
use crate::names::runtime_text;
use crate::place::{CodeAddress, Name, Place};
use crate::ranges::RangeMap;
use crate::runtime::{CoreClr, Found, MethodRef};
use crate::source::Source;
use crate::space::{Invalidation, NameSources};
use crate::target::Target;
use crate::unwind::{Rule, instructions};

/// The rest of the process.
pub struct Context<'a> {
    pub target: &'a dyn Target,
    pub memory: &'a Source,
    pub uncached_memory: &'a dyn Fn() -> Source,
    pub images: &'a Images,
    pub files: &'a MappedFiles,
    pub runtime: Option<&'a CoreClr>,
    /// The address of something that the C library exports.
    pub libc_export: &'a dyn Fn(&str) -> Option<u64>,
    pub sources: NameSources,
    /// Whether events will say when code is freed.
    pub events_are_live: bool,
}

struct Lazy<T> {
    description: T,
    body: OnceCell<Box<Body>>,
}

fn lazy<T>(description: T) -> Rc<Lazy<T>> {
    Rc::new(Lazy { description, body: OnceCell::new() })
}

pub fn range_of(method: &events::Method) -> Range<u64> {
    method.start..method.start.saturating_add(method.size.into())
}

#[derive(Default)]
pub struct GeneratedCode {
    modules: Modules,
    announced: RangeMap<Rc<Lazy<events::Method>>>,
    /// Counts, by address, the events that have arrived but are later than the samples handled so far.
    /// Memory at such an address no longer holds what those samples saw.
    coming_changes: FxHashMap<u64, u32>,
    discovered: RangeMap<Rc<Body>>,
    loaded_images: FxHashMap<u64, Option<Rc<Assembly>>>,
    watched: Watched,
    listed: Listed,
    /// Whether events have listed every method, so that any other code is a stub.
    events_are_complete: bool,
}

fn changed_address(event: &CodeEvent) -> Option<u64> {
    match event {
        CodeEvent::MethodLoad(method) => Some(method.start),
        CodeEvent::MethodUnload(start) => Some(*start),
        _ => None,
    }
}

impl GeneratedCode {
    /// Call when an event arrives, and [`GeneratedCode::apply`] when its time comes.
    pub fn expect(&mut self, event: &CodeEvent) {
        if let Some(address) = changed_address(event) {
            *self.coming_changes.entry(address).or_default() += 1;
        }
    }

    pub fn will_change(&self, start: u64) -> bool {
        self.coming_changes.contains_key(&start)
    }

    /// Returns the addresses whose meaning changed.
    pub fn apply(&mut self, event: CodeEvent) -> Vec<Range<u64>> {
        if let Some(address) = changed_address(&event)
            && let Some(count) = self.coming_changes.remove(&address).filter(|&count| count > 1)
        {
            self.coming_changes.insert(address, count - 1);
        }
        match event {
            CodeEvent::MethodLoad(method) => {
                let range = range_of(&method);
                let mut changed = self.forget(&range);
                self.announced.replace(range.clone(), lazy(method));
                changed.push(range);
                return changed;
            }
            CodeEvent::MethodUnload(start) => return self.forget(&(start..start.saturating_add(1))),
            CodeEvent::ModuleLoad(module) => self.modules.load(module),
            CodeEvent::ModuleUnload(id) => self.modules.unload(id),
            CodeEvent::RundownComplete => self.events_are_complete = true,
        }
        Vec::new()
    }

    /// Forgets the code in a range, and returns where it was.
    pub fn forget(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let announced = self.announced.remove(range).into_iter().map(|(range, _)| range);
        announced.chain(self.discovered.remove(range).into_iter().map(|(range, _)| range)).collect()
    }

    /// Forgets the code that could have been freed by an event that we missed.
    pub fn distrust_events(&mut self) {
        self.events_are_complete = false;
        self.discovered = RangeMap::default();
        for (range, method) in self.announced.remove(&(0..u64::MAX)) {
            if !method.description.is_dynamic() {
                self.announced.replace(range, method);
            }
        }
    }

    /// Call between batches of samples, when the process may have moved on.
    pub fn start_batch(&mut self, time: u64, context: &Context) -> Vec<Invalidation> {
        self.listed.start_batch(context);
        let changes = context.runtime.map(|runtime| self.watched.check(time, runtime)).unwrap_or_default();
        let forget = |(invalidation, method): (Invalidation, MethodRef)| {
            self.discovered.remove(&invalidation.range);
            if let MethodRef::Defined { module, .. } = method {
                self.modules.unload(module);
            }
            invalidation
        };
        changes.into_iter().map(forget).collect()
    }

    /// Takes in the perf map's entries up to `time`.
    pub fn follow_perf_map(&mut self, time: u64) -> Vec<Invalidation> {
        self.listed.follow(time)
    }

    pub fn locate(&mut self, at: CodeAddress, time: u64, context: &Context) -> Place {
        let address = at.instruction();
        if let Some((_, method)) = self.announced.get(address) {
            let (modules, is_freed) =
                (&mut self.modules, self.coming_changes.contains_key(&method.description.start));
            let body = method
                .body
                .get_or_init(|| Body::from_event(&method.description, is_freed, modules, context).into());
            return body.locate(at, is_freed, modules, context);
        }
        if let Some(place) =
            context.sources.memory.then(|| self.locate_in_memory(at, time, context)).flatten()
        {
            return place;
        }
        let indexed = context.runtime.and_then(|runtime| runtime.find(address));
        let may_be_listed = context.sources.perf_map && !matches!(indexed, Some(Found::Stub));
        if let Some(body) = may_be_listed.then(|| self.listed.body_at(address, time, context)).flatten() {
            return body.locate(at, false, &mut self.modules, context);
        }
        if matches!(indexed, Some(Found::Stub)) || (indexed.is_none() && self.events_are_complete) {
            return Place { provisional: indexed.is_none(), ..without_name(Name::stub(), at, context) };
        }
        let reason =
            context.runtime.and_then(CoreClr::obstacle).unwrap_or("generated code that nothing names");
        Place { provisional: true, ..without_name(Name::unknown(reason), at, context) }
    }

    fn locate_in_memory(&mut self, at: CodeAddress, time: u64, context: &Context) -> Option<Place> {
        let address = at.instruction();
        if let Some((range, body)) = self.discovered.get(address) {
            return Some(body.locate(
                at,
                self.coming_changes.contains_key(&range.start),
                &mut self.modules,
                context,
            ));
        }
        let runtime = context.runtime?;
        let freed = || {
            let place = Place::new(Name::freed(), 0, Rule::Unknown);
            Place { transient: true, provisional: true, ..place }
        };
        let (start, is_collectible) = match runtime.find(address)? {
            Found::Code { start, is_collectible } => (start, is_collectible),
            Found::Stub => return None,
            Found::Freed => return Some(freed()),
            Found::Image(base) => {
                let read = || Assembly::from_memory(context.memory.skip(base)).map(Rc::new);
                return self
                    .loaded_images
                    .entry(base)
                    .or_insert_with(read)
                    .as_ref()?
                    .locate(at.relative_to(base), context.target);
            }
        };
        let Some(header) = runtime.code_header(start).filter(|header| address < header.end()) else {
            return Some(freed());
        };
        let Some(method) = runtime.method(header.method_desc) else { return Some(freed()) };
        let range = start..header.end();
        let is_freeable =
            is_collectible || matches!(&method, MethodRef::Dynamic(name) if !runtime_text::is_il_stub(name));
        if is_freeable && (self.watched.has_churned(address) || self.will_change(start)) {
            return Some(freed());
        }
        if is_freeable && !context.events_are_live {
            self.watched.add(range.clone(), method.clone(), time);
        }
        let body = Body::from_memory(start, header, method, is_freeable, &mut self.modules, context);
        let place = body.locate(at, false, &mut self.modules, context);
        self.discovered.replace(range, Rc::new(body));
        Some(place)
    }
}

fn without_name(name: Name, at: CodeAddress, context: &Context) -> Place {
    let plausible = !at.is_return || instructions::follows_call(context.memory, at.value) != Some(false);
    Place {
        plausible,
        ..Place::new(name, 0, instructions::rule(context.memory, at.value, at.is_return, None))
    }
}

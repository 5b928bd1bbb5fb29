//! Tracing: puts probes into the methods that the recorder names, and takes them out again.
//!
//! Methods are always changed by ReJIT, so that one way serves a launch and an attach, and can be undone.

mod calibration;
mod paths;
mod probes;
mod report;
pub mod session;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use il_rewriter::{Probe, Probes, Refusal};
use profiler_link::{JIT, Loaded, Message, Plan, Planned, now};

use crate::com::HResult;
use crate::com::info::{MethodKey, Runtime};
use crate::com::object::Foreign;
use crate::com::rejit::{Metadata, replace_body};
use crate::lock;

/// The most that a recorder can hold up the loading of a module.
const PLAN_WITHIN: Duration = Duration::from_secs(5);
const TAKEN: &str = "another profiler has changed it";
const WITHDRAWN: &str =
    "another profiler changed it during the recording, so its later calls are not counted";

thread_local! {
    /// The probes of the method that an exception is passing through, if that has no handler to leave by.
    #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which clippy misses for MinGW")]
    static UNWINDING: Cell<Option<(u32, u32)>> = const { Cell::new(None) };
}

/// What a recording has asked for and been told.
#[derive(Default)]
struct Recording {
    messages: Vec<u8>,
    /// The modules that have no plan yet. Dropping a sender lets the thread that loads one go on.
    unplanned: BTreeMap<usize, Option<mpsc::Sender<()>>>,
    to_announce: VecDeque<(Loaded, String)>,
    announced: BTreeSet<usize>,
    methods: BTreeMap<MethodKey, Arc<Planned>>,
    /// Compiled again only because they had inlined one of those.
    inliners: BTreeSet<MethodKey>,
    unguarded: BTreeMap<MethodKey, RangeInclusive<u32>>,
    /// Set while the recorder is behind, so that only one module waits for it.
    is_stalled: bool,
}

impl Recording {
    fn untraced(&mut self, probe: u32, reason: &str) {
        Message::Untraced(probe.into(), reason).write(now(), 0, &mut self.messages);
    }
}

/// No call to the runtime that may wait is made while `recording` is locked.
#[derive(Default)]
pub struct Tracer {
    recording: Mutex<Option<Recording>>,
    /// The methods of other profilers, which we never touch.
    taken: Mutex<BTreeSet<MethodKey>>,
    /// Held for a request to compile again, so that its modules stay loaded and another profiler's comes after it.
    requesting: Mutex<()>,
    has_unguarded: AtomicBool,
    /// Whether `recording` is set, for the callbacks that are too many to take a lock.
    is_recording: AtomicBool,
}

impl Probes for Metadata {
    fn address(&self, probe: Probe) -> u64 {
        probes::address(probe)
    }

    fn signature(&self, token: u32) -> Option<Vec<u8>> {
        self.signature(token)
    }

    fn token(&self, signature: &[u8]) -> Option<u32> {
        self.token(signature)
    }
}

impl Tracer {
    fn with<T>(&self, action: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        lock(&self.recording).as_mut().map(action)
    }

    /// Tells the recorder of a module. `waiting` is dropped once it has its probes.
    fn announce(&self, runtime: &Runtime, module: usize, waiting: Option<mpsc::Sender<()>>) -> Option<()> {
        self.with(|_| ())?;
        let (loaded, path) = runtime.module(module)?;
        self.with(|recording| {
            if recording.announced.insert(module) {
                recording.to_announce.push_back((loaded, path));
                recording.unplanned.insert(module, waiting.filter(|_| !recording.is_stalled));
            }
        })
    }

    pub fn module_loaded(&self, runtime: &Runtime, module: usize) {
        let (waiting, planned) = mpsc::channel();
        self.announce(runtime, module, Some(waiting));
        if planned.recv_timeout(PLAN_WITHIN) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.with(|recording| {
                recording.is_stalled = true;
                let note = "The recorder fell behind, so the first calls into the assemblies that were loaded meanwhile are not counted.";
                Message::Note(note).write(now(), 0, &mut recording.messages);
            });
        }
    }

    pub fn module_unloading(&self, module: usize) {
        let _no_request = lock(&self.requesting);
        lock(&self.taken).retain(|method| method.module != module);
        self.with(|recording| {
            recording.announced.remove(&module);
            recording.unplanned.remove(&module);
            recording.methods.retain(|method, _| method.module != module);
            recording.inliners.retain(|method| method.module != module);
        });
    }

    fn apply(&self, runtime: &Runtime, Plan { module, methods }: Plan) {
        let (_in_turn, module) = (lock(&self.requesting), module as usize);
        let keys = self.with(|recording| {
            let (taken, is_loaded) = (lock(&self.taken), recording.unplanned.contains_key(&module));
            let mut keys = Vec::new();
            for planned in methods.into_iter().filter(|_| is_loaded) {
                let key = MethodKey { module, token: planned.token };
                match taken.contains(&key) {
                    true => recording.untraced(planned.probe, TAKEN),
                    false => {
                        recording.methods.insert(key, planned.into());
                        keys.push(key);
                    }
                }
            }
            keys.sort_unstable();
            keys
        });
        let keys = keys.unwrap_or_default();
        match runtime.rejit_with_inliners(&keys) {
            Ok(inliners) => _ = self.with(|recording| recording.inliners.extend(inliners)),
            Err(status) => keys.into_iter().for_each(|key| self.failed(key, status)),
        }
        self.with(|recording| {
            recording.unplanned.remove(&module);
            recording.is_stalled &= !recording.unplanned.is_empty();
        });
    }

    /// # Safety
    /// `control` must be the method's `ICorProfilerFunctionControl`.
    pub unsafe fn rewrite(&self, runtime: &Runtime, key: MethodKey, control: Foreign) {
        let find = |recording: &mut Recording| {
            let planned = recording.methods.get(&key).cloned();
            recording.inliners.extend(planned.is_none().then_some(key));
            planned
        };
        let Some(planned) = self.with(find).flatten() else { return };
        let rewrite = || -> Result<bool, Refusal> {
            const UNREADABLE: Refusal = "the runtime does not give its IL or its metadata";
            let (metadata, body) = runtime.metadata(key.module).zip(runtime.body(key)).ok_or(UNREADABLE)?;
            let signature = metadata.method_signature(key.token).ok_or(UNREADABLE)?;
            let method = il_rewriter::Method {
                body: &body,
                signature: &signature,
                id: planned.probe,
                statements: &planned.statements,
            };
            let rewritten = il_rewriter::rewrite(&method, &metadata)?;
            // SAFETY: the caller's promise.
            unsafe { replace_body(control, &rewritten.body, &rewritten.offsets) }
                .ok_or("the runtime refused its new IL")?;
            Ok(rewritten.is_guarded)
        };
        self.compiling(true);
        match rewrite() {
            Ok(true) => {}
            Ok(false) => {
                self.with(|recording| {
                    recording
                        .unguarded
                        .insert(key, planned.probe..=planned.probe + planned.statements.len() as u32)
                });
                self.has_unguarded.store(true, Relaxed);
            }
            Err(reason) => _ = self.with(|recording| recording.untraced(planned.probe, reason)),
        }
        self.compiling(false);
    }

    pub fn failed(&self, key: MethodKey, status: HResult) {
        self.with(|recording| {
            if let Some(planned) = recording.methods.remove(&key) {
                recording.untraced(
                    planned.probe,
                    &format!("the runtime would not compile it again ({status:#x})"),
                );
            }
        });
    }

    /// Gives a method up to another profiler, for good. Returns whether it had probes, and so must be compiled again.
    pub fn surrender(&self, key: MethodKey) -> bool {
        let _in_turn = lock(&self.requesting);
        lock(&self.taken).insert(key);
        self.with(|recording| {
            recording.methods.remove(&key).map(|planned| recording.untraced(planned.probe, WITHDRAWN))
        })
        .flatten()
        .is_some()
    }

    pub fn is_tracing(&self, key: MethodKey) -> bool {
        self.with(|recording| recording.methods.contains_key(&key)) == Some(true)
    }

    /// Not every runtime keeps a changed method from being inlined by itself.
    pub fn forbids_inlining(&self, runtime: &Runtime, function: usize) -> bool {
        self.is_recording.load(Relaxed)
            && runtime.definition(function).is_some_and(|key| self.is_tracing(key))
    }

    /// Keeps the JIT's time out of the method that it interrupts.
    pub fn compiling(&self, has_begun: bool) {
        match probes::own_root() {
            Some((paths, root))
                if has_begun
                    && paths.thread(root).current().load(Relaxed) != root
                    && paths.len() < profiler_link::MAX_PATHS =>
            {
                probes::on_enter(JIT);
            }
            Some(_) if !has_begun => probes::leave_if(|probe| probe == JIT),
            _ => {}
        }
    }

    pub fn unwinding(&self, runtime: &Runtime, function: usize) {
        // A compilation that throws is never said to finish.
        self.compiling(false);
        if self.has_unguarded.load(Relaxed) {
            let probes = runtime
                .definition(function)
                .and_then(|key| self.with(|recording| recording.unguarded.get(&key).cloned())?);
            UNWINDING.set(probes.map(RangeInclusive::into_inner));
        }
    }

    pub fn unwound(&self) {
        if let Some((method, last)) = self.has_unguarded.load(Relaxed).then(|| UNWINDING.take()).flatten() {
            probes::leave_if(|statement| (method + 1..=last).contains(&statement));
            probes::leave_if(|probe| probe == method);
        }
    }
}

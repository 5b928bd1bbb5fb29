//! Reports compiled methods on .NET Framework, which has no events that could.

use std::sync::Mutex;

use profiler_link::{Message, Method, now};

use crate::com::info::{MethodKey, Runtime};
use crate::com::masks;
use crate::lock;

/// A method's code can be asked for only a moment after the JIT is done with it.
const GIVE_UP_AFTER_NS: u64 = 1_000_000_000;
const MAX_PENDING: usize = 1 << 20;

#[derive(Default)]
struct Pending {
    messages: Vec<u8>,
    /// With when each was compiled, and no code yet.
    methods: Vec<(u64, Method)>,
}

#[derive(Default)]
pub struct Names {
    /// `None` while nobody listens. A module cannot be unloaded while this is locked, so its ids stay valid.
    pending: Mutex<Option<Pending>>,
}

impl Pending {
    fn add_module(&mut self, runtime: &Runtime, module: usize, time: u64) {
        runtime
            .module(module)
            .iter()
            .for_each(|(_, path)| Message::Module(module as u64, path).write(time, 0, &mut self.messages));
    }

    fn add_method(&mut self, runtime: &Runtime, function: usize, time: u64) {
        let definition = runtime.definition(function).filter(|_| self.methods.len() < MAX_PENDING);
        let method = |MethodKey { module, token }| Method {
            id: function as u64,
            module: module as u64,
            token,
            ..Method::default()
        };
        self.methods.extend(definition.map(|definition| (time, method(definition))));
    }
}

impl Names {
    pub fn begin(&self, runtime: &Runtime) {
        *lock(&self.pending) = Some(Pending::default());
        // This takes a lock of the runtime's, so ours must be free.
        runtime.monitor(masks::MODULES | masks::JIT);
        if let Some(pending) = lock(&self.pending).as_mut() {
            runtime.modules().into_iter().for_each(|module| pending.add_module(runtime, module, 0));
            runtime
                .compiled_functions()
                .into_iter()
                .for_each(|function| pending.add_method(runtime, function, 0));
        }
    }

    pub fn end(&self, runtime: &Runtime) {
        if lock(&self.pending).take().is_some() {
            runtime.monitor(0);
        }
    }

    pub fn module_loaded(&self, runtime: &Runtime, module: usize) {
        lock(&self.pending).iter_mut().for_each(|pending| pending.add_module(runtime, module, now()));
    }

    pub fn module_unloading(&self, module: usize) {
        if let Some(pending) = lock(&self.pending).as_mut() {
            // An instantiation goes with the module of any of its types, so none is safe.
            pending.methods.clear();
            Message::ModuleUnload(module as u64).write(now(), 0, &mut pending.messages);
        }
    }

    pub fn compiled(&self, runtime: &Runtime, function: usize) {
        lock(&self.pending).iter_mut().for_each(|pending| pending.add_method(runtime, function, now()));
    }

    pub fn take(&self, runtime: &Runtime, out: &mut Vec<u8>) {
        let mut pending = lock(&self.pending);
        let Some(Pending { messages, methods }) = pending.as_mut() else { return };
        out.append(messages);
        methods.retain(|&(time, method)| match runtime.code(method.id as usize) {
            Some([start, size]) => {
                Message::Method(Method { start: start as u64, size: size as u32, ..method })
                    .write(time, 0, out);
                false
            }
            None => now() - time < GIVE_UP_AFTER_NS,
        });
    }
}

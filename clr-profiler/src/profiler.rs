//! The life of one loaded profiler: how it finds a recorder, and how it leaves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use profiler_link::channel::{self, Channel, Listener};
use profiler_link::{Role, variables};

use crate::chain::Chain;
use crate::com::info::Runtime;
use crate::com::masks;
use crate::names::Names;
use crate::tracer::Tracer;
use crate::{keeper, lock, session, spawn};

/// The most that a recorder can hold up the start or the end of the process.
const MAX_HOLD: Duration = Duration::from_secs(2);
/// A recorder that attached us and has not connected by then is gone.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const DETACH_ATTEMPTS: usize = 20;
/// musl would map one more copy of the library at each attach, and never unmap any.
const STAYS_AFTER_ATTACH: bool = cfg!(target_env = "musl");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    AtStart,
    ByAttach,
}

#[derive(Default)]
pub struct Profiler {
    runtime: OnceLock<Runtime>,
    pub role: Role,
    pub names: Names,
    pub tracer: Tracer,
    pub chain: Chain,
    pub is_exiting: AtomicBool,
    /// Closes when the session that is running ends.
    session_end: Mutex<Option<mpsc::Receiver<()>>>,
    address: OnceLock<String>,
}

impl Profiler {
    pub fn new(role: Role) -> Self {
        Self { role, ..Self::default() }
    }

    #[inline(always)]
    pub fn runtime(&self) -> Option<&Runtime> {
        self.runtime.get()
    }

    /// Returns `None` to decline.
    pub fn begin(self: &Arc<Self>, runtime: Runtime, load: Load) -> Option<()> {
        let runtime = self.runtime.get_or_init(|| runtime);
        runtime.monitor(if self.role == Role::Tracer { masks::REJIT } else { 0 })?;
        match load {
            Load::ByAttach => runtime.mark_started(),
            Load::AtStart if self.role == Role::Tracer => self.chain.begin(self, runtime),
            Load::AtStart => {}
        }
        // Whatever becomes of us, the profilers that we host must run.
        self.find_recorder(load).or((!self.chain.is_empty()).then_some(()))
    }

    fn listen(&self) -> Option<Listener> {
        Listener::bind(self.address.get_or_init(|| channel::own_address(self.role)), None).ok()
    }

    /// The runtime never lets a profiler go that may have changed code.
    fn stays(&self) -> bool {
        self.role == Role::Tracer || STAYS_AFTER_ATTACH
    }

    fn find_recorder(self: &Arc<Self>, load: Load) -> Option<()> {
        // .NET Framework has only the main slot, so that samples too.
        let roles = [self.role].into_iter().chain(self.runtime()?.is_framework().then_some(Role::Sampler));
        let (profiler, recorder) =
            (self.clone(), roles.map(variables::connect).find_map(|name| std::env::var(name).ok()));
        if let Some(address) = recorder.filter(|_| load == Load::AtStart) {
            let (channel, (go, gone_on)) = (Channel::connect(&address).ok()?, mpsc::channel());
            spawn(move || {
                profiler.serve(channel, Some(go));
                match profiler.stays() && !profiler.is_exiting.load(Ordering::SeqCst) {
                    true => profiler.listen().into_iter().for_each(|listener| profiler.lie_dormant(listener)),
                    false => profiler.detach(),
                }
            })?;
            // It is only ever closed.
            let _ = gone_on.recv_timeout(MAX_HOLD);
            return Some(());
        }
        let listener = self.listen()?;
        if load == Load::ByAttach && !self.stays() {
            return spawn(move || profiler.serve_once(listener));
        }
        let folder =
            std::env::var_os(variables::OUTPUT).filter(|folder| !folder.is_empty() && load == Load::AtStart);
        spawn(move || {
            folder.and_then(|folder| keeper::start(&folder));
            profiler.lie_dormant(listener);
        })
    }

    fn serve(&self, channel: Channel, go: session::Hold) {
        let (_running, end) = mpsc::channel();
        *lock(&self.session_end) = Some(end);
        if let Some(runtime) = self.runtime().filter(|_| !self.is_exiting.load(Ordering::SeqCst)) {
            // Whatever went wrong, the recorder is gone or learns of it as the channel closes.
            let _ = catch_unwind(AssertUnwindSafe(|| session::run(self, runtime, channel, go)));
            if !self.is_exiting.load(Ordering::SeqCst) {
                self.names.end(runtime);
            }
        }
    }

    fn lie_dormant(&self, mut listener: Listener) {
        while let Ok(channel) = listener.accept() {
            self.serve(channel, None);
        }
    }

    fn serve_once(&self, mut listener: Listener) {
        let ((accepted, is_accepted), address) =
            (mpsc::channel::<()>(), self.address.get().cloned().unwrap_or_default());
        spawn(move || {
            if is_accepted.recv_timeout(CONNECT_WITHIN) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Ends the wait below.
                let _ = Channel::connect(&address);
            }
        });
        let channel = listener.accept();
        drop(accepted);
        channel.into_iter().for_each(|channel| self.serve(channel, None));
        drop(listener);
        self.detach();
    }

    /// The runtime refuses until it has finished loading us.
    fn detach(&self) {
        for _ in 0..DETACH_ATTEMPTS {
            if self.is_exiting.load(Ordering::SeqCst) || self.runtime().is_none_or(Runtime::request_detach) {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Gives the recorder a moment to read what it needs of our memory.
    pub fn shut_down(&self) {
        self.is_exiting.store(true, Ordering::SeqCst);
        let end = lock(&self.session_end).take();
        end.map(|end| end.recv_timeout(MAX_HOLD));
        self.address.get().into_iter().for_each(|address| channel::clean_up(address));
    }
}

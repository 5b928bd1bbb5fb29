//! The signal handler. It makes a few system calls, and takes no lock and no memory.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

use profiler_link::{Look, MAX_STACK_BYTES, now};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::arena::Arena;

/// A leaf function may keep data this far below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;
/// The place of each register, by DWARF number, in a signal's context.
const REGISTERS: [i32; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10,
        REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
/// How many threads are in the handler.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
/// The runtime's own handler for the signal that we share with it.
static RUNTIME_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// What the handler writes before a stack.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Taken {
    pub time: u64,
    pub cpu_ns: u64,
    pub tid: u32,
    pub stack_len: u32,
    pub name: [u8; 16],
    pub look: Look,
}

pub struct Shared {
    arena: Arena,
    /// A stack is read through this, so that one which is not where we think gives an error and no fault.
    memory: File,
    first_stack_top: u64,
}

pub fn own_thread() -> (u32, [u8; 16]) {
    let mut name = [0; 16];
    // SAFETY: the name has the 16 bytes that the kernel writes, and the other takes nothing.
    unsafe {
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        (libc::syscall(libc::SYS_gettid) as u32, name)
    }
}

impl Shared {
    pub fn drain(&self, visit: impl FnMut(&[u8])) -> u64 {
        self.arena.drain(visit)
    }

    fn take_sample(&self, context: &libc::ucontext_t) {
        let register = |index: i32| context.uc_mcontext.gregs[index as usize].cast_unsigned();
        // SAFETY: it takes nothing.
        let (registers, (tid, name), control_block) =
            (REGISTERS.map(register), own_thread(), unsafe { libc::pthread_self() } as u64);
        // glibc and musl put a thread's control block just above its stack.
        let stack_start = registers[7].wrapping_sub(RED_ZONE_BYTES);
        let len = control_block.wrapping_sub(stack_start).min(self.first_stack_top.wrapping_sub(stack_start));
        let look = Look { ip: register(libc::REG_RIP), registers, stack_start, ..Look::default() };
        let (time, cpu_ns) =
            (now(), super::read_clock(libc::CLOCK_THREAD_CPUTIME_ID, libc::clock_gettime).unwrap_or(0));
        self.arena.append(size_of::<Taken>() + len.min(MAX_STACK_BYTES as u64) as usize, |entry| {
            let Some((head, stack)) = entry.split_at_mut_checked(size_of::<Taken>()) else { return };
            let stack_len = self.memory.read_at(stack, stack_start).unwrap_or(0) as u32;
            head.copy_from_slice(Taken { time, cpu_ns, tid, stack_len, name, look }.as_bytes());
        });
    }
}

extern "C" fn on_signal(_: i32, info: &libc::siginfo_t, context: *mut c_void) {
    INSIDE.fetch_add(1, SeqCst);
    // SAFETY: the shared state is freed only once it is unpublished and nobody is inside. The context is the kernel's.
    unsafe {
        if let Some(shared) = SHARED.load(SeqCst).as_ref().filter(|_| info.si_code == libc::SI_TIMER) {
            let errno = *libc::__errno_location();
            shared.take_sample(&*context.cast());
            *libc::__errno_location() = errno;
        }
    }
    INSIDE.fetch_sub(1, SeqCst);
}

/// Passes all but a timer's signals on to the runtime. It jumps, since that handler may stay for long or never return.
#[unsafe(naked)]
extern "C" fn on_shared_signal() {
    std::arch::naked_asm!(
        "cmp dword ptr [rsi + {code}], {timer}",
        "je {ours}",
        "jmp qword ptr [rip + {theirs}]",
        code = const std::mem::offset_of!(libc::siginfo_t, si_code),
        timer = const libc::SI_TIMER,
        ours = sym on_signal,
        theirs = sym RUNTIME_HANDLER,
    )
}

fn action_of(signal: i32) -> Option<libc::sigaction> {
    // SAFETY: this only reads the action.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, std::ptr::null(), &mut action) == 0).then_some(action)
    }
}

fn replace_action(signal: i32, action: &libc::sigaction) -> bool {
    // SAFETY: each caller's handler has the form that its flags say.
    unsafe { libc::sigaction(signal, action, null_mut()) == 0 }
}

/// The runtime begins to handle a fault on a small stack of its own, which one more signal would overflow. The one
/// signal that it blocks meanwhile, and unblocks again, is that with which it stops threads. This is its action for that.
fn shareable_action() -> Option<libc::sigaction> {
    let (fault, action) = (action_of(libc::SIGSEGV)?, action_of(libc::SIGRTMIN())?);
    // SAFETY: the set was filled in by the kernel.
    let is_blocked_in_faults = unsafe { libc::sigismember(&fault.sa_mask, libc::SIGRTMIN()) } == 1;
    let has_handler = action.sa_flags & libc::SA_SIGINFO != 0
        && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    (is_blocked_in_faults && has_handler).then_some(action)
}

/// Not on the alternate stack: the runtime leaves frames there while it handles a fault elsewhere.
fn set_action(signal: i32, handler: libc::sighandler_t, flags: i32) -> bool {
    // SAFETY: the handler is a constant of the C library's, or `on_signal`, which has the form that the flags say.
    unsafe {
        let mut action = libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..std::mem::zeroed() };
        // The collector's signal would otherwise stop a thread in the middle of its sample.
        libc::sigfillset(&mut action.sa_mask);
        replace_action(signal, &action)
    }
}

pub fn first_stack_top() -> Option<u64> {
    const START_STACK_AFTER_NAME: usize = 25;
    let stat = String::from_utf8_lossy(&std::fs::read("/proc/self/stat").ok()?).into_owned();
    stat.rsplit_once(") ")?.1.split(' ').nth(START_STACK_AFTER_NAME)?.parse().ok()
}

/// Dropping it leaves the signal as it was found.
pub struct Handler {
    pub signal: i32,
    shared: Arc<Shared>,
    /// Set if the signal is the runtime's.
    replaced: Option<libc::sigaction>,
}

impl Handler {
    pub fn install(memory: File) -> io::Result<Self> {
        // SIGURG is ignored by default, so one that outlives our handler, as across an `exec`, kills nothing.
        let mut signals = [libc::SIGURG].into_iter().chain((libc::SIGRTMIN() + 8..libc::SIGRTMAX()).rev());
        let (replaced, is_free) = (shareable_action(), |&signal: &i32| {
            action_of(signal).is_some_and(|action| action.sa_sigaction == libc::SIG_DFL)
        });
        let signal = replaced
            .map(|_| libc::SIGRTMIN())
            .or_else(|| signals.find(is_free))
            .ok_or(io::Error::other("it has no signal to spare"))?;
        let shared = Arc::new(Shared {
            arena: Arena::new()?,
            memory,
            first_stack_top: first_stack_top().unwrap_or(0),
        });
        SHARED
            .compare_exchange(null_mut(), Arc::as_ptr(&shared).cast_mut(), SeqCst, SeqCst)
            .map_err(|_| io::Error::other("another recorder is sampling it"))?;
        let handler = Self { signal, shared, replaced };
        let is_set = match replaced {
            Some(theirs) => {
                RUNTIME_HANDLER.store(theirs.sa_sigaction, SeqCst);
                replace_action(signal, &libc::sigaction { sa_sigaction: handler.address(), ..theirs })
            }
            None => set_action(signal, handler.address(), libc::SA_SIGINFO | libc::SA_RESTART),
        };
        if is_set { Ok(handler) } else { Err(io::Error::last_os_error()) }
    }

    fn address(&self) -> usize {
        (if self.replaced.is_some() { on_shared_signal as *const () } else { on_signal as *const () })
            as usize
    }

    pub fn buffer(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    /// False once the application has taken the signal for itself.
    pub fn is_still_ours(&self) -> bool {
        action_of(self.signal).is_some_and(|action| action.sa_sigaction == self.address())
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        if let Some(theirs) = self.replaced.filter(|_| self.is_still_ours()) {
            // The runtime ignores a timer's signal that is still pending.
            replace_action(self.signal, &theirs);
        } else if self.is_still_ours() {
            // Ignoring a signal discards those that are pending.
            set_action(self.signal, libc::SIG_IGN, 0);
            set_action(self.signal, libc::SIG_DFL, 0);
        }
        SHARED.store(null_mut(), SeqCst);
        while INSIDE.load(SeqCst) > 0 {
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
    }
}

//! One thread of this process: its CPU time, and a look at it.

use std::ffi::c_void;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use profiler_link::channel::take_text;
use profiler_link::{Look, WINDOWS_IO, now};
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, WAIT_OBJECT_0};
use windows_sys::Win32::System::Diagnostics::Debug::{CONTEXT, GetThreadContext};
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

use super::calls::{SystemCalls, export};

/// Without a count of cycles, CPU time moves in steps of up to this much.
const COARSE_STEP_NS: u64 = 16_000_000;
/// One stack says little about a longer time, as when we were held up ourselves.
const MAX_WEIGHT_NS: u64 = 50_000_000;
const IDLE_AFTER_NS: u64 = 100_000_000;
const NAME_INTERVAL_NS: u64 = 200_000_000;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtGetNextThread(
        process: HANDLE,
        thread: HANDLE,
        access: u32,
        attributes: u32,
        flags: u32,
        next: &mut HANDLE,
    ) -> i32;
    fn NtQueryInformationThread(
        thread: HANDLE,
        class: u32,
        information: *mut c_void,
        len: u32,
        written: *mut u32,
    ) -> i32;
}

/// The ids of our process's threads. A toolhelp snapshot would list those of the whole machine.
pub fn list() -> impl Iterator<Item = u32> {
    let next = |previous: HANDLE| {
        let mut next = null_mut();
        // SAFETY: the previous handle is open or null, and the new one is ours.
        unsafe {
            (NtGetNextThread(
                GetCurrentProcess(),
                previous,
                THREAD_QUERY_LIMITED_INFORMATION,
                0,
                0,
                &mut next,
            ) >= 0)
                .then(|| OwnedHandle::from_raw_handle(next))
        }
    };
    // SAFETY: the handle is open.
    std::iter::successors(next(null_mut()), move |thread| next(thread.as_raw_handle()))
        .map(|thread| unsafe { GetThreadId(thread.as_raw_handle()) })
}

#[cfg(target_arch = "x86")]
use std::arch::x86::_rdtsc;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::_rdtsc;

/// Reads threads' CPU time.
pub struct Clock {
    /// `None` where cycles are not counted, as under Wine.
    ns_per_cycle: Option<f64>,
}

fn cycles(thread: HANDLE) -> Option<u64> {
    let mut cycles = 0;
    // SAFETY: the handle is open.
    (unsafe { QueryThreadCycleTime(thread, &mut cycles) } != 0).then_some(cycles)
}

impl Clock {
    pub fn new() -> Self {
        // SAFETY: every processor that runs Windows has the instruction.
        let read = || (now(), unsafe { _rdtsc() });
        // SAFETY: it takes nothing.
        let ns_per_cycle = cycles(unsafe { GetCurrentThread() }).filter(|&cycles| cycles > 0).map(|_| {
            let before = read();
            std::thread::sleep(std::time::Duration::from_millis(5));
            let after = read();
            (after.0 - before.0) as f64 / (after.1 - before.1) as f64
        });
        Self { ns_per_cycle }
    }

    fn step_ns(&self) -> u64 {
        if self.ns_per_cycle.is_some() { 0 } else { COARSE_STEP_NS }
    }

    fn cpu_ns(&self, thread: HANDLE) -> Option<u64> {
        if let Some(ns_per_cycle) = self.ns_per_cycle {
            return Some((cycles(thread)? as f64 * ns_per_cycle) as u64);
        }
        let [mut created, mut exited, mut kernel, mut user] = [FILETIME::default(); 4];
        let ns =
            |time: FILETIME| (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100;
        // SAFETY: the handle is open.
        (unsafe { GetThreadTimes(thread, &mut created, &mut exited, &mut kernel, &mut user) } != 0)
            .then(|| ns(kernel) + ns(user))
    }
}

#[repr(C, align(16))]
struct Context(CONTEXT);

impl Context {
    /// The control and integer registers.
    const FLAGS: u32 = if cfg!(target_arch = "x86") { 0x1_0003 } else { 0x10_0003 };

    #[cfg(target_arch = "x86_64")]
    fn registers(&self) -> (u64, [u64; 16]) {
        let c = &self.0;
        (
            c.Rip,
            [
                c.Rax, c.Rdx, c.Rcx, c.Rbx, c.Rsi, c.Rdi, c.Rbp, c.Rsp, c.R8, c.R9, c.R10, c.R11, c.R12,
                c.R13, c.R14, c.R15,
            ],
        )
    }

    #[cfg(target_arch = "x86")]
    fn registers(&self) -> (u64, [u64; 16]) {
        let c = &self.0;
        (
            c.Eip.into(),
            [c.Eax, c.Edx, c.Ecx, c.Ebx, c.Esi, c.Edi, c.Ebp, c.Esp, 0, 0, 0, 0, 0, 0, 0, 0].map(u64::from),
        )
    }
}

/// Windows has had names since 2016.
pub fn name_of(thread: HANDLE) -> Option<String> {
    let (describe, mut text) = (export("kernelbase.dll", c"GetThreadDescription")?, null_mut());
    // SAFETY: that is the function's form, and it allocates the text.
    unsafe {
        let describe = std::mem::transmute::<
            unsafe extern "system" fn() -> isize,
            unsafe extern "system" fn(HANDLE, &mut *mut u16) -> i32,
        >(describe);
        (describe(thread, &mut text) >= 0).then(|| take_text(text))
    }
}

/// The thread has exited.
pub struct Gone;

pub struct Thread {
    handle: OwnedHandle,
    /// Its environment block, whose second and third words are the top and the bottom of its stack.
    block: *const usize,
    cpu_ns: u64,
    /// The CPU time that samples have stood for, from the same origin.
    sampled_ns: u64,
    checked_at: u64,
    /// Where it was blocked at the last look.
    blocked_at: Option<(u64, u64)>,
    has_been_seen: bool,
    wants_waits: bool,
    /// When it was last found to have run.
    moved_at: u64,
    name: (String, u64),
}

impl Thread {
    /// With `wants_waits`, it is looked at even if it never runs.
    pub fn open(tid: u32, clock: &Clock, wants_waits: bool) -> Option<Self> {
        let access =
            THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_INFORMATION | THREAD_SYNCHRONIZE;
        // A `THREAD_BASIC_INFORMATION`: its status, its block, its process and more.
        let mut basics = [0usize; if cfg!(target_arch = "x86") { 7 } else { 6 }];
        // SAFETY: the new handle is ours, and the buffer has the size that is passed.
        let handle = unsafe {
            let handle = Some(OpenThread(access, 0, tid))
                .filter(|handle| !handle.is_null())
                .map(|handle| OwnedHandle::from_raw_handle(handle))?;
            (NtQueryInformationThread(
                handle.as_raw_handle(),
                0,
                basics.as_mut_ptr().cast(),
                size_of_val(&basics) as u32,
                null_mut(),
            ) >= 0)
                .then_some(handle)?
        };
        // By now the id may be that of another process's thread.
        let cpu_ns = clock
            .cpu_ns(handle.as_raw_handle())
            .filter(|_| basics[2] == std::process::id() as usize && basics[1] != 0)?;
        let (block, name) = (basics[1] as *const usize, Default::default());
        Some(Self {
            handle,
            block,
            cpu_ns,
            sampled_ns: cpu_ns,
            checked_at: now(),
            blocked_at: None,
            has_been_seen: false,
            wants_waits,
            moved_at: now(),
            name,
        })
    }

    pub fn is_idle(&self, time: u64) -> bool {
        (self.has_been_seen || !self.wants_waits) && time.saturating_sub(self.moved_at) > IDLE_AFTER_NS
    }

    pub fn has_exited(&self) -> bool {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.handle.as_raw_handle(), 0) == WAIT_OBJECT_0 }
    }

    /// Its name, if that has changed.
    pub fn new_name(&mut self, time: u64) -> Option<&str> {
        (time - self.name.1 >= NAME_INTERVAL_NS).then(|| self.name.1 = time)?;
        let name = name_of(self.handle.as_raw_handle())?;
        (name != self.name.0).then(|| {
            self.name.0 = name;
            &*self.name.0
        })
    }

    /// Between its suspension and its resumption nothing may lock or allocate, since it may hold any lock.
    fn copy(&self, stack: &mut [u8]) -> Option<(Look, usize)> {
        let handle = self.handle.as_raw_handle();
        // SAFETY: the context is aligned. A thread that is suspended keeps its block and its stack, and only
        // the part of that between its own bounds is read.
        unsafe {
            let mut context = Context(CONTEXT { ContextFlags: Context::FLAGS, ..std::mem::zeroed() });
            (SuspendThread(handle) != u32::MAX).then_some(())?;
            let (has_context, (ip, registers)) =
                (GetThreadContext(handle, &mut context.0) != 0, context.registers());
            let sp = registers[7] as usize;
            let bounds = if has_context {
                self.block.add(2).read_volatile()..self.block.add(1).read_volatile()
            } else {
                0..0
            };
            let len = if bounds.contains(&sp) { (bounds.end - sp).min(stack.len()) } else { 0 };
            std::ptr::copy_nonoverlapping(sp as *const u8, stack.as_mut_ptr(), len);
            ResumeThread(handle);
            has_context.then_some((Look { ip, registers, stack_start: registers[7], ..Look::default() }, len))
        }
    }

    /// Returns the time, the look and the length of the stack, unless nothing has changed.
    pub fn look(
        &mut self,
        clock: &Clock,
        calls: &SystemCalls,
        period_ns: u64,
        stack: &mut [u8],
    ) -> Result<Option<(u64, Look, usize)>, Gone> {
        let (time, step_ns) = (now(), clock.step_ns());
        let elapsed = time - self.checked_at;
        // A coarse clock cannot show that a thread has just woken, so only a look can.
        if self.blocked_at.is_some() && elapsed < step_ns / 2 {
            return Ok(None);
        }
        let cpu_ns = clock.cpu_ns(self.handle.as_raw_handle()).ok_or(Gone)?;
        let ran_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns));
        self.checked_at = time;
        // It may have woken only to exit, and its wait must not seem to go on.
        if self.wants_waits && (ran_ns > 0 || step_ns > 0) && self.has_exited() {
            return Err(Gone);
        }
        let may_have_moved = match self.has_been_seen {
            true => step_ns > 0 && (self.wants_waits || !self.is_idle(time)),
            false => self.wants_waits,
        };
        if ran_ns == 0 && !may_have_moved {
            return Ok(None);
        }
        let Some((mut look, len)) = self.copy(stack) else {
            return if self.has_exited() { Err(Gone) } else { Ok(None) };
        };
        // A call for I/O is mostly work if the file is in memory.
        let call = calls.at(look.ip).filter(|&call| call != WINDOWS_IO || ran_ns < elapsed / 2);
        let place = call.map(|_| (look.ip, look.stack_start));
        if std::mem::replace(&mut self.blocked_at, place) == place && place.is_some() && ran_ns == 0 {
            return Ok(None);
        }
        let is_news = std::mem::replace(&mut self.has_been_seen, true) || ran_ns > 0 || call.is_none();
        self.moved_at = if is_news { time } else { 0 };
        match call {
            Some(call) => (look.is_waiting, look.system_call) = (1, call),
            // It also stands for the bursts that no look has caught.
            None if step_ns == 0 => look.weight_ns = cpu_ns.saturating_sub(self.sampled_ns),
            // Time on the clock is steadier than such steps, which only keep it honest.
            None => look.weight_ns = elapsed.min((cpu_ns + step_ns).saturating_sub(self.sampled_ns)),
        }
        look.weight_ns = look.weight_ns.min(MAX_WEIGHT_NS.max(4 * period_ns));
        self.sampled_ns += look.weight_ns;
        Ok(Some((time, look, len)))
    }
}

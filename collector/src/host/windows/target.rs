//! One process, through a handle, which keeps its id from being used again.
#![allow(unsafe_code, reason = "std cannot look into another process")]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::windows::fs::MetadataExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clr_symbols::{MappedFile, Mapping, OpenFile, PerfMapFiles, ReadAt, Runtime, Target};
use windows_sys::Win32::Foundation::{FILETIME, WAIT_OBJECT_0};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::*;

use super::modules;
use crate::host::{MapEntry, Status};

/// From 1601 to 1970, in the 100 ns of a `FILETIME`.
const UNIX_EPOCH_TICKS: u64 = 116_444_736_000_000_000;
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4096;
/// In a 64-bit process's environment block, and then in its parameters.
const PARAMETERS: u64 = 0x20;
const COMMAND_LINE: u64 = 0x70;
const ENVIRONMENT: u64 = 0x80;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtQueryInformationProcess(
        process: *mut c_void,
        class: u32,
        information: *mut c_void,
        len: u32,
        written: *mut u32,
    ) -> i32;
}

/// All processes share one file system.
#[derive(Clone)]
pub struct Root;

pub struct ProcTarget {
    pub pid: u32,
    pub root: Option<Root>,
    /// `None` if the process is gone, or is not ours to read.
    handle: Option<OwnedHandle>,
    /// By address. Asking for a module's name walks the process's whole list.
    modules: RefCell<BTreeMap<u64, (Range<u64>, Mapping)>>,
}

pub fn open_process(pid: u32, access: u32) -> io::Result<OwnedHandle> {
    // SAFETY: a handle that is not null is new, and ours.
    unsafe {
        Some(OpenProcess(access, 0, pid))
            .filter(|handle| !handle.is_null())
            .map(|handle| OwnedHandle::from_raw_handle(handle))
    }
    .ok_or_else(io::Error::last_os_error)
}

pub fn has_exited(process: &OwnedHandle) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), 0) == WAIT_OBJECT_0 }
}

fn is_wine() -> bool {
    // SAFETY: both names end with a NUL, and ntdll is always loaded.
    unsafe { GetProcAddress(GetModuleHandleA(c"ntdll".as_ptr().cast()), c"wine_get_version".as_ptr().cast()) }
        .is_some()
}

fn text_of(bytes: &[u8]) -> String {
    String::from_utf16_lossy(&Vec::from_iter(
        bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit)),
    ))
}

impl ProcTarget {
    pub fn new(pid: u32, _fallback_root: Option<Root>) -> Self {
        let handle =
            open_process(pid, PROCESS_QUERY_INFORMATION | PROCESS_VM_READ | PROCESS_SYNCHRONIZE).ok();
        Self { pid, root: Some(Root), handle, modules: RefCell::default() }
    }

    /// The library lends none here.
    pub fn with_memory(self, _memory: Option<File>) -> Self {
        self
    }

    pub fn status(&self) -> Option<Status> {
        let (handle, [mut created, mut exited, mut kernel, mut user]) =
            (self.handle.as_ref()?, [FILETIME::default(); 4]);
        // SAFETY: the handle is open.
        (unsafe {
            GetProcessTimes(handle.as_raw_handle(), &mut created, &mut exited, &mut kernel, &mut user)
        } != 0)
            .then_some(())?;
        let ([start_ticks, kernel, user], is_gone) = (
            [created, kernel, user]
                .map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)),
            has_exited(handle),
        );
        // Wine 8 answers with the times of the process that asks.
        let tick_ns = if is_wine() { 0 } else { 100 };
        Some(Status {
            start_ticks,
            is_stopped: false,
            is_exiting: is_gone,
            is_gone,
            user_ns: user * tick_ns,
            system_ns: kernel * tick_ns,
        })
    }

    pub fn age(&self) -> Option<Duration> {
        let started = Duration::from_micros(self.status()?.start_ticks.checked_sub(UNIX_EPOCH_TICKS)? / 10);
        Some((SystemTime::UNIX_EPOCH + started).elapsed().unwrap_or_default())
    }

    /// Its own id, unless there is no such process that we may read.
    pub fn leader(&self) -> Option<u32> {
        self.handle.as_ref().map(|_| self.pid)
    }

    pub fn is_32_bit(&self) -> bool {
        let mut is_32_bit = 0;
        if let Some(handle) = &self.handle {
            // SAFETY: the handle is open.
            unsafe { IsWow64Process(handle.as_raw_handle(), &mut is_32_bit) };
        }
        is_32_bit != 0
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read_at(address, &mut bytes) == 8).then_some(u64::from_le_bytes(bytes))
    }

    fn parameters(&self) -> Option<u64> {
        // A `PROCESS_BASIC_INFORMATION`, whose second word is the address of the environment block.
        let (handle, mut basics) = (self.handle.as_ref()?.as_raw_handle(), [0u64; 6]);
        // SAFETY: the buffer has the size that is passed.
        (unsafe {
            NtQueryInformationProcess(
                handle,
                0,
                basics.as_mut_ptr().cast(),
                size_of_val(&basics) as u32,
                std::ptr::null_mut(),
            )
        } >= 0)
            .then_some(())?;
        self.word(basics[1] + PARAMETERS)
    }

    fn text(&self, address: u64, len: usize) -> String {
        let mut bytes = vec![0; len];
        let len = self.read_at(address, &mut bytes);
        text_of(&bytes[..len])
    }

    /// A variable of the process. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        let environment = self.text(self.word(self.parameters()? + ENVIRONMENT)?, MAX_ENVIRONMENT_BYTES);
        let mut variables = environment
            .split('\0')
            .take_while(|entry| !entry.is_empty())
            .filter_map(|entry| entry.split_once('='));
        variables
            .find(|(own, value)| own.eq_ignore_ascii_case(name) && !value.is_empty())
            .map(|(_, value)| value.into())
    }

    pub fn program(&self) -> Option<String> {
        Some(self.program_path()?.file_stem()?.to_str()?.to_owned())
    }

    pub fn resident_kb(&self) -> Option<u32> {
        let (handle, mut counters) =
            (self.handle.as_ref()?.as_raw_handle(), PROCESS_MEMORY_COUNTERS::default());
        // SAFETY: the counters have the size that is passed.
        let is_read =
            unsafe { K32GetProcessMemoryInfo(handle, &mut counters, size_of_val(&counters) as u32) } != 0;
        is_read.then_some((counters.WorkingSetSize >> 10) as u32)
    }

    pub fn program_path(&self) -> Option<PathBuf> {
        let (handle, mut path, mut len) = (self.handle.as_ref()?.as_raw_handle(), [0; 1024], 1024);
        // SAFETY: the buffer has the size that is passed.
        (unsafe { QueryFullProcessImageNameW(handle, 0, path.as_mut_ptr(), &mut len) } != 0).then_some(())?;
        Some(String::from_utf16_lossy(&path[..len as usize]).into())
    }

    pub fn name(&self) -> Option<String> {
        let command_line = || {
            let text = self.parameters()? + COMMAND_LINE;
            Some(self.text(self.word(text + 8)?, usize::from(self.word(text)? as u16)))
        };
        let words = |line: String| winsplit::split(&line).into_iter().skip(1).collect();
        Some(crate::host::process_name(self.program()?, || command_line().map(words).unwrap_or_default()))
    }

    /// Only its libraries. Generated code is found address by address.
    pub fn read_mappings(&self) -> io::Result<Vec<MapEntry>> {
        let handle = self.handle.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
        let (mut known, mut modules) = (self.modules.take(), BTreeMap::new());
        for base in modules::bases(handle).unwrap_or_default() {
            let read = || modules::module_at(handle, base).map(|entry| (entry.range, entry.mapping));
            modules.extend(known.remove(&base).or_else(read).map(|module| (base, module)));
        }
        let entries = modules
            .values()
            .cloned()
            .map(|(range, mapping)| MapEntry { range, is_executable: true, mapping })
            .collect();
        self.modules.replace(modules);
        Ok(entries)
    }

    pub fn runtime(&self) -> io::Result<Option<Runtime>> {
        Ok(self
            .read_mappings()?
            .iter()
            .find_map(|entry| Runtime::of_file(entry.mapping.file.as_ref()?, self)))
    }

    pub fn can_read_memory(&self) -> bool {
        self.handle.is_some()
    }

    /// The library sends each thread's name.
    pub fn thread_name(&self, _tid: u32) -> Option<String> {
        None
    }

    /// Windows has no namespaces for ids or clocks.
    pub fn outer_tid(&self, inner_tid: u32) -> Option<u32> {
        Some(inner_tid)
    }

    pub fn monotonic_offset(&self) -> i64 {
        0
    }

    pub fn note_mapping(&self, _range: Range<u64>, _mapping: &Mapping) {}

    pub fn remember_perf_map_location(&self) {}

    pub fn take_complaint(&self) -> bool {
        false
    }
}

impl ReadAt for ProcTarget {
    /// A read fails as a whole, so one that does is tried again a page at a time.
    fn read_at(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(handle) = &self.handle else { return 0 };
        // SAFETY: the buffer has the size that is passed.
        let read = |address: u64, buffer: &mut [u8]| unsafe {
            ReadProcessMemory(
                handle.as_raw_handle(),
                address as _,
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                std::ptr::null_mut(),
            ) != 0
        };
        if read(address, buffer) {
            return buffer.len();
        }
        let (first, rest) =
            buffer.split_at_mut((PAGE_BYTES - address as usize % PAGE_BYTES).min(buffer.len()));
        let mut done = 0;
        for page in [first].into_iter().chain(rest.chunks_mut(PAGE_BYTES)) {
            if !read(address.wrapping_add(done as u64), page) {
                break;
            }
            done += page.len();
        }
        done
    }
}

impl Target for ProcTarget {
    fn open(&self, path: &Path) -> Option<OpenFile> {
        let file = File::open(path).ok()?;
        let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
        let place = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, path);
        Some(OpenFile {
            identity: [place, metadata.file_size(), metadata.creation_time(), metadata.last_write_time()],
            bytes: file.into(),
        })
    }

    /// A loaded file cannot be overwritten, but it can be renamed and replaced. Its link time tells.
    fn open_mapped(&self, file: &MappedFile) -> Option<OpenFile> {
        let stamp = |source: &dyn ReadAt, base: u64| {
            let (mut offset, mut header) = ([0; 4], [0; 12]);
            source.read_at(base + 0x3c, &mut offset);
            (source.read_at(base + u64::from(u32::from_le_bytes(offset)), &mut header) == header.len())
                .then_some(header)
        };
        let base = self
            .modules
            .borrow()
            .values()
            .find(|(_, mapping)| mapping.file.as_deref() == Some(file))
            .map(|(range, _)| range.start);
        let loaded = base.and_then(|base| stamp(self, base));
        self.open(&file.path).filter(|_| {
            loaded.is_none() || loaded == File::open(&file.path).ok().and_then(|file| stamp(&file, 0))
        })
    }

    fn mapping_at(&self, address: u64) -> Option<(Range<u64>, Mapping)> {
        self.modules
            .borrow()
            .range(..=address)
            .next_back()
            .map(|(_, module)| module.clone())
            .filter(|(range, _)| range.contains(&address))
    }

    fn code_mappings(&self, wanted: u64) -> Vec<(Range<u64>, Mapping)> {
        let found = self
            .handle
            .as_ref()
            .and_then(|handle| modules::code_at(handle, wanted))
            .map(|entry| (entry.range, entry.mapping));
        let library = found.clone().filter(|(_, mapping)| mapping.file.is_some());
        self.modules.borrow_mut().extend(library.map(|library| (library.0.start, library)));
        Vec::from_iter(found)
    }

    fn perf_map_files(&self) -> PerfMapFiles {
        PerfMapFiles::default()
    }
}

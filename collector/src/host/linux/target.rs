//! One process, through `/proc`. Its handles are bound to it, so a reused pid cannot mislead them.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use clr_symbols::{MappedFile, Mapping, OpenFile, PerfMapFiles, RangeMap, ReadAt, Runtime, Target};
use procfs::FromRead;
use procfs::process::Stat;

use super::file::{self, Inspected, Limits};
use super::mapped;
use super::maps::{self, VDSO};
use super::mounts::Mounts;
use super::patience::Patience;
use super::root;
pub use super::root::Root;
use crate::host::{MapEntry, Status};

const MAX_PROC_FILE_BYTES: u64 = 64 << 20;
const LARGE_READ_BYTES: usize = 1 << 20;
const MAX_BYTES_IN_LARGE_READS: usize = 256 << 20;
/// Reading the mappings holds a lock that the target needs in order to change them.
const MIN_MAPS_INTERVAL: Duration = Duration::from_millis(15);

pub struct ProcTarget {
    pub pid: u32,
    /// `None` if the process was gone before we saw it.
    folder: Option<OwnedFd>,
    pub root: Option<Root>,
    /// Whether we lack the right to inspect it.
    pub is_forbidden: bool,
    pub limits: Rc<Limits>,
    memory: Option<Arc<File>>,
    /// Opened only if patience is limited.
    mounts: Option<Mounts>,
    /// What is left for reads of its memory that are too large to be temporary.
    memory_allowance: Cell<usize>,
    mappings: RefCell<RangeMap<Mapping>>,
    mappings_read_at: Cell<Option<Instant>>,
    /// With W^X on, generated code is in a shared-memory file. That outlives the process, and can
    /// be read where Yama forbids reading the process itself.
    generated_code: OnceCell<File>,
    perf_map_location: OnceCell<Option<PerfMapLocation>>,
}

struct PerfMapLocation {
    folder: PathBuf,
    pid: u32,
    owner: u32,
    started: SystemTime,
}

impl ProcTarget {
    /// A process that has already exited gets `fallback_root`, so that its libraries can still be read.
    pub fn new(pid: u32, fallback_root: Option<Root>) -> Self {
        Self::within(Limits::new(Patience::endless), pid, fallback_root)
    }

    pub fn within(limits: Rc<Limits>, pid: u32, fallback_root: Option<Root>) -> Self {
        let folder = root::handle_of(format!("/proc/{pid}").as_ref()).ok();
        let open = |path: PathBuf| {
            limits
                .memory
                .run(move || (Some(root::handle_of(&path.join("root"))), File::open(path.join("mem")).ok()))
        };
        let (root, memory) = folder.as_ref().map(root::path_of).and_then(open).unwrap_or_default();
        let is_forbidden =
            matches!(&root, Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied);
        let root = root.and_then(Result::ok).map(Root::new).or(fallback_root);
        let mounts = folder
            .as_ref()
            .filter(|_| !limits.memory.is_endless())
            .and_then(|folder| Mounts::open(&root::path_of(folder)));
        Self {
            folder,
            mounts,
            is_forbidden,
            memory: memory.map(Arc::new),
            ..Self::without_process(limits, pid, root)
        }
    }

    fn without_process(limits: Rc<Limits>, pid: u32, root: Option<Root>) -> Self {
        let (folder, memory, mappings, mappings_read_at, generated_code, perf_map_location) =
            Default::default();
        let memory_allowance = Cell::new(MAX_BYTES_IN_LARGE_READS);
        Self {
            pid,
            folder,
            root,
            is_forbidden: false,
            mounts: None,
            limits,
            memory,
            memory_allowance,
            mappings,
            mappings_read_at,
            generated_code,
            perf_map_location,
        }
    }

    /// For a program that no longer has this pid. Its files are looked for in `root`.
    pub fn gone(self, root: Option<Root>) -> Self {
        Self::without_process(self.limits, self.pid, root)
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        Ok(root::path_of(self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?).join(name))
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let path = self.path(name)?;
        let read = move || {
            let mut bytes = Vec::with_capacity(4096);
            File::open(path)?.take(MAX_PROC_FILE_BYTES).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        // These take the lock on its memory, which a thread in a page fault may hold.
        if !matches!(name, "maps" | "cmdline" | "environ") {
            return read();
        }
        self.limits.memory.run(read).unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(name).ok()?).trim_end().to_owned())
    }

    /// Uses a descriptor for its memory that it lent us, if we may not open one.
    pub fn with_memory(self, memory: Option<File>) -> Self {
        Self { memory: self.memory.or(memory.map(Arc::new)), ..self }
    }

    pub fn status(&self) -> Option<Status> {
        let stat = Stat::from_read(&self.read("stat").ok()?[..]).ok()?;
        let (tick_ns, is_exiting) =
            (1_000_000_000 / procfs::ticks_per_second(), matches!(stat.state, 'Z' | 'X'));
        Some(Status {
            start_ticks: stat.starttime,
            is_stopped: matches!(stat.state, 'T' | 't'),
            is_exiting,
            is_gone: is_exiting && stat.num_threads <= 1,
            user_ns: stat.utime * tick_ns,
            system_ns: stat.stime * tick_ns,
        })
    }

    /// The process that this id is, or is a thread of.
    pub fn leader(&self) -> Option<u32> {
        self.status_number("Tgid")
    }

    pub fn program(&self) -> Option<String> {
        self.text("comm")
    }

    pub fn program_path(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/exe", self.pid)).ok()
    }

    pub fn resident_kb(&self) -> Option<u32> {
        self.text("status")?.split_once("\nVmRSS:")?.1.split_whitespace().next()?.parse().ok()
    }

    pub fn thread_name(&self, tid: u32) -> Option<String> {
        self.text(&format!("task/{tid}/comm"))
    }

    /// Our id for a thread that the process knows by this one.
    pub fn outer_tid(&self, inner_tid: u32) -> Option<u32> {
        if self.inner_pid() == self.pid {
            return Some(inner_tid);
        }
        // It is most likely the newest.
        super::threads(self.pid).into_iter().rfind(|&tid| Self::new(tid, None).inner_pid() == inner_tid)
    }

    pub fn temp_folder(&self) -> PathBuf {
        self.variable("TMPDIR").unwrap_or_else(|| "/tmp".into())
    }

    /// True once after a read of it took too long.
    pub fn take_complaint(&self) -> bool {
        self.limits.take_complaint()
    }

    /// The last number of a line in `status`.
    pub fn status_number(&self, key: &str) -> Option<u32> {
        let status = self.text("status")?;
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    }

    /// The pid that the process knows itself by.
    pub fn inner_pid(&self) -> u32 {
        self.status_number("NSpid").unwrap_or(self.pid)
    }

    pub fn age(&self) -> Option<Duration> {
        let uptime = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
        Some(uptime.saturating_sub(Duration::from_millis(
            self.status()?.start_ticks * 1000 / procfs::ticks_per_second(),
        )))
    }

    /// How far a time namespace sets the process's monotonic clock ahead of the host's, in nanoseconds.
    pub fn monotonic_offset(&self) -> i64 {
        let read = || {
            let offsets = self.text("timens_offsets")?;
            let mut numbers = offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
            numbers.next()?.ok()?.checked_mul(1_000_000_000)?.checked_add(numbers.next()?.ok()?)
        };
        read().unwrap_or(0)
    }

    /// A variable that the process started with. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<PathBuf> {
        let environment = self.read("environ").ok()?;
        let value = environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        (!value.is_empty()).then(|| OsStr::from_bytes(value).into())
    }

    pub fn name(&self) -> Option<String> {
        let program = std::fs::read_link(self.path("exe").ok()?).ok()?;
        let program = program.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
        let arguments =
            || self.text("cmdline").unwrap_or_default().split('\0').skip(1).map(String::from).collect();
        Some(crate::host::process_name(program, arguments))
    }

    pub fn read_mappings(&self) -> io::Result<Vec<MapEntry>> {
        self.mappings_read_at.set(Some(Instant::now()));
        let entries = maps::parse(&self.read("maps")?);
        entries.iter().for_each(|entry| self.note_mapping(entry.range.clone(), &entry.mapping));
        Ok(entries)
    }

    pub fn note_mapping(&self, range: Range<u64>, mapping: &Mapping) {
        self.mappings.borrow_mut().overlay(range, mapping.clone());
        if let Some(file) = mapping
            .file
            .as_ref()
            .filter(|file| file.holds_generated_code() && self.generated_code.get().is_none())
            && let Some(folder) = self.path("").ok()
            && let file = file.clone()
            && let Some(opened) =
                self.limits.files.run(move || mapped::by_descriptor(&folder, &file)).flatten()
        {
            self.generated_code.get_or_init(|| opened);
        }
    }

    pub fn runtime(&self) -> io::Result<Option<Runtime>> {
        // CAP_PERFMON alone shows its mappings, but not the files in them.
        if self.is_forbidden {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let entries = self.read_mappings()?;
        let mut files = entries
            .iter()
            .filter(|entry| entry.is_executable)
            .filter_map(|entry| entry.mapping.file.as_ref());
        Ok(files.find_map(|file| Runtime::of_file(file, self)))
    }

    /// Whether the name of a file that it was seen to map shows it to be .NET.
    pub fn announces_runtime(&self) -> bool {
        self.mappings
            .borrow()
            .iter()
            .any(|(_, mapping)| mapping.file.as_deref().is_some_and(Runtime::is_announced_by))
    }

    pub fn can_read_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// Runs `open` on its root and its folder in `/proc`.
    fn open_file(
        &self,
        open: impl FnOnce(Option<&Root>, Option<&Path>) -> Option<File> + Send + 'static,
    ) -> Option<Inspected> {
        let (root, folder) = self.limits.has_room().then(|| (self.root.clone(), self.path("").ok()))?;
        self.limits.files.run(move || Inspected::new(open(root.as_ref(), folder.as_deref())?).ok())?
    }

    fn perf_map_location(&self) -> Option<&PerfMapLocation> {
        let locate = || {
            Some(PerfMapLocation {
                folder: self.runtime_setting("PerfMapJitDumpPath").unwrap_or_else(|| "/tmp".into()),
                pid: self.inner_pid(),
                owner: self.status_number("Uid")?,
                started: SystemTime::now() - self.age()? - Duration::from_secs(1),
            })
        };
        self.perf_map_location.get_or_init(locate).as_ref()
    }

    /// Learns, while the process lives, what is needed to find its perf map later.
    pub fn remember_perf_map_location(&self) {
        self.perf_map_location();
    }
}

/// Every 64-bit process has the same vDSO, so ours serves.
fn own_vdso() -> Option<OpenFile> {
    let own = ProcTarget::new(std::process::id(), None);
    let is_vdso =
        |entry: &MapEntry| entry.mapping.file.as_ref().is_some_and(|file| file.path == Path::new(VDSO));
    let range = own.read_mappings().ok()?.into_iter().find(is_vdso)?.range;
    let mut bytes = vec![0; (range.end - range.start) as usize];
    own.read_at(range.start, &mut bytes);
    Some(OpenFile { bytes: bytes.into(), identity: [0; 4] })
}

impl ReadAt for ProcTarget {
    fn read_at(&self, address: u64, buffer: &mut [u8]) -> usize {
        let from_generated_code = |buffer: &mut [u8]| {
            let (range, mapping) = self.generated_code.get().and_then(|_| self.mapping_at(address))?;
            mapping.file.filter(|file| file.holds_generated_code())?;
            let len = buffer.len().min((range.end - address) as usize);
            Some(
                self.generated_code
                    .get()?
                    .read_at(address.wrapping_sub(mapping.file_base), &mut buffer[..len]),
            )
        };
        if buffer.len() > LARGE_READ_BYTES {
            let Some(left) = self.memory_allowance.get().checked_sub(buffer.len()) else { return 0 };
            self.memory_allowance.set(left);
        }
        // A helper thread makes each read several times as costly.
        let is_safe =
            !self.limits.files.has_run_out() && self.mounts.as_ref().is_some_and(|mounts| !mounts.may_hang());
        let read = |memory: &Arc<File>| {
            if is_safe {
                memory.read_at(address, buffer)
            } else {
                file::read_at(memory, &self.limits.memory, address, buffer)
            }
        };
        match self.memory.as_ref().map_or(0, read) {
            0 => from_generated_code(buffer).unwrap_or(0),
            read => read,
        }
    }
}

impl Target for ProcTarget {
    fn open(&self, path: &Path) -> Option<OpenFile> {
        let path = path.to_owned();
        Some(self.open_file(move |root, _| root?.open(&path))?.into_image(&self.limits))
    }

    fn open_mapped(&self, file: &MappedFile) -> Option<OpenFile> {
        if file.path == Path::new(VDSO) {
            return own_vdso();
        }
        let file = file.clone();
        Some(self.open_file(move |root, folder| mapped::open(root, folder, &file))?.into_image(&self.limits))
    }

    fn mapping_at(&self, address: u64) -> Option<(Range<u64>, Mapping)> {
        let known = || self.mappings.borrow().get(address).map(|(range, mapping)| (range, mapping.clone()));
        known().or_else(|| {
            self.mappings_read_at
                .get()
                .is_none_or(|at| at.elapsed() >= MIN_MAPS_INTERVAL)
                .then(|| self.read_mappings().ok())??;
            known()
        })
    }

    fn code_mappings(&self, _wanted: u64) -> Vec<(Range<u64>, Mapping)> {
        let entries = self.read_mappings().into_iter().flatten().filter(|entry| entry.is_executable);
        entries.map(|entry| (entry.range, entry.mapping)).collect()
    }

    fn perf_map_files(&self) -> PerfMapFiles {
        let Some(PerfMapLocation { folder, pid, owner, started }) = self.perf_map_location() else {
            return PerfMapFiles::default();
        };
        // An earlier process with this pid, or another user, may have left a file of that name.
        let open = |name: &str| {
            let (path, owner, started) = (folder.join(name), *owner, *started);
            let is_own = move |file: &File| {
                file.metadata().is_ok_and(|metadata| {
                    metadata.uid() == owner && metadata.modified().is_ok_and(|at| at >= started)
                })
            };
            Some(self.open_file(move |root, _| root?.open(&path).filter(is_own))?.into_stream(&self.limits))
        };
        let text_name = format!("perf-{pid}.map");
        let text = open(&text_name);
        let descriptor = text
            .as_ref()
            .and_then(|_| mapped::descriptors_for(&self.path("").ok()?, text_name.as_ref()).next());
        PerfMapFiles {
            text,
            text_descriptor: descriptor.map(|(number, _)| number),
            jitdump: open(&format!("jit-{pid}.dump")),
        }
    }
}

//! The builds of the profiler library, and the variables that make a runtime load one.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use profiler_link::Role;
pub use profiler_link::chaining::{Environment, variables as tracer_variables};
pub use profiler_link::variables::OUTPUT as OUTPUT_VARIABLE;

use crate::error::Error;
use crate::host::target::ProcTarget;

const EMBEDDED: &[u8] = include_bytes!(env!("PROFILER_LIBRARY"));

/// A kind of process, each of which needs its own build.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Flavour {
    Glibc,
    Musl,
    Windows64,
    Windows32,
}

impl Flavour {
    /// That of this program, whose library it holds. The others are looked for beside it.
    pub const OWN: Self = match (cfg!(windows), cfg!(target_env = "musl")) {
        (true, _) => Self::Windows64,
        (false, true) => Self::Musl,
        (false, false) => Self::Glibc,
    };

    /// That of this machine's own programs. A static clrscope runs on either C library.
    pub fn of_machine() -> Self {
        let has = |loader| Path::new(loader).exists();
        if has("/lib/ld-musl-x86_64.so.1") && !has("/lib64/ld-linux-x86-64.so.2") {
            Self::Musl
        } else {
            Self::OWN
        }
    }

    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Glibc => "libclrscope_profiler.so",
            Self::Musl => "libclrscope_profiler-musl.so",
            Self::Windows64 => "clrscope_profiler.dll",
            Self::Windows32 => "clrscope_profiler-x86.dll",
        }
    }
}

/// One build.
pub struct Library {
    flavour: Flavour,
    pub(crate) bytes: Cow<'static, [u8]>,
}

/// Gives a file these contents, in one step, unless it has them already. Anyone may read and run it.
pub fn install_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(file.persist(path).map(drop)?)
}

impl Library {
    /// Fails, with where to put it, if this installation lacks that build.
    pub fn find(flavour: Flavour) -> Result<Self, Error> {
        let path = std::env::current_exe().unwrap_or_default().with_file_name(flavour.file_name());
        let bytes = match flavour == Flavour::OWN {
            true => EMBEDDED.into(),
            false => std::fs::read(&path).map_err(|_| Error::NoLibrary(path))?.into(),
        };
        Ok(Self { flavour, bytes })
    }

    /// Tells one build from another.
    pub(crate) fn fingerprint(&self) -> String {
        format!("{:08x}", crc32fast::hash(&self.bytes))
    }

    /// Returns its path there.
    pub fn install(&self, folder: &Path) -> io::Result<PathBuf> {
        let path = folder.join(self.flavour.file_name());
        install_file(&path, &self.bytes).map(|()| path)
    }
}

/// Reads the variables that a process has.
pub fn environment_of(pid: u32) -> impl Fn(&str) -> Option<String> {
    let target = ProcTarget::new(pid, None);
    move |name| Some(target.variable(name)?.to_string_lossy().into_owned())
}

/// The variables that make .NET load the library for sampling, beside every profiler that `environment` names.
pub fn sampler_variables(library: &str, environment: Environment) -> Vec<(String, String)> {
    const SWITCH: &str = "CORECLR_ENABLE_NOTIFICATION_PROFILERS";
    // The runtime takes the list for its own width in place of the general one.
    let wide = "CORECLR_NOTIFICATION_PROFILERS_64";
    let name = if environment(wide).is_some_and(|list| !list.is_empty()) {
        wide
    } else {
        wide.trim_end_matches("_64")
    };
    let (class, others) = (
        Role::Sampler.class_text(),
        environment(name).filter(|_| environment(SWITCH).is_some_and(|value| value != "0")),
    );
    let others = others
        .iter()
        .flat_map(|list| list.split(';'))
        .filter(|other| !other.is_empty() && !other.contains(&class));
    let list = String::from_iter(others.map(|other| format!("{other};")));
    vec![(SWITCH.to_owned(), "1".to_owned()), (name.to_owned(), format!("{list}{library}={class};"))]
}

//! Tells which runtime a file is.

use std::fmt;

use crate::native::dll::Dll;
use crate::native::elf::Elf;
use crate::target::{MappedFile, Target};

/// The version of a CoreCLR runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the parts of a version")]
pub struct RuntimeVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

/// A kind of .NET runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// .NET Core and .NET 5 or later. A private build may carry no version.
    CoreClr(Option<RuntimeVersion>),
    /// .NET Framework 4.
    Framework,
    /// A program compiled ahead of time, with no JIT.
    NativeAot,
    /// Mono.
    Mono,
    /// The Mono that Unity embeds.
    UnityMono,
    /// Unity's ahead-of-time compiler.
    Il2Cpp,
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CoreClr(Some(RuntimeVersion { major, minor, patch })) => {
                write!(formatter, ".NET {major}.{minor}.{patch}")
            }
            Self::CoreClr(None) => formatter.write_str(".NET"),
            Self::Framework => formatter.write_str(".NET Framework"),
            Self::NativeAot => formatter.write_str("NativeAOT"),
            Self::Mono => formatter.write_str("Mono"),
            Self::UnityMono => formatter.write_str("Unity (Mono)"),
            Self::Il2Cpp => formatter.write_str("Unity (IL2CPP)"),
        }
    }
}

impl Runtime {
    /// The runtime that a mapped file is, if it is one.
    pub fn of_file(file: &MappedFile, target: &dyn Target) -> Option<Self> {
        let bytes = Self::may_be_in(file).then(|| target.open_mapped(file))??.bytes;
        if file.is_image {
            Self::of_dll(&Dll::parse(bytes, &file.path)?)
        } else {
            Self::of_elf(file, &Elf::parse(bytes)?)
        }
    }

    /// Whether a file's name alone shows that the process which maps it is .NET, or is about to be.
    pub fn is_announced_by(file: &MappedFile) -> bool {
        let name = file.name();
        matches!(name, "dotnet" | "libhostfxr.so" | "libcoreclr.so")
            || ["libmonosgen", "libmonobdwgc", "mono-sgen"].iter().any(|prefix| name.starts_with(prefix))
            || file.holds_generated_code()
    }

    /// Spares opening most files. A program itself may hold the runtime, under any name.
    pub(crate) fn may_be_in(file: &MappedFile) -> bool {
        let name = &*if file.is_image { file.name().to_lowercase() } else { file.name().to_owned() };
        let is_library = name.ends_with(".so") || name.contains(".so.") || name.ends_with(".dll");
        let is_known = matches!(name, "libcoreclr.so" | "GameAssembly.so" | "coreclr.dll" | "clr.dll")
            || name.starts_with("libmono");
        is_known || !(is_library || file.holds_generated_code())
    }

    pub(crate) fn of_dll(dll: &Dll) -> Option<Self> {
        let version =
            || dll.version().map(|[major, minor, build]| RuntimeVersion { major, minor, patch: build / 100 });
        match dll.name() {
            "clr.dll" => Some(Self::Framework),
            "coreclr.dll" => Some(Self::CoreClr(version())),
            // The version of a single-file application is its own.
            _ => dll.export("g_CLREngineMetrics").map(|_| Self::CoreClr(None)),
        }
    }

    pub(crate) fn of_elf(file: &MappedFile, elf: &Elf) -> Option<Self> {
        match elf.exports(["g_dacTable", "il2cpp_init", "mono_jit_init"]) {
            [Some(_), ..] => Some(Self::CoreClr(version(&elf.data()))),
            [_, Some(_), _] => Some(Self::Il2Cpp),
            [.., Some(_)] if file.name().starts_with("libmonobdwgc") => Some(Self::UnityMono),
            [.., Some(_)] => Some(Self::Mono),
            _ => elf.has_section("__managedcode").then_some(Self::NativeAot),
        }
    }
}

/// Reads `@(#)Version 8.0.1525.16413`, whose third number is the patch and then two digits of year.
fn version(data: &[u8]) -> Option<RuntimeVersion> {
    const MARKER: &[u8] = b"@(#)Version ";
    let text = &data[memchr::memmem::find(data, MARKER)? + MARKER.len()..];
    let mut numbers =
        text.splitn(4, |&byte| byte == b'.').map(|number| str::from_utf8(number).ok()?.parse::<u32>().ok());
    let version =
        RuntimeVersion { major: numbers.next()??, minor: numbers.next()??, patch: numbers.next()?? / 100 };
    // Unofficial builds all call themselves 42.42.
    (version.major != 42).then_some(version)
}

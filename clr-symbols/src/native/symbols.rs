//! Names of native functions, through blazesym.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};

use super::elf::Elf;
use crate::source::Source;

pub struct Symbols {
    resolver: ElfResolver,
    /// What was read from a file counts against its process for as long as the file is held.
    _file: Source,
}

pub struct Found {
    pub name: String,
    pub start: u64,
    pub size: Option<u64>,
}

/// An empty file, and a path that leads to it until both are dropped.
fn private_file() -> Option<(File, impl AsRef<Path>)> {
    cfg_select! {
        unix => {
            let file = File::from(rustix::fs::memfd_create("symbols", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
            let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
            Some((file, path))
        }
        _ => Some(tempfile::NamedTempFile::new().ok()?.into_parts()),
    }
}

impl Symbols {
    /// blazesym maps what it reads, and a mapped file that its owner truncates kills the reader.
    /// So it gets a private, sparse copy of the few parts that it needs.
    pub fn read(elf: &Elf) -> Option<Self> {
        let (mut copy, path) = private_file()?;
        for range in elf.symbol_ranges() {
            copy.seek(SeekFrom::Start(range.start)).ok()?;
            copy.write_all(&elf.source.exactly(range.start, range.end - range.start)?).ok()?;
        }
        let resolver = ElfResolver::open(path.as_ref()).ok()?;
        Some(Self { resolver, _file: elf.source.clone() })
    }

    pub fn find(&self, address: u64) -> Option<Found> {
        let symbol = self.resolver.find_sym(address, &FindSymOpts::Basic).ok()?.ok()?;
        Some(Found {
            name: demangle(symbol.name),
            start: symbol.addr,
            size: symbol.size.map(|size| size as u64),
        })
    }
}

fn demangle(symbol: &str) -> String {
    let unversioned = symbol.split('@').next().unwrap_or(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(unversioned) {
        return format!("{rust:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(unversioned).ok()?.demangle_with_options(&options).ok();
    unversioned.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| unversioned.to_owned())
}

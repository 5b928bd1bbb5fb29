//! Finds symbol files in the folders and on the servers that the user named.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clr_symbols::{Source, SymbolKind};
use clrscope_snapshot::{Module, Tables};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::load::warn;

const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;

pub struct SymbolStores {
    /// By file name in lower case.
    files: HashMap<String, Vec<PathBuf>>,
    servers: Vec<Server>,
    is_empty: bool,
}

struct Server {
    url: String,
    agent: ureq::Agent,
    has_failed: std::cell::Cell<bool>,
}

fn pdb_name(module: &Module) -> String {
    format!("{}.pdb", module.name.rsplit_once('.').map_or(&*module.name, |(stem, _)| stem)).to_lowercase()
}

fn file_names(module: &Module, kind: SymbolKind) -> Vec<String> {
    let (name, id) = (module.name.to_lowercase(), hex::encode(&module.build_id[1..]));
    match kind {
        SymbolKind::PortablePdb => vec![pdb_name(module)],
        SymbolKind::ElfDebug => {
            vec![format!("{id}.debug"), format!("{name}.dbg"), format!("{name}.debug"), name]
        }
    }
}

/// Paths on a debuginfod, and by the Simple Symbol Query Protocol (dotnet/symstore).
fn server_paths(module: &Module, kind: SymbolKind) -> Vec<String> {
    let (id, name) = (hex::encode(&module.build_id), pdb_name(module));
    // The name comes from the snapshot, and must stay one plain segment of the URL.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match (kind, module.build_id.first_chunk::<16>()) {
        (SymbolKind::ElfDebug, _) => {
            vec![format!("buildid/{id}/debuginfo"), format!("_.debug/elf-buildid-sym-{id:0<40}/_.debug")]
        }
        (SymbolKind::PortablePdb, Some(guid)) if is_plain => {
            let as_printed = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|index| guid[index]);
            vec![format!("{name}/{}FFFFFFFF/{name}", hex::encode(as_printed))]
        }
        (SymbolKind::PortablePdb, _) => Vec::new(),
    }
}

fn cache_folder() -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("clrscope/symbols")).filter(|folder| std::fs::create_dir_all(folder).is_ok())
}

impl Server {
    fn new(url: &str) -> Self {
        let config = ureq::Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .provider(if cfg!(windows) { TlsProvider::NativeTls } else { TlsProvider::Rustls })
                    .root_certs(RootCerts::PlatformVerifier)
                    .build(),
            )
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_recv_response(Some(Duration::from_secs(60)))
            .timeout_global(Some(Duration::from_secs(600)));
        Self {
            url: url.trim_end_matches('/').to_owned(),
            agent: config.build().into(),
            has_failed: false.into(),
        }
    }

    fn download(&self, path: &str) -> Result<File, ureq::Error> {
        use sha2::Digest;
        let (url, folder) = (format!("{}/{path}", self.url), cache_folder());
        let cached = folder.as_ref().map(|folder| folder.join(hex::encode(sha2::Sha256::digest(&url))));
        if let Some(file) = cached.as_ref().and_then(|cached| File::open(cached).ok()) {
            return Ok(file);
        }
        let mut body =
            self.agent.get(url).call()?.into_body().into_with_config().limit(MAX_DOWNLOAD_BYTES).reader();
        let mut file = tempfile::NamedTempFile::new_in(folder.unwrap_or_else(std::env::temp_dir))?;
        io::copy(&mut body, &mut file)?;
        Ok(match cached {
            Some(cached) => file.persist(cached).map_err(io::Error::from)?,
            None => file.into_file(),
        })
    }

    fn get(&self, path: &str) -> Option<File> {
        match (!self.has_failed.get()).then(|| self.download(path))? {
            Ok(file) => return Some(file),
            Err(ureq::Error::StatusCode(400 | 404)) => {}
            Err(error) => {
                warn(&format!(
                    "a symbol server failed ({error}), and is skipped. Check the URL given to --symbol-server"
                ));
                self.has_failed.set(true);
            }
        }
        None
    }
}

impl SymbolStores {
    pub fn new(folders: &[PathBuf], servers: &[String]) -> Result<Self> {
        let mut files = HashMap::<_, Vec<_>>::new();
        for folder in folders {
            ensure!(
                folder.exists(),
                "{} does not exist. Give --symbols the folder that holds the PDBs or debug files",
                folder.display()
            );
            for entry in
                walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.path().is_file())
            {
                files
                    .entry(entry.file_name().to_string_lossy().to_lowercase())
                    .or_default()
                    .push(entry.into_path());
            }
        }
        let is_empty = folders.is_empty() && servers.is_empty();
        Ok(Self { files, servers: servers.iter().map(|url| Server::new(url)).collect(), is_empty })
    }

    pub fn add_to(&self, tables: &mut Tables) {
        if self.is_empty {
            return;
        }
        let mut near_misses = Vec::new();
        let gained = clr_symbols::add_symbols(tables, |module, kind| {
            let local: Vec<_> =
                file_names(module, kind).iter().filter_map(|name| self.files.get(name)).flatten().collect();
            near_misses.extend(local.first().map(|&path| (module.clone(), path)));
            let paths = server_paths(module, kind);
            let remote = self
                .servers
                .iter()
                .flat_map(move |server| paths.clone().into_iter().filter_map(|path| server.get(&path)));
            local.into_iter().filter_map(|path| File::open(path).ok()).chain(remote).map(Source::from)
        });
        for (module, path) in near_misses
            .iter()
            .filter(|(module, _)| !gained.iter().any(|&row| tables.modules[row as usize] == *module))
        {
            warn(&format!(
                "{} is not from the build of {} that was recorded, so it was not used",
                path.display(),
                module.name
            ));
        }
    }
}

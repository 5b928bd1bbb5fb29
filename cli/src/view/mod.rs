//! `clrscope view`: serves the viewer, and answers its questions from `analysis`.

mod api;
mod home;
mod query;
mod server;
mod stacks;
mod timeline;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use clrscope_analysis::Snapshot;
use clrscope_collector::InvokingUser;

use crate::args::View;
use crate::load;

/// What is being viewed, and what has been worked out about it.
struct Viewed<'a> {
    /// The baseline comes first, if there is one.
    snapshots: &'a [(String, Snapshot)],
    source_root: Option<PathBuf>,
    trees: query::Recent<stacks::Analysed<'a>>,
    thread_orders: query::Recent<Vec<usize>>,
}

self_cell::self_cell!(
    /// Snapshots that are in memory.
    struct Opened {
        owner: Vec<(String, Snapshot)>,
        #[not_covariant]
        dependent: Viewed,
    }
);

impl Opened {
    fn read(args: &View, files: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            let name = path.file_name().map_or(Path::new("-"), Path::new).to_string_lossy().into_owned();
            Ok((name, load::snapshot(path, &args.times, &args.symbols)?))
        };
        Ok(Self::new(files.iter().map(open).collect::<Result<_>>()?, |snapshots| Viewed {
            snapshots,
            source_root: args.source_root.clone(),
            trees: Default::default(),
            thread_orders: Default::default(),
        }))
    }

    /// The range of time that was asked for, as the page's address has it.
    fn range(&self, args: &View) -> Result<String> {
        let tables = &self.borrow_owner()[args.files.len() - 1].1.tables;
        args.times.check(tables).map_err(anyhow::Error::msg)?;
        let range = ["from", "to"].into_iter().zip(args.times.offsets_in(tables));
        Ok(Vec::from_iter(range.filter_map(|(name, time)| Some(format!("{name}={}", time?.as_secs_f64()))))
            .join("&"))
    }
}

/// What a server shows.
enum Site {
    Snapshots(Opened),
    Home(Arc<home::Home>),
}

impl Site {
    fn home(&self) -> Result<&Arc<home::Home>> {
        let Self::Home(home) = self else {
            anyhow::bail!("this viewer has no home page. Run `clrscope view` with no file")
        };
        Ok(home)
    }
}

/// Goes by way of a file that only the user can read, since any user can see a browser's command line.
fn open_browser(address: &str) -> Option<tempfile::TempPath> {
    ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "SESSIONNAME"].iter().find_map(std::env::var_os)?;
    // A browser that is a snap or a flatpak has a temp folder of its own.
    let home = std::env::home_dir()?;
    let page = tempfile::Builder::new().prefix("clrscope-view-").suffix(".html").tempfile_in(home).ok()?;
    std::fs::write(&page, format!("<meta http-equiv=refresh content=\"0;url={address}\">")).ok()?;
    let mut opener = Command::new(if cfg!(windows) { "explorer.exe" } else { "xdg-open" });
    opener.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
    Some(page.into_temp_path())
}

pub fn run(args: View) -> Result<()> {
    let (port, no_open) = (args.port, args.no_open);
    let (range, site) = if args.files.is_empty() {
        (String::new(), Arc::new(Site::Home(Arc::new(home::Home::new(args)))))
    } else {
        let opened = Opened::read(&args, &args.files)?;
        (opened.range(&args)?, Arc::new(Site::Snapshots(opened)))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
        format!("cannot listen on port {port}; choose another with --port, or leave it out")
    })?;
    let mut secret = [0; 16];
    getrandom::fill(&mut secret)?;
    let address = format!("http://{}/{}/?{range}", listener.local_addr()?, hex::encode(secret))
        .trim_end_matches('?')
        .to_owned();
    let stopper = clrscope_collector::Stopper::default();
    crate::signals::stop_on_signal(&stopper, None)?;
    crate::output::print(|out| writeln!(out, "{address}"))?;
    // A browser must not run as root.
    let page = (!no_open && InvokingUser::get().is_none()).then(|| open_browser(&address)).flatten();
    say!(
        "{} Ctrl-C stops the viewer.",
        if page.is_some() { "It is opening in your browser." } else { "Open this address in a browser." }
    );
    let served = server::serve(listener, hex::encode(secret), site.clone(), &stopper);
    if let Site::Home(home) = &*site {
        home.close();
    }
    Ok(served?)
}

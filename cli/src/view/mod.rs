//! `clrscope view`: serves the viewer, and answers its questions from `analysis`.

mod api;
mod query;
mod server;
mod stacks;
mod timeline;

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clrscope_analysis::Snapshot;
use clrscope_collector::InvokingUser;

use crate::args::View;
use crate::load;

/// What is being viewed. It lives as long as the process.
struct Viewed {
    /// The baseline comes first, if there is one.
    snapshots: Vec<(String, Snapshot)>,
    source_root: Option<PathBuf>,
    trees: query::Recent<stacks::Analysed>,
    thread_orders: query::Recent<Vec<usize>>,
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

/// The newest snapshot in the current folder.
fn newest_snapshot() -> Result<PathBuf> {
    let paths = std::fs::read_dir(".")?.flatten().map(|entry| entry.path());
    let snapshots = paths
        .filter(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csnap")));
    let newest = snapshots.max_by_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
    newest.context("there is no snapshot in this folder. Name one, or make one with `clrscope record`")
}

pub fn run(args: &View) -> Result<()> {
    let files = if args.files.is_empty() { vec![newest_snapshot()?] } else { args.files.clone() };
    let open = |path: &PathBuf| {
        let name = path.file_name().map_or(Path::new("-"), Path::new).to_string_lossy().into_owned();
        Ok((name, load::snapshot(path, &args.times, &args.symbols)?))
    };
    let snapshots: Vec<(_, Snapshot)> = files.iter().map(open).collect::<Result<_>>()?;
    let tables = &snapshots[snapshots.len() - 1].1.tables;
    args.times.check(tables).map_err(anyhow::Error::msg)?;
    let range = ["from", "to"].into_iter().zip(args.times.offsets_in(tables));
    let range =
        Vec::from_iter(range.filter_map(|(name, time)| Some(format!("{name}={}", time?.as_secs_f64()))))
            .join("&");
    let (source_root, (trees, thread_orders)) = (args.source_root.clone(), Default::default());
    let viewed = Box::leak(Box::new(Viewed { snapshots, source_root, trees, thread_orders }));

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).with_context(|| {
        format!("cannot listen on port {}; choose another with --port, or leave it out", args.port)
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
    let page = (!args.no_open && InvokingUser::get().is_none()).then(|| open_browser(&address)).flatten();
    say!(
        "{} Ctrl-C stops the viewer.",
        if page.is_some() { "It is opening in your browser." } else { "Open this address in a browser." }
    );
    Ok(server::serve(listener, hex::encode(secret), viewed, &stopper)?)
}

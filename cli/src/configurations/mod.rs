//! Run configurations: those of `clrscope.toml`, and the profiles of projects' `launchSettings.json`.

mod launch_settings;
mod node;
mod own;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Error, Result, bail};
use clrscope_collector::Program;

use crate::record::args::{Mode, Record};

const OWN_FILE: &str = "clrscope.toml";
/// A solution keeps its projects a few folders down.
const PROJECT_DEPTH: usize = 3;

pub struct Configuration {
    pub name: String,
    /// The project that it is a profile of.
    pub project: Option<String>,
    /// Or why it cannot be run.
    pub program: Result<Program>,
    /// Only what says how to record is filled in.
    pub settings: Record,
}

pub fn is_assembly(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dll"))
}

/// An assembly is run by `dotnet`.
pub fn runnable(mut command: Vec<OsString>) -> Vec<OsString> {
    command.splice(..0, is_assembly(command[0].as_ref()).then(|| "dotnet".into()));
    command
}

impl Configuration {
    /// A name that no other has.
    pub fn full_name(&self) -> String {
        self.project.as_ref().map_or(self.name.clone(), |project| format!("{project}/{}", self.name))
    }

    /// Fills in what the command line leaves open. Another mode there takes none of the settings of this one.
    pub fn apply(self, args: &mut Record) -> Result<Program> {
        let Record { mode, frequency, warm_up, events, include, exclude, children, .. } = self.settings;
        let or_else = |own: &mut Vec<String>, configured| _ = own.is_empty().then(|| *own = configured);
        args.mode = args.mode.or(mode.filter(|_| args.events.is_empty()));
        if args.mode.is_none_or(|mode| mode == Mode::Timeline) {
            args.events.splice(..0, events);
        } else if args.mode != Some(Mode::Sampling) {
            or_else(&mut args.include, include);
            or_else(&mut args.exclude, exclude);
        }
        or_else(&mut args.children, children);
        (args.frequency, args.warm_up) = (args.frequency.or(frequency), args.warm_up.or(warm_up));
        self.program
    }
}

/// Those of the current folder, and the faults of the files that cannot be read.
pub fn list() -> (Vec<Configuration>, Vec<Error>) {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || (entry.file_type().is_dir()
                && !name.starts_with('.')
                && !["bin", "obj", "node_modules", "target"].contains(&&*name))
    };
    let folders = walkdir::WalkDir::new(".")
        .max_depth(PROJECT_DEPTH)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_searched);
    let own = Some(Path::new(OWN_FILE)).filter(|path| path.exists()).map(own::read);
    let (mut configurations, mut faults) = (Vec::new(), Vec::new());
    for file in
        own.into_iter().chain(folders.flatten().filter_map(|folder| launch_settings::read(folder.path())))
    {
        file.map_or_else(|fault| faults.push(fault), |found| configurations.extend(found));
    }
    (configurations, faults)
}

/// By its name or its full name, in any letter case.
pub fn find(name: &str) -> Result<Configuration> {
    let ((all, mut faults), wanted) = (list(), name.to_lowercase());
    let names = |some: &[Configuration]| Vec::from_iter(some.iter().map(Configuration::full_name)).join(", ");
    let (known, is_exact) = (names(&all), all.iter().any(|one| one.full_name().to_lowercase() == wanted));
    let fits = |one: &Configuration| {
        if is_exact { one.full_name() } else { one.name.clone() }.to_lowercase() == wanted
    };
    let mut found = Vec::from_iter(all.into_iter().filter(fits));
    match found.len() {
        // A file that cannot be read may hold the one that was meant.
        _ if !is_exact && !faults.is_empty() => Err(faults.remove(0)),
        1 => Ok(found.remove(0)),
        0 if known.is_empty() => {
            bail!(
                "there is no run configuration here, in a {OWN_FILE} or a project's Properties/launchSettings.json. Run this in the folder that has one"
            )
        }
        0 => bail!("no run configuration is called '{name}'. There are: {known}"),
        _ => bail!("several run configurations are called '{name}'. Choose one of: {}", names(&found)),
    }
}

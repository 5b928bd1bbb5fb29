//! Reads a snapshot through `clrscope report` and `clrscope export`.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::recorder::{Clrscope, stdout};

/// A snapshot in a folder of its own.
pub struct Snapshot {
    clrscope: Clrscope,
    /// Deleted with it.
    pub folder: TempDir,
    /// The snapshot, or the agent's folder, within that.
    pub name: PathBuf,
}

/// Folded stacks: each path from root to leaf, with its microseconds.
pub struct Stacks(pub Vec<(String, f64)>);

impl Snapshot {
    /// A place for a snapshot that is yet to be recorded.
    pub fn new(clrscope: Clrscope) -> Self {
        Self { clrscope, folder: tempfile::tempdir().unwrap(), name: "test.csnap".into() }
    }

    /// A place for a folder of snapshots with this name.
    pub fn for_folder(clrscope: Clrscope, name: &str) -> Self {
        Self { name: name.into(), ..Self::new(clrscope) }
    }

    /// A copy of a file.
    pub fn copy_of(clrscope: Clrscope, path: impl AsRef<std::path::Path>) -> Self {
        let (snapshot, path) = (Self::new(clrscope), path.as_ref());
        std::fs::copy(path, snapshot.path()).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        snapshot
    }

    /// The file.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(&self.name)
    }

    /// `clrscope ARGUMENTS FILE`
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.clrscope.command(arguments);
        command.arg(self.path());
        command
    }

    /// What a command that must succeed prints.
    pub fn output(&self, arguments: &[&str]) -> String {
        stdout(self.command(arguments).output().unwrap())
    }

    /// `report --json`, with more options.
    pub fn json(&self, options: &[&str]) -> Value {
        serde_json::from_str(&self.output(&[&["report", "--json"], options].concat())).unwrap()
    }

    /// `export --format folded`, with filters.
    pub fn stacks(&self, filters: &[&str]) -> Stacks {
        let folded = self.output(&[&["export", "--format", "folded", "-o", "-"], filters].concat());
        let parse = |line: &str| {
            line.rsplit_once(' ')
                .map(|(path, weight)| (format!(";{path};"), weight.parse::<u64>().unwrap() as f64))
        };
        Stacks(folded.lines().map(|line| parse(line).unwrap()).collect())
    }

    /// The percentages of samples that reach their root, and that hold an unknown frame.
    pub fn quality(&self) -> (f64, f64) {
        let quality = &self.json(&[])["quality"];
        (quality["reach_root_percent"].as_f64().unwrap(), quality["unknown_frame_percent"].as_f64().unwrap())
    }

    /// Panics unless nearly every stack is whole and named. In a short recording, one sample is 0.2%.
    #[track_caller]
    pub fn assert_clean(&self) {
        let (rooted, unknown) = self.quality();
        assert!(
            rooted > 99.0 && unknown < 0.5,
            "{rooted}% rooted, {unknown}% unknown\n{}",
            self.stacks(&["--method", "[*]"]).heaviest(|path| path.contains("[un") || path.contains("[tr"))
        );
    }
}

/// Whether these frames follow one another in a path. `*` stands for any frames.
pub fn passes_through(path: &str, frames: &str) -> bool {
    frames
        .split(";*;")
        .try_fold(path, |rest, run| Some(&rest[rest.find(&format!(";{run};"))? + run.len() + 1..]))
        .is_some()
}

impl Stacks {
    /// The microseconds of the paths that pass through `frames`.
    pub fn time(&self, frames: &str) -> f64 {
        self.0.iter().filter(|(path, _)| passes_through(path, frames)).map(|(_, weight)| weight).sum()
    }

    /// The microseconds of all paths.
    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    /// The same as a percentage of all time but the background compiler's, which varies from run to run.
    pub fn percent(&self, frames: &str) -> f64 {
        let is_compiler = |path: &str| path.split(';').take(5).any(|frame| frame == "[libclrjit.so: JIT]");
        let compiling: f64 =
            self.0.iter().filter(|(path, _)| is_compiler(path)).map(|(_, weight)| weight).sum();
        100.0 * self.time(frames) / (self.total() - compiling)
    }

    /// Some paths, for a failure message.
    pub fn heaviest(&self, keep: impl Fn(&str) -> bool) -> String {
        let mut paths: Vec<_> = self.0.iter().filter(|(path, _)| keep(path)).collect();
        paths.sort_by(|left, right| right.1.total_cmp(&left.1));
        paths
            .iter()
            .take(8)
            .map(|(path, weight)| {
                format!("{weight} {}\n", &path[path.floor_char_boundary(path.len().saturating_sub(700))..])
            })
            .collect()
    }

    /// Panics unless at least `percent` of all time passes through `frames`.
    #[track_caller]
    pub fn assert_has(&self, frames: &str, percent: f64) {
        assert!(
            self.percent(frames) >= percent,
            "{:.1}% is in {frames}\n{}",
            self.percent(frames),
            self.heaviest(|_| true)
        );
    }

    /// Panics unless the last of `frames` was sampled, and only ever when reached through all of them.
    #[track_caller]
    pub fn assert_always(&self, frames: &str) {
        let last = frames.rsplit(';').next().unwrap();
        let strays = self.heaviest(|path| passes_through(path, last) && !passes_through(path, frames));
        assert!(strays.is_empty(), "{last} was reached other than by {frames}:\n{strays}");
        self.assert_has(frames, f64::MIN_POSITIVE);
    }
}

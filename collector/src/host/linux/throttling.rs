//! How long the CPU limits of a process's cgroups have held it back.

use std::path::{Path, PathBuf};

use super::target::ProcTarget;

/// The `cpu.stat` of each cgroup above a process, and its count when we began.
pub struct Throttling(Vec<(PathBuf, u64)>);

/// `None` for a cgroup that has had no limit.
fn throttled_ns(file: &Path) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok().filter(|text| !text.contains("nr_periods 0\n"))?;
    text.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", ns) => ns.parse().ok(),
        ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}

impl Throttling {
    /// Starts counting.
    pub fn of(target: &ProcTarget) -> Self {
        let cgroups = target.text("cgroup").unwrap_or_default();
        let files = super::cgroups::paths(&cgroups).filter_map(|(controllers, path)| {
            let is_cpu =
                controllers.is_empty() || controllers.split(',').any(|controller| controller == "cpu");
            let mount = is_cpu.then(|| Path::new("/sys/fs/cgroup").join(controllers))?;
            // A path that leads up is outside our cgroup namespace.
            let path = Path::new(path.strip_prefix('/').filter(|path| !path.contains(".."))?);
            Some(path.ancestors().map(move |cgroup| mount.join(cgroup).join("cpu.stat")))
        });
        Self(files.flatten().filter_map(|file| Some((file.clone(), throttled_ns(&file)?))).collect())
    }

    /// That of the cgroup that held it back the most.
    pub fn nanoseconds(&self) -> Option<u64> {
        self.0.iter().filter_map(|(file, at_start)| throttled_ns(file)?.checked_sub(*at_start)).max()
    }
}

//! A cgroup for one target, which keeps perf's per-CPU mode from sampling anything else on the machine.

use std::path::PathBuf;

use clrscope_testkit::target::Target;

pub struct Cgroup {
    /// Its path in the hierarchy.
    name: String,
    folder: PathBuf,
    pid: String,
}

impl Cgroup {
    /// Made inside our own, in the hierarchy that perf uses.
    pub fn around(target: &Target) -> Self {
        let (own, pid) = (std::fs::read_to_string("/proc/self/cgroup").unwrap(), target.pid().to_string());
        let hierarchies = [("perf_event", ":perf_event:"), ("unified", "0::"), ("", "0::")];
        let find = |(mount, marker): (&str, &str)| {
            let mount = PathBuf::from("/sys/fs/cgroup").join(mount);
            let path =
                own.lines().find_map(|line| Some(line.split_once(marker)?.1)).filter(|_| mount.exists())?;
            Some((mount, format!("{path}/clrscope-bench-{pid}").trim_start_matches('/').to_owned()))
        };
        let (mount, name) = hierarchies.into_iter().find_map(find).unwrap();
        let folder = mount.join(&name);
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("cgroup.procs"), &pid).unwrap();
        Self { name, folder, pid }
    }

    /// For the events that come before it on perf's command line.
    pub fn perf_scope(&self) -> [&str; 3] {
        ["-a", "-G", &self.name]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = std::fs::write(self.folder.with_file_name("cgroup.procs"), &self.pid);
        let _ = std::fs::remove_dir(&self.folder);
    }
}

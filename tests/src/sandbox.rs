//! A cgroup of our own, and real containers in it. Host-wide tests record nothing outside it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::recorder::stdout;
use crate::target::Target;
use crate::{workspace, wrapped};

const MOUNTS: &str = "/sys/fs/cgroup";
static NUMBER: AtomicU32 = AtomicU32::new(0);

/// Dropping it removes its cgroups, so it must outlive what runs in it.
pub struct Sandbox {
    name: String,
    /// As `--cgroup` takes it.
    pub path: String,
    /// In the hierarchy of cgroup v2.
    folder: PathBuf,
}

/// A program that `runc` runs, as pid 1 of its own namespaces. Dropping it ends it.
pub struct Container {
    /// Its first process.
    pub target: Target,
    bundle: Bundle,
}

/// What `runc` needs to run a container.
pub struct Bundle {
    folder: TempDir,
    name: String,
}

fn unique_name() -> String {
    format!("clrscope-test-{}-{}", std::process::id(), NUMBER.fetch_add(1, Ordering::Relaxed))
}

fn is_hybrid() -> bool {
    Path::new(MOUNTS).join("unified").exists()
}

/// A mount for a container's configuration, which shows a folder of ours.
fn bind(source: &Path, destination: &str, access: &str) -> Value {
    json!({ "type": "bind", "source": source, "destination": destination, "options": ["rbind", access] })
}

/// Adds to a list in a container's configuration.
pub fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

impl Sandbox {
    /// Makes it inside our own cgroup.
    pub fn create() -> Self {
        let (name, own) = (unique_name(), std::fs::read_to_string("/proc/self/cgroup").unwrap());
        let path = format!(
            "{}/{name}",
            own.lines().find_map(|line| line.strip_prefix("0::")).unwrap().trim_end_matches('/')
        );
        let folder = PathBuf::from(format!("{MOUNTS}{}{path}", if is_hybrid() { "/unified" } else { "" }));
        std::fs::create_dir(&folder).unwrap();
        Self { name, path, folder }
    }

    /// `command`, run in a cgroup at this path below the sandbox.
    pub fn enter(&self, below: &str, command: &Command) -> Command {
        let folder = self.folder.join(below);
        std::fs::create_dir_all(&folder).unwrap();
        wrapped(
            &["sh", "-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#, folder.to_str().unwrap()],
            command,
        )
    }

    /// A container for `command`, in a cgroup at this path below the sandbox. It sees our `/usr` and the
    /// checkout, and has no capability. `amend` may change its OCI configuration.
    pub fn bundle(&self, below: &str, command: &Command, amend: impl FnOnce(&mut Value)) -> Bundle {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        // A user namespace cannot make mount points in a root that is not its own.
        let shown = [
            Path::new("/usr"),
            Path::new("/etc"),
            workspace(),
            Path::new(command.get_program()).parent().unwrap(),
        ];
        let mut mounts = vec![
            json!({ "type": "proc", "source": "proc", "destination": "/proc" }),
            json!({ "type": "tmpfs", "source": "tmpfs", "destination": "/dev" }),
            json!({ "type": "tmpfs", "source": "tmpfs", "destination": "/tmp" }),
        ];
        for name in ["bin", "lib", "lib64"] {
            std::fs::create_dir_all(&root).unwrap();
            std::os::unix::fs::symlink(format!("usr/{name}"), root.join(name)).unwrap();
        }
        mounts.extend(
            shown
                .iter()
                .filter(|path| path.is_absolute())
                .map(|path| bind(path, path.to_str().unwrap(), "ro")),
        );
        let text = |text: &std::ffi::OsStr| text.to_str().unwrap().to_owned();
        let variables =
            command.get_envs().filter_map(|(name, value)| Some(format!("{}={}", text(name), text(value?))));
        let namespaces = ["pid", "mount", "network", "ipc", "uts"].map(|kind| json!({ "type": kind }));
        // A relative path keeps it inside our own cgroup in each hierarchy of v1.
        let cgroup = format!("{}/{below}", if is_hybrid() { &self.name } else { &self.path });
        let mut config = json!({
            "ociVersion": "1.0.2",
            "root": { "path": root, "readonly": true },
            "process": {
                "args": Value::from_iter([command.get_program()].into_iter().chain(command.get_args()).map(text)),
                "env": Value::from_iter(variables.chain(["PATH=/usr/bin".to_owned()])),
                "cwd": "/",
                "user": { "uid": 0, "gid": 0 },
                "capabilities": {},
            },
            "mounts": mounts,
            "linux": { "namespaces": namespaces, "cgroupsPath": cgroup },
        });
        amend(&mut config);
        for mount in config["mounts"].as_array().unwrap() {
            let point = root.join(&mount["destination"].as_str().unwrap()[1..]);
            std::fs::create_dir_all(&point).unwrap();
            // A tmpfs gets the mode of its mount point.
            std::fs::set_permissions(point, PermissionsExt::from_mode(0o1777)).unwrap();
        }
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        Bundle { folder, name: unique_name() }
    }

    /// Runs such a container, and waits for its `ready` line.
    pub fn run(&self, below: &str, command: &Command, amend: impl FnOnce(&mut Value)) -> Container {
        let bundle = self.bundle(below, command, amend);
        let mut target = Target::start(&mut bundle.command());
        target.pid = bundle.pid();
        Container { target, bundle }
    }
}

impl Bundle {
    fn runc(&self, verb: &[&str]) -> Command {
        let mut command = Command::new("runc");
        command.arg("--root").arg(self.folder.path().join("state")).args(verb).arg(&self.name);
        command
    }

    /// Runs it in the foreground. Signals are passed on to it.
    pub fn command(&self) -> Command {
        self.runc(&["run", "--bundle", self.folder.path().to_str().unwrap()])
    }

    /// That of its first process, in our namespace.
    pub fn pid(&self) -> u32 {
        let state: Value = serde_json::from_str(&stdout(self.runc(&["state"]).output().unwrap())).unwrap();
        state["pid"].as_u64().unwrap() as u32
    }
}

impl Container {
    /// Freezes it, as `docker pause` does.
    pub fn pause(&self) {
        stdout(self.bundle.runc(&["pause"]).output().unwrap());
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let _ = self.runc(&["delete", "--force"]).output();
    }
}

fn remove_cgroups(folder: &Path) {
    let below = std::fs::read_dir(folder).into_iter().flatten().flatten();
    below.filter(|entry| entry.path().is_dir()).for_each(|entry| remove_cgroups(&entry.path()));
    let _ = std::fs::remove_dir(folder);
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        remove_cgroups(&self.folder);
        for line in std::fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            remove_cgroups(
                format!("{MOUNTS}/{}{own}/{}", controllers.trim_start_matches("name="), self.name).as_ref(),
            );
        }
    }
}

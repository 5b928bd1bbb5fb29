//! The distribution's own kernel under QEMU, with no network and no disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::recorder::stdout;
use crate::{cache, run, which};

const PATIENCE: &str = "900";
const START: &str = "#!/bin/busybox sh
/bin/busybox --install -s /applets
export PATH=/applets:/bin HOME=/tmp
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev; mount -t cgroup2 none /sys/fs/cgroup
cd /out; sh -ex /script && touch done
stty -F /dev/ttyS1 raw; tar c . > /dev/ttyS1; stty -F /dev/ttyS1 raw; reboot -f";

/// Debian's for clouds, or Ubuntu's. It is unpacked, and not installed.
fn kernel() -> PathBuf {
    let folder = cache("kernel");
    let image = || {
        Some(
            folder
                .join("boot")
                .read_dir()
                .ok()?
                .flatten()
                .find(|entry| entry.file_name().to_string_lossy().starts_with("vmlinuz"))?
                .path(),
        )
    };
    let fetch = "apt-get update; name=$(apt-cache depends linux-image-cloud-amd64 linux-image-virtual | grep -o -m1 'linux-image-[0-9].*') \
        && apt-get download $name && dpkg -x *.deb . && rm -rf *.deb lib usr";
    image().unwrap_or_else(|| {
        fs::create_dir_all(&folder).unwrap();
        run(Command::new("sh").args(["-c", fetch]).current_dir(&folder)).unwrap();
        image().unwrap()
    })
}

/// The files of a machine that is yet to boot.
pub struct Guest(TempDir);

impl Default for Guest {
    fn default() -> Self {
        let guest = Self(tempfile::tempdir().unwrap());
        let folders = ["applets", "bin", "dev", "out", "proc", "sys", "tmp"];
        folders.iter().for_each(|name| fs::create_dir(guest.0.path().join(name)).unwrap());
        guest.add_program(&which("busybox").unwrap());
        guest
    }
}

impl Guest {
    /// Gives it these files and folders, at their own paths, with the libraries that they need.
    pub fn add(&self, paths: &[&Path]) {
        run(Command::new("cp").args(["-rL", "--parents"]).args(paths).arg(self.0.path())).unwrap();
        self.add_libraries(paths);
    }

    fn add_libraries(&self, paths: &[&Path]) {
        let script = r#"find "$@" -type f \( -name '*.so' -o -perm -1 \) ! -name '*.dll' | xargs ldd | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sort -u | xargs -r cp -L --parents -t "$0""#;
        run(Command::new("sh").args(["-c", script]).arg(self.0.path()).args(paths)).unwrap();
    }

    /// Puts a program on its path.
    pub fn add_program(&self, path: &Path) {
        run(Command::new("strip")
            .arg(path)
            .arg("-o")
            .arg(self.0.path().join("bin").join(path.file_name().unwrap())))
        .unwrap();
        self.add_libraries(&[path]);
    }

    /// Boots it on two CPUs, and returns the folder that the script ran in. Panics if that failed.
    pub fn run(self, script: &str) -> TempDir {
        let (work, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(self.0.path().join("script"), script).unwrap();
        fs::write(self.0.path().join("init"), START).unwrap();
        let mut pack = Command::new("sh");
        pack.args(["-c", "chmod +x init && find . | busybox cpio -o -H newc"]).current_dir(&self.0);
        run(pack.stdout(File::create(work.path().join("initrd")).unwrap())).unwrap();
        let mut qemu = Command::new("timeout");
        qemu.args([
            PATIENCE,
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "qemu64,+sse4.2,+sse4.1,+ssse3,+popcnt",
            "-smp",
            "2",
            "-m",
            "2G",
        ]);
        qemu.args([
            "-nic",
            "none",
            "-display",
            "none",
            "-no-reboot",
            "-serial",
            "stdio",
            "-serial",
            "file:out.tar",
            "-initrd",
            "initrd",
        ]);
        qemu.args([
            "-append",
            "console=ttyS0 quiet panic=-1 mitigations=off sysctl.kernel.perf_cpu_time_max_percent=0",
            "-kernel",
        ]);
        let console = stdout(qemu.arg(kernel()).current_dir(&work).output().unwrap());
        println!("{console}");
        run(Command::new("tar").arg("xf").arg(work.path().join("out.tar")).current_dir(&out)).unwrap();
        assert!(out.path().join("done").exists(), "its script failed");
        out
    }
}

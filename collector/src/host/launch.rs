//! Starts the program to profile. Nothing in its environment makes it depend on us.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use super::target::ProcTarget;
use crate::error::Error;
use crate::tracing::Patterns;

/// A program to launch.
#[derive(Clone, Default)]
pub struct Program {
    /// Its path or name, and its arguments.
    pub command: Vec<OsString>,
    /// Its working folder, if that is not ours.
    pub folder: Option<PathBuf>,
    /// What it gets on top of our environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Whether our standard input is kept from it.
    pub lacks_input: bool,
    /// Which of its descendants to record, by name. `None` takes all.
    pub children: Option<Patterns>,
    pid: Arc<OnceLock<u32>>,
}

/// The processes of a launch that are wanted.
#[derive(Clone)]
pub struct Selection {
    launched: Arc<OnceLock<u32>>,
    children: Patterns,
}

impl Selection {
    pub fn has(&self, target: &ProcTarget) -> bool {
        self.has_named(target.pid, &target.name().or_else(|| target.program()).unwrap_or_default())
    }

    pub fn has_named(&self, pid: u32, name: &str) -> bool {
        pid == *self.launched.wait() || (self.children)(name)
    }
}

/// The user who ran `sudo`.
#[derive(Clone, Copy)]
pub struct InvokingUser {
    /// Their user id.
    pub uid: u32,
    /// Their primary group.
    pub gid: u32,
}

/// Whether this process is root. On Windows an administrator is refused some processes too, so it counts as none.
pub fn is_elevated() -> bool {
    cfg_select! {
        unix => nix::unistd::Uid::effective().is_root(),
        _ => false,
    }
}

impl InvokingUser {
    /// `None` unless this process is root by way of `sudo`.
    pub fn get() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok();
        is_elevated().then_some(Self { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? })
    }

    #[cfg(unix)]
    #[allow(unsafe_code, reason = "std cannot set supplementary groups on stable Rust")]
    fn impersonate(self, command: &mut Command) {
        use std::ffi::CString;
        use std::os::unix::process::CommandExt;

        use nix::unistd::{self, Gid, Uid, User};
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let mut groups = vec![gid];
        if let Ok(Some(user)) = User::from_uid(uid) {
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
            groups = CString::new(user.name)
                .ok()
                .and_then(|name| unistd::getgrouplist(&name, gid).ok())
                .unwrap_or(groups);
        }
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND", "SUDO_HOME"] {
            command.env_remove(name);
        }
        let become_user = move || {
            Ok(unistd::setgroups(&groups)
                .and_then(|()| unistd::setgid(gid))
                .and_then(|()| unistd::setuid(uid))?)
        };
        // SAFETY: between fork and exec the closure makes three system calls and allocates nothing.
        unsafe { command.pre_exec(become_user) };
    }
}

impl Program {
    /// With nothing else changed.
    pub fn new(command: Vec<OsString>) -> Self {
        Self { command, ..Self::default() }
    }

    pub(crate) fn name(&self) -> String {
        self.command[0].to_string_lossy().into_owned()
    }

    pub(crate) fn selection(&self) -> Option<Selection> {
        Some(Selection { launched: self.pid.clone(), children: self.children.clone()? })
    }

    /// As the program would have it without us.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables
            .iter()
            .rfind(|(own, _)| own == name)
            .map(|(_, value)| value.clone())
            .or_else(|| env::var_os(name))
    }

    /// Adds an option to a variable that holds a list, keeping the user's own.
    fn append(&self, command: &mut Command, name: &str, separator: &str, option: &str) {
        let mut value = self.variable(name).unwrap_or_default();
        value.push(if value.is_empty() { "" } else { separator });
        value.push(option);
        command.env(name, value);
    }

    /// The child inherits our standard streams, and under `sudo` runs as the invoking user.
    pub(crate) fn spawn(&self, ours: Vec<(OsString, OsString)>) -> Result<Child, Error> {
        let mut command = Command::new(&self.command[0]);
        #[cfg(unix)]
        if let Some(user) = InvokingUser::get() {
            user.impersonate(&mut command);
        }
        command.args(&self.command[1..]).envs(self.variables.iter().cloned()).envs(ours);
        command.stdin(if self.lacks_input { Stdio::null() } else { Stdio::inherit() });
        self.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        if self.variable("DOTNET_RichDebugInfo").is_none() {
            // Makes the JIT keep its record of what it inlined where. The code is the same.
            command.env("DOTNET_RichDebugInfo", "1");
        }
        self.append(&mut command, "MONO_ENV_OPTIONS", " ", "--jitmap");
        self.append(&mut command, "MONO_DEBUG", ",", "disable_omit_fp");
        let child = command.spawn().map_err(|cause| Error::Launch { program: self.name(), cause })?;
        self.pid.get_or_init(|| child.id());
        Ok(child)
    }
}

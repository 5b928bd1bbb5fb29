//! Starts the program to profile. Nothing in its environment makes it depend on us.

use std::env;
use std::ffi::OsString;
use std::process::{Child, Command};

use crate::error::Error;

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

/// Adds an option to a variable that holds a list, keeping the user's own.
fn append(command: &mut Command, name: &str, separator: &str, option: &str) {
    let mut value = env::var_os(name).unwrap_or_default();
    value.push(if value.is_empty() { "" } else { separator });
    value.push(option);
    command.env(name, value);
}

/// The child inherits our standard streams, and under `sudo` runs as the invoking user.
pub fn spawn(
    program: &OsString,
    arguments: &[OsString],
    variables: Vec<(OsString, OsString)>,
) -> Result<Child, Error> {
    let mut command = Command::new(program);
    command.args(arguments).envs(variables);
    if env::var_os("DOTNET_RichDebugInfo").is_none() {
        // Makes the JIT keep its record of what it inlined where. The code is the same.
        command.env("DOTNET_RichDebugInfo", "1");
    }
    append(&mut command, "MONO_ENV_OPTIONS", " ", "--jitmap");
    append(&mut command, "MONO_DEBUG", ",", "disable_omit_fp");
    #[cfg(unix)]
    if let Some(user) = InvokingUser::get() {
        user.impersonate(&mut command);
    }
    command.spawn().map_err(|cause| Error::Launch { program: program.to_string_lossy().into_owned(), cause })
}

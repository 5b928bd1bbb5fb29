//! Starts the recorder that keeps a service's snapshots in a folder.
//!
//! It is a process of its own, so that it takes none of the service's memory and outlives a crash.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// `clrscope env` puts the program beside the library.
fn program() -> Option<PathBuf> {
    Some(library_path()?.with_file_name(format!("clrscope{}", std::env::consts::EXE_SUFFIX)))
}

#[cfg(unix)]
fn library_path() -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: `dladdr` fills in the structure, whose name lives as long as the library.
    unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(library_path as *const _, &mut library) != 0)
            .then(|| OsStr::from_bytes(std::ffi::CStr::from_ptr(library.dli_fname).to_bytes()).into())
    }
}

#[cfg(windows)]
fn library_path() -> Option<PathBuf> {
    use std::os::windows::ffi::OsStringExt;

    use windows_sys::Win32::System::LibraryLoader::*;
    let (mut library, mut path) = (std::ptr::null_mut(), vec![0; 1 << 15]);
    // SAFETY: with that flag the name is taken for an address, and the buffer has the size that is passed.
    let len = unsafe {
        (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, library_path as *const u16, &mut library)
            != 0)
            .then(|| GetModuleFileNameW(library, path.as_mut_ptr(), path.len() as u32))?
    };
    Some(std::ffi::OsString::from_wide(&path[..len as usize]).into())
}

/// Returns once the recorder is on its own: what is started here starts it and exits, so the service has no child.
pub fn start(folder: &OsStr) -> Option<()> {
    let mut command = Command::new(program()?);
    command.args(["keep", "--detach", "--pid", &std::process::id().to_string(), "--dir"]).arg(folder);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(
        &mut command,
        windows_sys::Win32::System::Threading::DETACHED_PROCESS,
    );
    command.status().ok().map(drop)
}

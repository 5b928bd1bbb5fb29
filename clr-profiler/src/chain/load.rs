//! Finds the other profilers in the environment, and loads each as the runtime would.

use profiler_link::chaining::{self, Other};

use crate::com::interfaces::Callback;
use crate::com::object::{Foreign, at, out};
use crate::com::{FACTORY_ID, Guid, HResult};

const CREATE_INSTANCE: usize = 3;

type GetFactory = extern "system" fn(&Guid, &Guid, &mut Foreign) -> HResult;

#[cfg(unix)]
fn open(path: &str) -> Result<Option<GetFactory>, String> {
    let path = std::ffi::CString::new(path).map_err(|error| error.to_string())?;
    // SAFETY: it is the library that the user chose, and that export has this form.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return Err(std::ffi::CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        Ok(std::mem::transmute::<*mut libc::c_void, Option<GetFactory>>(libc::dlsym(
            library,
            c"DllGetClassObject".as_ptr(),
        )))
    }
}

#[cfg(windows)]
fn open(path: &str) -> Result<Option<GetFactory>, String> {
    use windows_sys::Win32::Foundation::FARPROC;
    use windows_sys::Win32::System::LibraryLoader::*;
    // SAFETY: it is the library that the user chose, and that export has this form.
    unsafe {
        let library = LoadLibraryExW(
            profiler_link::channel::wide(path).as_ptr(),
            std::ptr::null_mut(),
            LOAD_WITH_ALTERED_SEARCH_PATH,
        );
        if library.is_null() {
            return Err(std::io::Error::last_os_error().to_string());
        }
        Ok(std::mem::transmute::<FARPROC, Option<GetFactory>>(GetProcAddress(
            library,
            c"DllGetClassObject".as_ptr().cast(),
        )))
    }
}

/// On Windows, a profiler with no path is a registered COM class.
#[cfg(windows)]
fn registered_path(class: &str) -> Option<String> {
    use windows_sys::Win32::System::Registry::{HKEY_CLASSES_ROOT, RRF_RT_REG_SZ, RegGetValueW};
    let (key, mut path, mut bytes) =
        (profiler_link::channel::wide(&format!(r"CLSID\{class}\InprocServer32")), [0u16; 1024], 2048);
    // SAFETY: the buffer has the size that is passed.
    let result = unsafe {
        RegGetValueW(
            HKEY_CLASSES_ROOT,
            key.as_ptr(),
            std::ptr::null(),
            RRF_RT_REG_SZ,
            std::ptr::null_mut(),
            path.as_mut_ptr().cast(),
            &mut bytes,
        )
    };
    path.split(|&unit| unit == 0).next().filter(|_| result == 0).map(String::from_utf16_lossy)
}

#[cfg(unix)]
fn registered_path(_class: &str) -> Option<String> {
    None
}

fn load(
    Other { class, class_variable, path, path_variable }: &Other,
) -> Result<(String, Foreign, usize), String> {
    let id =
        chaining::parse_class(class).ok_or(format!("that is not a class id. Correct {class_variable}"))?;
    let is_ours =
        [profiler_link::Role::Sampler, profiler_link::Role::Tracer].iter().any(|role| role.class() == id);
    (!is_ours).then_some(()).ok_or(format!("that is clrscope itself. Correct {class_variable}"))?;
    let path = path
        .clone()
        .or_else(|| registered_path(class))
        .ok_or(format!("it has no path. Set {path_variable}"))?;
    let advice = format!(
        "Check {path_variable}, and that the file is for {}-bit {}",
        usize::BITS,
        std::env::consts::OS
    );
    let get_factory = open(&path).map_err(|error| format!("{path} cannot be loaded ({error}). {advice}"))?;
    let get_factory = get_factory.ok_or(format!("{path} is not a profiler. {advice}"))?;
    let (mut factory, mut object) = (Foreign::NULL, Foreign::NULL);
    // SAFETY: a factory makes an object, and each is released once its own use is over.
    let callbacks = unsafe {
        if get_factory(&Guid::new(id), &Guid::new(FACTORY_ID), &mut factory) >= 0 && factory != Foreign::NULL
        {
            factory.call(CREATE_INSTANCE, &[0, at(&Guid::new(Callback::IDS[1])), out(&mut object)]);
            factory.release();
        }
        Some(object)
            .filter(|&object| object != Foreign::NULL)
            .and_then(|object| object.narrow(|object| object.newest(Callback::IDS)))
    };
    let (callbacks, versions) =
        callbacks.ok_or(format!("{path} has no such class. Check {class_variable}"))?;
    Ok((path, callbacks, versions))
}

/// The path, callbacks and number of versions of each, or why it cannot run.
pub fn others(is_framework: bool) -> Vec<Result<(String, Foreign, usize), String>> {
    let others = chaining::others(is_framework, &|name| std::env::var(name).ok());
    others
        .iter()
        .map(|other| {
            load(other)
                .map_err(|cause| format!("The other profiler {} is not running: {cause}.", other.class))
        })
        .collect()
}

//! For the build that holds its own glibc.

use std::ffi::{c_char, c_int};

/// Otherwise it would load the host's plug-ins for users and host names, which belong to another glibc.
#[allow(unsafe_code, reason = "no library wraps this call")]
pub fn load_no_plugins() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in
        [(c"passwd", c"files"), (c"group", c"files"), (c"initgroups", c"files"), (c"hosts", c"files dns")]
    {
        // SAFETY: both texts end with a NUL, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

//! Calling the functions that only CUDA's driver has. The driver may be absent or old.
//!
//! cudarc loads the library and each function on first use, and panics if one is missing. Every
//! call therefore goes through [`call!`], which looks first.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUresult};
use libloading::Library;

use crate::driver::{Dialect, Handle, Status};
use crate::{Error, Result};

pub(super) static DIALECT: Dialect =
    Dialect { column: 0, release: "one for CUDA 12", explain, after_failure: || () };

/// Calls a function of the driver, as unsafely as the function itself is called.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::calls::status!($function($($argument),*))
            .and_then(|status| $crate::cuda::calls::check(stringify!($function), status))
    };
}

/// As [`call!`], but fails only if the function is missing, and else gives its status.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::calls::{DIALECT, is_exported};
        static EXPORTED: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| is_exported(stringify!($function)));
        if *EXPORTED {
            Ok(cudarc::driver::sys::$function($($argument),*))
        } else {
            Err($crate::Error::from(DIALECT.failure(stringify!($function), None)))
        }
    }};
}

pub(super) use {call, status};

/// The driver's library, if it can be loaded.
pub(super) fn library() -> Option<&'static Library> {
    // SAFETY: loading the library runs its initialisers, which ask nothing of the caller.
    static LIBRARY: LazyLock<Option<&Library>> =
        LazyLock::new(|| unsafe { sys::is_culib_present().then(|| sys::culib()) });
    *LIBRARY
}

pub(super) fn is_exported(name: &str) -> bool {
    // SAFETY: the address is never called, so any type of its size will do.
    library().is_some_and(|library| unsafe { library.get::<*const ()>(name) }.is_ok())
}

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { check_with_log(call, status, "") }
}

/// [`check`] for a call that also wrote `log`.
pub(super) fn check_with_log(call: &'static str, status: CUresult, log: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let message = format!("{}\n{log}", explain(status as Status));
    Err(Error::Driver { call, message: message.trim_end().to_owned() })
}

fn explain(status: Status) -> String {
    // cudarc's declarations take an enum, which may lack a newer driver's status.
    type Lookup = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    let look_up = |function: &str| {
        let mut text = ptr::null();
        // SAFETY: both functions have that type. They leave `text` null, or point it at a string
        // that is never freed.
        unsafe {
            library()?.get::<Lookup>(function).ok()?(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let meaning = look_up("cuGetErrorString").unwrap_or("unknown error".into());
    let name = look_up("cuGetErrorName").unwrap_or_else(|| status.to_string().into());
    format!("{meaning} ({name})")
}

/// One of cudarc's handles as ours.
pub(super) fn handle<T>(pointer: *mut T) -> Handle {
    Handle(pointer.expose_provenance())
}

/// One of our handles as cudarc's.
pub(super) fn pointer<T>(handle: Handle) -> *mut T {
    ptr::with_exposed_provenance_mut(handle.0)
}

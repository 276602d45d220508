//! Finding HIP's library, and the functions that only it has.

use std::error::Error;
use std::ffi::{CStr, OsStr, c_char};
use std::path::Path;
use std::sync::LazyLock;

use libloading::Library;

use crate::driver::{Dialect, Handle, Status, table};

/// The environment variable that names the library.
const VARIABLE: &str = "ZELLIGE_HIP_LIBRARY";

pub(super) const NO_DEVICE: Status = 100;

pub(super) static DIALECT: Dialect =
    Dialect { column: 1, release: "ROCm 7", explain, after_failure: clear_last_error };

/// `hipDeviceProp_t` since ROCm 6, with gaps for the fields that we do not read.
#[repr(C)]
pub(super) struct Properties {
    pub name: [u8; 256],
    _identity: [u32; 8],
    pub memory_bytes: usize,
    pub shared_bytes: usize,
    _limits: [u32; 21],
    pub multiprocessors: i32,
    _textures_and_features: [u32; 88],
    pub has_memory_pools: i32,
    _reserved: [u32; 103],
    /// Such as `gfx950:sramecc+:xnack-`.
    pub architecture: [u8; 256],
    _rest: [u64; 7],
}

table! {
    /// What HIP does unlike CUDA.
    pub(super) struct Calls;

    fn runtime_version(version: *mut i32) = hipRuntimeGetVersion;
    fn count_devices(count: *mut i32) = hipGetDeviceCount;
    fn properties(properties: *mut Properties, ordinal: i32) = hipGetDevicePropertiesR0600;
    fn current_device(ordinal: *mut i32) = hipGetDevice;
    fn set_device(ordinal: i32) = hipSetDevice;
    fn stream_device(stream: Handle, ordinal: *mut i32) = hipStreamGetDevice;
    fn load_module(module: *mut Handle, image: *const u8) = hipModuleLoadData;
}

/// The library, or why it cannot be loaded.
pub(super) fn get() -> Result<&'static Library, String> {
    static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(load);
    LIBRARY.as_ref().map_err(String::clone)
}

fn load() -> Result<Library, String> {
    // SAFETY: loading HIP runs its initialisers, which ask nothing of the caller.
    let open = |path: &OsStr| unsafe { Library::new(path) };
    let open_or_blame = |path: &OsStr, subject: &str| {
        open(path).map_err(|error| {
            format!("{subject} cannot be loaded: {}", error.source().unwrap_or(&error))
        })
    };
    if let Some(path) = crate::variable(VARIABLE) {
        return open_or_blame(&path, &format!("{VARIABLE} names a library that"));
    }
    // By the first name the loader also finds a copy that PyTorch has brought into the process.
    let names = ["libamdhip64.so.7", "libamdhip64.so"];
    if let Some(library) = names.iter().find_map(|name| open(name.as_ref()).ok()) {
        return Ok(library);
    }
    let rocm = crate::variable("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into());
    let mut paths = names.iter().map(|name| Path::new(&rocm).join("lib").join(name));
    let path = paths.find(|path| path.exists()).ok_or_else(|| {
        format!("ROCm (libamdhip64) is not installed; install ROCm 7, or name it in {VARIABLE}")
    })?;
    open_or_blame(path.as_os_str(), &path.display().to_string())
}

/// The functions that tell of a status, and do not return one.
pub(super) const ERROR_TEXTS: [&str; 2] = ["hipGetErrorString", "hipGetErrorName"];
pub(super) const LAST_ERROR: &str = "hipGetLastError";

fn explain(status: Status) -> String {
    type Lookup = unsafe extern "C" fn(Status) -> *const c_char;
    // SAFETY: both functions have that type, and their strings outlast the copying.
    let [meaning, name] = ERROR_TEXTS.map(|function| unsafe {
        let text = get().ok()?.get::<Lookup>(function).ok()?(status);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    });
    let meaning = meaning.as_deref().unwrap_or("unknown error");
    format!("{meaning} ({})", name.unwrap_or_else(|| status.to_string()))
}

/// HIP keeps each thread's last failure, and PyTorch would take one of ours for its own.
fn clear_last_error() {
    let Ok(library) = get() else { return };
    // SAFETY: the function has this type, and asks nothing of the caller.
    if let Ok(take) = unsafe { library.get::<extern "C" fn() -> Status>(LAST_ERROR) } {
        take();
    }
}

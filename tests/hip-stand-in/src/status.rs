//! Failures, which HIP reports as a number. Here each has its own words too.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};

use gfx950_sim::Error;

/// `hipError_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    InvalidDevice = 101,
    InvalidImage = 200,
    NoBinaryForGpu = 209,
    InvalidHandle = 400,
    NotFound = 500,
    LaunchFailure = 719,
    StreamCaptureUnsupported = 900,
}

pub struct Failure(pub Status, pub String);

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Image(_) | Error::Disassembler(_) => Status::InvalidImage,
            Error::OtherChip(_) => Status::NoBinaryForGpu,
            Error::OutOfMemory(_) => Status::OutOfMemory,
            Error::Launch(_) | Error::NotAllocated { .. } => Status::InvalidValue,
            Error::Fault { .. } => Status::LaunchFailure,
        };
        Self(status, error.to_string())
    }
}

/// Fails with `words` unless `holds`.
pub fn require(holds: bool, status: Status, words: &str) -> Result {
    if holds { Ok(()) } else { Err(Failure(status, words.to_owned())) }
}

thread_local! {
    /// The thread's latest failure, with its name and its words.
    static LATEST: Cell<Option<(u32, [&'static CStr; 2])>> = const { Cell::new(None) };
    /// What `hipGetLastError` has yet to report.
    static UNREPORTED: Cell<Status> = const { Cell::new(Status::Success) };
}

/// Notes how a call went, and gives what it returns.
pub fn conclude(outcome: Result) -> Status {
    let Err(Failure(status, words)) = outcome else { return Status::Success };
    // HIP's strings last for ever.
    let leak =
        |text: String| &*Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str());
    LATEST.set(Some((status as u32, [format!("hipError{status:?}"), words].map(leak))));
    UNREPORTED.set(status);
    status
}

fn texts(status: u32) -> [&'static CStr; 2] {
    let latest = LATEST.get().filter(|&(latest, _)| latest == status);
    latest.map_or([c"hipErrorUnknown", c"unknown error"], |(_, texts)| texts)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: u32) -> *const c_char {
    texts(status)[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: u32) -> *const c_char {
    texts(status)[1].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Status {
    UNREPORTED.replace(Status::Success)
}

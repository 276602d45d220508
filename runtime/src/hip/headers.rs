//! Tests of our declarations against AMD's headers and library, which `cargo xtask test` installs
//! and names in `ZELLIGE_TEST_HIP_HEADERS` and `ZELLIGE_TEST_HIP_LIBRARY`.

use std::ffi::c_void;
use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;
use std::{env, fs};

use super::library::{self, Calls, DIALECT, Properties};
use crate::driver::api::{self, Destructor, PoolProperties};
use crate::driver::{Api, Handle};

/// The bytes of a parameter, and of what it points to. Zero leaves that open.
pub(crate) type Widths = [usize; 2];

pub(crate) trait Parameter: Sized {
    const WIDTHS: Widths = [size_of::<Self>(), 0];
}

impl Parameter for u8 {}
impl Parameter for i32 {}
impl Parameter for u32 {}
impl Parameter for u64 {}
impl Parameter for usize {}
impl Parameter for Handle {}
impl Parameter for Destructor {}

impl<T> Parameter for *const T {
    const WIDTHS: Widths = [size_of::<Self>(), size_of::<T>()];
}

impl<T> Parameter for *mut T {
    const WIDTHS: Widths = <*const T>::WIDTHS;
}

/// `takes(f, {..})` tells whether `f` returns a status, and has parameters of these [`Widths`]. As
/// in Rust, `void` takes a byte.
const PRELUDE: &str = "
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <type_traits>
// Read as C, the header has no overloads, so each name is one function.
#undef __cplusplus
extern \"C\" {
#include <hip/hip_runtime_api.h>
}

template <class T, class = void> constexpr size_t bytes = std::is_void_v<T>;
template <class T> constexpr size_t bytes<T, std::enable_if_t<std::is_object_v<T> && sizeof(T)>> = sizeof(T);
template <class T> constexpr bool is(const size_t* widths) {
    size_t behind = std::is_pointer_v<T> ? bytes<std::remove_pointer_t<T>> : 0;
    bool is_word = std::is_scalar_v<T> && !std::is_floating_point_v<T>;
    return is_word && sizeof(T) == widths[0] && (widths[1] == 0 || widths[1] == behind);
}
template <class... T> constexpr bool takes(hipError_t (*)(T...), std::initializer_list<size_t> all) {
    const size_t* widths = all.begin();
    return all.size() == 2 * sizeof...(T) && (is<T>((widths += 2) - 2) && ...);
}
static_assert(sizeof(hipError_t) == 4 && hipSuccess == 0);
";

fn declarations() -> Vec<(&'static str, Vec<Widths>)> {
    [Api::declarations(&DIALECT), Calls::declarations(&DIALECT)].concat()
}

fn takes(function: &str, parameters: &[Widths]) -> String {
    let widths: Vec<_> = parameters.iter().flatten().map(usize::to_string).collect();
    format!("takes(&{function}, {{{}}})", widths.join(", "))
}

/// All that we assume, as conditions in C++.
fn assumptions() -> Vec<String> {
    let constants = [
        ("hipErrorInvalidValue", api::INVALID_VALUE),
        ("hipErrorOutOfMemory", api::OUT_OF_MEMORY),
        ("hipErrorNoDevice", library::NO_DEVICE),
        ("hipErrorNotReady", api::NOT_READY),
        ("hipErrorStreamCaptureInvalidated", api::CAPTURE_INVALIDATED),
        ("hipErrorStreamCaptureImplicit", api::CAPTURE_IMPLICIT),
        ("hipStreamNonBlocking", api::STREAM_NON_BLOCKING),
        ("hipEventDefault", api::EVENT_DEFAULT),
        ("hipEventDisableTiming", api::EVENT_DISABLE_TIMING),
        ("hipStreamCaptureModeRelaxed", api::CAPTURE_MODE_RELAXED),
        ("hipStreamCaptureStatusNone", api::CAPTURE_STATUS_NONE),
        ("hipStreamCaptureStatusActive", api::CAPTURE_STATUS_ACTIVE),
        ("hipUserObjectNoDestructorSync", api::USER_OBJECT_NO_DESTRUCTOR_SYNC),
        ("HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL", api::POINTER_DEVICE_ORDINAL),
        ("hipMemPoolAttrReleaseThreshold", api::POOL_RELEASE_THRESHOLD),
        ("hipMemAllocationTypePinned", api::ALLOCATION_PINNED),
        ("hipMemLocationTypeDevice", api::LOCATION_DEVICE),
    ];
    let offsets = [
        ("hipDeviceProp_t, name", offset_of!(Properties, name)),
        ("hipDeviceProp_t, totalGlobalMem", offset_of!(Properties, memory_bytes)),
        ("hipDeviceProp_t, sharedMemPerBlock", offset_of!(Properties, shared_bytes)),
        ("hipDeviceProp_t, multiProcessorCount", offset_of!(Properties, multiprocessors)),
        ("hipDeviceProp_t, memoryPoolsSupported", offset_of!(Properties, has_memory_pools)),
        ("hipDeviceProp_t, gcnArchName", offset_of!(Properties, architecture)),
        ("hipMemPoolProps, allocType", offset_of!(PoolProperties, allocation_type)),
        ("hipMemPoolProps, location.type", offset_of!(PoolProperties, location_type)),
        ("hipMemPoolProps, location.id", offset_of!(PoolProperties, location_id)),
    ];
    let is_text = |name| format!("std::is_same_v<decltype(&{name}), const char* (*)(hipError_t)>");
    let mut all = vec![takes(library::LAST_ERROR, &[])];
    all.push(format!("(size_t) hipStreamPerThread == {}", Handle::PER_THREAD_STREAM.0));
    all.push(format!("HIP_VERSION / {} == HIP_VERSION_MAJOR", super::PER_MAJOR_VERSION));
    all.extend(library::ERROR_TEXTS.map(is_text));
    all.extend(declarations().iter().map(|(name, parameters)| takes(name, parameters)));
    all.extend(constants.map(|(name, value)| format!("{name} == {value}")));
    all.extend(offsets.map(|(field, offset)| format!("offsetof({field}) == {offset}")));
    all
}

/// Those of `conditions` that do not hold under the headers.
fn untrue(conditions: &[String]) -> Vec<String> {
    let headers = env::var_os("ZELLIGE_TEST_HIP_HEADERS").expect("the headers are not named");
    let mut source = format!("{PRELUDE}int main() {{\n");
    for condition in conditions {
        writeln!(source, "if (!({condition})) puts({condition:?});").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let [text, program] = ["check.cpp", "check"].map(|name| folder.path().join(name));
    fs::write(&text, source + "}").unwrap();
    let built = Command::new("c++")
        .args(["-std=c++17", "-O1", "-w", "-D__HIP_PLATFORM_AMD__", "-isystem"])
        .args([&*headers, text.as_ref(), "-o".as_ref(), program.as_ref()])
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let printed = Command::new(program).output().unwrap().stdout;
    String::from_utf8_lossy(&printed).lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs HIP's headers"]
fn the_headers_declare_what_we_assume() {
    // Another count, width and pointee, which show that the check can fail.
    let wrong = [
        takes("hipSetDevice", &[]),
        takes("hipSetDevice", &[u64::WIDTHS]),
        takes("hipGetDevice", &[<*mut c_void>::WIDTHS]),
    ];
    assert_eq!(untrue(&[&assumptions(), &wrong[..]].concat()), wrong);
}

#[test]
#[ignore = "needs HIP's library"]
fn the_library_has_every_function() {
    let path = env::var_os("ZELLIGE_TEST_HIP_LIBRARY").expect("the library is not named");
    // SAFETY: it is HIP, whose initialisers ask nothing. It stays loaded, as it may start threads.
    let library = Box::leak(Box::new(unsafe { libloading::Library::new(path) }.unwrap()));
    let names = declarations().into_iter().map(|(name, _)| name);
    for name in names.chain(library::ERROR_TEXTS).chain([library::LAST_ERROR]) {
        // SAFETY: the address is never called.
        assert!(unsafe { library.get::<*const ()>(name) }.is_ok(), "it lacks {name}");
    }
}

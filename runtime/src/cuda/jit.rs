//! From PTX to a loaded module, by way of machine code that the disk cache keeps.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::{CUjit_option, CUmodule, CUresult};

use super::calls::{self, call, status};
use super::ptx_compiler;
use crate::disk::{Kind, Store};
use crate::driver::{self, Context, terminated};
use crate::{Error, Result};

/// Makes `ptx` a module of `context`.
pub(super) fn load(context: &Context, ptx: &str) -> Result<CUmodule> {
    check_version(ptx, driver_version()?)?;
    // Some drivers have no assembler that we can call, or one that does not match them. They still
    // take the text, and if that is at fault they say why.
    cubin(context, ptx)
        .and_then(|cubin| load_image(context, &cubin))
        .or_else(|_| load_image(context, &terminated(ptx)))
}

/// The machine code of `ptx` for the GPU of `context`.
pub(super) fn cubin(context: &Context, ptx: &str) -> Result<Vec<u8>> {
    let [major, minor] = super::compute_capability(context.card.handle)?;
    // Code for a target such as `sm_90a` must be assembled under that very name.
    let specific = directive(ptx, ".target").filter(|target| target.ends_with('a'));
    let architecture = specific.map_or_else(|| format!("sm_{major}{minor}"), str::to_owned);
    let (store, key) = (Store::current(), format!("{:?} {architecture} {ptx}", driver_version()?));
    if let Some(cubin) = store.get(Kind::Binary, key.as_bytes()) {
        return Ok(cubin);
    }
    let cubin = ptx_compiler::assemble(ptx, &architecture)?;
    store.put(Kind::Binary, key.as_bytes(), &cubin);
    Ok(cubin)
}

/// Loads a cubin, or PTX that ends in a NUL.
fn load_image(context: &Context, image: &[u8]) -> Result<CUmodule> {
    let _bound = context.bind()?;
    let (mut log, mut module) = (ErrorLog::new(), ptr::null_mut());
    let (count, options, values) = log.options();
    // SAFETY: either kind of image says where it ends, and a cubin is as the assembler made it. The
    // log outlives the call.
    let status = unsafe {
        status!(cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), count, options, values))?
    };
    log.check("cuModuleLoadDataEx", status)?;
    Ok(module)
}

/// The newest version of CUDA that the driver supports.
fn driver_version() -> Result<[u32; 2]> {
    let mut version = 0;
    // SAFETY: `version` is there to be written.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok([version / 1000, version % 1000 / 10].map(|part| part as u32))
}

/// Goes by the text and not by the target, since a bundle's may come from another release.
fn check_version(ptx: &str, installed: [u32; 2]) -> Result<()> {
    let version = directive(ptx, ".version").and_then(|version| {
        let (major, minor) = version.split_once('.')?;
        Some([major.parse().ok()?, minor.parse().ok()?])
    });
    match version {
        Some(ptx) if first_cuda_for(ptx) > installed => {
            Err(Error::OldDriver { ptx, needed: first_cuda_for(ptx), installed })
        }
        _ => Ok(()),
    }
}

/// The version of CUDA that brought this version of PTX.
fn first_cuda_for(ptx: [u32; 2]) -> [u32; 2] {
    match ptx {
        // CUDA 12.6 brought none.
        [8, minor] if minor >= 6 => [12, minor + 1],
        [major, minor] => [major + 4, minor],
    }
}

/// The argument of the first directive called `name`.
fn directive<'a>(ptx: &'a str, name: &str) -> Option<&'a str> {
    ptx.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// A buffer for the compiler's complaints, and the options that point the driver at it.
struct ErrorLog {
    text: Vec<u8>,
    options: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
}

impl ErrorLog {
    const BYTES: usize = 16 << 10;

    fn new() -> Self {
        let mut text = vec![0; Self::BYTES];
        let options = vec![CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An option's number goes in the place of a pointer, not behind one.
        let values = vec![text.as_mut_ptr().cast(), ptr::without_provenance_mut(Self::BYTES)];
        Self { text, options, values }
    }

    fn options(&mut self) -> (u32, *mut CUjit_option, *mut *mut c_void) {
        (self.options.len() as u32, self.options.as_mut_ptr(), self.values.as_mut_ptr())
    }

    fn check(&self, call: &'static str, status: CUresult) -> Result<()> {
        calls::check_with_log(call, status, &driver::text(&self.text))
    }
}

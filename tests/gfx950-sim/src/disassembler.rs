//! LLVM's disassembler, through the C interface of its shared library.
//!
//! The library is loaded when it is first needed, and never unloaded. Starting `llvm-objdump` for
//! each code object would take longer than most kernels run.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, ptr};

use libloading::Library;

use crate::error::Error;

/// An instruction as LLVM prints it.
pub struct Line {
    pub address: u64,
    pub text: Box<str>,
    /// The low half of the first dword of the encoding.
    pub immediate: u16,
}

type Pointer = *mut c_void;

/// The functions of `llvm-c/Disassembler.h`.
struct Llvm {
    create: unsafe extern "C" fn(
        *const c_char,
        *const c_char,
        Pointer,
        c_int,
        Pointer,
        Pointer,
    ) -> Pointer,
    decode: unsafe extern "C" fn(Pointer, *const u8, u64, u64, *mut u8, usize) -> usize,
    dispose: unsafe extern "C" fn(Pointer),
    _library: Library,
}

static LLVM: LazyLock<Result<Llvm, String>> = LazyLock::new(|| {
    let prefix = env::var_os("MLIR_SYS_220_PREFIX").unwrap_or_else(|| "/usr/lib/llvm-22".into());
    let path = PathBuf::from(prefix).join("lib/libLLVM.so");
    Llvm::load(path.clone()).map_err(|error| format!("{}: {error}", path.display()))
});

impl Llvm {
    fn load(path: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: the library is LLVM's, and these are the signatures of its headers.
        unsafe {
            let library = Library::new(path)?;
            for part in ["TargetInfo", "TargetMC", "Disassembler"] {
                library.get::<unsafe extern "C" fn()>(format!("LLVMInitializeAMDGPU{part}"))?();
            }
            Ok(Self {
                create: *library.get("LLVMCreateDisasmCPU")?,
                decode: *library.get("LLVMDisasmInstruction")?,
                dispose: *library.get("LLVMDisasmDispose")?,
                _library: library,
            })
        }
    }
}

/// The instructions of `code`, which starts at `address`. A dword that is none becomes a `.long`.
pub fn disassemble(mut code: &[u8], mut address: u64) -> Result<Vec<Line>, Error> {
    let llvm = LLVM.as_ref().map_err(|why| Error::Disassembler(why.clone()))?;
    let (triple, chip, none) = (c"amdgcn-amd-amdhsa", c"gfx950", ptr::null_mut());
    // SAFETY: the names end in NUL, and the callbacks for symbols are optional.
    let context = unsafe { (llvm.create)(triple.as_ptr(), chip.as_ptr(), none, 0, none, none) };
    if context.is_null() {
        return Err(Error::Disassembler("this LLVM does not know gfx950".into()));
    }
    let (mut lines, mut buffer) = (Vec::new(), [0; 512]);
    while let Some(&first) = code.first_chunk() {
        let (first, left, room) = (u32::from_le_bytes(first), code.len() as u64, buffer.len());
        // SAFETY: the context is alive and this thread's own, and each size is that of its slice.
        let size = unsafe {
            (llvm.decode)(context, code.as_ptr(), left, address, buffer.as_mut_ptr(), room)
        };
        let text = match CStr::from_bytes_until_nul(&buffer).map(CStr::to_str) {
            Ok(Ok(text)) if size > 0 => text.trim().into(),
            _ => format!(".long {first:#x}").into(),
        };
        lines.push(Line { address, text, immediate: first as u16 });
        (code, address) = (&code[size.max(4)..], address + size.max(4) as u64);
    }
    // SAFETY: the context is not used again.
    unsafe { (llvm.dispose)(context) };
    Ok(lines)
}

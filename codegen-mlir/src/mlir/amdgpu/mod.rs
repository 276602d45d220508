//! From a lowered module to AMD's code object, and from that to its listing.
//!
//! MLIR's own serializer gives the text or the object, never both, and finds its linker only in an
//! installation of ROCm. So this drives LLVM itself.

mod linker;
mod listing;
mod llvm;

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

pub use linker::link;
pub use listing::listing;
use melior::ir::{BlockLike, Module};

use self::llvm::Handle;
use super::Failure;

fn failure(message: impl Into<String>) -> Failure {
    Failure { position: None, message: message.into() }
}

fn c_name(chip: &str) -> Result<CString, Failure> {
    CString::new(chip).map_err(|error| failure(error.to_string()))
}

/// Keeps an error in the `Vec<String>` at `errors`. Without a handler, LLVM would end the process.
unsafe extern "C" fn record(diagnostic: Handle, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the pointer that `generate` gave it.
    unsafe {
        if llvm::LLVMGetDiagInfoSeverity(diagnostic) == llvm::SEVERITY_ERROR {
            let message = llvm::take_message(llvm::LLVMGetDiagInfoDescription(diagnostic));
            (*errors.cast::<Vec<String>>()).push(message);
        }
    }
}

/// The relocatable object for `chip` of the one `gpu.module` in `module`.
pub fn generate(module: &Module<'_>, chip: &str) -> Result<Vec<u8>, Failure> {
    use llvm::*;
    const PIPELINE: &CStr = c"default<O2>";
    initialize();
    let kernels = module.body().first_operation().ok_or_else(|| failure("the module is empty"))?;
    let (chip, mut errors) = (c_name(chip)?, Vec::<String>::new());
    // SAFETY: each handle is checked when it is made, and dropped before those that it refers to.
    // `errors` outlives the context, and is read only after LLVM's last call.
    let object = unsafe {
        let context = Owned::new(LLVMContextCreate(), LLVMContextDispose, "context")?;
        LLVMContextSetDiagnosticHandler(*context, record, (&raw mut errors).cast());
        let (mut target, mut message) = (null_mut(), null_mut());
        if LLVMGetTargetFromTriple(TRIPLE.as_ptr(), &mut target, &mut message) != 0 {
            return Err(failure(take_message(message)));
        }
        let [triple, chip, features] = [TRIPLE, &chip, c""].map(CStr::as_ptr);
        let machine = LLVMCreateTargetMachine(target, triple, chip, features, LEVEL_DEFAULT, 0, 0);
        let machine = Owned::new(machine, LLVMDisposeTargetMachine, "target machine")?;
        let layout = LLVMCreateTargetDataLayout(*machine);
        let layout = Owned::new(layout, LLVMDisposeTargetData, "data layout")?;

        let module = mlirTranslateModuleToLLVMIR(kernels.to_raw().ptr, *context);
        let module = Owned::new(module, LLVMDisposeModule, "module")?;
        LLVMSetTarget(*module, triple);
        LLVMSetModuleDataLayout(*module, *layout);
        let options = LLVMCreatePassBuilderOptions();
        let options = Owned::new(options, LLVMDisposePassBuilderOptions, "pass options")?;
        let error = LLVMRunPasses(*module, PIPELINE.as_ptr(), *machine, *options);
        if !error.is_null() {
            LLVMConsumeError(error);
            return Err(failure("LLVM does not know its own pipeline"));
        }

        let mut buffer = null_mut();
        if LLVMTargetMachineEmitToMemoryBuffer(*machine, *module, OBJECT, &mut message, &mut buffer)
            != 0
        {
            return Err(failure(take_message(message)));
        }
        let buffer = Owned::new(buffer, LLVMDisposeMemoryBuffer, "object")?;
        std::slice::from_raw_parts(LLVMGetBufferStart(*buffer), LLVMGetBufferSize(*buffer)).to_vec()
    };
    errors.into_iter().next().map_or(Ok(object), |error| Err(failure(error)))
}

//! What we use of LLVM's C interface, which is linked with MLIR but has no bindings in melior.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Deref;
use std::sync::Once;

use super::{Failure, failure};

/// A pointer to any of LLVM's objects.
pub type Handle = *mut c_void;

pub const TRIPLE: &CStr = c"amdgcn-amd-amdhsa";
pub const SEVERITY_ERROR: c_int = 0;
pub const LEVEL_DEFAULT: c_int = 2;
pub const OBJECT: c_int = 1;

// SAFETY: these are the declarations of `llvm-c` and `mlir-c/Target/LLVMIR.h`. An `MlirOperation`
// is a structure of one pointer, which is passed as that pointer is.
unsafe extern "C" {
    safe fn LLVMInitializeAMDGPUTargetInfo();
    safe fn LLVMInitializeAMDGPUTarget();
    safe fn LLVMInitializeAMDGPUTargetMC();
    safe fn LLVMInitializeAMDGPUAsmPrinter();
    safe fn LLVMInitializeAMDGPUDisassembler();
    fn LLVMDisposeMessage(message: *mut c_char);
    pub fn LLVMConsumeError(error: Handle);

    pub fn LLVMContextCreate() -> Handle;
    pub fn LLVMContextDispose(context: Handle);
    pub fn LLVMContextSetDiagnosticHandler(
        context: Handle,
        handler: unsafe extern "C" fn(Handle, *mut c_void),
        state: *mut c_void,
    );
    pub fn LLVMGetDiagInfoSeverity(diagnostic: Handle) -> c_int;
    pub fn LLVMGetDiagInfoDescription(diagnostic: Handle) -> *mut c_char;

    pub fn mlirTranslateModuleToLLVMIR(operation: *mut c_void, context: Handle) -> Handle;
    pub fn LLVMDisposeModule(module: Handle);
    pub fn LLVMSetTarget(module: Handle, triple: *const c_char);
    pub fn LLVMSetModuleDataLayout(module: Handle, layout: Handle);

    pub fn LLVMGetTargetFromTriple(
        triple: *const c_char,
        target: &mut Handle,
        message: &mut *mut c_char,
    ) -> c_int;
    pub fn LLVMCreateTargetMachine(
        target: Handle,
        triple: *const c_char,
        chip: *const c_char,
        features: *const c_char,
        level: c_int,
        relocations: c_int,
        code_model: c_int,
    ) -> Handle;
    pub fn LLVMDisposeTargetMachine(machine: Handle);
    pub fn LLVMCreateTargetDataLayout(machine: Handle) -> Handle;
    pub fn LLVMDisposeTargetData(layout: Handle);
    pub fn LLVMCreatePassBuilderOptions() -> Handle;
    pub fn LLVMDisposePassBuilderOptions(options: Handle);
    pub fn LLVMRunPasses(
        module: Handle,
        passes: *const c_char,
        machine: Handle,
        options: Handle,
    ) -> Handle;
    pub fn LLVMTargetMachineEmitToMemoryBuffer(
        machine: Handle,
        module: Handle,
        kind: c_int,
        message: &mut *mut c_char,
        buffer: &mut Handle,
    ) -> c_int;

    pub fn LLVMCreateMemoryBufferWithMemoryRange(
        bytes: *const u8,
        length: usize,
        name: *const c_char,
        is_terminated: c_int,
    ) -> Handle;
    pub fn LLVMGetBufferStart(buffer: Handle) -> *const u8;
    pub fn LLVMGetBufferSize(buffer: Handle) -> usize;
    pub fn LLVMDisposeMemoryBuffer(buffer: Handle);

    pub fn LLVMCreateBinary(buffer: Handle, context: Handle, message: &mut *mut c_char) -> Handle;
    pub fn LLVMDisposeBinary(binary: Handle);
    pub fn LLVMObjectFileCopySectionIterator(binary: Handle) -> Handle;
    pub fn LLVMDisposeSectionIterator(section: Handle);
    pub fn LLVMObjectFileIsSectionIteratorAtEnd(binary: Handle, section: Handle) -> c_int;
    pub fn LLVMMoveToNextSection(section: Handle);
    pub fn LLVMGetSectionName(section: Handle) -> *const c_char;
    pub fn LLVMGetSectionContents(section: Handle) -> *const u8;
    pub fn LLVMGetSectionSize(section: Handle) -> u64;

    pub fn LLVMCreateDisasmCPU(
        triple: *const c_char,
        chip: *const c_char,
        state: *mut c_void,
        tag_type: c_int,
        describe_operand: *const c_void,
        look_up_symbol: *const c_void,
    ) -> Handle;
    pub fn LLVMDisasmDispose(disassembler: Handle);
    pub fn LLVMDisasmInstruction(
        disassembler: Handle,
        bytes: *const u8,
        length: u64,
        address: u64,
        text: *mut u8,
        text_length: usize,
    ) -> usize;
}

pub fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        LLVMInitializeAMDGPUTargetInfo();
        LLVMInitializeAMDGPUTarget();
        LLVMInitializeAMDGPUTargetMC();
        LLVMInitializeAMDGPUAsmPrinter();
        LLVMInitializeAMDGPUDisassembler();
    });
}

/// The text of `message`, which is then freed.
///
/// # Safety
/// It must be a message that LLVM has handed over.
pub unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}

/// A handle that is not null, and is disposed of when dropped.
pub struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Owned {
    /// # Safety
    /// `handle` must be null, or else be the caller's to give to `dispose`.
    pub unsafe fn new(
        handle: Handle,
        dispose: unsafe extern "C" fn(Handle),
        what: &str,
    ) -> Result<Self, Failure> {
        let owned = (!handle.is_null()).then(|| Self(handle, dispose));
        owned.ok_or_else(|| failure(format!("LLVM gave no {what}")))
    }
}

impl Deref for Owned {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.1(self.0) }
    }
}

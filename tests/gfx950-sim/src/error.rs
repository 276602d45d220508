//! What can go wrong.

/// Why a code object was not loaded, memory not accessed, or a launch not finished.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes are not a linked code object.
    #[error("not a linked AMDGPU code object: {0}")]
    Image(String),
    /// The code object is for another chip, whose `EF_AMDGPU_MACH` this is.
    #[error("the code object is for machine {0:#x}, and not for gfx950")]
    OtherChip(u8),
    /// LLVM's shared library is missing, or lacks this chip.
    #[error("cannot disassemble: {0}")]
    Disassembler(String),
    /// The kernel cannot be launched like this.
    #[error("cannot launch: {0}")]
    Launch(String),
    /// An allocation of this many bytes would exceed [`Memory::CAPACITY`](crate::Memory::CAPACITY).
    #[error("no memory is left for {0} bytes")]
    OutOfMemory(usize),
    /// The host named memory that is not allocated.
    #[error("{size} bytes at {address:#x} are not in an allocation")]
    NotAllocated {
        /// The first byte.
        address: u64,
        /// How many were asked for.
        size: usize,
    },
    /// An instruction broke a rule.
    #[error("`{instruction}` at {address:#x} in `{kernel}` {fault} (group {group:?}, wave {wave})")]
    Fault {
        /// The kernel's name.
        kernel: String,
        /// The instruction, as the disassembler prints it.
        instruction: String,
        /// Its address in the code object.
        address: u64,
        /// The workgroup's place in the grid.
        group: [u32; 3],
        /// The wave's place in the workgroup.
        wave: u8,
        /// The rule.
        fault: Box<Fault>,
    },
}

/// The rule that an instruction broke. Its text continues a sentence about the instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The simulator lacks this opcode, operand or modifier.
    #[error("has {0}, which the simulator does not know")]
    Unknown(String),
    /// An access left its memory.
    #[error("accesses {size} bytes at {address:#x}, outside {space}")]
    OutOfBounds {
        /// The memory that it should have stayed in.
        space: &'static str,
        /// The first byte.
        address: u64,
        /// The bytes of one lane.
        size: usize,
    },
    /// Something that matters depends on a register or byte that nothing wrote.
    #[error("uses unwritten state in {0}")]
    Undefined(&'static str),
    /// This register still awaits a load.
    #[error("uses {0} before the wait for its load")]
    NotAwaited(String),
    /// Nothing orders this access to LDS after an earlier one.
    #[error("races at LDS address {address:#x} with a {earlier} by wave {wave}")]
    Race {
        /// Where the later access starts.
        address: usize,
        /// The kind of the earlier access.
        earlier: &'static str,
        /// The wave that made it.
        wave: u8,
    },
    /// A barrier waits for this wave, which has ended.
    #[error("waits for wave {0}, which has ended")]
    Barrier(u8),
    /// The workgroup ran past [`Launch::instruction_limit`](crate::Launch::instruction_limit).
    #[error("is still running after {0} instructions")]
    Endless(u64),
    /// The hardware would stop here, or its behaviour is not known.
    #[error("{0}")]
    Illegal(&'static str),
}

/// The result of decoding or executing an instruction.
pub(crate) type Outcome<T = ()> = Result<T, Fault>;

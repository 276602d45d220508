//! An object as assembly text, so that what is read and checked is what runs.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use super::llvm::{self, Owned, TRIPLE};
use super::{Failure, c_name, failure};

/// The code of `symbol`, the one kernel of `object`, under a comment on what it takes.
pub fn listing(object: &[u8], chip: &str, symbol: &str) -> Result<String, Failure> {
    // Two fields of the kernel's descriptor.
    const SCRATCH_BYTES: usize = 4;
    const RESOURCES: usize = 48;
    let (code, descriptor) = (section(object, c".text")?, section(object, c".rodata")?);
    let field = |at: usize| {
        let bytes = descriptor.get(at..).and_then(|rest| rest.first_chunk());
        bytes.map(|&bytes| u32::from_le_bytes(bytes)).ok_or_else(|| failure("no kernel descriptor"))
    };
    let (registers, scratch) = ((field(RESOURCES)? % 64 + 1) * 8, field(SCRATCH_BYTES)?);
    let mut text =
        format!("; {chip}: {registers} vector registers, {scratch} bytes of scratch\n{symbol}:\n");

    let mut instructions = disassemble(&code, chip)?;
    // The code is padded for the instruction cache.
    while instructions.pop_if(|(_, line)| line == "s_nop 0").is_some() {}
    let targets: BTreeSet<_> =
        instructions.iter().filter_map(|(at, line)| Some(branch(*at, line)?.1)).collect();
    let label = |address: usize| format!(".L{}", targets.range(..address).count());
    for (address, line) in &instructions {
        if targets.contains(address) {
            text += &format!("{}:\n", label(*address));
        }
        text += &match branch(*address, line) {
            Some((opcode, target)) => format!("\t{opcode} {}\n", label(target)),
            None => format!("\t{line}\n"),
        };
    }
    Ok(text)
}

/// The opcode and the target of a branch, whose operand counts words from the next instruction.
fn branch(address: usize, line: &str) -> Option<(&str, usize)> {
    let (opcode, words) = line.split_once(' ')?;
    let is_branch = opcode == "s_branch" || opcode.starts_with("s_cbranch_");
    let words = words.parse::<u16>().ok().filter(|_| is_branch)?.cast_signed();
    Some((opcode, (address + 4).checked_add_signed(4 * isize::from(words))?))
}

fn section(object: &[u8], wanted: &CStr) -> Result<Vec<u8>, Failure> {
    use llvm::*;
    // SAFETY: each handle is checked when it is made, and dropped before those that it refers to,
    // and `object` outlives them all. A section is read only before the end.
    unsafe {
        let bytes =
            LLVMCreateMemoryBufferWithMemoryRange(object.as_ptr(), object.len(), c"".as_ptr(), 0);
        let bytes = Owned::new(bytes, LLVMDisposeMemoryBuffer, "buffer")?;
        let binary = LLVMCreateBinary(*bytes, null_mut(), &mut null_mut());
        let binary = Owned::new(binary, LLVMDisposeBinary, "readable object")?;
        let section = LLVMObjectFileCopySectionIterator(*binary);
        let section = Owned::new(section, LLVMDisposeSectionIterator, "sections")?;
        while LLVMObjectFileIsSectionIteratorAtEnd(*binary, *section) == 0 {
            let name = LLVMGetSectionName(*section);
            if !name.is_null() && CStr::from_ptr(name) == wanted {
                let length = LLVMGetSectionSize(*section) as usize;
                let contents = std::slice::from_raw_parts(LLVMGetSectionContents(*section), length);
                return Ok(contents.to_vec());
            }
            LLVMMoveToNextSection(*section);
        }
    }
    Err(failure(format!("the object has no section {wanted:?}")))
}

/// Each instruction of `code`, with its address.
fn disassemble(code: &[u8], chip: &str) -> Result<Vec<(usize, String)>, Failure> {
    let chip = c_name(chip)?;
    // SAFETY: both names end in a NUL, and the callbacks are optional.
    let disassembler = unsafe {
        let handle = llvm::LLVMCreateDisasmCPU(
            TRIPLE.as_ptr(),
            chip.as_ptr(),
            null_mut(),
            0,
            null(),
            null(),
        );
        Owned::new(handle, llvm::LLVMDisasmDispose, "disassembler")?
    };
    let (mut instructions, mut address, mut text) = (Vec::new(), 0, [0; 256]);
    while let rest @ [_, ..] = &code[address..] {
        let (bytes, left, room) = (rest.as_ptr(), rest.len() as u64, text.len());
        // SAFETY: both lengths are those of their buffers.
        let length = unsafe {
            llvm::LLVMDisasmInstruction(*disassembler, bytes, left, 0, text.as_mut_ptr(), room)
        };
        let line = CStr::from_bytes_until_nul(&text).ok().filter(|_| length > 0);
        let line = line.ok_or_else(|| failure(format!("no instruction at byte {address}")))?;
        instructions.push((address, line.to_string_lossy().trim().to_owned()));
        address += length;
    }
    Ok(instructions)
}

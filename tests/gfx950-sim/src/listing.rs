//! A kernel's instructions, from the output of `llvm-objdump`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fmt};

use crate::descriptor::Descriptor;
use crate::error::{Error, Fault, Outcome};
use crate::isa::{self, Action};
use crate::syntax::Syntax;

/// A decoded instruction. It displays as the disassembler prints it.
pub struct Instruction {
    address: u64,
    text: Box<str>,
    /// The index of the instruction that it may branch to.
    pub(crate) target: Option<usize>,
    pub(crate) action: Outcome<Action>,
}

impl Instruction {
    /// Its address in the code object.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The whole of it, such as `s_waitcnt vmcnt(0)`.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its first word, such as `v_add_f32_e32`.
    pub fn mnemonic(&self) -> &str {
        self.text.split_once(' ').map_or(&self.text, |(mnemonic, _)| mnemonic)
    }

    /// Why the simulator cannot execute it, if so.
    pub fn refusal(&self) -> Option<&Fault> {
        self.action.as_ref().err()
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}: {}", self.address, self.text)
    }
}

/// A line such as `s_branch 60  // 000000001B0C: BF82003C <gemm+0x100>`.
pub(crate) struct Line<'a> {
    pub address: u64,
    text: &'a str,
    /// The low half of the first dword of the encoding.
    immediate: u16,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
        let (address, encoding) = comment.split_once(": ")?;
        let immediate = u16::from_str_radix(encoding.get(4..8)?, 16).ok()?;
        Some(Self { address: u64::from_str_radix(address, 16).ok()?, text: text.trim(), immediate })
    }

    fn target(&self) -> Option<u64> {
        let is_branch = self.text.starts_with("s_branch") || self.text.starts_with("s_cbranch");
        let distance = 4 + 4 * i64::from(self.immediate as i16);
        is_branch.then(|| self.address.wrapping_add_signed(distance))
    }
}

pub(crate) fn decode(lines: &[Line], descriptor: &Descriptor) -> Vec<Instruction> {
    let index_of = |address| lines.binary_search_by_key(&address, |line| line.address).ok();
    let decode = |line: &Line| {
        let target = line.target().and_then(index_of);
        let action = isa::decode(Syntax::new(line.text, line.immediate, target, descriptor));
        Instruction { address: line.address, text: line.text.into(), target, action }
    };
    lines.iter().map(decode).collect()
}

pub(crate) fn disassemble(file: &[u8]) -> Result<String, Error> {
    let program = match env::var_os("MLIR_SYS_220_PREFIX") {
        Some(prefix) => PathBuf::from(prefix).join("bin/llvm-objdump"),
        None => "llvm-objdump-22".into(),
    };
    let failed = |why: &dyn fmt::Display| Error::Disassembler(format!("{program:?}: {why}"));
    let mut command = Command::new(&program);
    command.args(["--disassemble", "--disassemble-zeroes", "-"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| failed(&error))?;
    // It reads all its input before it prints, so the pipes cannot block each other.
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(file));
    let output = child.wait_with_output().map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr)));
    }
    written.map_err(|error| failed(&error))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

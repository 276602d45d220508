//! The program in `no-jit`, which shows that a bundle needs no compiler to run.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{built_executables, target_dir};

/// Builds it by itself, so that no other package turns `jit` on, and makes sure of that.
pub fn build(sh: &Shell, profile: &str) -> Result<PathBuf> {
    let arguments = ["--package", "zellige-no-jit", "--profile", profile];
    let [program] = built_executables(sh, &arguments, ["no-jit"])?;
    let crates = cmd!(sh, "cargo tree --package zellige-no-jit --prefix none").read()?;
    ensure!(!crates.contains("mlir-sys"), "zellige-no-jit depends on MLIR");
    ensure!(!has_llvm(sh, &program)?, "{} links LLVM", program.display());
    Ok(program)
}

/// Has the `zellige` command make a bundle, and the program find all its variants there. Returns
/// the program.
pub fn test(sh: &Shell) -> Result<PathBuf> {
    let program = build(sh, "dev")?;
    let [zellige] = built_executables(sh, &["--workspace", "--test", "cli"], ["zellige"])?;
    ensure!(has_llvm(sh, &zellige)?, "the search for LLVM does not find it in the compiler");
    let bundle = target_dir(sh).join("no-jit.bundle");
    cmd!(sh, "bash no-jit/bundle.sh {zellige} {bundle} sm_90a").run()?;
    cmd!(sh, "{program} {bundle} sm_90a").run()?;
    Ok(program)
}

/// Whether `program` names LLVM's library, or holds the message with which LLVM gives up.
fn has_llvm(sh: &Shell, program: &Path) -> Result<bool> {
    let search = cmd!(sh, "grep --count --fixed-strings -e libLLVM -e 'LLVM ERROR' {program}");
    Ok(search.ignore_status().read()?.parse::<usize>()? > 0)
}

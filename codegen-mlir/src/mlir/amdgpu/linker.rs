//! Runs `ld.lld`, since HIP loads only linked code objects.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs, io};

/// The environment variable that names the linker.
const VARIABLE: &str = "ZELLIGE_LLD";

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(
        "code for an AMD GPU needs the linker `ld.lld`, and none of {0:?} exists. Install ROCm or \
         LLVM's lld, or name it in {VARIABLE}"
    )]
    Missing(Vec<PathBuf>),
    #[error("cannot run the linker {0:?}: {1}")]
    Unusable(PathBuf, io::Error),
    #[error("the linker {0:?} failed ({1}): {2}")]
    Failed(PathBuf, ExitStatus, String),
    #[error("cannot pass the code to the linker through a temporary file: {0}")]
    Files(#[from] io::Error),
}

/// Where the linker may be, in order of preference. Bare names are looked for on `PATH`.
fn candidates() -> Vec<PathBuf> {
    let setting = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(linker) = setting(VARIABLE) {
        return vec![linker];
    }
    let rocm = setting("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into());
    let built_with =
        option_env!("MLIR_SYS_220_PREFIX").map(|llvm| Path::new(llvm).join("bin/ld.lld"));
    built_with.into_iter().chain([rocm.join("llvm/bin/ld.lld"), "ld.lld".into()]).collect()
}

/// The code object of the relocatable `object`.
pub fn link(object: &[u8]) -> Result<Vec<u8>, LinkError> {
    let folder = tempfile::tempdir()?;
    let [input, output] = ["kernel.o", "kernel.hsaco"].map(|name| folder.path().join(name));
    fs::write(&input, object)?;
    let linkers = candidates();
    for linker in &linkers {
        let mut command = Command::new(linker);
        match command.args(["-shared", "--threads=1", "-o"]).args([&output, &input]).output() {
            Ok(finished) if finished.status.success() => return Ok(fs::read(output)?),
            Ok(finished) => {
                let complaint = String::from_utf8_lossy(&finished.stderr).trim().to_owned();
                return Err(LinkError::Failed(linker.clone(), finished.status, complaint));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(LinkError::Unusable(linker.clone(), error)),
        }
    }
    Err(LinkError::Missing(linkers))
}

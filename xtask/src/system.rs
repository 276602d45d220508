//! The Debian packages that the tasks need, and their installation.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

/// LLVM and MLIR, libclang for bindgen, and a C++ compiler for melior's TableGen bindings.
///
/// `llvm-config --system-libs` names z3, libxml2, zlib and zstd; `llvm-22-dev` brings the first two.
pub const COMPILER: &[&str] = &[
    "g++",
    "libclang-22-dev",
    "libmlir-22-dev",
    "libpolly-22-dev",
    "libzstd-dev",
    "lld-22",
    "llvm-22-dev",
    "mlir-22-tools",
    "zlib1g-dev",
];

/// What installs the tools that come from PyPI.
pub const PYTHON: &[&str] = &["python3", "python3-venv"];

/// `strip` and `xz`.
pub const PACKING: &[&str] = &["binutils", "xz-utils"];

/// Names the LLVM to build with; `.cargo/config.toml` defaults it to [`DEBIAN_PREFIX`].
const PREFIX_VARIABLE: &str = "MLIR_SYS_220_PREFIX";
const DEBIAN_PREFIX: &str = "/usr/lib/llvm-22";

const BRING_YOUR_OWN: &str = "To use another LLVM 22 that has MLIR, set MLIR_SYS_220_PREFIX and \
    TABLEGEN_220_PREFIX to the folder that holds its bin/llvm-config. The build also needs \
    libclang and a C++ compiler, and the tests need python3 with venv.";

/// Installs the packages of `groups` that are missing, and says which.
///
/// Whoever brings their own LLVM looks after their own system, so then it installs nothing.
pub fn install(sh: &Shell, groups: &[&[&str]]) -> Result<()> {
    let prefix = sh.var(PREFIX_VARIABLE).unwrap_or_else(|_| DEBIAN_PREFIX.to_owned());
    let has_llvm = Path::new(&prefix).join("bin/llvm-config").exists();
    if Path::new(&prefix) != Path::new(DEBIAN_PREFIX) {
        ensure!(has_llvm, "{PREFIX_VARIABLE} is `{prefix}`, which has no bin/llvm-config");
        return Ok(());
    }
    if output(cmd!(sh, "apt-get --version")).is_none() {
        ensure!(has_llvm, "LLVM 22 is missing, and xtask installs only with apt. {BRING_YOUR_OWN}");
        return Ok(());
    }

    let mut missing = groups.concat();
    missing.retain(|package| !is_installed(sh, package));
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing these Debian packages: {}", missing.join(" "));
    // One unreachable third-party source fails the update, though Debian's lists did arrive.
    if apt_get(sh, &missing)?.arg("update").run().is_err() {
        eprintln!("`apt-get update` failed; going on with the package lists at hand.");
    }
    let unknown: Vec<_> = missing.iter().copied().filter(|name| !is_offered(sh, name)).collect();
    ensure!(
        unknown.is_empty(),
        "this system's apt sources do not offer {}. Debian 12 has LLVM 22 with its updates and \
         security suites enabled, and apt.llvm.org has it for other releases. {BRING_YOUR_OWN}",
        unknown.join(", ")
    );
    apt_get(sh, &missing)?
        .args(["install", "--yes", "--no-install-recommends"])
        .args(&missing)
        .run()
        .context("apt could not install the packages")
}

/// An `apt-get` that runs as root and asks no questions.
fn apt_get<'a>(sh: &'a Shell, wanted: &[&str]) -> Result<xshell::Cmd<'a>> {
    let command = if output(cmd!(sh, "id -u")).as_deref() == Some("0") {
        cmd!(sh, "env")
    } else if output(cmd!(sh, "sudo --version")).is_some() {
        cmd!(sh, "sudo env")
    } else {
        bail!(
            "installing packages needs root, and there is no sudo. As root, run: apt-get update && \
             apt-get install --no-install-recommends {}",
            wanted.join(" ")
        );
    };
    // A machine that has just started often has an unattended upgrade holding the lock.
    Ok(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qoDPkg::Lock::Timeout=120"]))
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let format = "--showformat=${db:Status-Status}\n";
    output(cmd!(sh, "dpkg-query --show {format} {package}"))
        .is_some_and(|states| states.lines().any(|state| state == "installed"))
}

fn is_offered(sh: &Shell, package: &str) -> bool {
    output(cmd!(sh, "apt-cache show {package}")).is_some_and(|record| !record.is_empty())
}

/// What `command` prints, if it exists and succeeds.
pub fn output(command: xshell::Cmd<'_>) -> Option<String> {
    command.quiet().ignore_stderr().read().ok()
}

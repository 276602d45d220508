//! The workspace's chores: `cargo xtask TASK`.
//!
//! It depends on no other crate of the workspace, so that it builds before LLVM is installed.

mod amd;
mod no_jit;
mod pack;
mod python;
mod system;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::python::Tools;

const USAGE: &str = "\
Usage: cargo xtask TASK

Every task first installs what it needs and lacks.

  setup         Install all that the other tasks need
  demo          Compile, run and check a blockwise fp8 GEMM
  test [ARG..]  Run the workspace's tests; the arguments go to `cargo test`
  simulate [ARG..]
                Run every GPU test and `zellige check` on the simulated gfx950; or, with
                arguments, the tests that they select
  lint          Run rustfmt, clippy, rustdoc, ruff and mypy
  pack [--dev]  Write dist/zellige-gpu.tar.xz, for a GPU machine without Rust or LLVM";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let arguments: Vec<&str> = arguments.iter().map(AsRef::as_ref).collect();
    let outcome = match arguments[..] {
        ["setup"] => in_workspace(setup),
        ["demo"] => in_workspace(demo),
        ["test", ref rest @ ..] => in_workspace(|sh| test(sh, rest)),
        ["simulate", ref rest @ ..] => in_workspace(|sh| amd::simulate(sh, rest)),
        ["lint"] => in_workspace(lint),
        ["pack"] => in_workspace(|sh| pack::pack(sh, "release")),
        ["pack", "--dev"] => in_workspace(|sh| pack::pack(sh, "dev")),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn in_workspace(task: impl FnOnce(&Shell) -> Result<()>) -> Result<()> {
    let sh = Shell::new()?;
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    sh.change_dir(manifest.parent().unwrap_or(manifest));
    task(&sh)
}

/// The folder for build products.
fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Runs `cargo build` with `arguments`, and returns the path of each executable or shared library
/// that `names` lists.
fn built_executables<const N: usize>(
    sh: &Shell,
    arguments: &[&str],
    names: [&str; N],
) -> Result<[PathBuf; N]> {
    let json = "--message-format=json-render-diagnostics";
    let messages = cmd!(sh, "cargo build {arguments...} {json}").read()?;
    let messages: Vec<serde_json::Value> =
        messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let mut paths = names.map(PathBuf::from);
    for (name, path) in names.into_iter().zip(&mut paths) {
        let mut named = messages.iter().filter(|message| message["target"]["name"] == name);
        let built = named.find_map(|message| {
            let library = message["filenames"][0].as_str().filter(|it| it.ends_with(".so"));
            message["executable"].as_str().or(library)
        });
        *path = built.with_context(|| format!("cargo built no executable `{name}`"))?.into();
    }
    Ok(paths)
}

fn setup(sh: &Shell) -> Result<()> {
    system::install(sh, &[system::COMPILER, system::PYTHON, system::PACKING])?;
    let tools = Tools::open(sh)?;
    tools.ptxas()?;
    tools.ruff()?;
    tools.mypy()?;
    amd::Rocm::install(sh)?;
    eprintln!("Everything is installed.");
    Ok(())
}

fn demo(sh: &Shell) -> Result<()> {
    system::install(sh, &[system::COMPILER])?;
    Ok(cmd!(sh, "cargo run --example 09_blockwise_gemm").run()?)
}

fn test(sh: &Shell, arguments: &[&str]) -> Result<()> {
    system::install(sh, &[system::COMPILER, system::PYTHON])?;
    let ptxas = match sh.var_os("ZELLIGE_PTXAS") {
        Some(chosen) => chosen.into(),
        None => Tools::open(sh)?.ptxas()?,
    };
    let rocm = amd::Rocm::install(sh)?;
    let run = |arguments: &[&str]| {
        let tests = cmd!(sh, "cargo test --workspace {arguments...}");
        tests.env("ZELLIGE_PTXAS", &ptxas).envs(rocm.variables()).run()
    };
    if !arguments.is_empty() {
        return Ok(run(arguments)?);
    }
    // Left to itself, cargo would link LLVM into each example. `tests/it` runs their checks.
    run(&["--tests"])?;
    run(&["--doc"])?;
    {
        // That HIP needs a newer C++ library than the system's, and has one beside it.
        let _found = rocm.library_folder().map(|folder| sh.push_env("LD_LIBRARY_PATH", folder));
        run(&["--lib", "--", "--ignored", rocm.tests()])?;
    }
    let no_jit = no_jit::test(sh)?;
    amd::test(sh, &no_jit)
}

fn lint(sh: &Shell) -> Result<()> {
    system::install(sh, &[system::COMPILER, system::PYTHON])?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    lint_python(sh)?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    cmd!(sh, "cargo clippy --package zellige --no-default-features -- -D warnings").run()?;
    cmd!(sh, "cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    Ok(())
}

fn lint_python(sh: &Shell) -> Result<()> {
    let tools = Tools::open(sh)?;
    let (ruff, mypy) = (tools.ruff()?, tools.mypy()?);
    cmd!(sh, "{ruff} check").run()?;
    cmd!(sh, "{ruff} format --check").run()?;

    let files = cmd!(sh, "{ruff} check --show-files").read()?;
    let is_source = |file: &&Path| {
        let is_test = file.iter().any(|folder| folder == "tests");
        !is_test && file.extension().is_some_and(|extension| extension == "py")
    };
    let root = sh.current_dir();
    let files = files.lines().map(Path::new).map(|file| file.strip_prefix(&root).unwrap_or(file));
    let sources: Vec<_> = files.filter(is_source).collect();
    if !sources.is_empty() {
        let cache = target_dir(sh).join("mypy");
        // PyTorch is too large to install only for its types.
        cmd!(sh, "{mypy} --strict --ignore-missing-imports --cache-dir {cache} {sources...}")
            .run()?;
    }
    Ok(())
}

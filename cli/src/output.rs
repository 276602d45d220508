//! Text to the terminal without panics, and files that appear whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Prints a line of the command's result. Unlike `println!`, it returns its failure.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::to_stdout((format!($($format)*) + "\n").as_bytes())
    };
}

/// Prints a remark to standard error. If that fails, there is nowhere left to say so.
macro_rules! note {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($format)*);
    }};
}

pub(crate) use {note, say};

/// Writes to standard output.
///
/// A reader that has left, as `head` does, is no failure: the command goes on, so that its files
/// and its exit status do not depend on who is listening.
pub fn to_stdout(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Makes `bytes` the content of `path` in one step.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        if is_stream(path) {
            return fs::write(path, bytes);
        }
        // A link stays a link; it is its target that changes.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let mut draft = draft_for(&path)?;
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now, before any long work, if [`write_file`] has no chance later.
pub fn ensure_writable(path: &Path) -> Result<()> {
    if !is_stream(path) {
        draft_for(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Whether `path` is a pipe or a device such as `/dev/null`, which must not be replaced.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// A temporary file that can be renamed to `path`.
fn draft_for(path: &Path) -> io::Result<NamedTempFile> {
    if path.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    // Opened by hand to get a new file's usual permissions; tempfile's own are the owner's alone.
    let create = |draft: &Path| fs::File::create_new(draft);
    tempfile::Builder::new().prefix(".zellige-").make_in(folder.unwrap_or(Path::new(".")), create)
}

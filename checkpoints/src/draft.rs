//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

/// The next content of a path. Dropping it leaves the path as it was; on Linux the draft has no
/// name, so that even a process that is killed leaves nothing behind.
#[derive(Debug)]
pub struct Draft(Kind);

#[derive(Debug)]
enum Kind {
    File(AtomicWriteFile),
    /// A pipe, or a device such as `/dev/null`, must not be replaced, and cannot seek.
    Stream {
        path: PathBuf,
        spool: File,
    },
}

impl Draft {
    /// Starts an empty draft. If `path` is a link, it is its target that will change.
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self(match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(found) if found.is_file() => {
                Kind::File(AtomicWriteFile::open(fs::canonicalize(path)?)?)
            }
            Ok(_) => Kind::Stream { path: path.to_owned(), spool: tempfile::tempfile()? },
            Err(_) if path.to_string_lossy().ends_with('/') => {
                return Err(ErrorKind::IsADirectory.into());
            }
            Err(_) => Kind::File(AtomicWriteFile::open(path)?),
        }))
    }

    /// Where to write.
    pub fn file(&self) -> &File {
        match &self.0 {
            Kind::File(file) => file.as_file(),
            Kind::Stream { spool, .. } => spool,
        }
    }

    /// Makes the draft the content of its path.
    pub fn publish(self) -> io::Result<()> {
        match self.0 {
            Kind::File(file) => file.commit(),
            Kind::Stream { path, mut spool } => {
                spool.rewind()?;
                io::copy(&mut spool, &mut File::create(path)?).map(drop)
            }
        }
    }
}

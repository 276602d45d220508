//! Why a checkpoint cannot be read or written.

use std::io;
use std::path::{Path, PathBuf};

/// The result of reading or writing a checkpoint.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with the file or the tensor that it concerns.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refuses to read a file.
    #[error("cannot read {}: {error}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// The system's answer.
        error: io::Error,
    },

    /// The system refuses to write a file.
    #[error("cannot write {}: {error}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        error: io::Error,
    },

    /// A file or folder is refused as a whole.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// The kind of reason.
        fault: Fault,
        /// The rule that it breaks.
        reason: String,
    },

    /// One tensor is refused.
    #[error("tensor `{name}` {reason}")]
    #[non_exhaustive]
    Tensor {
        /// Its name.
        name: String,
        /// The kind of reason.
        fault: Fault,
        /// The rule that it breaks.
        reason: String,
    },

    /// A device cannot take a tensor, or give it back.
    #[error("tensor `{name}`: {error}")]
    #[non_exhaustive]
    Device {
        /// Its name.
        name: String,
        /// The device's answer.
        error: Box<zellige::Error>,
    },
}

/// The kinds of reason for which a file or a tensor is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A tensor, a scale or a shard is not there.
    Missing,
    /// A file ends early.
    Truncated,
    /// It can be read in more than one way.
    Ambiguous,
    /// It is well formed, but Zellige lacks its format or its version, or it exceeds a limit.
    Unsupported,
    /// It contradicts itself, or what it is asked to be.
    Invalid,
}

impl Error {
    /// The kind of reason, if a file or a tensor was refused.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::File { fault, .. } | Self::Tensor { fault, .. } => Some(*fault),
            _ => None,
        }
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Read { path: path.to_owned(), error }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Write { path: path.to_owned(), error }
    }

    pub(crate) fn on_device(name: &str) -> impl Fn(zellige::Error) -> Self {
        move |error| Self::Device { name: name.to_owned(), error: Box::new(error) }
    }
}

impl Fault {
    pub(crate) fn in_file(self, path: &Path, reason: impl Into<String>) -> Error {
        Error::File { path: path.to_owned(), fault: self, reason: reason.into() }
    }

    /// `reason` continues the sentence that "tensor `name`" begins.
    pub(crate) fn in_tensor(self, name: &str, reason: impl Into<String>) -> Error {
        Error::Tensor { name: name.to_owned(), fault: self, reason: reason.into() }
    }
}

//! One safetensors file: its header, and its tensors mapped into memory.
//!
//! The header is checked here because the `safetensors` crate's errors name no tensor. Each tensor
//! is mapped by itself while it is read, so neither resident memory nor address space grows with
//! the file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::Value;

use crate::json::{self, Members};
use crate::{Error, Fault, Result};

/// The header's one key that is no tensor.
pub const METADATA_KEY: &str = "__metadata__";

/// What a file's header lists.
pub struct Shard {
    pub path: PathBuf,
    pub entries: BTreeMap<String, Entry>,
    pub metadata: BTreeMap<String, String>,
}

/// A tensor as a header lists it, before anything is made of its name or its type.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// From the start of the file.
    span: Range<u64>,
    file: Arc<(PathBuf, File)>,
}

impl Shard {
    /// Opens `path`, and checks that every tensor that its header lists is there.
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe could wait for ever.
        let found = path.metadata().map_err(Error::reading(path))?;
        if !found.is_file() {
            return Err(Fault::Unsupported.in_file(path, "it is not a regular file"));
        }
        let file = File::open(path).map_err(Error::reading(path))?;
        let header = read_header(path, &file, found.len())?;
        let foreign = |error| {
            Fault::Invalid.in_file(path, format!("its header is not that of safetensors: {error}"))
        };
        let Members::<Value>(members) = serde_json::from_slice(&header).map_err(foreign)?;

        let file = Arc::new((path.to_owned(), file));
        let (mut entries, mut metadata) = (BTreeMap::new(), None);
        for (name, member) in members {
            if name == METADATA_KEY {
                metadata = serde_json::from_value(member).map_err(foreign)?;
                continue;
            }
            let entry = Entry::parse(&name, member, 8 + header.len() as u64, &file)?;
            if let Some(twin) = entries.insert(name, entry) {
                let reason = format!("is listed twice in {}", path.display());
                return Err(Fault::Ambiguous.in_tensor(&twin.name, reason));
            }
        }
        check_spans(&entries, found.len())?;
        Ok(Self { path: path.to_owned(), entries, metadata: metadata.unwrap_or_default() })
    }
}

fn read_header(path: &Path, mut file: &File, file_bytes: u64) -> Result<Vec<u8>> {
    if file_bytes < 8 {
        let reason = format!("with {file_bytes} bytes, it is too short for safetensors");
        return Err(Fault::Truncated.in_file(path, reason));
    }
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).map_err(Error::reading(path))?;
    if &prefix == b"version " {
        let reason = "it is a Git LFS pointer; `git lfs pull` fetches the file itself";
        return Err(Fault::Missing.in_file(path, reason));
    }
    let header_bytes = u64::from_le_bytes(prefix);
    if header_bytes > json::MAX_BYTES {
        return Err(Fault::Invalid.in_file(path, "it is not a safetensors file"));
    }
    if 8 + header_bytes > file_bytes {
        return Err(Fault::Truncated.in_file(path, "it is truncated inside its header"));
    }
    let mut header = vec![0; header_bytes as usize];
    file.read_exact(&mut header).map_err(Error::reading(path))?;
    Ok(header)
}

fn check_spans(entries: &BTreeMap<String, Entry>, file_bytes: u64) -> Result<()> {
    let mut in_order: Vec<_> = entries.values().filter(|entry| entry.bytes() > 0).collect();
    in_order.sort_by_key(|entry| entry.span.start);
    in_order.iter().try_for_each(|entry| entry.check_inside(file_bytes))?;
    match in_order.array_windows().find(|[first, next]| first.span.end > next.span.start) {
        Some([first, next]) => {
            Err(Fault::Invalid.in_tensor(&next.name, format!("overlaps `{}`", first.name)))
        }
        None => Ok(()),
    }
}

impl Entry {
    fn parse(name: &str, member: Value, start: u64, file: &Arc<(PathBuf, File)>) -> Result<Self> {
        let invalid = |reason| Fault::Invalid.in_tensor(name, reason);
        let TensorInfo { dtype, shape, data_offsets: (from, to) } = serde_json::from_value(member)
            .map_err(|error| invalid(format!("has an entry that cannot be read: {error}")))?;
        if byte_count(dtype, &shape).is_none_or(|bytes| to.checked_sub(from) != Some(bytes)) {
            return Err(invalid(format!(
                "is {dtype} of shape {shape:?}, which does not match its bytes {from}..{to}"
            )));
        }
        let span = start.saturating_add(from as u64)..start.saturating_add(to as u64);
        Ok(Self { name: name.to_owned(), dtype, shape, span, file: Arc::clone(file) })
    }

    pub fn bytes(&self) -> u64 {
        byte_count(self.dtype, &self.shape).unwrap_or_default() as u64
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    fn check_inside(&self, file_bytes: u64) -> Result<()> {
        if self.span.end <= file_bytes {
            return Ok(());
        }
        let (end, path) = (self.span.end, self.file.0.display());
        let reason = format!("is truncated: it ends at byte {end}, and {path} has {file_bytes}");
        Err(Fault::Truncated.in_tensor(&self.name, reason))
    }

    /// Its bytes, which need not be aligned.
    pub fn map(&self) -> Result<Mmap> {
        let (path, file) = &*self.file;
        let mut options = MmapOptions::new();
        options.len(self.bytes() as usize);
        if self.bytes() > 0 {
            // A file that has shrunk since it was opened would otherwise end the process.
            self.check_inside(file.metadata().map_err(Error::reading(path))?.len())?;
            options.offset(self.span.start);
        }
        // SAFETY: the map is read-only and lives for one read of the tensor, during which
        // `Checkpoint::open` requires that nothing writes to the file.
        unsafe { options.map(file) }.map_err(Error::reading(path))
    }
}

/// The size of a tensor, if it is a whole number of bytes and no product of its extents overflows.
pub fn byte_count(dtype: Dtype, shape: &[usize]) -> Option<usize> {
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &n| bits.checked_mul(n.max(1)))?;
    let bits = if shape.contains(&0) { 0 } else { bits };
    bits.is_multiple_of(8).then_some(bits / 8)
}

//! JSON files as editors, shells and Python save them.

use std::fmt;
use std::fs;
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};

use crate::{Error, Fault, Result};

/// The limit that safetensors sets on its header, which serves for the JSON files beside it too.
pub const MAX_BYTES: u64 = 100_000_000;

/// Reads a file in UTF-8 or UTF-16, with or without a byte order mark.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let found = path.metadata().map_err(Error::reading(path))?;
    if !found.is_file() || found.len() > MAX_BYTES {
        let rule = format!("it must be a regular file of at most {MAX_BYTES} bytes");
        return Err(Fault::Unsupported.in_file(path, rule));
    }
    let text = decode(&fs::read(path).map_err(Error::reading(path))?);
    serde_json::from_slice(&without_non_finite(text.trim_start_matches('\u{feff}'))).map_err(
        |error| {
            let fault = if error.is_eof() { Fault::Truncated } else { Fault::Invalid };
            fault.in_file(path, format!("its JSON cannot be read: {error}"))
        },
    )
}

/// Decoding is lossy, so that a legacy encoding in a field of no interest does no harm.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xFF, 0xFE, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. They become zeros of the same width, so
/// that errors keep their positions.
fn without_non_finite(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let (mut at, mut in_string) = (0, false);
    while let Some(rest) = bytes.get_mut(at..) {
        match rest {
            [b'"', ..] => in_string = !in_string,
            [b'\\', ..] => at += 1,
            _ if in_string => {}
            _ if rest.starts_with(b"NaN") => rest[..3].copy_from_slice(b"0  "),
            _ if rest.starts_with(b"Infinity") => rest[..8].copy_from_slice(b"0       "),
            _ => {}
        }
        at += 1;
    }
    bytes
}

/// The members of an object. Unlike a map, it does not hide a key that comes twice.
pub struct Members<T>(pub Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collector<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collector<T> {
            type Value = Members<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<T>, A::Error> {
                let members = std::iter::from_fn(|| map.next_entry().transpose());
                members.collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(Collector(PhantomData))
    }
}

//! From a path to the shards of a checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::json::{self, Members};
use crate::shard::Shard;
use crate::{Error, Fault, Result};

const INDEX: &str = ".safetensors.index.json";
const SINGLE: &str = ".safetensors";

/// The shards that `path` stands for, and the folder that holds their configuration. A shard keeps
/// only the tensors that the index assigns to it.
pub fn open(path: &Path) -> Result<(Vec<Shard>, PathBuf)> {
    let file = if path.is_dir() { main_file(path)? } else { path.to_owned() };
    let folder = file.parent().unwrap_or(Path::new("")).to_owned();
    let shards = match file.to_string_lossy().ends_with(INDEX) {
        true => open_index(&file, &folder)?,
        false => vec![Shard::open(&file)?],
    };
    Ok((shards, folder))
}

/// The index or the single file of `folder`: the one with the usual name, else the only one.
fn main_file(folder: &Path) -> Result<PathBuf> {
    let listing = fs::read_dir(folder).map_err(Error::reading(folder))?;
    let mut names: Vec<_> = listing
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        // macOS leaves a `._NAME` beside each file that it copies.
        .filter(|name| !name.starts_with('.'))
        .collect();
    names.sort();

    let usual = [INDEX, SINGLE].map(|ending| format!("model{ending}"));
    if let Some(name) = usual.iter().find(|name| names.contains(name)) {
        return Ok(folder.join(name));
    }
    for ending in [INDEX, SINGLE] {
        let found: Vec<_> = names.iter().filter(|name| name.ends_with(ending)).collect();
        match found[..] {
            [] => {}
            [only] if !is_one_of_several(only) => return Ok(folder.join(only)),
            [first, ..] => {
                let reason = format!(
                    "there is no model{INDEX} to say which files belong with {first}; add it, or \
                     name one file"
                );
                return Err(Fault::Ambiguous.in_file(folder, reason));
            }
        }
    }
    Err(Fault::Missing.in_file(folder, "the folder has no safetensors file"))
}

/// Whether `name` is like `model-00001-of-00163.safetensors`.
fn is_one_of_several(name: &str) -> bool {
    let count = name.strip_suffix(SINGLE).and_then(|stem| stem.rsplit_once("-of-"));
    count.is_some_and(|(_, count)| count.parse().is_ok_and(|count: u32| count > 1))
}

fn open_index(path: &Path, folder: &Path) -> Result<Vec<Shard>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: Members<PathBuf>,
    }

    let Index { weight_map: Members(members) } = json::read(path)?;
    let mut homes = BTreeMap::new();
    for (name, file) in &members {
        if homes.insert(name, file).is_some_and(|other| other != file) {
            let reason = format!("is assigned to two shards by {}", path.display());
            return Err(Fault::Ambiguous.in_tensor(name, reason));
        }
    }
    let mut tenants = BTreeMap::<_, Vec<&str>>::new();
    for (name, file) in homes {
        tenants.entry(file).or_default().push(name);
    }
    tenants.iter().map(|(file, names)| open_shard(folder, file, names)).collect()
}

/// Opens the shard to which the index assigns `names`, which are sorted and not empty.
fn open_shard(folder: &Path, file: &Path, names: &[&str]) -> Result<Shard> {
    let refuse = |fault: Fault, name, reason| {
        fault.in_tensor(name, format!("is assigned to the shard {}, {reason}", file.display()))
    };
    // Links are followed wherever they lead: Hugging Face's cache is made of them.
    if !file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(refuse(Fault::Invalid, names[0], "which is outside the checkpoint's folder"));
    }
    let path = folder.join(file);
    if matches!(path.try_exists(), Ok(false)) {
        return Err(refuse(Fault::Missing, names[0], "which is missing"));
    }
    let mut shard = Shard::open(&path)?;
    if let Some(name) = names.iter().find(|&&name| !shard.entries.contains_key(name)) {
        return Err(refuse(Fault::Missing, name, "which does not hold it"));
    }
    shard.entries.retain(|name, _| names.binary_search(&name.as_str()).is_ok());
    Ok(shard)
}

//! Shards, indexes, configurations and headers, whole and damaged.

use std::fs;

use safetensors::Dtype::F32;
use zellige_checkpoints::Checkpoint;
use zellige_checkpoints::Fault::{Ambiguous, Invalid, Missing, Truncated};

use crate::support::{Folder, Stored, assert_refused, dequantized};

const INDEX: &str = "model.safetensors.index.json";
const FIRST: &str = "model-00001-of-00002.safetensors";
const SECOND: &str = "model-00002-of-00002.safetensors";
const CONFIG: &str = r#"{
  "_name_or_path": "café \"NaN\"",
  "quantization_config": {"weight_block_size": [64, 64]}
}"#;

fn index(scale_shard: &str) -> String {
    format!(
        r#"{{"metadata": {{"total_size": 12816}},
        "weight_map": {{"weight": "{FIRST}", "weight_scale_inv": "{scale_shard}"}}}}"#
    )
}

/// A weight in one shard and its scales in another, and its values.
fn sharded() -> (Folder, Vec<f32>) {
    let (codes, scales) = (Stored::e4m3(&[100, 128]), Stored::floats(F32, &[2, 2]));
    let stale = Stored::floats_of(F32, &[2, 2], &[9.0; 4]);
    let folder = Folder::new()
        .shard(FIRST, &[("weight", &codes), ("weight_scale_inv", &stale)])
        .shard(SECOND, &[("weight_scale_inv", &scales)])
        .file(INDEX, index(SECOND))
        .file("config.json", CONFIG);
    (folder, codes.times(&scales, [100, 128], [64, 64]))
}

#[track_caller]
fn assert_reads(checkpoint: &Checkpoint, expected: &[f32]) {
    assert!(dequantized(checkpoint.weight("weight").unwrap()) == expected);
}

#[test]
fn the_index_pairs_a_weight_with_scales_in_another_shard() {
    let (folder, expected) = sharded();
    assert_reads(&folder.open(), &expected);
    assert_reads(&Checkpoint::open(folder.join(INDEX)).unwrap(), &expected);

    // Hugging Face's cache keeps the files elsewhere, and links to them.
    let blobs = Folder::new();
    fs::rename(folder.join(SECOND), blobs.join("blob")).unwrap();
    std::os::unix::fs::symlink(blobs.join("blob"), folder.join(SECOND)).unwrap();
    assert_reads(&folder.open(), &expected);
}

#[test]
fn what_an_index_promises_must_be_there() {
    let with_index = |index: &str| sharded().0.file(INDEX, index);
    with_index(&format!(r#"{{"weight_map": {{"weight": "{FIRST}"}}}}"#))
        .is_refused(Missing, "`weight` is F8_E4M3, and its scales are missing");
    with_index(&format!(r#"{{"weight_map": {{"weight_scale_inv": "{SECOND}"}}}}"#))
        .is_refused(Missing, "`weight_scale_inv` holds scales, and its weight is missing");
    with_index(&index("gone.safetensors"))
        .is_refused(Missing, "`weight_scale_inv` is assigned to the shard gone.safetensors");
    with_index(&format!(r#"{{"weight_map": {{"bias": "{FIRST}"}}}}"#))
        .is_refused(Missing, "which does not hold it");
    with_index(&format!(r#"{{"weight_map": {{"weight": "{FIRST}", "weight": "{SECOND}"}}}}"#))
        .is_refused(Ambiguous, "`weight` is assigned to two shards");
    with_index("{}").is_refused(Invalid, "missing field `weight_map`");
    with_index(&index(SECOND)[..60]).is_refused(Truncated, INDEX);
}

#[test]
fn a_shard_must_lie_in_the_folder() {
    let (other, _) = sharded();
    let beside = format!("../{}/{SECOND}", other.path().file_name().unwrap().display());
    for path in [&beside, other.join(SECOND).to_str().unwrap()] {
        sharded().0.file(INDEX, index(path)).is_refused(Invalid, "outside the checkpoint's folder");
    }
}

#[test]
fn shards_need_their_index() {
    let (folder, _) = sharded();
    fs::remove_file(folder.join(INDEX)).unwrap();
    folder.is_refused(Ambiguous, "there is no model.safetensors.index.json");
    fs::remove_file(folder.join(SECOND)).unwrap();
    folder.is_refused(Ambiguous, "there is no model.safetensors.index.json");
    Folder::new().is_refused(Missing, "the folder has no safetensors file");
}

#[test]
fn json_as_it_is_saved() {
    let savers: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |latin_1| latin_1.chars().map(|letter| letter as u8).collect(),
        |python| python.replacen('{', r#"{"limits": [NaN, -Infinity, Infinity],"#, 1).into(),
    ];
    for save in savers {
        let (folder, expected) = sharded();
        let folder = folder.file(INDEX, save(&index(SECOND))).file("config.json", save(CONFIG));
        assert_reads(&folder.open(), &expected);
    }
}

#[test]
fn a_configuration_matters_only_to_quantized_weights() {
    let (folder, expected) = sharded();
    let folder = folder.file("config.json", format!(r#"{{"text_config": {CONFIG}}}"#));
    assert_reads(&folder.open(), &expected);

    sharded().0.file("config.json", "{,}").is_refused(Invalid, "config.json: its JSON");
    for block in ["[0, 64]", "[64]", "[-1, 64]", r#""big""#] {
        let config = format!(r#"{{"weight_block_size": {block}}}"#);
        sharded().0.config(&config).is_refused(Invalid, "a block size must be two");
    }
    let plain = Folder::with(&[("x", &Stored::scalar(1.0))]).file("config.json", "{,}");
    assert_eq!(plain.open().weights().count(), 1);
}

fn with_header(header: &str, data: &[u8]) -> Folder {
    let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
    Folder::new().file("model.safetensors", bytes)
}

#[test]
fn data_need_not_be_aligned() {
    for padding in ["", " ", "  ", "   "] {
        let header = r#"{"w":{"dtype":"F8_E4M3","shape":[1,3],"data_offsets":[0,3]},
            "w_scale":{"dtype":"F32","shape":[],"data_offsets":[3,7]},
            "none":{"dtype":"F32","shape":[0,2],"data_offsets":[7,7]}}"#;
        let data = [&[0x38, 0x7E, 0xC0][..], &0.5_f32.to_le_bytes()].concat();
        let folder = with_header(&format!("{header}{padding}"), &data);
        folder.holds("w", "fp8-tensor", &[1, 3], &[0.5, 224.0, -1.0]);
        assert!(folder.open().weight("none").unwrap().to_f32().unwrap().is_empty());
    }
}

#[test]
fn damaged_headers() {
    let entry = |name: &str, shape: &str, offsets: &str| {
        format!(r#""{name}":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}"#)
    };
    let first = entry("a", "[2]", "[0,8]");
    for (members, fault, message) in [
        (r#""a":{"dtype":"F33"}"#.to_owned(), Invalid, "`a` has an entry that cannot be read"),
        (entry("a", "[2,2]", "[0,8]"), Invalid, "`a` is F32 of shape [2, 2], which does not match"),
        (entry("a", "[0]", "[4,0]"), Invalid, "does not match"),
        (entry("a", "[4294967296,4294967296,0]", "[0,0]"), Invalid, "does not match"),
        (entry("a", "[4]", "[0,16]"), Truncated, "`a` is truncated"),
        (entry("a", "[1]", "[18446744073709551611,18446744073709551615]"), Truncated, "`a`"),
        (format!("{first},{first}"), Ambiguous, "`a` is listed twice"),
        (format!("{first},{}", entry("b", "[2]", "[4,12]")), Invalid, "`b` overlaps `a`"),
    ] {
        with_header(&format!("{{{members}}}"), &[0; 12]).is_refused(fault, message);
    }
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    Folder::new().file("model.safetensors", pointer).is_refused(Missing, "Git LFS pointer");
}

#[test]
fn a_file_that_shrinks_once_open() {
    let folder = Folder::with(&[("x", &Stored::floats(F32, &[4096]))]);
    let checkpoint = folder.open();
    let file = fs::File::options().write(true).open(folder.join("model.safetensors")).unwrap();
    file.set_len(100).unwrap();
    assert_refused(checkpoint.weight("x").unwrap().to_f32(), Truncated, "`x` is truncated");
}

//! What `zellige matmul` refuses, and how.

use safetensors::Dtype::{self, BF16, F8_E4M3, F32, I32};

use crate::support::{Folder, Stored};

/// Asserts that the file `in` is refused with `message`, and that the old output survives.
#[track_caller]
fn refuses_file(folder: &Folder, format: &str, message: &str) {
    folder.write("out", "old");
    folder.run(&format!("matmul in out --format {format}")).exits(1, message);
    assert_eq!(folder.read("out"), b"old");
    assert!(folder.file_names().iter().all(|name| name == "in" || name == "out"));
}

/// Likewise for a file with a valid `b` [3, 200] beside `tensors`.
#[track_caller]
fn refuses(tensors: &[(&str, Dtype, &[usize])], format: &str, message: &str) {
    let stored = |&(name, dtype, shape)| (name, Stored::new(dtype, shape, |_| 1.0));
    let tensors: Vec<_> = tensors.iter().chain([&("b", BF16, &[3, 200][..])]).map(stored).collect();
    let folder = Folder::new();
    folder.write_tensors(&tensors.iter().map(|(name, tensor)| (*name, tensor)).collect::<Vec<_>>());
    refuses_file(&folder, format, message);
}

#[test]
fn wrong_tensors() {
    refuses(&[], "bf16", r#"there is no tensor `a`; the file has ["b"]"#);
    refuses(&[("a", F32, &[200])], "bf16", "`a` has shape [200]; it must have rank 2");
    refuses(&[("a", F32, &[])], "bf16", "`a` has shape []; it must have rank 2");
    refuses(&[("a", I32, &[2, 200])], "bf16", "`a` is I32; it must be F32, F16 or BF16");
    refuses(&[("a", F32, &[2, 199])], "bf16", "`a` [2, 199] and `b` [3, 200] must agree on K");
}

#[test]
fn wrong_scales() {
    let (codes, scales) = (("a", F8_E4M3, &[2, 200][..]), ("a_scale", F32, &[2, 2][..]));
    refuses(&[codes], "fp8-block", "or come with scales in `a_scale`");
    refuses(&[codes, scales], "bf16", "`a_scale`, but the format bf16 has no scales");
    refuses(&[("a", BF16, &[2, 200]), scales], "fp8-block", "codes, as F8_E4M3 or U8");
    refuses(&[codes, ("a_scale", I32, &[2, 2])], "fp8-block", "`a_scale` is I32");
    refuses(&[codes, ("a_scale", F32, &[2, 1])], "fp8-block", "[2, 1]; it must be [2, 2]");
}

#[test]
fn grouped_operands() {
    refuses(&[("a", F32, &[2, 2, 200])], "bf16", "grouped operands are not supported");
    refuses(&[("a", F32, &[2, 200]), ("offs", I32, &[1])], "bf16", "`offs` asks for a grouped");
}

#[test]
fn damaged_files() {
    let folder = Folder::new();
    refuses_file(&folder, "bf16", "in: No such file");

    folder.write_operands(2, 3, 4);
    let whole = folder.read("in");
    let with_header = |header: &str| [&header.len().to_le_bytes(), header.as_bytes()].concat();
    let entry = |shape: &str, offsets: &str| {
        with_header(&format!(
            r#"{{"a":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}}}"#
        ))
    };
    for (bytes, message) in [
        (Vec::new(), "too short"),
        (b"not a tensor in sight".to_vec(), "not a safetensors file"),
        (whole[..20].to_vec(), "truncated inside its header"),
        (whole[..whole.len() - 1].to_vec(), "tensor `b`: the file is truncated"),
        (with_header("[1, 2]"), "its header is not that of safetensors"),
        (with_header(r#"{"a":{"dtype":"F33"}}"#), "tensor `a`: unknown variant `F33`"),
        (entry("[2,2]", "[0,0]"), "tensor `a`: F32 of shape [2, 2] does not match"),
        (entry("[0,2]", "[4,0]"), "tensor `a`: F32 of shape [0, 2] does not match"),
        (entry("[4294967296,4294967296]", "[0,0]"), "does not match"),
    ] {
        folder.write("in", bytes);
        refuses_file(&folder, "bf16", message);
    }
}

#[test]
fn an_output_beyond_any_memory() {
    let folder = Folder::new();
    folder.write_operands(1 << 29, 1 << 29, 0);
    refuses_file(&folder, "fp8-block", "tensor `out`");
}

#[test]
fn wrong_paths() {
    let folder = Folder::new();
    folder.write_operands(2, 3, 4);
    folder.run("matmul . out --format bf16").exits(1, "it is a folder");
    folder.run("matmul in . --format bf16").exits(1, "cannot write .");
    folder.run("matmul in nowhere/out --format bf16").exits(1, "cannot write nowhere/out");
    assert_eq!(folder.file_names(), ["in"]);
}

#[test]
fn wrong_calls() {
    let folder = Folder::new();
    folder.run("matmul in out").exits(2, "--format");
    folder.run("matmul in out --format mxfp8").exits(2, "are: bf16, f16, fp8-1x128, fp8-block");
    folder.run("matmul in out --format bf16 --out-dtype i8").exits(2, "bf16, f16, f32");
    folder.run("matmul in out --format bf16 --device cuda:9999").exits(1, "is not available");
}

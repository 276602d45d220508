//! `zellige matmul` against plain f64 loops.

use std::os::unix::fs::{FileTypeExt, symlink};

use safetensors::Dtype;
use zellige::e4m3;

use crate::support::{Folder, SCALED_FORMATS, Stored, relative_error};

const GPT2: &[u8] = include_bytes!("../../../tests/data/gpt2_linear.safetensors");

fn product(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    let element = |index: usize| {
        let (a, b) = (&a[index / n * k..][..k], &b[index % n * k..][..k]);
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    };
    (0..m * n).map(element).collect()
}

/// The values that `x` has after quantization in blocks of `rows` by 128.
fn quantized(x: &Stored, rows: usize) -> Vec<f64> {
    let (values, k) = (x.values(), x.shape[1]);
    let block = |index: usize| index / k / rows * k.div_ceil(128) + index % k / 128;
    let mut largest = vec![1e-12_f32; values.len()];
    for (index, value) in values.iter().enumerate() {
        largest[block(index)] = largest[block(index)].max(value.abs() as f32);
    }
    let round = |(index, &value): (usize, &f64)| {
        let scale = largest[block(index)] / 448.0;
        f64::from(e4m3::from_f32(value as f32 / scale).to_f32()) * f64::from(scale)
    };
    values.iter().enumerate().map(round).collect()
}

#[test]
fn gpt2_in_blockwise_fp8() {
    let folder = Folder::new();
    folder.write("in", GPT2);
    let (a, b) = (Stored::read(GPT2, "a"), Stored::read(GPT2, "b"));
    let expected = product(&quantized(&a, 1), &quantized(&b, 128), [206, 256, 3072]);

    folder.run("matmul in out --format fp8-block").succeeds().remarks("device: cpu");
    let out = folder.product();
    assert_eq!((out.dtype, &out.shape[..]), (Dtype::BF16, &[206, 256][..]));
    assert!(relative_error(&out.values(), &expected) < 2e-3);

    folder.run("matmul in out --format FP8_Block --out-dtype f32").succeeds();
    let out = folder.product().values();
    assert!(relative_error(&out, &expected) < 1e-5);
    // Quantization costs a few percent of the unquantized product, and no more.
    assert!(relative_error(&out, &product(&a.values(), &b.values(), [206, 256, 3072])) < 0.04);
}

#[test]
fn any_shape() {
    let shapes = [[0, 3, 5], [3, 0, 5], [3, 5, 0], [0, 0, 0], [1, 1, 1], [130, 129, 257]];
    for [m, n, k] in shapes {
        let folder = Folder::new();
        let [a, b] = folder.write_operands(m, n, k);
        for (format, a, b) in
            [("bf16", a.values(), b.values()), ("fp8-block", quantized(&a, 1), quantized(&b, 128))]
        {
            folder.run(&format!("matmul in out --format {format} --out-dtype f32")).succeeds();
            let out = folder.product();
            assert_eq!(out.shape, [m, n]);
            let error = relative_error(&out.values(), &product(&a, &b, [m, n, k]));
            assert!(error < 1e-6, "{format} {m}x{n}x{k}: {error}");
        }
    }
}

#[test]
fn any_floats_under_any_names_in_any_formats() {
    let folder = Folder::new();
    let (x, w) = (Stored::integers(Dtype::F32, &[5, 256]), Stored::integers(Dtype::F16, &[3, 256]));
    folder.write_tensors(&[("x", &x), ("w", &w)]);
    let expected = product(&x.values(), &w.values(), [5, 3, 256]);
    for formats in
        ["bf16", "f16", "fp8-1x128", "fp8-1x128 --format-b fp8-block", "bf16 --format-b fp8-block"]
    {
        folder
            .run(&format!("matmul in out --a x --b w --out-dtype f32 --format {formats}"))
            .succeeds();
        assert_eq!(folder.product().values(), expected, "{formats}");
    }
}

#[test]
fn operands_that_are_quantized_already() {
    let (m, n, k) = (3, 130, 200);
    let (a, b) = (Stored::integers(Dtype::F8_E4M3, &[m, k]), Stored::integers(Dtype::U8, &[n, k]));
    let a_scale = Stored::new(Dtype::F32, &[m, 2], |index| 1.0 + index as f32);
    let b_scale = Stored::new(Dtype::BF16, &[2, 2], |index| 0.5 * (1 << index) as f32);
    let scaled = |codes: &Stored, scales: &Stored, rows: usize| -> Vec<f64> {
        let scales = scales.values();
        let scale = |index: usize| scales[index / k / rows * 2 + index % k / 128];
        codes.values().iter().enumerate().map(|(index, code)| code * scale(index)).collect()
    };

    let folder = Folder::new();
    folder.write_tensors(&[("a", &a), ("a_scale", &a_scale), ("b", &b), ("b_scale", &b_scale)]);
    folder.run("matmul in out --format fp8-block --out-dtype f32").succeeds();
    let expected = product(&scaled(&a, &a_scale, 1), &scaled(&b, &b_scale, 128), [m, n, k]);
    assert_eq!(folder.product().values(), expected);
}

/// Rows of e2m1's own values, with a 6 in every block, under a power of two for each row. Every
/// format with such scales holds them exactly.
fn exact_in_mx(rows: usize, k: usize) -> Stored {
    const VALUES: [f32; 7] = [6.0, -0.5, 1.5, 3.0, -4.0, 0.0, 1.0];
    Stored::new(Dtype::F32, &[rows, k], |at| {
        VALUES[(at % k + at / k * (at % k % 16)) % 7] * (1 << (at / k % 3)) as f32
    })
}

#[test]
fn mx_in_every_precision_and_mixed() {
    let (folder, sizes @ [m, n, k]) = (Folder::new(), [130, 140, 96]);
    let (a, b) = (exact_in_mx(m, k), exact_in_mx(n, k));
    folder.write_tensors(&[("a", &a), ("b", &b)]);
    for options in [
        "mxfp8",
        "mxfp4 --precision exact",
        "mxfp8-e5m2 --precision fast",
        "mxfp8 --format-b mxfp4",
        "bf16 --format-b mxfp4",
    ] {
        folder.run(&format!("matmul in out --out-dtype f32 --format {options}")).succeeds();
        assert!(folder.product().values() == product(&a.values(), &b.values(), sizes), "{options}");
    }
}

#[test]
fn four_bit_formats_take_an_odd_k() {
    let folder = Folder::new();
    let (a, b) = (exact_in_mx(2, 33), exact_in_mx(3, 33));
    folder.write_tensors(&[("a", &a), ("b", &b)]);
    folder.run("matmul in out --out-dtype f32 --format mxfp4").succeeds();
    assert_eq!(folder.product().values(), product(&a.values(), &b.values(), [2, 3, 33]));
}

#[test]
fn only_the_fast_precision_loses_small_blocks() {
    let swing = |at: usize| 2_f32.powi(if at % 64 < 32 { 20 } else { -20 });
    let a = Stored::new(Dtype::F32, &[130, 64], swing);
    let b = Stored::new(Dtype::F32, &[130, 64], |at| swing(at).recip());
    let folder = Folder::new();
    folder.write_tensors(&[("a", &a), ("b", &b)]);
    for (option, sum) in [("", 64.0), ("--precision exact", 64.0), ("--precision fast", 0.0)] {
        folder.run(&format!("matmul in out --format mxfp8 {option}")).succeeds();
        assert!(folder.product().values() == [sum; 130 * 130], "{option}");
    }
}

#[test]
fn the_metadata_tells_how_operands_are_quantized() {
    let folder = Folder::new();
    folder.write_operands(3, 5, 200);
    for format in SCALED_FORMATS {
        let layout = if format.starts_with("fp8") { "plain" } else { "blocked" };
        folder.run(&format!("quantize in q --format {format} --scale-layout {layout}")).succeeds();
        folder.run("dequantize q back").succeeds();
        let [a, b] = ["a", "b"].map(|name| Stored::read(&folder.read("back"), name).values());
        let finished = folder.run("matmul q out --format bf16 --out-dtype f32").succeeds();
        finished.remarks(&format!("formats: {format} by {format}"));
        let error = relative_error(&folder.product().values(), &product(&a, &b, [3, 5, 200]));
        assert!(error < 1e-6, "{format}: {error}");
    }
}

#[test]
fn data_need_not_be_aligned() {
    let header = r#"{"pad":{"dtype":"U8","shape":[],"data_offsets":[0,1]},
        "a":{"dtype":"F32","shape":[1,2],"data_offsets":[1,9]}}"#;
    let values = [3.0_f32, 4.0].map(f32::to_le_bytes).concat();
    let folder = Folder::new();
    folder.write("in", [&header.len().to_le_bytes(), header.as_bytes(), &[0], &values].concat());
    folder.run("matmul in out --format bf16 --b a").succeeds();
    assert_eq!(folder.product().values(), [25.0]);
}

#[test]
fn out_may_be_in_or_a_link_or_a_pipe() {
    let folder = Folder::new();
    folder.write_operands(2, 3, 4);
    folder.run("matmul in out --format bf16").succeeds();
    let expected = folder.read("out");

    folder.write("target", "old");
    symlink("target", folder.path("link")).unwrap();
    folder.run("matmul in link --format bf16").succeeds();
    assert!(folder.path("link").is_symlink());
    assert_eq!(folder.read("target"), expected);

    let pipe = folder.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(move || std::fs::read(pipe).unwrap());
    folder.run("matmul in pipe --format bf16").succeeds();
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap(), expected);

    folder.run("matmul in in --format bf16").succeeds();
    assert_eq!(folder.read("in"), expected);
    assert_eq!(folder.file_names(), ["in", "link", "out", "pipe", "target"]);
}

#[test]
fn the_cpu_has_no_plans() {
    let folder = Folder::new();
    folder.write_operands(2, 3, 4);
    folder.run("matmul in out --format bf16 --plan").succeeds().remarks("makes no plans");
}

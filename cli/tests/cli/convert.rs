//! `zellige quantize` and `zellige dequantize`.

use safetensors::Dtype::{BF16, BOOL, F4, F8_E4M3, F8_E4M3FNUZ, F8_E8M0, F16, F32, I32, U8};
use safetensors::SafeTensors;

use crate::support::{Folder, SCALED_FORMATS, Stored, relative_error};

fn names(file: &[u8]) -> Vec<String> {
    let mut names: Vec<_> =
        SafeTensors::deserialize(file).unwrap().iter().map(|it| it.0.to_owned()).collect();
    names.sort();
    names
}

fn bytes(dtype: safetensors::Dtype, shape: &[usize], bytes: &[u8]) -> Stored {
    Stored { dtype, shape: shape.to_vec(), bytes: bytes.to_vec() }
}

fn waves(dtype: safetensors::Dtype, shape: &[usize]) -> Stored {
    Stored::new(dtype, shape, |index| (index as f32 * 0.7).sin() * (1 + index / 50 % 4) as f32)
}

/// The values of `x` with its last two axes swapped.
fn transposed(x: &Stored) -> Vec<f64> {
    let (values, &[rows, columns]) = (x.values(), x.shape.last_chunk().unwrap());
    let source = |at: usize| {
        at / (rows * columns) * rows * columns + at % rows * columns + at / rows % columns
    };
    (0..values.len()).map(|at| values[source(at)]).collect()
}

#[test]
fn every_format_comes_back_with_the_error_that_was_reported() {
    let folder = Folder::new();
    let (matrix, experts) = (waves(BF16, &[130, 70]), waves(F32, &[2, 6, 140]));
    folder.write_tensors(&[("matrix", &matrix), ("experts", &experts)]);
    for format in SCALED_FORMATS {
        let (least, most) = match format {
            "mxfp4" | "nvfp4" => (0.05, 0.16),
            _ => (0.01, 0.06),
        };
        let layout = if format.starts_with("fp8") { "plain" } else { "blocked" };
        for options in ["", &format!("--axis columns --scale-layout {layout}")] {
            let report =
                folder.run(&format!("quantize in q --format {format} {options}")).succeeds();
            folder.run("dequantize q out").succeeds().prints("2 dequantized");
            assert_eq!(names(&folder.read("out")), ["experts", "matrix"]);
            for (name, x) in [("matrix", &matrix), ("experts", &experts)] {
                let found = Stored::read(&folder.read("out"), name);
                let (mut shape, mut expected) = (x.shape.clone(), x.values());
                if !options.is_empty() {
                    shape[x.shape.len() - 2..].reverse();
                    expected = transposed(x);
                }
                assert_eq!((found.dtype, &found.shape), (F32, &shape));
                let error = relative_error(&found.values(), &expected);
                assert!((least..most).contains(&error), "{format} {options} {name}: {error}");
                let line = report.stdout.lines().find(|line| line.starts_with(name)).unwrap();
                assert!(line.contains(&format!("relative error {error:.2e}")), "{error}: {line}");
            }
        }
    }
}

#[test]
fn the_error_of_a_large_matrix_counts_every_row() {
    let folder = Folder::new();
    let x = Stored::new(F16, &[1100, 2048], |index| if index < 1099 * 2048 { 1.0 } else { 17.0 });
    folder.write_tensors(&[("x", &x)]);
    let error = (1.0_f64 / (1099.0 + 17.0 * 17.0)).sqrt();
    for axis in ["rows", "columns"] {
        let report =
            folder.run(&format!("quantize in out --format mxfp8 --axis {axis}")).succeeds();
        report.prints(&format!("relative error {error:.2e}")).prints("largest 1.00e0");
    }
}

#[test]
fn codes_and_scales_in_each_rounding() {
    let folder = Folder::new();
    folder.write_tensors(&[(
        "w",
        &Stored::new(F32, &[3, 2], |at| [5.0, 1.0, 6.5, 1.0, 7.0, -1.0][at]),
    )]);
    for (options, scales, codes) in [
        ("--rounding floor", [127, 127, 127], [0x26, 0x27, 0xA7]),
        ("", [127, 128, 128], [0x26, 0x15, 0x96]),
        ("--rounding ceil", [128, 128, 128], [0x14, 0x15, 0x96]),
        ("--rounding EVEN", [127, 127, 128], [0x26, 0x27, 0x96]),
    ] {
        folder.run(&format!("quantize in out --format mxfp4 {options}")).succeeds();
        let file = folder.read("out");
        assert_eq!(Stored::read(&file, "w"), bytes(F4, &[3, 2], &codes), "{options}");
        assert_eq!(Stored::read(&file, "w_scale"), bytes(F8_E8M0, &[3, 1], &scales), "{options}");
    }
}

#[test]
fn blocked_scales_lie_where_the_hardware_reads_them() {
    let folder = Folder::new();
    let exponent = |row: usize, block: usize| (row * 5 + block) % 97;
    let x =
        Stored::new(F32, &[130, 160], |at| 2_f32.powi(exponent(at / 160, at % 160 / 32) as i32));
    folder.write_tensors(&[("w", &x)]);
    folder.run("quantize in out --format mxfp8 --scale-layout blocked").succeeds();
    let mut expected = [0; 256 * 8];
    for (r, c) in (0..130).flat_map(|row| (0..5).map(move |block| (row, block))) {
        let at = (r / 128 * 2 + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4;
        expected[at] = 127 - 8 + exponent(r, c) as u8;
    }
    assert!(Stored::read(&folder.read("out"), "w_scale") == bytes(F8_E8M0, &[256, 8], &expected));
}

#[test]
fn other_tensors_are_copied() {
    let others = [
        ("bias", waves(BF16, &[5])),
        ("conv", waves(F32, &[2, 2, 2, 2])),
        ("gamma_scale", waves(F32, &[2, 2])),
        ("ids", waves(I32, &[2, 3])),
        ("mask", bytes(BOOL, &[1, 3], &[1, 0, 1])),
        ("step", waves(F32, &[])),
    ];
    let (w, none) = (waves(F16, &[2, 32]), waves(F32, &[0, 32]));
    let tensors =
        others.iter().map(|(name, tensor)| (*name, tensor)).chain([("w", &w), ("none", &none)]);
    let folder = Folder::new();
    folder.write_tensors(&tensors.collect::<Vec<_>>());
    folder.run("quantize in q --format nvfp4").succeeds().prints("2 quantized to nvfp4, 6 copied");
    // What is quantized already stays as it is, and OUT may be IN.
    let once = folder.read("q");
    folder.run("quantize q q --format mxfp8").succeeds().prints("0 quantized");
    assert_eq!(folder.read("q"), once);
    assert_eq!(Stored::read(&once, "w_scale_2").shape, [0_usize; 0]);

    folder.run("dequantize q out").succeeds();
    for (name, tensor) in &others {
        assert_eq!(&Stored::read(&once, name), tensor);
        let back = Stored::read(&folder.read("out"), name);
        match tensor.dtype {
            BF16 => assert_eq!((back.dtype, back.values()), (F32, tensor.values())),
            _ => assert_eq!(&back, tensor),
        }
    }
    assert_eq!(Stored::read(&folder.read("out"), "none").shape, [0, 32]);
}

#[test]
fn formats_without_scales_only_round() {
    let folder = Folder::new();
    folder.write_tensors(&[("w", &waves(F32, &[3, 5]))]);
    folder.run("quantize in out --format bf16").succeeds();
    assert_eq!(Stored::read(&folder.read("out"), "w"), waves(BF16, &[3, 5]));
}

#[test]
fn values_that_are_not_finite_are_reported() {
    let folder = Folder::new();
    folder.write_tensors(&[("w", &Stored::new(F32, &[1, 2], |at| [1.0, f32::INFINITY][at]))]);
    let report = folder.run("quantize in out --format mxfp8").succeeds();
    report.prints("relative error NaN").prints("NaN or infinite in the input: 1");
    // Away from a terminal there is no progress bar.
    assert_eq!(report.stderr.lines().count(), 1);
}

#[test]
fn a_sharded_checkpoint_folder() {
    let folder = Folder::new();
    let (sixes, two) = (bytes(U8, &[1, 8], &[0x77; 8]), bytes(F8_E4M3, &[1, 1], &[0x40]));
    let four = Stored::new(F32, &[1], |_| 4.0);
    folder.write_file(
        "one.safetensors",
        &[("up.weight_packed", &sixes), ("up.input_global_scale", &four)],
    );
    folder.write_file(
        "two.safetensors",
        &[("up.weight_scale", &two), ("up.weight_global_scale", &four)],
    );
    folder.write(
        "model.safetensors.index.json",
        r#"{"weight_map": {"up.weight_packed": "one.safetensors", "up.weight_scale": "two.safetensors",
        "up.input_global_scale": "one.safetensors", "up.weight_global_scale": "two.safetensors"}}"#,
    );
    folder.run("dequantize . out").succeeds().prints("1 left out");
    assert_eq!(names(&folder.read("out")), ["up.weight"]);
    assert_eq!(Stored::read(&folder.read("out"), "up.weight"), Stored::new(F32, &[1, 16], |_| 3.0));
    folder.run("dequantize . out --out-dtype bf16").succeeds();
    assert_eq!(
        Stored::read(&folder.read("out"), "up.weight"),
        Stored::new(BF16, &[1, 16], |_| 3.0)
    );

    folder
        .run("dequantize one.safetensors out")
        .exits(1, "`up.weight_packed` is U8, and its scales are missing");
}

#[test]
fn bare_bytes_need_a_format() {
    let folder = Folder::new();
    folder.write_tensors(&[
        ("x", &bytes(U8, &[1, 2], &[0x38, 0x42])),
        ("x_scale", &bytes(U8, &[1, 1], &[128])),
    ]);
    folder.run("dequantize in out").exits(1, "`x` is U8");
    for (format, expected) in
        [("mxfp8", &[2.0, 5.0][..]), ("mxfp8_e5m2", &[1.0, 6.0]), ("mxfp4", &[-0.0, 3.0, 2.0, 4.0])]
    {
        folder.run(&format!("dequantize in out --format {format}")).succeeds();
        assert_eq!(Stored::read(&folder.read("out"), "x").values(), expected);
    }
}

#[test]
fn refusals_write_nothing() {
    let (w, one, odd) = (waves(F32, &[2, 32]), waves(F32, &[1]), waves(F32, &[2, 33]));
    let fnuz = bytes(F8_E4M3FNUZ, &[1, 1], &[0]);
    for (tensors, call, status, message) in [
        (
            &[("w", &w), ("w_scale", &one)][..],
            "quantize --format mxfp8",
            1,
            "`w` is F32, yet comes with `w_scale`",
        ),
        (
            &[("w", &w), ("w_scale_2", &one)],
            "quantize --format nvfp4",
            1,
            "needs the name `w_scale_2`",
        ),
        (&[("a", &w), ("z", &odd)], "quantize --format mxfp4", 1, "`z` would have shape [2, 33]"),
        (
            &[("w", &w)],
            "quantize --format fp8-row --scale-layout blocked",
            2,
            "MX formats and nvfp4",
        ),
        (&[("w", &w)], "quantize --format bf16 --axis columns", 2, "bf16 has none"),
        (&[("w", &w)], "quantize --format mxfp8 --rounding up", 2, "floor, rceil, ceil, even"),
        (&[("a", &w), ("z", &fnuz), ("z_scale", &one)], "dequantize", 1, "`z` is F8_E4M3FNUZ"),
    ] {
        let folder = Folder::new();
        folder.write_tensors(tensors);
        folder.run(&format!("{call} in out")).exits(status, message);
        assert_eq!(folder.file_names(), ["in"]);
    }
}

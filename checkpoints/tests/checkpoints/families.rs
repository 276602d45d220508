//! Each way in which published checkpoints store quantized weights.

use safetensors::Dtype::{BF16, F4, F8_E8M0, F16, F32, F64, I8, I64, U8};
use zellige::prelude::*;
use zellige_kernels::matmul;

use crate::support::{Folder, Stored, dequantized};

const DEEPSEEK: &str = r#"{"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8",
    "weight_block_size": [128, 128]}"#;

fn compressed_tensors(weights: &str) -> String {
    format!(
        r#"{{"quant_method": "compressed-tensors", "ignore": ["lm_head"], "config_groups":
        {{"group_0": {{"targets": ["Linear"], "input_activations": null, "weights": {weights}}}}}}}"#
    )
}

#[test]
fn deepseek_blocks_are_not_found_by_dividing_shapes() {
    let (codes, scales) = (Stored::e4m3(&[576, 7168]), Stored::floats(F32, &[5, 56]));
    let expected = codes.times(&scales, [576, 7168], [128, 128]);
    // Row 512 begins scale row 4, and not row 464.
    assert_eq!(expected[511 * 7168], codes.values[511 * 7168] * scales.values[3 * 56]);
    assert_eq!(expected[512 * 7168], codes.values[512 * 7168] * scales.values[4 * 56]);
    Folder::with(&[("kv.weight", &codes), ("kv.weight_scale_inv", &scales)])
        .config(DEEPSEEK)
        .holds("kv.weight", "fp8-block", &[576, 7168], &expected);
}

#[test]
fn scales_of_any_float_type() {
    let codes = Stored::e4m3(&[130, 200]);
    let floats = [F64, F32, F16, BF16].map(|dtype| Stored::floats(dtype, &[2, 2]));
    let powers = Stored::e8m0(&[2, 2]);
    let bytes = [powers.typed(F8_E8M0), powers, Stored::e4m3_scales(&[2, 2])];
    for scales in floats.iter().chain(&bytes) {
        let expected = codes.times(scales, [130, 200], [128, 128]);
        let folder = Folder::with(&[("weight", &codes), ("weight_scale_inv", scales)]);
        folder.holds("weight", "fp8-block", &[130, 200], &expected);
        folder.config(DEEPSEEK).holds("weight", "fp8-block", &[130, 200], &expected);
    }
}

#[test]
fn the_configuration_gives_the_block() {
    let codes = Stored::e4m3(&[130, 200]);
    for block @ [rows, columns] in [[64, 64], [32, 32], [1, 128], [96, 48]] {
        let shape = [130_usize.div_ceil(rows), 200_usize.div_ceil(columns)];
        let scales = Stored::floats(BF16, &shape);
        let structure = format!(r#""strategy": "block", "block_structure": {block:?}"#);
        for config in [
            format!(r#"{{"quant_method": "fp8", "weight_block_size": {block:?}}}"#),
            compressed_tensors(&format!(r#"{{"num_bits": 8, "group_size": null, {structure}}}"#)),
        ] {
            let folder = Folder::with(&[("weight", &codes), ("weight_scale", &scales)]);
            let checkpoint = folder.config(&config).open();
            let found = dequantized(checkpoint.weight("weight").unwrap());
            assert!(found == codes.times(&scales, [130, 200], block), "{config}");
        }
    }
}

#[test]
fn fp8_by_tensor_and_by_channel() {
    let codes = Stored::e4m3(&[5, 300]);
    let (one, each) = (Stored::floats(F32, &[1]), Stored::floats(BF16, &[5]));
    for (scales, format, block) in [
        (one.shaped(&[]), "fp8-tensor", [5, 300]),
        (one.shaped(&[1, 1]), "fp8-tensor", [5, 300]),
        (one, "fp8-tensor", [5, 300]),
        (each.shaped(&[5, 1]), "fp8-row", [1, 300]),
        (each, "fp8-row", [1, 300]),
    ] {
        let expected = codes.times(&scales, [5, 300], block);
        Folder::with(&[("up.weight", &codes), ("up.weight_scale", &scales)]).holds(
            "up.weight",
            format,
            &[5, 300],
            &expected,
        );
    }
}

#[test]
fn fp8_experts() {
    let codes = Stored::e4m3(&[3, 130, 140]);
    for (shape, format, block) in [
        (&[3, 2, 2][..], "fp8-block", [128, 128]),
        (&[3, 130, 1], "fp8-row", [1, 140]),
        (&[3, 130], "fp8-row", [1, 140]),
        (&[3], "fp8-tensor", [130, 140]),
    ] {
        let scales = Stored::floats(F32, shape);
        let expected = codes.times(&scales, [130, 140], block);
        Folder::with(&[("down_proj", &codes), ("down_proj_scale_inv", &scales)]).holds(
            "down_proj",
            format,
            &[3, 130, 140],
            &expected,
        );
    }
    let halves: Vec<_> = codes.values.iter().map(|code| code / 2.0).collect();
    Folder::with(&[("down_proj", &codes), ("down_proj_scale", &Stored::scalar(0.5))]).holds(
        "down_proj",
        "fp8-tensor",
        &[3, 130, 140],
        &halves,
    );
}

#[test]
fn modelopt_blocks_have_four_axes() {
    let (codes, scales) = (Stored::e4m3(&[256, 384]), Stored::floats(F32, &[2, 1, 3, 1]));
    Folder::with(&[("weight", &codes), ("weight_scale", &scales)])
        .file("hf_quant_config.json", r#"{"quantization": {"quant_algo": "fp8_pb_wo"}}"#)
        .holds("weight", "fp8-block", &[256, 384], &codes.times(&scales, [256, 384], [128, 128]));
}

#[test]
fn gpt_oss_under_both_its_names() {
    let (codes, scales) = (Stored::pairs(&[2, 6, 90, 16]), Stored::e8m0(&[2, 6, 90]));
    let expected = codes.times(&scales, [6, 2880], [1, 32]);
    for (name, joint) in [("block.0.mlp.mlp1_weight", '.'), ("experts.gate_up_proj", '_')] {
        let [blocks, scale] = ["blocks", "scales"].map(|part| format!("{name}{joint}{part}"));
        Folder::with(&[(&blocks, &codes), (&scale, &scales)])
            .config(r#"{"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}"#)
            .holds(name, "mxfp4", &[2, 6, 2880], &expected);
    }
}

#[test]
fn compressed_tensors_mx() {
    let config = |bits| {
        compressed_tensors(&format!(
            r#"{{"num_bits": {bits}, "strategy": "group", "group_size": 32}}"#
        ))
    };
    let powers = Stored::e8m0(&[5, 3]);
    for scales in
        [&powers, &powers.typed(F8_E8M0), &Stored::floats_of(BF16, &[5, 3], &powers.values)]
    {
        for (name, codes, format, bits) in [
            ("weight", Stored::e4m3(&[5, 80]), "mxfp8", 8),
            ("weight", Stored::e5m2(&[5, 80]), "mxfp8-e5m2", 8),
            ("weight_packed", Stored::pairs(&[5, 40]), "mxfp4", 4),
        ] {
            Folder::with(&[(name, &codes), ("weight_scale", scales)]).config(&config(bits)).holds(
                "weight",
                format,
                &[5, 80],
                &codes.times(scales, [5, 80], [1, 32]),
            );
        }
    }
}

#[test]
fn four_bit_codes_under_scales_that_no_byte_holds() {
    let (codes, scales) = (Stored::pairs(&[5, 48]), Stored::floats(F32, &[5, 3]));
    let checkpoint = Folder::with(&[("weight_packed", &codes), ("weight_scale", &scales)]).open();
    let found = dequantized(checkpoint.weight("weight").unwrap());
    assert_eq!(found, codes.times(&scales, [5, 96], [1, 32]));
}

#[test]
fn one_nvfp4_factor_multiplies_and_the_other_divides() {
    let (six, two) =
        (Stored::pairs_of(&[1, 8], vec![0x77; 8]), Stored::e4m3_bytes(&[1, 1], vec![0x40]));
    let (quarter, four) = (Stored::scalar(0.25), Stored::scalar(4.0).shaped(&[1]));
    Folder::with(&[("weight", &six), ("weight_scale", &two), ("weight_scale_2", &quarter)]).holds(
        "weight",
        "nvfp4",
        &[1, 16],
        &[3.0; 16],
    );
    Folder::with(&[
        ("weight_packed", &six),
        ("weight_scale", &two),
        ("weight_global_scale", &four),
    ])
    .holds("weight", "nvfp4", &[1, 16], &[3.0; 16]);
}

#[test]
fn nvfp4_experts_with_a_factor_each() {
    let (codes, scales) = (Stored::pairs(&[2, 3, 24]), Stored::e4m3_scales(&[2, 3, 3]));
    let factors = Stored::floats_of(F32, &[2], &[0.5, 8.0]);
    let mut expected = codes.times(&scales, [3, 48], [1, 16]);
    expected.iter_mut().enumerate().for_each(|(at, value)| *value *= factors.values[at / 144]);
    for scales in [&scales, &scales.typed(U8), &Stored::floats_of(F32, &[2, 3, 3], &scales.values)]
    {
        Folder::with(&[("weight", &codes), ("weight_scale", scales), ("weight_scale_2", &factors)])
            .holds("weight", "nvfp4", &[2, 3, 48], &expected);
    }
}

#[test]
fn deepseek_v4_mixes_fp4_experts_with_fp8() {
    let (expert, expert_scales) = (Stored::pairs(&[4, 64]).typed(I8), Stored::e8m0(&[4, 4]));
    let (dense, dense_scales) = (Stored::e4m3(&[130, 128]), Stored::e8m0(&[2, 1]));
    Folder::with(&[
        ("w1.weight", &expert),
        ("w1.scale", &expert_scales.typed(F8_E8M0)),
        ("wq.weight", &dense),
        ("wq.scale", &dense_scales.typed(F8_E8M0)),
    ])
    .config(r#"{"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}"#)
    .holds("w1.weight", "mxfp4", &[4, 128], &expert.times(&expert_scales, [4, 128], [1, 32]))
    .holds(
        "wq.weight",
        "fp8-block",
        &[130, 128],
        &dense.times(&dense_scales, [130, 128], [128; 2]),
    );
}

#[test]
fn an_f4_shape_counts_values_and_a_u8_shape_bytes() {
    let (codes, scales) = (Stored::pairs(&[2, 4]), Stored::e8m0(&[2, 1]));
    let expected = codes.times(&scales, [2, 8], [1, 32]);
    assert_eq!(codes.bytes.len(), 8);
    for codes in [&codes.typed(F4).shaped(&[2, 8]), &codes] {
        Folder::with(&[("weight", codes), ("weight_scale", &scales)]).holds(
            "weight",
            "mxfp4",
            &[2, 8],
            &expected,
        );
    }
}

#[test]
fn bare_bytes_are_what_the_caller_says() {
    let scales = Stored::e8m0(&[3, 2]);
    for (codes, format) in [
        (Stored::e4m3(&[3, 64]), "mxfp8"),
        (Stored::e5m2(&[3, 64]), "mxfp8-e5m2"),
        (Stored::pairs(&[3, 32]), "mxfp4"),
    ] {
        let checkpoint = Folder::with(&[("a", &codes.typed(U8)), ("a_scale", &scales)]).open();
        let weight = checkpoint.weight("a").unwrap().assuming(format.parse().unwrap());
        assert_eq!(dequantized(weight), codes.times(&scales, [3, 64], [1, 32]), "{format}");
    }
}

#[test]
fn a_mixed_model_keeps_its_other_tensors() {
    let (codes, scales) = (Stored::pairs(&[4, 16]), Stored::e4m3_scales(&[4, 2]));
    let (one, head) = (Stored::scalar(1.0), Stored::floats(BF16, &[8, 32]));
    let checkpoint = Folder::with(&[
        ("up.weight", &codes),
        ("up.weight_scale", &scales),
        ("up.weight_scale_2", &one),
        ("up.input_scale", &one),
        ("attn.k_proj.k_scale", &one),
        ("lm_head.weight", &head),
        ("norm.scale", &Stored::floats(F32, &[32])),
        ("logit_scale", &Stored::scalar(2.5)),
        ("steps", &Stored::floats(F64, &[2]).typed(I64)),
    ])
    .file(
        "hf_quant_config.json",
        r#"{"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4",
        "kv_cache_quant_algo": "FP8", "group_size": 16, "exclude_modules": ["lm_head"]}}"#,
    )
    .open();

    let (activations, rest): (Vec<_>, Vec<_>) =
        checkpoint.weights().partition(|weight| weight.is_activation_scale());
    let [activations, rest] = [activations, rest]
        .map(|weights| weights.iter().map(|weight| weight.name()).collect::<Vec<_>>());
    assert_eq!(activations, ["attn.k_proj.k_scale", "up.input_scale"]);
    assert_eq!(rest, ["lm_head.weight", "logit_scale", "norm.scale", "steps", "up.weight"]);

    let loaded = checkpoint.weight("lm_head.weight").unwrap().load::<2>(&Device::cpu()).unwrap();
    let elements = loaded.downcast::<bf16>().unwrap().to_vec().unwrap();
    assert!(elements.iter().map(|element| element.to_f32()).eq(head.values));
    assert_eq!(checkpoint.weight("logit_scale").unwrap().to_f32().unwrap(), [2.5]);
}

#[test]
fn empty_weights() {
    for (shape, scales) in [([0, 256], [0, 2]), ([200, 0], [2, 0])] {
        let (codes, scales) = (Stored::e4m3(&shape), Stored::floats(F32, &scales));
        Folder::with(&[("weight", &codes), ("weight_scale_inv", &scales)]).config(DEEPSEEK).holds(
            "weight",
            "fp8-block",
            &shape,
            &[],
        );
    }
}

#[test]
fn a_loaded_expert_multiplies() {
    let (codes, scales) = (Stored::pairs(&[2, 3, 2, 16]), Stored::e8m0(&[2, 3, 2]));
    let checkpoint = Folder::with(&[("w_blocks", &codes), ("w_scales", &scales)]).open();
    let device = Device::cpu();
    let experts = checkpoint.weight("w").unwrap().load::<3>(&device).unwrap();
    let x = device.upload(&[bf16::ONE; 64], [1, 64]).unwrap();
    let mut y = device.zeros::<f32, 2>([1, 3]).unwrap();
    matmul(&x, &experts.at(1), &mut y).unwrap();
    let values = codes.times(&scales, [3, 64], [1, 32]);
    let sums: Vec<f32> = values[3 * 64..].chunks(64).map(|row| row.iter().sum()).collect();
    assert_eq!(y.to_vec().unwrap(), sums);
}

//! Weights that are incomplete, ambiguous or in formats that Zellige lacks.

use safetensors::Dtype::{BF16, F4, F6_E2M3, F8_E4M3FNUZ, F8_E5M2FNUZ, F8_E8M0, F32, I8, I32, U8};
use zellige::Device;
use zellige_checkpoints::Fault::{Ambiguous, Invalid, Missing, Unsupported};

use crate::support::{Folder, Stored, assert_refused};

fn weight(codes: &Stored, scales: &Stored) -> Folder {
    Folder::with(&[("weight", codes), ("weight_scale", scales)])
}

#[test]
fn formats_that_zellige_lacks() {
    let (codes, one) = (Stored::e4m3(&[4, 48]), Stored::scalar(1.0));
    for dtype in [F8_E4M3FNUZ, F8_E5M2FNUZ] {
        weight(&codes.typed(dtype), &one).is_refused(Unsupported, &format!("`weight` is {dtype}"));
        Folder::with(&[("x", &codes.typed(dtype))]).is_refused(Unsupported, "`x` is F8_");
    }
    weight(&codes.typed(F6_E2M3).shaped(&[4, 64]), &Stored::e8m0(&[4, 2]))
        .is_refused(Unsupported, "`weight` is F6_E2M3");
    weight(&codes, &one.typed(I32)).is_refused(Unsupported, "`weight_scale` is I32");
    weight(&codes.shaped(&[2, 2, 2, 24]), &one).is_refused(Unsupported, "must have rank 2 or 3");
    weight(&Stored::pairs(&[5]).typed(F4).shaped(&[2, 5]), &Stored::e8m0(&[2, 1]))
        .is_refused(Unsupported, "its rows end inside a byte");
}

#[test]
fn integer_weights_are_not_taken_for_floats() {
    let (bytes, words) =
        (Stored::e4m3(&[4, 64]).typed(I8), Stored::floats(F32, &[4, 8]).typed(I32));
    for scales in [[4, 1], [4, 4], [4, 8]].map(|shape| Stored::floats(F32, &shape)) {
        weight(&bytes, &scales).is_refused(Ambiguous, "`weight` is I8");
    }
    let scales = Stored::floats(BF16, &[4, 2]);
    Folder::with(&[("weight_packed", &words), ("weight_scale", &scales)])
        .is_refused(Unsupported, "`weight_packed` is I32");
    Folder::with(&[("up.qweight", &words), ("up.scales", &scales)])
        .is_refused(Unsupported, "`up.qweight` holds GPTQ's or AWQ's");
}

#[test]
fn declared_integers_are_refused_though_their_shapes_suit_floats() {
    let config = r#"{"config_groups": {"a": {"weights":
        {"num_bits": 8, "type": "int", "strategy": "group", "group_size": 32}}}}"#;
    let (bytes, scales) = (Stored::pairs(&[4, 64]), Stored::floats(BF16, &[4, 2]));
    weight(&bytes, &scales).config(config).is_refused(Unsupported, "`weight` is U8, and the conf");
    let packed = |scales| {
        Folder::with(&[("weight_packed", &bytes), ("weight_scale", scales)]).config(config)
    };
    let (floats, powers) = (Stored::floats(BF16, &[4, 4]), Stored::e8m0(&[4, 4]));
    packed(&floats).is_refused(Unsupported, "declares integer weights");
    // The same model may have floats in other layers.
    packed(&powers).holds("weight", "mxfp4", &[4, 128], &bytes.times(&powers, [4, 128], [1, 32]));
}

#[test]
fn missing_parts() {
    Folder::with(&[("w1.scale", &Stored::e8m0(&[4, 2]).typed(F8_E8M0))])
        .is_refused(Missing, "`w1.scale` holds scales, and their codes are missing");
    let (pairs, scales) = (Stored::pairs(&[4, 16]), Stored::e4m3_scales(&[4, 2]));
    for name in ["weight", "weight_packed", "mlp1_weight.blocks"] {
        Folder::with(&[(name, &pairs)])
            .is_refused(Missing, &format!("`{name}` is U8, and its scales are missing"));
    }
    weight(&pairs, &scales).is_refused(Missing, "`weight_scale_2` or `weight_global_scale`");
    let checkpoint = weight(&pairs, &scales).open();
    assert_refused(
        checkpoint.weight("bias"),
        Missing,
        r#"`bias` is missing; the checkpoint has ["weight"]"#,
    );
}

#[test]
fn scales_that_fit_no_block() {
    let codes = Stored::e4m3(&[256, 256]);
    let scaled = |shape: &[usize]| weight(&codes, &Stored::floats(F32, shape));
    scaled(&[3, 2]).is_refused(Invalid, "`weight_scale` has shape [3, 2]");
    scaled(&[4, 4]).is_refused(Invalid, "any other block must be in config.json");
    scaled(&[2, 2])
        .config(r#"{"weight_block_size": [64, 64]}"#)
        .is_refused(Invalid, "it must be [4, 4] for 64x64 blocks");
    weight(&Stored::pairs(&[4, 64]), &Stored::e8m0(&[4, 3]))
        .is_refused(Invalid, "`weight_scale` has shape [4, 3]");
}

#[test]
fn more_than_one_reading() {
    let (codes, one) = (Stored::e4m3(&[4, 64]), Stored::scalar(1.0));
    Folder::with(&[("weight", &codes), ("weight_scale", &one), ("weight_scale_inv", &one)])
        .is_refused(Ambiguous, "both `weight_scale` and `weight_scale_inv`");
    weight(&Stored::floats(BF16, &[4, 64]), &one).is_refused(Ambiguous, "`weight` is BF16");
    Folder::with(&[("a", &codes.typed(U8)), ("a_scale", &Stored::e8m0(&[4, 2]))])
        .is_refused(Ambiguous, "`a` is U8");
    weight(&Stored::e4m3(&[130, 130]), &Stored::floats(F32, &[2, 2]))
        .config(
            r#"{"config_groups": {"a": {"weights": {"block_structure": [128, 128]}},
            "b": {"weights": {"block_structure": "96x96"}}}}"#,
        )
        .is_refused(Ambiguous, "fits both 96x96 blocks and 128x128 blocks");

    let (pairs, scales) = (Stored::pairs(&[4, 16]), Stored::e4m3_scales(&[4, 2]));
    let nvfp4 = [("weight_packed", &pairs), ("weight_scale", &scales), ("weight_scale_2", &one)];
    Folder::with(&[&nvfp4[..], &[("weight_global_scale", &one)]].concat())
        .is_refused(Ambiguous, "both `weight_scale_2` and `weight_global_scale`");
    Folder::with(&[&nvfp4[..], &[("weight", &Stored::floats(BF16, &[4, 32]))]].concat())
        .is_refused(Ambiguous, "`weight`");
}

#[test]
fn parts_that_would_change_the_values() {
    let (codes, one) = (Stored::e4m3(&[4, 64]), Stored::scalar(1.0));
    let with =
        |name, extra| Folder::with(&[("weight", &codes), ("weight_scale", &one), (name, extra)]);
    with("weight_zero_point", &one).is_refused(Unsupported, "`weight_zero_point` is not zero");
    with("weight_scale_2", &one).is_refused(Unsupported, "`weight_scale_2` is a second scale");
    let zero = Stored::scalar(0.0);
    with("weight_zero_point", &zero).holds("weight", "fp8-tensor", &[4, 64], &codes.values);
}

#[test]
fn a_refusal_leaves_the_other_weights_usable() {
    let odd = Stored::e4m3(&[2, 2]).typed(F8_E4M3FNUZ);
    let checkpoint = Folder::with(&[("odd", &odd), ("x", &Stored::floats(F32, &[2, 2]))]).open();
    let x = checkpoint.weight("x").unwrap();
    assert_eq!(x.load::<2>(&Device::cpu()).unwrap().shape(), [2, 2]);
    assert_refused(
        x.load::<3>(&Device::cpu()),
        Invalid,
        "`x` has shape [2, 2]; it must have rank 3",
    );
}

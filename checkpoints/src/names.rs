//! Which tensors of a checkpoint belong together, going by their names.

use crate::shard::Entry;

/// The suffixes of the scales and the factor in Zellige's own files.
pub const SCALE: &str = "_scale";
pub const FACTOR: &str = "_scale_2";

/// The endings of tensors that are scales of some weight, in any family.
const WEIGHT_SCALES: [&str; 6] = [
    "weight_scale",
    "weight.scales",
    "_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "_proj_scales",
];

/// The last components of the names of activations' scales.
const ACTIVATION_SCALES: [&str; 5] =
    ["input_scale", "input_global_scale", "output_scale", "scale_input", "act_scale"];

/// Those of attention's scales. A parameter may have such a name too, but has many elements.
const ATTENTION_SCALES: [&str; 5] = ["q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale"];

/// The name of a tensor that may hold codes.
#[derive(Clone, Copy)]
pub struct CodesName<'a> {
    /// The weight's name: the tensor's, without the suffix that `packing` stands for.
    pub weight: &'a str,
    pub packing: Packing,
}

/// What a tensor's name says about its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Nothing.
    Unsaid,
    /// `_packed`: each holds two codes.
    Pairs,
    /// `.blocks` or `_blocks`: likewise, and the last axis is one scale block.
    Blocks,
}

impl<'a> CodesName<'a> {
    pub fn new(name: &'a str) -> Self {
        let suffixes = [
            ("_packed", Packing::Pairs),
            (".blocks", Packing::Blocks),
            ("_blocks", Packing::Blocks),
        ];
        let stripped =
            |(suffix, packing)| Some(Self { weight: name.strip_suffix(suffix)?, packing });
        suffixes.into_iter().find_map(stripped).unwrap_or(Self::verbatim(name))
    }

    pub fn verbatim(name: &'a str) -> Self {
        Self { weight: name, packing: Packing::Unsaid }
    }

    /// `model.layers.0.w1.` for `model.layers.0.w1.weight`.
    fn module(self) -> Option<&'a str> {
        let module = self.weight.strip_suffix("weight")?;
        (module.is_empty() || module.ends_with('.')).then_some(module)
    }

    /// Whether this is how a known family names its codes, so that its conventions apply.
    pub fn is_conventional(self) -> bool {
        self.packing != Packing::Unsaid || self.weight.ends_with("weight")
    }

    /// The names that its scales may have, the most usual first.
    pub fn scales(self) -> Vec<String> {
        let weight = self.weight;
        if self.packing == Packing::Blocks {
            return vec![format!("{weight}_scales"), format!("{weight}.scales")];
        }
        let siblings = ["scale", "scales", "scale_weight"];
        let siblings =
            self.module().into_iter().flat_map(|it| siblings.map(|name| it.to_owned() + name));
        self.own_scales().into_iter().chain(siblings).collect()
    }

    /// Those of [`Self::scales`] that could be nothing else.
    pub fn own_scales(self) -> [String; 2] {
        [SCALE, "_scale_inv"].map(|suffix| format!("{}{suffix}", self.weight))
    }

    /// The name of a scale for the whole tensor that multiplies.
    pub fn factor(self) -> String {
        format!("{}{FACTOR}", self.weight)
    }

    /// The name of one that divides.
    pub fn divisor(self) -> String {
        format!("{}_global_scale", self.weight)
    }

    pub fn zero_point(self) -> String {
        format!("{}_zero_point", self.weight)
    }
}

/// Whether `name` can only be the scale of a weight.
pub fn is_weight_scale(name: &str) -> bool {
    WEIGHT_SCALES.iter().any(|ending| name.ends_with(ending))
}

/// Whether `name` ends as scales of any kind do.
pub fn is_scale(name: &str) -> bool {
    let last_word = name.rsplit(['.', '_']).next().filter(|word| word.len() < name.len());
    matches!(last_word, Some("scale" | "scales")) || name.ends_with(FACTOR) || is_weight_scale(name)
}

/// Whether `entry` says how to quantize a layer's activations.
pub fn is_activation_scale(entry: &Entry) -> bool {
    let last = entry.name.rsplit('.').next().unwrap_or_default();
    ACTIVATION_SCALES.iter().any(|ending| last.ends_with(ending))
        || entry.elements() == 1 && ATTENTION_SCALES.contains(&last)
}

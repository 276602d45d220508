//! Checkpoint folders to order, and decoders that owe nothing to the library.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;
use zellige::prelude::*;
use zellige_checkpoints::{Checkpoint, Fault, Result, Weight};
use zellige_kernels::dequantize;

/// A tensor of a file, and the numbers that its elements stand for.
#[derive(Clone)]
pub struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
    pub values: Vec<f32>,
}

/// Bytes without a short period.
fn scattered(shape: &[usize]) -> impl Iterator<Item = u8> {
    (1..=shape.iter().product()).map(|index: usize| (index.wrapping_mul(0x9e37_79b9) >> 11) as u8)
}

fn minifloat(code: u8, exponent_bits: u32, mantissa_bits: u32) -> f32 {
    let exponent = i32::from(code >> mantissa_bits) % (1 << exponent_bits);
    let fraction = f32::from(code % (1 << mantissa_bits)) / (1 << mantissa_bits) as f32;
    let unit = 2_f32.powi(exponent.max(1) + 1 - (1 << (exponent_bits - 1)));
    let sign = if code >> (exponent_bits + mantissa_bits) == 1 { -1.0 } else { 1.0 };
    sign * unit * (fraction + f32::from(exponent > 0))
}

impl Stored {
    fn of_bytes(dtype: Dtype, shape: &[usize], bytes: Vec<u8>, value: fn(u8) -> f32) -> Self {
        let values = bytes.iter().copied().map(value).collect();
        Self { dtype, shape: shape.to_vec(), bytes, values }
    }

    pub fn e4m3_bytes(shape: &[usize], bytes: Vec<u8>) -> Self {
        Self::of_bytes(Dtype::F8_E4M3, shape, bytes, |code| minifloat(code, 4, 3))
    }

    pub fn e4m3(shape: &[usize]) -> Self {
        let finite = |code| if code & 0x7F == 0x7F { 0x38 } else { code };
        Self::e4m3_bytes(shape, scattered(shape).map(finite).collect())
    }

    pub fn e5m2(shape: &[usize]) -> Self {
        let bytes = scattered(shape).map(|code| code & !0x04).collect();
        Self::of_bytes(Dtype::F8_E5M2, shape, bytes, |code| minifloat(code, 5, 2))
    }

    /// Pairs of 4-bit codes as U8, whose `shape` counts bytes.
    pub fn pairs_of(shape: &[usize], bytes: Vec<u8>) -> Self {
        let nibbles = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
        let values = nibbles.map(|code| minifloat(code, 2, 1)).collect();
        Self { dtype: Dtype::U8, shape: shape.to_vec(), bytes, values }
    }

    pub fn pairs(shape: &[usize]) -> Self {
        Self::pairs_of(shape, scattered(shape).collect())
    }

    /// Powers of two as U8.
    pub fn e8m0(shape: &[usize]) -> Self {
        let bytes = scattered(shape).map(|byte| 120 + byte % 13).collect();
        Self::of_bytes(Dtype::U8, shape, bytes, |byte| 2_f32.powi(i32::from(byte) - 127))
    }

    /// Positive e4m3 scales.
    pub fn e4m3_scales(shape: &[usize]) -> Self {
        Self::e4m3_bytes(shape, scattered(shape).map(|byte| 0x20 + byte % 0x40).collect())
    }

    /// `values` must be exact in `dtype`.
    pub fn floats_of(dtype: Dtype, shape: &[usize], values: &[f32]) -> Self {
        let encode = |&value: &f32| match dtype {
            Dtype::F64 => f64::from(value).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::BF16 => value.to_le_bytes()[2..].to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let bytes = values.iter().flat_map(encode).collect();
        Self { dtype, shape: shape.to_vec(), bytes, values: values.to_vec() }
    }

    /// Positive floats, few of them powers of two.
    pub fn floats(dtype: Dtype, shape: &[usize]) -> Self {
        let values: Vec<_> = scattered(shape).map(|byte| f32::from(byte | 3) / 512.0).collect();
        Self::floats_of(dtype, shape, &values)
    }

    pub fn scalar(value: f32) -> Self {
        Self::floats_of(Dtype::F32, &[], &[value])
    }

    /// The same bytes under another type.
    pub fn typed(&self, dtype: Dtype) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The same bytes under another shape.
    pub fn shaped(&self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self.clone() }
    }

    /// Its values, taken as matrices of `n` by `k`, times the scales of their blocks.
    pub fn times(
        &self,
        scales: &Self,
        [n, k]: [usize; 2],
        [rows, columns]: [usize; 2],
    ) -> Vec<f32> {
        let (down, across) = (n.div_ceil(rows), k.div_ceil(columns));
        let scaled = |(index, code): (usize, &f32)| {
            let (matrix, row, column) = (index / (n * k), index / k % n, index % k);
            code * scales.values[(matrix * down + row / rows) * across + column / columns]
        };
        self.values.iter().enumerate().map(scaled).collect()
    }
}

pub type Tensors<'a> = [(&'a str, &'a Stored)];

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with `model.safetensors`.
    pub fn with(tensors: &Tensors) -> Self {
        Self::new().shard("model.safetensors", tensors)
    }

    pub fn shard(self, name: &str, tensors: &Tensors) -> Self {
        self.file(name, serialize(tensors, &[]))
    }

    pub fn file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::write(self.join(name), bytes).unwrap();
        self
    }

    /// Adds a `config.json` with this `quantization_config`.
    pub fn config(self, quantization: &str) -> Self {
        self.file(
            "config.json",
            format!(r#"{{"vocab_size": 8, "quantization_config": {quantization}}}"#),
        )
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    #[track_caller]
    pub fn open(&self) -> Checkpoint {
        Checkpoint::open(self.path()).unwrap()
    }

    /// Asserts what the weight `name` is, and that it dequantizes to `values`.
    #[track_caller]
    pub fn holds(&self, name: &str, format: &str, shape: &[usize], values: &[f32]) -> &Self {
        let checkpoint = self.open();
        let weight = checkpoint.weight(name).unwrap();
        let found = weight.describe().unwrap();
        assert_eq!((found.format, &found.shape[..]), (format.parse().unwrap(), shape));
        assert!(dequantized(weight) == values, "`{name}` has other values");
        self
    }

    /// Asserts that opening the folder, or describing one of its weights, is refused so.
    #[track_caller]
    pub fn is_refused(&self, fault: Fault, message: &str) {
        let describe = |it: Checkpoint| it.weights().try_for_each(|it| it.describe().map(drop));
        assert_refused(Checkpoint::open(self.path()).and_then(describe), fault, message);
    }
}

pub fn serialize(tensors: &Tensors, metadata: &[(&str, &str)]) -> Vec<u8> {
    let views = tensors.iter().map(|&(name, Stored { dtype, shape, bytes, .. })| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    let metadata = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
    safetensors::serialize(views, Some(metadata.collect())).unwrap()
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, fault: Fault, message: &str) {
    let Err(error) = outcome else { panic!("nothing is refused with {message:?}") };
    assert!(error.to_string().contains(message), "no {message:?} in: {error}");
    assert_eq!(error.fault(), Some(fault), "{error}");
}

pub fn values_of<const R: usize>(tensor: &Tensor<AnyFormat, R>) -> Vec<f32> {
    let mut values = Device::cpu().zeros::<f32, R>(tensor.shape()).unwrap();
    values.fill_bytes(0xFF).unwrap();
    dequantize(tensor, &mut values).unwrap();
    values.to_vec().unwrap()
}

#[track_caller]
pub fn dequantized(weight: Weight) -> Vec<f32> {
    match weight.describe().unwrap().shape.len() {
        2 => values_of(&weight.load::<2>(&Device::cpu()).unwrap()),
        _ => values_of(&weight.load::<3>(&Device::cpu()).unwrap()),
    }
}

//! Reading operands from a safetensors file, with refusals that name the tensor and the rule.
//!
//! The header is checked here because the `safetensors` crate's errors name no tensor. Only the
//! tensors that are asked for are read, so a file may be large, and its data need not be aligned.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use zellige::DType;
use zellige::prelude::*;

use crate::format::{FloatName, FormatName, Operand};
use crate::matrix::{Matrix, Parts};

/// The limit of the format itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The element types that both sides know, as the file and as Zellige name them.
const DTYPES: &[(Dtype, DType)] = &[
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F8_E4M3, DType::E4M3),
];

/// What a safetensors file calls `dtype`.
pub fn file_dtype(dtype: DType) -> Result<Dtype> {
    let found = DTYPES.iter().find(|(_, ours)| *ours == dtype);
    Ok(found.with_context(|| format!("{dtype} cannot be stored in a file"))?.0)
}

/// An operand as its file holds it.
pub enum Stored {
    Floats(Matrix),
    Quantized(Parts),
}

impl Stored {
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Floats(codes) | Self::Quantized(Parts { codes, .. }) => codes.shape(),
        }
    }

    /// This operand on `device`, quantized there if it is not yet.
    pub fn upload<F: Operand>(&self, device: &Device) -> Result<Tensor<F, 2>> {
        match self {
            Self::Floats(values) => F::encode(values, device),
            Self::Quantized(parts) => F::upload(parts, device),
        }
    }
}

/// An open safetensors file.
pub struct TensorFile {
    file: File,
    data_start: u64,
    tensors: BTreeMap<String, TensorInfo>,
}

impl TensorFile {
    /// Opens `path`, and checks that every tensor that its header lists is there.
    pub fn open(path: &Path) -> Result<Self> {
        let found = path.metadata()?;
        ensure!(!found.is_dir(), "it is a folder; name one safetensors file");
        ensure!(found.is_file(), "it is not a regular file");
        ensure!(found.len() >= 8, "with {} bytes, it is too short for safetensors", found.len());

        let mut file = File::open(path)?;
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix)?;
        let header_bytes = u64::from_le_bytes(prefix);
        ensure!(header_bytes <= MAX_HEADER_BYTES, "it is not a safetensors file");
        let data_start = 8 + header_bytes;
        ensure!(data_start <= found.len(), "it is truncated inside its header");
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header)?;

        let mut entries: BTreeMap<String, serde_json::Value> =
            serde_json::from_slice(&header).context("its header is not that of safetensors")?;
        entries.remove("__metadata__");
        let tensors = entries.into_iter().map(|(name, entry)| {
            let info = parse_entry(entry, found.len() - data_start)
                .with_context(|| format!("tensor `{name}`"))?;
            Ok((name, info))
        });
        Ok(Self { file, data_start, tensors: tensors.collect::<Result<_>>()? })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The operand `name`: floats, or codes of `format` if there is a tensor `NAME_scale`.
    pub fn operand(&self, name: &str, format: FormatName) -> Result<Stored> {
        let (dtype, shape) = self.matrix_info(name)?;
        let scale_name = format!("{name}_scale");
        if !self.contains(&scale_name) {
            let floats = self.floats(name, &format!(", or come with scales in `{scale_name}`"))?;
            return Ok(Stored::Floats(floats));
        }

        let code = format.info().code;
        let Some(scaling) = format.info().scaling else {
            bail!(
                "tensor `{name}` comes with `{scale_name}`, but the format {format} has no scales"
            );
        };
        let typed = file_dtype(code)?;
        ensure!(
            dtype == typed || dtype == Dtype::U8,
            "tensor `{name}` is {dtype}; as it comes with `{scale_name}`, it must hold {format} \
             codes, as {typed} or U8"
        );
        let scales = self.floats(&scale_name, "")?;
        let (expected, [rows, columns]) = (scaling.scales_shape(shape), scaling.block);
        ensure!(
            scales.shape() == expected,
            "tensor `{scale_name}` has shape {:?}; it must be {expected:?}, one scale for each \
             {rows}x{columns} block of `{name}` {shape:?}",
            scales.shape()
        );
        let codes = Matrix::from_bytes(code, shape, self.bytes(name)?);
        Ok(Stored::Quantized(Parts { codes, scales: Some(scales) }))
    }

    /// The matrix `name`, which must be wide floats; `or_else` continues the refusal.
    fn floats(&self, name: &str, or_else: &str) -> Result<Matrix> {
        let (stored, shape) = self.matrix_info(name)?;
        let known = DTYPES.iter().find(|(theirs, _)| *theirs == stored);
        let Some(float) = known.and_then(|&(_, dtype)| FloatName::of(dtype)) else {
            bail!("tensor `{name}` is {stored}; it must be F32, F16 or BF16{or_else}");
        };
        Ok(Matrix::from_bytes(float.dtype(), shape, self.bytes(name)?))
    }

    fn matrix_info(&self, name: &str) -> Result<(Dtype, [usize; 2])> {
        let TensorInfo { dtype, shape, .. } = self.info(name)?;
        match shape[..] {
            [rows, columns] => Ok((*dtype, [rows, columns])),
            [_, _, _] => bail!(
                "tensor `{name}` has shape {shape:?}; it must have rank 2, as grouped operands are \
                 not supported"
            ),
            _ => bail!("tensor `{name}` has shape {shape:?}; it must have rank 2"),
        }
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        const LISTED: usize = 8;
        self.tensors.get(name).ok_or_else(|| {
            let names: Vec<_> = self.tensors.keys().take(LISTED).collect();
            let more = match self.tensors.len() - names.len() {
                0 => String::new(),
                rest => format!(" and {rest} more"),
            };
            anyhow!("there is no tensor `{name}`; the file has {names:?}{more}")
        })
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let (start, end) = self.info(name)?.data_offsets;
        let mut bytes = bytemuck::try_zeroed_vec(end - start)
            .map_err(|()| anyhow!("tensor `{name}` does not fit in memory"))?;
        let mut file = &self.file;
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        file.read_exact(&mut bytes).with_context(|| format!("tensor `{name}`"))?;
        Ok(bytes)
    }
}

/// Parses one tensor's entry in the header of a file that has `data_bytes` after the header.
fn parse_entry(entry: serde_json::Value, data_bytes: u64) -> Result<TensorInfo> {
    let info: TensorInfo = serde_json::from_value(entry)?;
    let TensorInfo { dtype, shape, data_offsets: (start, end) } = &info;
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &extent| bits.checked_mul(extent));
    let span = end.checked_sub(*start).and_then(|bytes| bytes.checked_mul(8));
    ensure!(
        bits.is_some() && bits == span,
        "{dtype} of shape {shape:?} does not match its bytes {start}..{end}"
    );
    ensure!(
        *end as u64 <= data_bytes,
        "the file is truncated: the tensor ends at byte {end} of the data, and there are {data_bytes}"
    );
    Ok(info)
}

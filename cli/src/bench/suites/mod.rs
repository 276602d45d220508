//! The suites. A new one is a file here and a variant of [`Suite`].

mod fusion;
mod gemm;
pub mod latency;
pub mod tilings;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::Bench;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suite {
    /// The library's GEMM against cuBLAS
    Gemm,
    /// GEMMs with more work fused in, against the plain one
    Fusion,
    /// First launches on the GPU, and a small product on the CPU device
    Latency,
    /// The GEMM in each configuration given with --config, against cuBLAS
    Tilings,
}

impl Suite {
    pub const DEFAULT: &[Self] = &[Self::Gemm, Self::Fusion, Self::Latency];

    pub(super) fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Gemm => gemm::run(bench),
            Self::Fusion => fusion::run(bench),
            Self::Latency => latency::run(bench),
            Self::Tilings => tilings::run(bench),
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

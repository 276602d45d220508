//! The GPUs that the compiler generates code for.

use std::fmt;
use std::str::FromStr;

/// An instruction set to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// NVIDIA Hopper: the H100 and H200.
    Sm90a,
}

impl Target {
    /// Every target.
    pub const ALL: &[Target] = &[Target::Sm90a];

    /// The target for an NVIDIA GPU of this compute capability, if there is one.
    pub fn for_compute_capability(major: u32, minor: u32) -> Option<Self> {
        ((major, minor) == (9, 0)).then_some(Self::Sm90a)
    }

    /// The vendor's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sm90a => "sm_90a",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no [`Target`]'s.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no back end for `{0}`; the targets are: {names}", names = target_names())]
pub struct UnknownTarget(String);

fn target_names() -> String {
    Target::ALL.iter().map(|target| target.name()).collect::<Vec<_>>().join(", ")
}

impl FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(name: &str) -> Result<Self, UnknownTarget> {
        let found = Self::ALL.iter().find(|target| target.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownTarget(name.to_owned()))
    }
}

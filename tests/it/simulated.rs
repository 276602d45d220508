//! Which tests CI runs on the simulated gfx950.
//!
//! Under the stand-in for HIP, the simulator is the GPU of every `::gpu` test. All of them take too
//! long for CI, so `cargo xtask test` asks for a sample, and `cargo xtask simulate` runs them all.
//! Both also run the whole of `zellige check`, which covers each kernel of the library.

use zellige::Device;

use crate::Suite;

/// What the names of the sample's tests begin with.
const SAMPLE: &[&str] = &[
    // The runtime.
    "bundles::",
    "cache::",
    "devices::",
    "hip::",
    "launch::",
    "memory::",
    "runtime::",
    "tuning::memory::the_disk_remembers",
    "tuning::trials::",
    // The language.
    "examples::",
    "formats::",
    "kernels::",
    "language::arithmetic::floats",
    "language::atomics::",
    "language::memory::",
    "language::messages::",
    "language::reach::every_row",
    "language::reach::narrow_indices",
    "language::scattered::",
    "random::runs::0_to_",
    "random::runs::20_to_",
    "random::runs::40_to_",
    // What `zellige check` lacks: guard bytes, awkward layouts and tilings, and special values.
    "attention::queries_before_the_first_key",
    "attention::unused_slots",
    "grouped::along_k::",
    "grouped::ragged::",
    "grouped::routing::unused_rows",
    "matmul::hints::stages",
    "matmul::layouts::",
    "matmul::tilings::bf16",
    "moe::it_matches_torchao",
    "mx::fp4_ties",
    "mx::zeros_nans",
    "scaled_matmul::formats::mx",
];

pub fn is_simulator(device: &Device) -> bool {
    device.name().starts_with("Simulated")
}

/// Whether `device` is fast enough for the sizes of real models.
pub fn is_real_gpu(device: &Device) -> bool {
    device.target().is_some() && !is_simulator(device)
}

/// Keeps only the sample, if `ZELLIGE_TEST_SAMPLE` is set.
pub fn sample(suite: &mut Suite) {
    if std::env::var_os("ZELLIGE_TEST_SAMPLE").is_none() {
        return;
    }
    let mut unmatched = SAMPLE.to_vec();
    suite.retain(|name| {
        let is_chosen = |start: &str| name.starts_with(start) && name.ends_with("::gpu");
        unmatched.retain(|start| !is_chosen(start));
        SAMPLE.iter().copied().any(is_chosen)
    });
    assert!(unmatched.is_empty(), "the sample names tests that are not there: {unmatched:?}");
}

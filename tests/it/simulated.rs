//! Which tests CI runs on the simulated gfx950.
//!
//! Under the stand-in for HIP, the simulator is the GPU of every `::gpu` test. All of them take too
//! long for CI, so `cargo xtask test` asks for a sample, and `cargo xtask simulate` runs them all.

use zellige::Device;

use crate::Suite;

/// What the names of the sample's tests begin with.
const SAMPLE: &[&str] = &["hip::", "runtime::"];

pub fn is_simulator(device: &Device) -> bool {
    device.name().starts_with("Simulated")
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

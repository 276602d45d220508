//! The GPU back end, without a GPU. These tests need the checkout, and the `ptxas` that
//! `cargo xtask test` installs and names in `ZELLIGE_PTXAS`.

mod examples;
mod library;
mod ptxas;
mod snapshots;

use anyhow::Result;
use zellige::{Device, Target, Variant};
use zellige_codegen::Options;

use crate::suite::Suite;

type Launch = fn(&Device) -> zellige::Result<()>;

pub fn register(suite: &mut Suite) {
    examples::register(suite);
    library::register(suite);
    ptxas::register(suite);
    snapshots::register(suite);
}

/// Adds a test for each variant that the CPU has run: a GPU must be able to run it too.
pub fn register_what_the_cpu_ran(suite: &mut Suite) {
    for (index, variant) in Device::cpu().variants().into_iter().enumerate() {
        let name = format!("offline::assembles::{}_{index}", variant.name());
        suite.named_with_ptxas(&name, move || {
            let compiled =
                zellige_codegen::compile(variant.ir(), Target::Sm90a, Options::default())?;
            ptxas::assemble(&compiled.assembly)?.expect_pipelined(&compiled.plan)
        });
    }
}

/// The one variant that `launch` compiles on a stand-in for an H100.
fn compile(launch: impl FnOnce(&Device) -> zellige::Result<()>) -> Result<Variant> {
    let device = Device::offline(Target::Sm90a);
    launch(&device)?;
    let [variant] = <[Variant; 1]>::try_from(device.variants())
        .map_err(|variants| anyhow::anyhow!("expected one variant, found {variants:?}"))?;
    Ok(variant)
}

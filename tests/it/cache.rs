//! What the disk cache tells apart. The tests of the `zellige` command cover its files.

use anyhow::{Context, Result, ensure};
use zellige::prelude::*;
use zellige::{DiskCache, Target, Variant};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.on_each_device(an_edit_to_a_helper_runs_the_new_code);
    suite.on_each_device(machine_code_is_kept_and_runs_again);
    suite.plain(a_moved_kernel_shows_its_new_lines);
}

pub type Kernel = fn(&Tensor<i32, 1>, &mut Tensor<i32, 1>) -> zellige::Result<()>;

/// A kernel whose helper multiplies by `$factor`, as if it were written where this is called.
macro_rules! version {
    ($module:ident, $factor:literal) => {
        pub mod $module {
            use zellige::prelude::*;

            #[allow(dead_code, reason = "not every version is asked for its line")]
            pub const LINE: u32 = line!();

            #[traced]
            fn helper(tile: Tile<i32, 1>) -> Tile<i32, 1> {
                tile * $factor
            }

            #[kernel]
            pub fn multiply(x: &Tensor<i32, 1>, y: &mut Tensor<i32, 1>) {
                for at in grid(y.dims(), [256]) {
                    y.store(at, helper(x.load(at, [256])));
                }
            }
        }
    };
}

version!(original, 2);
version!(moved, 2);
version!(edited, 3);

fn on_sevens(device: &Device, kernel: Kernel) -> zellige::Result<Tensor<i32, 1>> {
    let mut y = device.zeros([1000])?;
    kernel(&device.upload(&[7; 1000], [1000])?, &mut y)?;
    Ok(y)
}

/// What a new device gets for `kernel`. It has only the disk cache to go by.
fn variant(kernel: Kernel) -> Result<Variant> {
    let device = Device::offline(Target::Sm90a);
    on_sevens(&device, kernel)?;
    device.variants().pop().context("nothing was compiled")
}

fn an_edit_to_a_helper_runs_the_new_code(device: &Device) -> Result<()> {
    assert_ne!(variant(original::multiply)?.assembly(), variant(edited::multiply)?.assembly());
    assert_eq!(on_sevens(device, original::multiply)?.to_vec()?, [14; 1000]);
    assert_eq!(on_sevens(device, edited::multiply)?.to_vec()?, [21; 1000]);
    Ok(())
}

fn machine_code_is_kept_and_runs_again(device: &Device) -> Result<()> {
    let Some(target) = device.target() else {
        on_sevens(device, original::multiply)?;
        ensure!(device.variants()[0].binary().is_err(), "the CPU has no machine code");
        return Ok(());
    };
    for _ in 0..2 {
        let fresh = device.with_target(target)?;
        assert_eq!(on_sevens(&fresh, original::multiply)?.to_vec()?, [14; 1000]);
        // AMD's is made by the compiler, and kept with the assembly.
        let usage = DiskCache::current().usage()?;
        let kept = if target.is_amd() { usage.variants } else { usage.binaries };
        // If the driver's assembler cannot be called, this says why.
        ensure!(fresh.variants()[0].binary()?.starts_with(b"\x7fELF") && kept > 0);
    }
    Ok(())
}

fn a_moved_kernel_shows_its_new_lines() -> Result<()> {
    let places = [(original::multiply as Kernel, original::LINE), (moved::multiply, moved::LINE)];
    let mut fingerprints = Vec::new();
    for (kernel, line) in [places[0], places[1], places[0]] {
        let variant = variant(kernel)?;
        let plan = variant.plan().context("there is no plan")?.to_string();
        let quoted: Vec<_> = plan.lines().filter(|text| text.starts_with(file!())).collect();
        assert_eq!(quoted, [format!("{}:{line}", file!())]);
        fingerprints.push(variant.ir().fingerprint());
    }
    assert_eq!(fingerprints[0], fingerprints[1], "the two should share one entry");
    Ok(())
}

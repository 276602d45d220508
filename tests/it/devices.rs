//! Finding, opening and timing devices.

use anyhow::{Result, ensure};
use zellige::{Device, Error};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.plain(bad_names_are_refused);
    suite.on_each_device(is_listed_and_reopens);
}

fn bad_names_are_refused() -> Result<()> {
    for name in ["", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0:0", "hip:x"] {
        ensure!(matches!(Device::open(name), Err(Error::UnknownDevice { .. })), "{name:?}");
    }
    ensure!(matches!(Device::open("cuda:4096"), Err(Error::Unavailable { .. })));
    ensure!(matches!(Device::open("hip:4096"), Err(Error::Unavailable { .. })));
    Ok(())
}

fn is_listed_and_reopens(device: &Device) -> Result<()> {
    let id = device.to_string();
    let listed = Device::list().into_iter().find(|info| info.id == id).expect("it is listed");
    let reopened = Device::open(&id)?;
    assert_eq!((&*listed.name, listed.target), (device.name(), reopened.target()));
    assert_eq!(listed.unusable, None);
    // The same GPU under an older target is a device of its own.
    assert_eq!(&reopened == device, reopened.target() == device.target());
    Ok(())
}

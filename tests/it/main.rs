//! Every integration test, in one binary, because each binary holds a copy of LLVM.
//!
//! The data is embedded, so the binary also runs on a machine that has a GPU but no checkout.
//! To add a module, give it a `register` function and call that below.

mod devices;
mod suite;

use std::process::ExitCode;

use suite::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    devices::register(&mut suite);
    suite.run()
}

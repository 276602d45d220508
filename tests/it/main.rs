//! Every integration test, in one binary, because each binary holds a copy of LLVM.
//!
//! The data is embedded, so the binary also runs on a machine that has a GPU but no checkout.
//! To add a module, give it a `register` function and call that below.

mod data;
mod devices;
mod formats;
mod launch;
mod matmul;
mod matrix;
mod memory;
mod product;
mod quantize;
mod suite;

use std::process::ExitCode;

use suite::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    devices::register(&mut suite);
    memory::register(&mut suite);
    launch::register(&mut suite);
    formats::register(&mut suite);
    quantize::register(&mut suite);
    matmul::register(&mut suite);
    suite.run()
}

//! The simulator's own tests, on code that Zellige did not generate.

mod arithmetic;
mod faults;
mod program;
mod reports;
mod triton;

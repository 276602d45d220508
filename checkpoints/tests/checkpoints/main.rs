//! Checkpoints built here, read through the library, and held against plain arithmetic.

mod families;
mod folders;
mod own_files;
mod refusals;
mod support;

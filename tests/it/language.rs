//! Every operation of the language against plain Rust, on each device.
//!
//! Inputs are small whole numbers wherever that makes a result exact in any order of summation.

mod arguments;
mod arithmetic;
mod atomics;
mod axes;
mod control;
mod errors;
mod functions;
mod limits;
mod memory;
mod messages;
mod misuse;
pub mod products;
mod races;
mod random;
mod reach;
mod rewriting;
mod scattered;
mod shapes;

use std::array;

use anyhow::{Result, ensure};
use zellige::prelude::*;

use crate::Suite;
pub use crate::examples::common::poisoned;

pub fn register(suite: &mut Suite) {
    arguments::register(suite);
    arithmetic::register(suite);
    atomics::register(suite);
    axes::register(suite);
    control::register(suite);
    errors::register(suite);
    functions::register(suite);
    limits::register(suite);
    memory::register(suite);
    messages::register(suite);
    misuse::register(suite);
    products::register(suite);
    races::register(suite);
    random::register(suite);
    reach::register(suite);
    rewriting::register(suite);
    scattered::register(suite);
    shapes::register(suite);
}

/// The nearest `T`.
fn number<T: Number>(value: f32) -> T {
    T::from_raw(T::DTYPE.encode(value))
}

fn real<T: Number>(number: T) -> f32 {
    T::DTYPE.decode(number.to_raw())
}

/// Every coordinate inside `shape`, in row-major order.
pub fn coordinates<const R: usize>(shape: [usize; R]) -> impl Iterator<Item = [usize; R]> {
    let stride = move |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.iter().product()).map(move |i: usize| array::from_fn(|a| i / stride(a) % shape[a]))
}

/// A tensor with `element(at)` at each coordinate.
pub fn tabulate<T: Number, const R: usize>(
    device: &Device,
    shape: [usize; R],
    element: impl Fn([usize; R]) -> f32,
) -> Result<Tensor<T, R>> {
    let elements: Vec<T> = coordinates(shape).map(|at| number(element(at))).collect();
    Ok(device.upload(&elements, shape)?)
}

/// A scrambled whole number from -8 to 8, which every signed type holds exactly.
pub fn noise<const R: usize>(at: [usize; R]) -> f32 {
    let mix =
        |hash: u64, &i: &usize| (hash ^ hash >> 29 ^ i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((at.iter().fold(0x5eed, mix) >> 32) % 17) as f32 - 8.0
}

/// Whether two numbers are equal, or both NaN.
fn same<T: Number>(x: T, y: T) -> bool {
    x == y || real(x).is_nan() && real(y).is_nan()
}

/// Checks that `tensor` holds the nearest `T` to `element(at)` at each coordinate.
pub fn expect<T: Number, const R: usize>(
    tensor: &Tensor<T, R>,
    element: impl Fn([usize; R]) -> f32,
) -> Result<()> {
    for (at, actual) in coordinates(tensor.shape()).zip(tensor.to_vec()?) {
        let expected = number::<T>(element(at));
        ensure!(same(actual, expected), "{tensor:?} has {actual:?} at {at:?}, not {expected:?}");
    }
    Ok(())
}

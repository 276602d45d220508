//! Turns a Rust function of one lane into the arithmetic of an instruction.
//!
//! The function's signature gives the types of the operands, so that a row of a table can be as
//! short as `op(u32::wrapping_add)`. Nor does a row say how undefined bits spread: the formula is
//! evaluated again with other values in their place, and each bit that changes is undefined. That
//! can miss a dependence on one rare value, but it knows that `x & 0` and the like are defined.

use std::array;

use crate::value::with_fma;

/// The most dwords that a formula reads, and that it writes.
pub const INPUTS: usize = 6;
pub const OUTPUTS: usize = 5;

/// What is tried in place of undefined bits: zero, NaN, and both ends of each type's range.
const TRIALS: [u32; 6] = [0, !0, 0x7b7b_7b7b, 0x8484_8484, 0xfbfb_fbfb, 0x3c3c_3c3d];

/// The type of an operand, as far as fetching it goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A lane's bit of a mask, or SCC.
    Bool,
    B8,
    B16,
    F16,
    B32,
    F32,
    B64,
    F64,
}

impl Kind {
    /// The dwords that it takes in one lane.
    pub const fn dwords(self) -> usize {
        if matches!(self, Self::B64 | Self::F64) { 2 } else { 1 }
    }
}

/// A type that a lane can hold.
pub trait Value: Copy {
    const KIND: Kind;
    fn from_raw(bits: u64) -> Self;
    /// Its bits, with zeros above them.
    fn raw(self) -> u64;
}

macro_rules! values {
    ($($type:ty: $kind:ident, $from_raw:expr, $raw:expr;)*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::$kind;
            #[inline(always)]
            fn from_raw(bits: u64) -> Self { $from_raw(bits) }
            #[inline(always)]
            fn raw(self) -> u64 { u64::from($raw(self)) }
        }
    )*};
}

values! {
    bool: Bool, |bits| bits & 1 == 1, u8::from;
    u8: B8, |bits| bits as u8, u8::from;
    u16: B16, |bits| bits as u16, u16::from;
    i16: B16, |bits| bits as i16, i16::cast_unsigned;
    u32: B32, |bits| bits as u32, u32::from;
    i32: B32, |bits| bits as i32, i32::cast_unsigned;
    f32: F32, |bits| f32::from_bits(bits as u32), f32::to_bits;
    u64: B64, u64::from, u64::from;
    i64: B64, u64::cast_signed, i64::cast_unsigned;
    f64: F64, f64::from_bits, f64::to_bits;
}

/// What a function of one lane returns: a value, or a tuple of them.
pub trait Results {
    const KINDS: &[Kind];
    fn raws(self) -> [u64; 3];
}

impl<A: Value> Results for A {
    const KINDS: &[Kind] = &[A::KIND];
    #[inline(always)]
    fn raws(self) -> [u64; 3] {
        [self.raw(), 0, 0]
    }
}

impl<A: Value, B: Value> Results for (A, B) {
    const KINDS: &[Kind] = &[A::KIND, B::KIND];
    #[inline(always)]
    fn raws(self) -> [u64; 3] {
        [self.0.raw(), self.1.raw(), 0]
    }
}

impl<A: Value, B: Value, C: Value> Results for (A, B, C) {
    const KINDS: &[Kind] = &[A::KIND, B::KIND, C::KIND];
    #[inline(always)]
    fn raws(self) -> [u64; 3] {
        [self.0.raw(), self.1.raw(), self.2.raw()]
    }
}

/// A function of one lane, which takes the tuple `Operands`.
pub trait LaneFunction<Operands>: Copy + Send + Sync + 'static {
    const KINDS: &[Kind];
    type Results: Results;
    fn call<const N: usize>(self, inputs: &Inputs<N>, lane: usize) -> Self::Results;
}

macro_rules! lane_function {
    ($($operand:ident),*) => {
        impl<F, R, $($operand: Value),*> LaneFunction<($($operand,)*)> for F
        where
            F: Fn($($operand),*) -> R + Copy + Send + Sync + 'static,
            R: Results,
        {
            const KINDS: &[Kind] = &[$($operand::KIND),*];
            type Results = R;
            #[inline(always)]
            fn call<const N: usize>(self, inputs: &Inputs<N>, lane: usize) -> R {
                let mut next = 0;
                self($(take::<$operand, N>(inputs, &mut next, lane)),*)
            }
        }
    };
}

lane_function!(A);
lane_function!(A, B);
lane_function!(A, B, C);
lane_function!(A, B, C, D);

#[inline(always)]
fn take<T: Value, const N: usize>(inputs: &Inputs<N>, next: &mut usize, lane: usize) -> T {
    let high = if T::KIND.dwords() == 2 { inputs[*next + 1][lane] } else { 0 };
    let value = T::from_raw(u64::from(inputs[*next][lane]) | u64::from(high) << 32);
    *next += T::KIND.dwords();
    value
}

/// The dwords of the operands in order, each for `N` lanes. Those past the last mean nothing.
pub type Inputs<'a, const N: usize> = [&'a [u32; N]; INPUTS];
pub type Outputs<const N: usize> = [[u32; N]; OUTPUTS];
type Evaluate<const N: usize> = Box<dyn Fn(&Inputs<N>, &mut Outputs<N>) + Send + Sync>;

/// The arithmetic of an instruction, for `N` lanes.
pub struct Formula<const N: usize> {
    pub operands: Vec<Kind>,
    pub results: Vec<Kind>,
    pub evaluate: Evaluate<N>,
}

/// The formula that applies `function` in each lane.
pub fn op<const N: usize, Operands, F: LaneFunction<Operands>>(function: F) -> Formula<N> {
    let evaluate = move |inputs: &Inputs<N>, outputs: &mut _| each_lane(function, inputs, outputs);
    Formula::new(F::KINDS, F::Results::KINDS, Box::new(evaluate))
}

/// As [`op`], for what is hot and gains much from the host's newer instructions.
pub fn hot<const N: usize, Operands, F: LaneFunction<Operands>>(function: F) -> Formula<N> {
    let evaluate = move |inputs: &Inputs<N>, outputs: &mut _| {
        with_fma(
            #[inline(always)]
            || each_lane(function, inputs, outputs),
        )
    };
    Formula::new(F::KINDS, F::Results::KINDS, Box::new(evaluate))
}

#[inline(always)]
fn each_lane<const N: usize, Operands, F: LaneFunction<Operands>>(
    function: F,
    inputs: &Inputs<N>,
    outputs: &mut Outputs<N>,
) {
    let (inputs, kinds) = (*inputs, F::Results::KINDS);
    #[expect(clippy::needless_range_loop, reason = "it indexes every input and output")]
    for lane in 0..N {
        let (raws, mut next) = (function.call(&inputs, lane).raws(), 0);
        let mut put = |index: usize| {
            if index < kinds.len() {
                outputs[next][lane] = raws[index] as u32;
                if kinds[index].dwords() == 2 {
                    outputs[next + 1][lane] = (raws[index] >> 32) as u32;
                }
                next += kinds[index].dwords();
            }
        };
        put(0);
        put(1);
        put(2);
    }
}

impl<const N: usize> Formula<N> {
    #[inline(never)]
    pub fn new(operands: &[Kind], results: &[Kind], evaluate: Evaluate<N>) -> Self {
        Self { operands: operands.to_vec(), results: results.to_vec(), evaluate }
    }

    /// The bits of `outputs` that depend on the `undefined` bits of `inputs`.
    pub fn undefined_outputs(
        &self,
        inputs: &Inputs<N>,
        undefined: &Inputs<N>,
        outputs: &Outputs<N>,
    ) -> Outputs<N> {
        let (mut changed, mut others) = ([[0; N]; OUTPUTS], *outputs);
        for trial in 0..TRIALS.len() + 2 {
            let tried: [[u32; N]; INPUTS] = array::from_fn(|input| {
                let (bits, undefined) = (inputs[input], undefined[input]);
                let filler = match trial.checked_sub(TRIALS.len()) {
                    // Each operand gets another value, or two undefined ones would cancel.
                    None => &[TRIALS[(trial + input) % TRIALS.len()]; N],
                    // Then that of its neighbour, of one dword or two, so that they compare equal.
                    Some(wide) => inputs[(input ^ 1 << wide) % INPUTS],
                };
                array::from_fn(|lane| bits[lane] ^ (bits[lane] ^ filler[lane]) & undefined[lane])
            });
            (self.evaluate)(&tried.each_ref(), &mut others);
            let pairs = outputs.as_flattened().iter().zip(others.as_flattened());
            for (changed, (first, other)) in changed.as_flattened_mut().iter_mut().zip(pairs) {
                *changed |= first ^ other;
            }
        }
        changed
    }
}

//! A value of the generated code, with operators that generate more.

use std::ops;

use melior::ir::r#type::IntegerType;
use melior::ir::{Type, Value, ValueLike};

use super::Builder;
use crate::layout::Arithmetic;

/// One thread's scalar or short vector. Its operators are those of *unsigned* integers, and a
/// `usize` on their right takes the type on their left.
#[derive(Clone, Copy)]
pub struct Ssa<'c> {
    builder: &'c Builder<'c>,
    value: Value<'c, 'c>,
}

/// The right operand of an operation on an [`Ssa`].
pub trait Operand<'c> {
    fn beside(self, left: Ssa<'c>) -> Ssa<'c>;

    fn literal(&self) -> Option<usize> {
        None
    }
}

impl<'c> Operand<'c> for Ssa<'c> {
    fn beside(self, _: Ssa<'c>) -> Ssa<'c> {
        self
    }
}

impl<'c> Operand<'c> for usize {
    fn beside(self, left: Ssa<'c>) -> Ssa<'c> {
        left.like(self as i64)
    }

    fn literal(&self) -> Option<usize> {
        Some(*self)
    }
}

/// The predicates of `arith.cmpi`, in the order of their codes.
const INTEGER_PREDICATES: [&str; 10] =
    ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];

/// The predicates of `arith.cmpf`, likewise.
const FLOAT_PREDICATES: [&str; 15] = [
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule",
    "une", "uno",
];

impl<'c> Ssa<'c> {
    pub(super) fn new(builder: &'c Builder<'c>, value: Value<'c, 'c>) -> Self {
        Self { builder, value }
    }

    pub(super) fn builder(self) -> &'c Builder<'c> {
        self.builder
    }

    pub(super) fn value(self) -> Value<'c, 'c> {
        self.value
    }

    pub fn ty(self) -> Type<'c> {
        self.value.r#type()
    }

    /// Whether this is the very same value as `other`.
    pub fn is(self, other: Self) -> bool {
        self.value == other.value
    }

    /// An integer constant of this value's type.
    pub fn like(self, value: i64) -> Self {
        self.builder.constant(self.ty(), value)
    }

    /// The operation `name` on this value, with a result of type `ty`.
    pub fn convert(self, name: &str, ty: Type<'c>) -> Self {
        self.builder.op(name).operands(&[self]).result(ty)
    }

    pub fn unary(self, name: &str) -> Self {
        self.convert(name, self.ty())
    }

    pub fn binary(self, name: &str, right: impl Operand<'c>) -> Self {
        self.builder.op(name).operands(&[self, right.beside(self)]).result(self.ty())
    }

    /// A float operation that may fuse with its neighbour into a multiply-add.
    pub fn contractible(self, name: &str, right: Self) -> Self {
        let op = self.builder.op(name).operands(&[self, right]);
        op.attribute("fastmath", "#arith.fastmath<contract>").result(self.ty())
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.builder.op("llvm.intr.fma").operands(&[self, factor, addend]).result(self.ty())
    }

    pub fn compare(self, predicate: &str, right: impl Operand<'c>) -> Self {
        self.compare_by("arith.cmpi", &INTEGER_PREDICATES, predicate, right.beside(self))
    }

    pub fn compare_floats(self, predicate: &str, right: Self) -> Self {
        self.compare_by("arith.cmpf", &FLOAT_PREDICATES, predicate, right)
    }

    fn compare_by(self, name: &str, predicates: &[&str], predicate: &str, right: Self) -> Self {
        // An unknown predicate gets a code that the verifier refuses.
        let code =
            predicates.iter().position(|&known| known == predicate).unwrap_or(u8::MAX.into());
        let op = self.builder.op(name).operands(&[self, right]);
        op.attribute("predicate", &format!("{code} : i64")).result(self.builder.int_ty(1))
    }

    pub fn equals(self, right: impl Operand<'c>) -> Self {
        self.compare("eq", right)
    }

    /// Whether this is in `0..end`: a negative value counts as huge.
    pub fn below(self, end: impl Operand<'c>) -> Self {
        self.compare("ult", end)
    }

    pub fn signed_min(self, right: impl Operand<'c>) -> Self {
        self.binary("arith.minsi", right)
    }

    pub fn signed_max(self, right: impl Operand<'c>) -> Self {
        self.binary("arith.maxsi", right)
    }

    pub fn select(self, if_true: Self, if_false: impl Operand<'c>) -> Self {
        let operands = [self, if_true, if_false.beside(if_true)];
        self.builder.op("arith.select").operands(&operands).result(if_true.ty())
    }

    pub fn bitcast(self, ty: Type<'c>) -> Self {
        if ty == self.ty() { self } else { self.convert("llvm.bitcast", ty) }
    }

    /// This integer in `bits` bits: truncated, or extended with its sign if it is `signed`.
    pub fn resize(self, bits: u32, signed: bool) -> Self {
        let name = match IntegerType::try_from(self.ty()).map(|ty| ty.width()) {
            Ok(width) if width == bits => return self,
            Ok(width) if width > bits => "arith.trunci",
            _ if signed => "arith.extsi",
            _ => "arith.extui",
        };
        self.convert(name, self.builder.int_ty(bits))
    }

    /// This unsigned integer in `bits` bits.
    pub fn to_bits(self, bits: u32) -> Self {
        self.resize(bits, false)
    }

    /// The quotient and remainder of two unsigned `i64`, of which `divisor` is positive.
    ///
    /// Indices nearly always fit 32 bits. The assembler's routine for the rest is slow to compile,
    /// and hides from it that all lanes agree on the result, so this divides bit by bit instead.
    pub fn div_rem(self, divisor: Self) -> [Self; 2] {
        let b = self.builder;
        let quotient = b.branch(((self | divisor) >> 32).equals(0), |is_short| {
            if is_short {
                return vec![(self.to_bits(32) / divisor.to_bits(32)).to_bits(64)];
            }
            let state = b.fold([b.i32(0), b.i32(64), b.i32(1)], &[self, b.i64(0)], |_, state| {
                let rest = (state[1] << 1) | (state[0] >> 63);
                let goes = rest.compare("uge", divisor);
                vec![(state[0] << 1) | goes.to_bits(64), goes.select(rest - divisor, rest)]
            });
            vec![state[0]]
        })[0];
        [quotient, self - quotient * divisor]
    }

    /// The vector of `elements`, which is not empty.
    pub fn vector(elements: &[Self]) -> Self {
        let builder = elements[0].builder;
        let ty = Type::vector(&[elements.len() as u64], elements[0].ty());
        elements.iter().enumerate().fold(builder.poison(ty), |vector, (index, &element)| {
            builder
                .op("llvm.insertelement")
                .operands(&[vector, element, builder.i32(index)])
                .result(ty)
        })
    }

    /// These bits as `count` elements of type `element`, lowest first.
    pub fn split(self, count: usize, element: Type<'c>) -> Vec<Self> {
        if count == 1 {
            return vec![self.bitcast(element)];
        }
        let (builder, vector) =
            (self.builder, self.bitcast(Type::vector(&[count as u64], element)));
        let extract =
            |index| builder.op("llvm.extractelement").operands(&[vector, builder.i32(index)]);
        (0..count).map(|index| extract(index).result(element)).collect()
    }

    /// The inverse of [`Self::split`], as a value of type `ty`.
    pub fn join(elements: &[Self], ty: Type<'c>) -> Self {
        match elements {
            [single] => single.bitcast(ty),
            _ => Self::vector(elements).bitcast(ty),
        }
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $name:literal unless $identity:expr;)*) => {$(
        impl<'c, R: Operand<'c>> ops::$trait<R> for Ssa<'c> {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                let identity: Option<usize> = $identity;
                if identity.is_some() && right.literal() == identity {
                    return self;
                }
                self.binary($name, right)
            }
        }
    )*};
}

operators! {
    Add::add = "arith.addi" unless Some(0);
    Sub::sub = "arith.subi" unless Some(0);
    Mul::mul = "arith.muli" unless Some(1);
    Div::div = "arith.divui" unless Some(1);
    Rem::rem = "arith.remui" unless None;
    BitAnd::bitand = "arith.andi" unless None;
    BitOr::bitor = "arith.ori" unless Some(0);
    BitXor::bitxor = "arith.xori" unless Some(0);
    Shl::shl = "arith.shli" unless Some(0);
    Shr::shr = "arith.shrui" unless Some(0);
}

impl Arithmetic for Ssa<'_> {}

//! Comparisons, for the scalar and the vector ALU.

use crate::formula::{Formula, Value, op};

/// The outcomes of a comparison for which a predicate holds.
#[derive(Clone, Copy)]
pub struct Predicate {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Predicate {
    pub fn named(name: &str) -> Option<Self> {
        // The order of the encoding, in which each bit of the index is an outcome.
        const NAMES: [&str; 16] = [
            "f", "lt", "eq", "le", "gt", "lg", "ge", "o", //
            "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru",
        ];
        let name = if name == "ne" { "neq" } else { name };
        let index = NAMES.iter().position(|known| *known == name)?;
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| index & bit != 0);
        Some(Self { less, equal, greater, unordered })
    }

    #[inline(always)]
    pub fn of<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        let ordered = self.less & less | self.equal & equal | self.greater & greater;
        ordered | self.unordered & !(less | equal | greater)
    }
}

/// The comparison whose opcode ends in `name`, such as `lt_i32`.
pub fn formula<const N: usize>(name: &str) -> Option<Formula<N>> {
    fn of<T: Value + PartialOrd + 'static, const N: usize>(holds: Predicate) -> Formula<N> {
        op(move |a: T, b: T| holds.of(a, b))
    }
    let (predicate, operands) = name.split_once('_')?;
    let holds = Predicate::named(predicate)?;
    Some(match operands {
        "i16" => of::<i16, N>(holds),
        "u16" => of::<u16, N>(holds),
        "i32" => of::<i32, N>(holds),
        "u32" => of::<u32, N>(holds),
        "i64" => of::<i64, N>(holds),
        "u64" => of::<u64, N>(holds),
        "f32" => of::<f32, N>(holds),
        "f64" => of::<f64, N>(holds),
        _ => return None,
    })
}

//! What `if`, `&&` and `||` mean in a kernel: plain Rust on a `bool`, and IR on a `Val<bool>`.

use super::Val;
use super::carry::{self, Carry, State};
use crate::trace::{self, Trace, Variable, record};

/// One arm of an `if`: it takes the state, and returns its value and the state.
type Arm<'a, S, V> = &'a dyn Fn(S) -> (V, S);

/// What the condition of an `if` may be, given the state `S` that its arms mention and its value.
#[diagnostic::on_unimplemented(
    message = "the condition of an `if` must be `bool` or `Val<bool>`, not `{Self}`",
    note = "to choose for each element of a tile, use `select`"
)]
pub trait Branch<S, V> {
    #[track_caller]
    fn run(self, names: &[&str], state: S, then: Arm<S, V>, otherwise: Arm<S, V>) -> (V, S);
}

/// `if condition { then } else { otherwise }`. The arms are `Fn + Sync`, so they can change nothing
/// but `state`.
#[track_caller]
pub fn branch<C: Branch<S, V>, S, V>(
    condition: C,
    names: &[&str],
    state: S,
    then: impl Fn(S) -> (V, S) + Sync,
    otherwise: impl Fn(S) -> (V, S) + Sync,
) -> (V, S) {
    condition.run(names, state, &then, &otherwise)
}

impl<S, V> Branch<S, V> for bool {
    fn run(self, _: &[&str], state: S, then: Arm<S, V>, otherwise: Arm<S, V>) -> (V, S) {
        if self { then(state) } else { otherwise(state) }
    }
}

impl<S: State, V: Carry> Branch<S, V> for Val<bool> {
    fn run(self, names: &[&str], mut state: S, then: Arm<S, V>, otherwise: Arm<S, V>) -> (V, S) {
        let outcome = |value: &mut V, state: &mut S| -> Vec<Variable> {
            let mut variables = carry::read_all(names, state);
            variables.push(carry::read("the value of this `if`".into(), value));
            variables
        };
        let before = carry::read_all(names, &mut state);
        if record(Trace::open_block).is_none() {
            // The trace has failed, but the code after the `if` still needs a value.
            return otherwise(state);
        }

        let (mut value, mut state) = then(state);
        let first = outcome(&mut value, &mut state);
        let first_arm = record(|trace| {
            trace.check_alike(&before, &first)?;
            let arm = trace.close_block(&first)?;
            trace.open_block().map(|_| arm)
        });
        let Some(first_arm) = first_arm else { return (value, state) };

        carry::write(state.variables(), &carry::handles(&before));
        let (mut value, mut state) = otherwise(state);
        let second = outcome(&mut value, &mut state);
        let results = record(|trace| {
            trace.check_alike(&first, &second)?;
            let second_arm = trace.close_block(&second)?;
            trace.join(self.handle, [first_arm, second_arm])
        });

        let mut variables = state.variables();
        variables.push(&mut value);
        carry::write(variables, &carry::settle(results, [&first, &second], &first));
        (value, state)
    }
}

/// The condition of a `while`, or of an `if` that has an early exit.
#[diagnostic::on_unimplemented(
    message = "this condition must be a plain `bool`, known at JIT time, not `{Self}`",
    note = "`while` runs at JIT time; to loop at run time, use `for` over a range",
    note = "a run-time `if` cannot be left by `break`, `return` or `?`, and by `continue` only if \
            it has no `else` and stands directly in the body of a `for`"
)]
pub trait JitTimeCondition {
    fn holds(self) -> bool;
}

impl JitTimeCondition for bool {
    fn holds(self) -> bool {
        self
    }
}

/// The condition of an `if` that has an early exit.
pub fn jit_time_condition(condition: impl JitTimeCondition) -> bool {
    condition.holds()
}

/// Keeps a `while` going until its condition or the trace fails.
pub fn keep_looping(condition: impl JitTimeCondition) -> bool {
    condition.holds() && !trace::has_failed()
}

/// `Self && Rhs` and `Self || Rhs`.
#[diagnostic::on_unimplemented(
    message = "`&&` and `||` join `bool` and `Val<bool>`, not `{Self}` and `{Rhs}`",
    note = "for tiles, use `&` and `|`"
)]
pub trait Logic<Rhs> {
    type Output;

    /// `self` if it is `decisive`, else `rhs`.
    #[track_caller]
    fn join(self, decisive: bool, rhs: &dyn Fn() -> Rhs) -> Self::Output;
}

impl<Rhs: From<bool> + Into<Val<bool>>> Logic<Rhs> for bool {
    type Output = Rhs;

    fn join(self, decisive: bool, rhs: &dyn Fn() -> Rhs) -> Rhs {
        if self == decisive { self.into() } else { rhs() }
    }
}

impl<Rhs: Into<Val<bool>>> Logic<Rhs> for Val<bool> {
    type Output = Self;

    /// Both sides run. That cannot be told from a short circuit, as `rhs` can store nothing and no
    /// load or division traps; and it leaves a condition that `require` can check on the host.
    fn join(self, decisive: bool, rhs: &dyn Fn() -> Rhs) -> Self {
        if decisive { self | rhs().into() } else { self & rhs().into() }
    }
}

/// `lhs && rhs()`.
#[track_caller]
pub fn and<A: Logic<B>, B>(lhs: A, rhs: impl Fn() -> B + Sync) -> A::Output {
    lhs.join(false, &rhs)
}

/// `lhs || rhs()`.
#[track_caller]
pub fn or<A: Logic<B>, B>(lhs: A, rhs: impl Fn() -> B + Sync) -> A::Output {
    lhs.join(true, &rhs)
}

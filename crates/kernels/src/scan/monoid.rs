//! The operations that are scanned, and what one part of a scan hands to the next.

use crate::number::Number;
use std::marker::PhantomData;

/// An associative and commutative operation.
pub(crate) trait Monoid: 'static {
    type Value: Number;
    const IDENTITY: Self::Value;
    /// Whether the grouping of terms can change the result.
    const ROUNDS: bool = false;
    /// Whether a large total loses the digits of what is added to it.
    const DRIFTS: bool = false;

    fn combine(a: Self::Value, b: Self::Value) -> Self::Value;

    /// What `combine` rounds away, or else the identity. Combining the two changes nothing.
    #[inline(always)]
    fn lost(_: Self::Value, _: Self::Value) -> Self::Value {
        Self::IDENTITY
    }
}

/// The total so far. If it drifts, terms gather in `low`, and move to `high` now and then. If not, `low` is all of it.
pub(crate) struct Carry<M: Monoid> {
    pub high: M::Value,
    pub low: M::Value,
}

impl<M: Monoid> Clone for Carry<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: Monoid> Copy for Carry<M> {}

impl<M: Monoid> Carry<M> {
    pub const EMPTY: Self = Self { high: M::IDENTITY, low: M::IDENTITY };

    #[inline(always)]
    pub fn with(self, term: M::Value) -> Self {
        Self { low: M::combine(self.low, term), ..self }
    }

    #[inline(always)]
    pub fn value(self) -> M::Value {
        if M::DRIFTS { M::combine(self.high, self.low) } else { self.low }
    }

    /// The same value, with as little as possible left in `low`.
    #[inline(always)]
    pub fn settled(self) -> Self {
        if M::DRIFTS { Self { high: self.value(), low: M::lost(self.high, self.low) } } else { self }
    }
}

pub(super) struct Add<T>(PhantomData<T>);
pub(super) struct Mul<T>(PhantomData<T>);
pub(super) struct Max<T>(PhantomData<T>);
pub(super) struct Min<T>(PhantomData<T>);

macro_rules! floats {
    ($($t:ty)+) => {$(
        impl Monoid for Mul<$t> {
            type Value = $t;
            const IDENTITY: $t = 1.0;
            const ROUNDS: bool = true;

            #[inline(always)]
            fn combine(a: $t, b: $t) -> $t {
                a * b
            }
        }

        impl Monoid for Add<$t> {
            type Value = $t;
            const IDENTITY: $t = -0.0;
            const ROUNDS: bool = true;
            const DRIFTS: bool = true;

            #[inline(always)]
            fn combine(a: $t, b: $t) -> $t {
                a + b
            }

            #[inline(always)]
            fn lost(a: $t, b: $t) -> $t {
                let sum = a + b;
                let kept = sum - a;
                let lost = (a - (sum - kept)) + (b - kept);
                // That is exact unless something was infinite or flushed. A zero must not change the sum's sign.
                if (sum + lost == sum) & (lost != 0.0) { lost } else { -0.0 }
            }
        }
    )+};
}
floats!(f32 f64);

macro_rules! monoids {
    ($($op:ident[$($t:ty = $identity:expr),+] = |$a:ident, $b:ident| $body:expr;)+) => {$($(
        impl Monoid for $op<$t> {
            type Value = $t;
            const IDENTITY: $t = $identity;

            #[inline(always)]
            fn combine($a: $t, $b: $t) -> $t {
                $body
            }
        }
    )+)+};
}

/// Keeps a NaN. Equal floats differ at most in the sign of zero, which `$tie` settles.
macro_rules! extreme {
    ($a:ident, $b:ident, $beats:tt, $tie:tt) => {{
        let tied = Self::Value::from_bits($a.to_bits() $tie $b.to_bits());
        if $a == $b { tied } else if $a $beats $b || $a.is_nan() { $a } else { $b }
    }};
}

monoids! {
    Add[u32 = 0, u64 = 0] = |a, b| a.plus(b);
    Mul[u32 = 1, u64 = 1] = |a, b| a.times(b);
    Max[f32 = f32::NEG_INFINITY, f64 = f64::NEG_INFINITY] = |a, b| extreme!(a, b, >, &);
    Min[f32 = f32::INFINITY, f64 = f64::INFINITY] = |a, b| extreme!(a, b, <, |);
    Max[i32 = i32::MIN, i64 = i64::MIN, u32 = 0, u64 = 0] = |a, b| a.max(b);
    Min[i32 = i32::MAX, i64 = i64::MAX, u32 = u32::MAX, u64 = u64::MAX] = |a, b| a.min(b);
}

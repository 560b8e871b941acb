//! Rust's operators on values.

use super::{Operand, Value};
use crate::{BinaryOp, UnaryOp};
use std::ops;

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)+) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Value<'b> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )+};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    Rem rem Remainder,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
}

macro_rules! assignments {
    ($($trait:ident $method:ident $operator:tt,)+) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Value<'b> {
            #[track_caller]
            fn $method(&mut self, other: T) {
                *self = *self $operator other;
            }
        }
    )+};
}

assignments! {
    AddAssign add_assign +,
    SubAssign sub_assign -,
    MulAssign mul_assign *,
    DivAssign div_assign /,
    RemAssign rem_assign %,
    BitAndAssign bitand_assign &,
    BitOrAssign bitor_assign |,
    BitXorAssign bitxor_assign ^,
    ShlAssign shl_assign <<,
    ShrAssign shr_assign >>,
}

macro_rules! numbers_on_the_left {
    ($($rust:ty),+) => {$(
        numbers_on_the_left!($rust: Add add, Sub sub, Mul mul, Div div, Rem rem);
    )+};
    ($rust:ty: $($trait:ident $method:ident),+) => {$(
        impl<'b> ops::$trait<Value<'b>> for $rust {
            type Output = Value<'b>;

            #[track_caller]
            fn $method(self, other: Value<'b>) -> Value<'b> {
                ops::$trait::$method(self.beside(other), other)
            }
        }
    )+};
}

// One type for each kind of literal: with two, Rust could not infer the type in `(1.0 - x).exp()`.
numbers_on_the_left!(f64, i32);

/// Arithmetic for signed types and logical for unsigned ones, as in Rust.
impl<'b, T: Operand<'b>> ops::Shr<T> for Value<'b> {
    type Output = Self;

    #[track_caller]
    fn shr(self, other: T) -> Self {
        let signed = self.ty().is_signed();
        self.binary(if signed { BinaryOp::ShiftRightArithmetic } else { BinaryOp::ShiftRightLogical }, other)
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

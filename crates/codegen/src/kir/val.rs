//! A value with its builder, so that kernels are written as expressions.
//!
//! Operands are scalars, vectors or Rust numbers in any mix: a scalar is spread over the other's lanes,
//! and a Rust number takes the other's kind. Bitwise operators work on floats' bits too.

use super::{Binary, Builder, Cast, Compare, Inst, Kind, Type, Unary, Value};
use std::ops;

#[derive(Clone, Copy)]
pub(crate) struct Val<'b> {
    pub b: &'b Builder,
    pub id: Value,
    pub(super) ty: Type,
}

/// Something that can stand beside a value as an operand.
pub(crate) trait Operand<'b>: Copy {
    fn like(self, other: Val<'b>) -> Val<'b>;
}

impl<'b> Operand<'b> for Val<'b> {
    fn like(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn like(self, other: Val<'b>) -> Val<'b> {
        other.b.float(other.kind(), self)
    }
}

/// Beside a float, an integer gives its bits.
impl<'b> Operand<'b> for i64 {
    fn like(self, other: Val<'b>) -> Val<'b> {
        other.b.bits(other.kind(), self as u64)
    }
}

macro_rules! methods {
    ($via:ident: $($name:ident => $op:expr),+) => {$(
        pub fn $name(self, other: impl Operand<'b>) -> Self {
            self.$via($op, other.like(self))
        }
    )+};
}

impl<'b> Val<'b> {
    pub fn kind(self) -> Kind {
        self.ty.kind
    }

    pub fn lanes(self) -> usize {
        self.ty.lanes
    }

    /// A scalar constant of this value's kind.
    pub fn constant(self, value: impl Operand<'b>) -> Self {
        value.like(self)
    }

    /// The bits in every lane, if they are known and equal.
    pub fn as_const(self) -> Option<u64> {
        self.b.inspect(|function| match function.inst(self.id) {
            &Inst::Const(bits) => Some(bits),
            _ => None,
        })
    }

    /// Spreads a scalar over `lanes`. A vector already has them.
    pub fn splat(self, lanes: usize) -> Self {
        if self.lanes() == lanes {
            return self;
        }
        debug_assert_eq!(self.lanes(), 1, "vectors of different widths meet");
        self.b.pure(Inst::Splat(self.id), Type { lanes, ..self.ty })
    }

    fn align<const N: usize>(values: [Self; N]) -> ([Value; N], Type) {
        debug_assert!(
            values.iter().all(|value| value.kind() == values[0].kind()),
            "values of different kinds meet"
        );
        let lanes = values.iter().fold(1, |lanes, value| lanes.max(value.lanes()));
        (values.map(|value| value.splat(lanes).id), Type { lanes, ..values[0].ty })
    }

    pub fn unary(self, op: Unary) -> Self {
        self.b.pure(Inst::Unary(op, self.id), self.ty)
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        if self.kind().is_float() && matches!(op, Binary::And | Binary::Or | Binary::Xor) {
            return self.to_bits().binary(op, other.to_bits()).bitcast(self.kind());
        }
        let ([a, b], ty) = Self::align([self, other]);
        self.b.pure(Inst::Binary(op, a, b), ty)
    }

    pub fn compare(self, op: Compare, other: Self) -> Self {
        let ([a, b], ty) = Self::align([self, other]);
        self.b.pure(Inst::Compare(op, a, b), Type { kind: Kind::Bool, ..ty })
    }

    fn compare_swapped(self, op: Compare, other: Self) -> Self {
        other.compare(op, self)
    }

    methods!(compare: eq => Compare::Eq, ne => Compare::Ne, lt => Compare::Lt, le => Compare::Le, below => Compare::UnsignedLt);
    methods!(compare_swapped: gt => Compare::Lt, ge => Compare::Le);
    methods!(binary: udiv => Binary::UnsignedDiv, urem => Binary::UnsignedRem, sar => Binary::ArithmeticShr);
    methods!(binary: umin => Binary::UnsignedMin);

    /// Whether the machine's own minimum and maximum could differ from [`Val::min`] and [`Val::max`].
    fn must_compare_with(self, limit: Self) -> bool {
        let is_ordinary = |bits| match self.kind() {
            Kind::F32 => f32::from_bits(bits as u32).is_normal(),
            _ => f64::from_bits(bits).is_normal(),
        };
        self.kind().is_float()
            && !(self.b.machine.has_exact_extremes() && limit.as_const().is_some_and(is_ordinary))
    }

    /// The lesser. If either is NaN it gives `self`, so `x.min(limit)` keeps a NaN in one instruction.
    pub fn min(self, other: impl Operand<'b>) -> Self {
        let other = other.like(self);
        if self.must_compare_with(other) {
            other.lt(self).select(other, self)
        } else {
            self.binary(Binary::Min, other)
        }
    }

    /// The greater, treating NaN as [`Val::min`] does.
    pub fn max(self, other: impl Operand<'b>) -> Self {
        let other = other.like(self);
        if self.must_compare_with(other) {
            other.gt(self).select(other, self)
        } else {
            self.binary(Binary::Max, other)
        }
    }

    /// With `self` as the condition.
    pub fn select(self, if_true: Self, if_false: impl Operand<'b>) -> Self {
        let lanes = self.lanes().max(if_true.lanes());
        let ([a, b], ty) = Self::align([if_true.splat(lanes), if_false.like(if_true)]);
        self.b.pure(Inst::Select(self.id, a, b), ty)
    }

    /// `self * factor + addend`, rounded once even where that takes a library call.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        let ([a, b, c], ty) = Self::align([self, factor, addend]);
        self.b.pure(Inst::Fma(a, b, c), ty)
    }

    /// `self * factor + addend`, fused where the machine can.
    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        if self.b.machine.has_fma() {
            self.fma(factor.like(self), addend.like(self))
        } else {
            self * factor + addend
        }
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::FloatAbs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// This magnitude with the sign of `sign`.
    pub fn copysign(self, sign: Self) -> Self {
        self.abs() | (sign & -0.0)
    }

    pub fn cast(self, cast: Cast, kind: Kind) -> Self {
        let widens_bytes = (self.kind(), kind) == (Kind::I8, Kind::I32)
            && self.lanes() >= 8
            && self.b.machine.shifts_each_lane();
        let fields = if widens_bytes { super::fields::widened(self, cast) } else { None };
        fields.unwrap_or_else(|| self.b.pure(Inst::Cast(cast, self.id), Type { kind, ..self.ty }))
    }

    /// Converts, taking integers as signed.
    pub fn to(self, kind: Kind) -> Self {
        self.cast(Cast::Signed, kind)
    }

    /// Converts, taking integers as unsigned.
    pub fn to_unsigned(self, kind: Kind) -> Self {
        self.cast(Cast::Unsigned, kind)
    }

    pub fn bitcast(self, kind: Kind) -> Self {
        self.cast(Cast::Bits, kind)
    }

    /// The same bits as an integer.
    pub fn to_bits(self) -> Self {
        if self.kind().is_float() { self.bitcast(Kind::int(self.kind().bits())) } else { self }
    }

    /// The chosen lanes of `self` followed by `other`, padded to a power of two with the first of them.
    pub fn shuffle(self, other: Self, lanes: impl IntoIterator<Item = usize>) -> Self {
        let mut lanes: Vec<u32> = lanes.into_iter().map(|lane| lane as u32).collect();
        let lanes_wanted = lanes.len().next_power_of_two();
        if self.lanes() == 1 && other.lanes() == 1 {
            let from_other: Vec<_> = lanes.iter().map(|&lane| i64::from(lane)).collect();
            return self.b.lanes(Kind::Bool, &from_other).select(other, self).splat(lanes_wanted);
        }
        let ([a, b], ty) = Self::align([self, other]);
        if let [lane] = lanes[..] {
            let source = if (lane as usize) < ty.lanes { self } else { other };
            return source.extract(self.b.index(i64::from(lane) % ty.lanes as i64));
        }
        if lanes_wanted == ty.lanes && lanes.iter().copied().eq(0..lanes.len() as u32) {
            return self.splat(ty.lanes);
        }
        lanes.resize(lanes_wanted, lanes[0]);
        self.b.pure(Inst::Shuffle(a, b, lanes.into()), Type { lanes: lanes_wanted, ..ty })
    }

    pub fn extract(self, lane: Self) -> Self {
        if self.lanes() == 1 {
            self
        } else {
            self.b.pure(Inst::Extract(self.id, lane.id), Type { lanes: 1, ..self.ty })
        }
    }

    /// Calls the runtime's math library on each lane of one or two arguments.
    pub fn library(name: &'static str, args: &[Self]) -> Self {
        Self::math(name, args, None)
    }

    /// `self`, but the library's answer in the lanes of `rare`, which cost nothing when there are none.
    pub fn or_library(self, rare: Self, name: &'static str, args: &[Self]) -> Self {
        Self::math(name, args, Some((rare, self)))
    }

    fn math(name: &'static str, args: &[Self], rarely: Option<(Self, Self)>) -> Self {
        let all = args.iter().copied().chain(rarely.into_iter().flat_map(|(rare, usual)| [rare, usual]));
        let ty = Type { lanes: all.fold(1, |lanes, value| lanes.max(value.lanes())), ..args[0].ty };
        let spread = |value: Self| value.splat(ty.lanes).id;
        let rarely = rarely.map(|(rare, usual)| (spread(rare), spread(usual)));
        args[0].b.pure(Inst::Math { name, args: args.iter().copied().map(spread).collect(), rarely }, ty)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl<'b, T: Operand<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other.like(self))
            }
        }
    )+};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);
operators!(Shl shl Shl, Shr shr LogicalShr);

impl ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.kind().is_float() { self.unary(Unary::FloatNeg) } else { self.constant(0) - self }
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

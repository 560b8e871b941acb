//! The arithmetic that generic kernels need, in forms that the compiler vectorises.

use crate::Isa;
use phlox_shape::{Complex, bf16, f16};
use std::ops::{Div, Neg, Sub};

/// A type with sums and products. Integers wrap.
pub(crate) trait Number: Copy + Send + Sync + 'static {
    const ZERO: Self;
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// `self + a * b`, fused if `isa` can.
    #[inline(always)]
    fn plus_product(self, a: Self, b: Self, _isa: Isa) -> Self {
        self.plus(a.times(b))
    }
}

/// A real or complex floating-point type.
pub(crate) trait Field: Number + Sub<Output = Self> + Div<Output = Self> + Neg<Output = Self> {
    const NAN: Self;
    fn conjugate(self) -> Self;
    fn over(self, divisor: Self) -> Self;
    /// The square root of the real part, if that is positive.
    fn positive_root(self) -> Option<Self>;
}

macro_rules! integers {
    ($($t:ty)+) => {$(
        impl Number for $t {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )+};
}
integers!(i32 u32 i64 u64);

macro_rules! floats {
    ($($t:ty)+) => {$(
        impl Number for $t {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
            #[inline(always)]
            fn plus_product(self, a: Self, b: Self, isa: Isa) -> Self {
                if crate::has_fma(isa) { a.mul_add(b, self) } else { self + a * b }
            }
        }

        impl Field for $t {
            const NAN: Self = <$t>::NAN;
            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
            #[inline(always)]
            fn positive_root(self) -> Option<Self> {
                (self > 0.0).then(|| self.sqrt())
            }
        }

        impl Number for Complex<$t> {
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        impl Field for Complex<$t> {
            const NAN: Self = Self::new(<$t>::NAN, <$t>::NAN);
            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                // Scaling first keeps the squared norm in range.
                let scale = divisor.re.abs().max(divisor.im.abs());
                self.unscale(scale) / divisor.unscale(scale)
            }
            #[inline(always)]
            fn positive_root(self) -> Option<Self> {
                self.re.positive_root().map(Self::from)
            }
        }
    )+};
}
floats!(f32 f64);

/// A conversion between an array's element type and the type that a kernel computes in.
pub(crate) trait Cast<To>: Copy + Default {
    fn cast(self) -> To;
}

impl<T: Copy + Default> Cast<T> for T {
    #[inline(always)]
    fn cast(self) -> T {
        self
    }
}

/// A byte of the other signedness: a signed one plus 128, or an unsigned one less 128.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Biased(u8);

macro_rules! casts {
    ($($from:ty => $to:ty: |$x:ident| $body:expr;)+) => {$(
        impl Cast<$to> for $from {
            #[inline(always)]
            fn cast(self) -> $to {
                let $x = self;
                $body
            }
        }
    )+};
}

casts! {
    i8 => f32: |x| x.into();
    i8 => i16: |x| x.into();
    u8 => i16: |x| x.into();
    i8 => i32: |x| x.into();
    u8 => i32: |x| x.into();
    i8 => Biased: |x| Biased(x as u8 ^ 0x80);
    bf16 => f32: |x| f32::from_bits(u32::from(x.to_bits()) << 16);
    f32 => bf16: |x| {
        let bits = x.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
        bf16::from_bits(if x.is_nan() { bits >> 16 | 0x40 } else { rounded } as u16)
    };
    // Neither direction makes an f32 denormal, so both hold when the thread flushes them.
    f16 => f32: |x| {
        let bits = u32::from(x.to_bits());
        let normal = ((bits & 0x7fff) << 13) + (112 << 23);
        let small = (f32::from_bits(normal + (1 << 23)) - f32::from_bits(113 << 23)).to_bits();
        let large = if bits & 0x7c00 == 0x7c00 { normal + (112 << 23) } else { normal };
        f32::from_bits(if bits & 0x7c00 == 0 { small } else { large } | (bits & 0x8000) << 16)
    };
    f32 => f16: |x| {
        let bits = x.abs().to_bits();
        // At one half, f32's spacing is that of f16's denormals, so the addition does the rounding.
        let small = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (bits.wrapping_sub(112 << 23).wrapping_add(0xfff + (bits >> 13 & 1)) >> 13).min(0x7c00);
        let magnitude = if x.is_nan() { 0x7e00 } else if bits < 113 << 23 { small } else { normal };
        f16::from_bits((magnitude | x.to_bits() >> 16 & 0x8000) as u16)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_floats_convert_as_the_half_crate_does() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        for bits in 0..=u16::MAX {
            assert!(same(f16::from_bits(bits).cast(), f16::from_bits(bits).to_f32()));
            for low in [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xf000] {
                let x = f32::from_bits(u32::from(bits) << 16 | low);
                assert!(same(Cast::<f16>::cast(x).to_f32(), f16::from_f32(x).to_f32()), "{x}");
                assert!(same(Cast::<bf16>::cast(x).to_f32(), bf16::from_f32(x).to_f32()), "{x}");
            }
        }
    }
}

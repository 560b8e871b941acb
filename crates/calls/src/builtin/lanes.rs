//! A cache line of numbers, in a form that the compiler keeps in vector registers.

use phlox_kernels::Isa;
use phlox_shape::Complex;

pub(super) trait Lanes<T: Copy>: Copy + Send + Sync {
    const COUNT: usize;
    const ZERO: Self;

    fn splat(value: T) -> Self;
    fn get(&self, lane: usize) -> T;
    fn set(&mut self, lane: usize, value: T);
    /// `self + a b`, fused if `isa` can.
    fn plus_product(self, a: Self, b: Self, isa: Isa) -> Self;
    fn conjugate(self) -> Self;
    fn sum(self) -> T;
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Reals<R, const N: usize>([R; N]);

/// The real parts, and the imaginary ones.
#[derive(Clone, Copy)]
pub(super) struct Planes<L>(L, L);

/// A loop without an iterator, which would make unoptimised builds several times as slow.
macro_rules! each_lane {
    ($i:ident < $count:expr => $body:expr) => {{
        let mut $i = 0;
        while $i < $count {
            $body;
            $i += 1;
        }
    }};
}

macro_rules! lanes {
    ($($real:ty: $count:literal),+) => {$(
        impl Lanes<$real> for Reals<$real, $count> {
            const COUNT: usize = $count;
            const ZERO: Self = Self([0.0; $count]);

            #[inline(always)]
            fn splat(value: $real) -> Self {
                Self([value; $count])
            }

            #[inline(always)]
            fn get(&self, lane: usize) -> $real {
                self.0[lane]
            }

            #[inline(always)]
            fn set(&mut self, lane: usize, value: $real) {
                self.0[lane] = value;
            }

            #[inline(always)]
            fn plus_product(mut self, a: Self, b: Self, isa: Isa) -> Self {
                if phlox_kernels::has_fma(isa) {
                    each_lane!(i < $count => self.0[i] = a.0[i].mul_add(b.0[i], self.0[i]));
                } else {
                    each_lane!(i < $count => self.0[i] += a.0[i] * b.0[i]);
                }
                self
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn sum(mut self) -> $real {
                each_lane!(i < $count / 2 => self.0[i] += self.0[i + $count / 2]);
                each_lane!(i < $count / 4 => self.0[i] += self.0[i + $count / 4]);
                each_lane!(i < $count / 8 => self.0[i] += self.0[i + $count / 8]);
                if $count == 16 { self.0[0] + self.0[1] } else { self.0[0] }
            }
        }

        impl Reals<$real, $count> {
            #[inline(always)]
            fn negated(mut self) -> Self {
                each_lane!(i < $count => self.0[i] = -self.0[i]);
                self
            }
        }

        impl Lanes<Complex<$real>> for Planes<Reals<$real, $count>> {
            const COUNT: usize = $count;
            const ZERO: Self = Self(Reals::<$real, $count>::ZERO, Reals::<$real, $count>::ZERO);

            #[inline(always)]
            fn splat(value: Complex<$real>) -> Self {
                Self(Lanes::splat(value.re), Lanes::splat(value.im))
            }

            #[inline(always)]
            fn get(&self, lane: usize) -> Complex<$real> {
                Complex::new(self.0.get(lane), self.1.get(lane))
            }

            #[inline(always)]
            fn set(&mut self, lane: usize, value: Complex<$real>) {
                self.0.set(lane, value.re);
                self.1.set(lane, value.im);
            }

            #[inline(always)]
            fn plus_product(self, a: Self, b: Self, isa: Isa) -> Self {
                Self(
                    self.0.plus_product(a.0, b.0, isa).plus_product(a.1.negated(), b.1, isa),
                    self.1.plus_product(a.0, b.1, isa).plus_product(a.1, b.0, isa),
                )
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                Self(self.0, self.1.negated())
            }

            #[inline(always)]
            fn sum(self) -> Complex<$real> {
                Complex::new(self.0.sum(), self.1.sum())
            }
        }
    )+};
}

lanes!(f32: 16, f64: 8);

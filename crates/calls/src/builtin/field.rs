//! The four element types of dense linear algebra.

use super::lanes::{Lanes, Planes, Reals};
use bytemuck::Pod;
use faer::linalg::matmul::matmul_with_conj;
use faer::traits::ComplexField;
use faer::{Accum, Conj, MatMut, MatRef, Par, c64};
use phlox_shape::{Complex, Native};
use std::ops::{Add, Mul, Neg, Sub};

pub(super) trait Field:
    ComplexField
    + Native
    + Pod
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
{
    /// The type of a real or imaginary part.
    type Part: Field + PartialOrd;
    /// The same kind of number in double precision.
    type Wide: Field;
    type Lanes: Lanes<Self>;

    const ZERO: Self;
    const ONE: Self;

    fn widen(self) -> c64;
    fn narrow(value: c64) -> Self;
    fn conjugate(self) -> Self;
    /// `|re| + |im|`, by which LAPACK chooses pivots.
    fn size(self) -> Self::Part;
    fn over(self, divisor: Self) -> Self;
}

macro_rules! fields {
    ($($real:ty: $lanes:literal),+) => {$(
        impl Field for $real {
            type Part = Self;
            type Wide = f64;
            type Lanes = Reals<$real, $lanes>;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn widen(self) -> c64 {
                c64::new(self.into(), 0.0)
            }

            #[inline(always)]
            fn narrow(value: c64) -> Self {
                value.re as Self
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn size(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Field for Complex<$real> {
            type Part = $real;
            type Wide = c64;
            type Lanes = Planes<Reals<$real, $lanes>>;

            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn widen(self) -> c64 {
                c64::new(self.re.into(), self.im.into())
            }

            #[inline(always)]
            fn narrow(value: c64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }

            #[inline(always)]
            fn size(self) -> $real {
                self.re.abs() + self.im.abs()
            }

            /// Scales first, since the divisor's square may overflow.
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                let unit = divisor / scale;
                self * (unit.conj() / unit.norm_sqr()) / scale
            }
        }
    )+};
}

fields!(f32: 16, f64: 8);

/// The largest real or imaginary part in magnitude, or NaN if there is one.
pub(super) fn largest<T: Field>(values: impl Iterator<Item = T>) -> f64 {
    let bits = |part: f64| part.abs().to_bits();
    f64::from_bits(values.map(T::widen).fold(0, |most, x| most.max(bits(x.re)).max(bits(x.im))))
}

/// Runs loops with the widest vectors. They give the same bits with any.
#[inline(always)]
pub(super) fn vectorised(work: impl FnOnce()) {
    phlox_kernels::vectorised(
        #[inline(always)]
        |_| work(),
    );
}

pub(super) fn view<T>(a: &[T], rows: usize) -> MatRef<'_, T> {
    MatRef::from_column_major_slice(a, rows, a.len() / rows)
}

pub(super) fn view_mut<T>(a: &mut [T], rows: usize) -> MatMut<'_, T> {
    let columns = a.len() / rows;
    MatMut::from_column_major_slice_mut(a, rows, columns)
}

/// `c -= a b`.
pub(super) fn subtract_product<T: Field>(c: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
    matmul_with_conj(c, Accum::Add, a, Conj::No, b, Conj::No, -T::ONE, Par::Seq);
}

/// `c = a b`.
pub(super) fn multiply_into<T: Field>(c: MatMut<T>, a: MatRef<T>, b: MatRef<T>) {
    matmul_with_conj(c, Accum::Replace, a, Conj::No, b, Conj::No, T::ONE, Par::Seq);
}

/// The column-major product of `a`, or of its adjoint, and `b`.
pub(super) fn product<T: Field>(a: MatRef<T>, adjoint: bool, b: MatRef<T>) -> Vec<T> {
    let (a, conjugate) = if adjoint { (a.transpose(), Conj::Yes) } else { (a, Conj::No) };
    let mut c = vec![T::ZERO; a.nrows() * b.ncols()];
    matmul_with_conj(
        view_mut(&mut c, a.nrows()),
        Accum::Replace,
        a,
        conjugate,
        b,
        Conj::No,
        T::ONE,
        Par::Seq,
    );
    c
}

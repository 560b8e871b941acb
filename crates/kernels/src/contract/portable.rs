//! Microkernels in plain Rust, for types that an instruction set has nothing better for.

use super::tile::{Products, Strip, TileFn, Tiles, Vector, one_by_one, steps, tile};
use crate::number::Number;
use std::marker::PhantomData;

struct Portable<T, const N: usize>(PhantomData<T>);

impl<T: Number, const N: usize> Vector for Portable<T, N> {
    type Register = [T; N];

    #[inline(always)]
    unsafe fn zero() -> [T; N] {
        [T::ZERO; N]
    }

    steps!(one_by_one::<Self, ROWS, VECTORS>);

    #[inline(always)]
    unsafe fn add(mut a: [T; N], b: [T; N]) -> [T; N] {
        (0..N).for_each(|i| a[i] = a[i].plus(b[i]));
        a
    }

    #[inline(never)]
    unsafe fn load_first(from: *const u8, lanes: usize) -> [T; N] {
        // SAFETY: the pointer is valid for this many lanes.
        std::array::from_fn(|i| if i < lanes { unsafe { from.cast::<T>().add(i).read() } } else { T::ZERO })
    }

    #[inline(never)]
    unsafe fn store_first(to: *mut u8, lanes: usize, value: [T; N]) {
        // SAFETY: the pointer is valid for this many lanes.
        unsafe { to.cast::<T>().copy_from_nonoverlapping(value.as_ptr(), lanes) }
    }
}

impl<T: Number, const N: usize> Products for Portable<T, N> {
    #[inline(always)]
    unsafe fn splat(word: *const u8) -> [T; N] {
        // SAFETY: the pointer is valid.
        [unsafe { word.cast::<T>().read() }; N]
    }

    #[inline(always)]
    unsafe fn multiply_add(a: [T; N], b: [T; N], mut sum: [T; N]) -> [T; N] {
        (0..N).for_each(|i| sum[i] = sum[i].plus(a[i].times(b[i])));
        sum
    }
}

pub(super) fn portable<T: Number, const N: usize>() -> Tiles {
    unsafe fn kernel<T: Number, const N: usize, const ROWS: usize, const VECTORS: usize>(
        strip: &Strip,
        b: *const u8,
        b_step: isize,
        column: usize,
        lanes: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            tile::<Portable<T, N>, ROWS, VECTORS>(strip, b, b_step, column, (lanes < N).then_some(lanes))
        }
    }
    let kernels: &[&[TileFn]] =
        &[&[kernel::<T, N, 2, 1>, kernel::<T, N, 4, 1>], &[kernel::<T, N, 2, 2>, kernel::<T, N, 4, 2>]];
    Tiles { lanes: N, word: size_of::<T>(), sum: size_of::<T>(), kernels }
}

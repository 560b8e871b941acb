//! Values, shapes and placements in their serialised forms.

mod devices;
mod npy;
mod protobuf;

use phlox_shape::{Array, ElementType};

/// An array whose elements differ in every byte.
fn sample(ty: ElementType, dims: &[usize]) -> Array {
    Array::from_fn(ty, dims, |i| (i as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
        .unwrap()
}

#[test]
fn a_summary_shows_small_arrays_whole_and_the_corners_of_large_ones() {
    assert_eq!(Array::from_slice([2], &[0.1f32, -2.0]).unwrap().summary(), "f32[2] {0.1, -2}");
    let mut values: Vec<_> = (0..100).map(f64::from).collect();
    values[99] = f64::NAN;
    assert_eq!(
        Array::from_slice([100], &values).unwrap().summary(),
        "f64[100] {0, 1, 2, ..., 97, 98, nan} (min 0, max 98, mean 49, 1 NaN)"
    );
}

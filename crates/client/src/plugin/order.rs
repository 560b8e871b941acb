//! A plugin is given each array with its dimensions in the order of its layout, and so sees only its default layouts.
//! XLA's own plugin accepts others and then ignores them in places.

use phlox_shape::ArrayShape;

/// The dimensions from the slowest to the fastest.
pub fn order(shape: &ArrayShape) -> Vec<usize> {
    shape.layout().minor_to_major.into_iter().rev().collect()
}

/// The place of each dimension in that order.
pub fn places(shape: &ArrayShape) -> Vec<usize> {
    let (order, mut places) = (order(shape), Vec::from_iter(0..shape.rank()));
    places.sort_by_key(|&place| order[place]);
    places
}

pub fn pick<T: Copy>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place]).collect()
}

/// The row-major shape that has the same bytes.
pub fn physical(shape: &ArrayShape) -> ArrayShape {
    let order = order(shape);
    let plain = ArrayShape::new(shape.ty(), pick(shape.dims(), &order));
    order
        .iter()
        .enumerate()
        .fold(plain, |plain, (place, &d)| plain.with_dynamic_dim(place, shape.is_dynamic_dim(d)))
}

//! Sums with an array that is zero outside a few updates, as the gradients of lookups are, through loops and branches.

use super::values::{EXACT, Node, SMALL};
use super::{Generator, product};
use phlox_hlo::{PadDim, Value};
use phlox_shape::{ElementType, Shape};

/// Bounds every such array's elements.
const TOTAL: f64 = 1e5;

impl<'b> Generator<'_, 'b> {
    pub fn add_sparse(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let dims = x.value.dims();
        (self.depth == 0 && !dims.is_empty() && (2..=5000).contains(&product(&dims))).then_some(())?;
        let ty = self.random.pick(&[ElementType::F32, ElementType::F64, ElementType::S32]);
        let x = self.tamed(self.converted(x, ty), EXACT / TOTAL);
        let (terms, place) = (self.small(ty, &dims).value, self.small(ElementType::S64, &[]).value);
        let sum = x.value + self.sparse(terms, place, 3);
        Some(self.summed(sum, x.bound + TOTAL))
    }

    /// An array like `terms` with some of them in it, at places that depend on `place`.
    fn sparse(&mut self, terms: Value<'b>, place: Value<'b>, depth: usize) -> Value<'b> {
        let (b, dims, zeros) = (self.b, terms.dims(), self.b.zeros(&terms.shape()));
        let sizes = Vec::from_iter(dims.iter().map(|&size| self.size(size / 3)));
        let part = terms.slice(sizes.iter().map(|&size| 0..size));
        match self.random.below(if depth == 0 { 3 } else { 8 }) {
            0 => zeros.dynamic_update_slice(part, &Vec::from_iter((0..dims.len()).map(|dim| place + dim))),
            1 => {
                let count = sizes[0].min(SMALL as usize);
                zeros.index_add(
                    b.iota(ElementType::S64, &[count], 0) / 2 + place,
                    terms.slice_dim(0, 0..count),
                    0,
                )
            }
            2 => {
                let around = |(&whole, &size): (&usize, &usize)| {
                    let low = self.random.below(whole - size + 1);
                    PadDim { low: low as i64, high: (whole - size - low) as i64, interior: 0 }
                };
                part.pad(0, &Vec::from_iter(dims.iter().zip(&sizes).map(around)))
            }
            3 => self.sparse(terms, place, depth - 1) + self.sparse(terms, place - 1, depth - 1),
            4 => self.sparse(terms.reshape(&[product(&dims)]), place, depth - 1).reshape(&dims),
            5 => (place & 1).eq(0).if_else(|| vec![self.sparse(terms, place, depth - 1)], || vec![zeros])[0],
            _ => {
                // A loop that looks at its total must not be given another to start from.
                let (trips, looks) = (self.random.below(5), self.random.one_in(4));
                let first =
                    |x: Value<'b>| x.slice(dims.iter().map(|_| 0..1)).reshape(&[]).convert(ElementType::S64);
                b.for_loop(trips, &[zeros], |trip, total| {
                    let shift =
                        if looks { first(total[0]) } else { b.zeros(&Shape::scalar(ElementType::S64)) };
                    vec![total[0] + self.sparse(terms, place + trip + shift, depth - 1)]
                })[0]
            }
        }
    }
}

//! Random ops that move elements to fixed places.

use super::values::Node;
use super::{Generator, product};
use phlox_hlo::{Op, PadDim, SliceDim};
use phlox_shape::{ArrayShape, Layout};

impl<'b> Generator<'_, 'b> {
    pub fn movement(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let dims = x.value.dims();
        let (rank, room) = (dims.len(), self.style.budget / product(&dims).max(1));
        Some(match self.random.below(24) {
            0..4 => x.moved(x.value.transpose(&self.random.permutation(rank))),
            4..6 => x.moved(x.value.reverse(&self.random.subset(rank))),
            6..9 => x.moved(x.value.reshape(&self.factors(product(&dims)))),
            9..12 if rank < 8 => {
                let (at, mut sizes) = (self.random.below(rank + 1), dims);
                sizes.insert(at, self.size(2 * room));
                x.moved(x.value.broadcast(&sizes, &Vec::from_iter((0..=rank).filter(|&dim| dim != at))))
            }
            12..16 => self.sliced(x),
            16..19 => {
                let filler = self.shaped(x.ty(), &[]);
                self.padded(x, filler)
            }
            19..22 if rank > 0 => {
                let (dim, mut parts, mut bound) = (self.random.below(rank), vec![x.value], x.bound);
                for _ in 0..self.random.pick(&[1, 1, 1, 2, 5]).min(room + 1) {
                    let (mut sizes, any) = (dims.clone(), self.size(dims[dim]));
                    sizes[dim] = self.random.pick(&[dims[dim], dims[dim], dims[dim], any, any, 1, 0]);
                    let part = self.shaped(x.ty(), &sizes);
                    parts.insert(self.random.below(parts.len() + 1), part.value);
                    bound = bound.max(part.bound);
                }
                Node { value: self.b.concatenate(&parts, dim), bound }
            }
            22 => {
                x.moved(self.b.op(self.random.pick(&[Op::Copy, Op::OptBarrier, Op::OptBarrier]), &[x.value]))
            }
            23 if self.random.one_in(2) => {
                let shape = ArrayShape::new(x.ty(), self.factors(product(&dims)));
                let layout = Layout::new(self.random.permutation(shape.rank()));
                x.moved(self.b.op_with_shape(Op::Bitcast, &[x.value], shape.with_layout(layout)))
            }
            _ => return None,
        })
    }

    /// Sizes with this product.
    fn factors(&mut self, mut left: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        for _ in 0..self.random.pick(&[0, 1, 1, 1, 2, 2, 3, 7]) {
            let divisors = (1..=left.clamp(3, 300)).filter(|&size| left.is_multiple_of(size));
            sizes.push(self.random.pick(&Vec::from_iter(divisors)));
            left /= sizes[sizes.len() - 1];
        }
        sizes.insert(self.random.below(sizes.len() + 1), left);
        sizes
    }

    pub fn sliced(&mut self, x: Node<'b>) -> Node<'b> {
        let slice = |&size: &usize| {
            let cut = [0, 1].map(|_| if self.random.one_in(2) { 0 } else { self.random.below(size / 2 + 1) });
            let limit = if size > 2 || self.random.one_in(4) { size - cut[1] } else { size };
            SliceDim { start: cut[0], limit, stride: self.random.pick(&[1, 1, 1, 1, 2, 3]) }
        };
        x.moved(self.b.op(Op::Slice(x.value.dims().iter().map(slice).collect()), &[x.value]))
    }

    /// Pads up to three dimensions, by amounts of either sign.
    pub fn padded(&mut self, x: Node<'b>, filler: Node<'b>) -> Node<'b> {
        let dims = x.value.dims();
        let mut pads = vec![PadDim::default(); dims.len()];
        for dim in self.random.permutation(dims.len()).into_iter().take(self.random.pick(&[1, 1, 2, 2, 3])) {
            let size = dims[dim] as i64;
            let low = self.random.between(-size.min(4), 3);
            let high = self.random.between(-(size + low - 1).min(4), 3);
            pads[dim] = PadDim { low, high, interior: self.random.pick(&[0, 0, 0, 0, 1, 2]) };
        }
        Node { value: x.value.pad(filler.value, &pads), bound: x.bound.max(filler.bound) }
    }
}

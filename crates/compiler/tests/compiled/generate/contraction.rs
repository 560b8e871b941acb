//! Random dots and convolutions.

use super::values::{EXACT, Node, SMALL, spans_zero};
use super::{Generator, product};
use phlox_hlo::{Convolution, Dot, ImageDims, KernelDims, Op, RaggedDot, Value, WindowDim};
use phlox_shape::{Array, ElementType, Scalar, Shape};

/// The sizes of an array whose dimension `places[i]` has the size `sizes[i]`.
fn placed(sizes: &[usize], places: &[usize]) -> Vec<usize> {
    let mut dims = vec![0; sizes.len()];
    places.iter().zip(sizes).for_each(|(&place, &size)| dims[place] = size);
    dims
}

impl<'b> Generator<'_, 'b> {
    pub fn contraction(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        if !spans_zero(x.ty()) || x.ty() == ElementType::Pred {
            return None;
        }
        match (self.random.below(8), x.value.rank()) {
            (0, 2) => self.ragged_dot(x),
            (0..5, 3..6) | (1, 2) => self.convolution(x),
            (2, _) => {
                let rank = 3 + self.random.below(2);
                let dims = self.dims(rank);
                let image = self.shaped(x.ty(), &dims);
                self.convolution(image)
            }
            (3, _) => self.layers(x.ty()),
            _ => self.dot(x),
        }
    }

    /// Two products that are too wide to be thin, the second summing over either axis of the first.
    fn layers(&mut self, ty: ElementType) -> Option<Node<'b>> {
        let [rows, inputs, hidden, outputs] = [40, 8, 40, 8].map(|most| 6 + self.size(most));
        let (first, summed) =
            ([[rows, inputs], [inputs, hidden]].map(|dims| self.small(ty, &dims)), self.random.below(2));
        let middle = self.contract(Op::Dot(Box::new(Dot::new(vec![1], vec![0]))), first, &[], inputs)?;
        let terms = [rows, hidden][summed];
        let last = self.small(middle.ty(), &[terms, outputs]);
        self.contract(Op::Dot(Box::new(Dot::new(vec![summed], vec![0]))), [middle, last], &[], terms)
    }

    /// Applies `op`, which sums `terms` products for each result, perhaps in a wider type than its operands'.
    fn contract(
        &mut self,
        op: Op,
        [x, y]: [Node<'b>; 2],
        more: &[Value<'b>],
        terms: usize,
    ) -> Option<Node<'b>> {
        use ElementType::*;
        let terms = terms.max(1) as f64 * if x.ty().is_complex() { 2.0 } else { 1.0 };
        let x = self.tamed(x, y.bound * terms);
        let y = self.tamed(y, x.bound * terms);
        let bound = x.bound * y.bound * terms;
        let ty = match x.ty() {
            ty if self.random.one_in(2) => ty,
            ty if ty.is_float() => self.random.pick(&[ty.accumulator(), ty.accumulator(), F64]),
            ty if ty.is_integer() && ty.bits() < 32 => S32,
            ty => ty,
        };
        let sum = self.b.op_with_shape(op, &[&[x.value, y.value], more].concat(), Shape::scalar(ty));
        (bound < EXACT).then(|| self.summed(sum, bound))
    }

    fn dot(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let (dims, mut shared) = (x.value.dims(), self.random.permutation(x.value.rank()));
        shared.truncate(self.random.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 8]));
        let batch = self.random.below(shared.len() + 1).saturating_sub(usize::from(!self.random.one_in(8)));
        let terms: usize = shared[batch..].iter().map(|&dim| dims[dim]).product();
        let mut sizes = Vec::from_iter(shared.iter().map(|&dim| dims[dim]));
        for _ in 0..self.random.pick(&[0, 1, 1, 1, 2]) {
            let results = product(&sizes[shared.len()..]) * product(&dims) / terms.max(1);
            sizes.push(self.size((2 * self.style.budget / product(&sizes).max(results).max(1)).min(200)));
        }
        let places = self.random.permutation(sizes.len());
        let y = self.shaped(x.ty(), &placed(&sizes, &places));
        let (mut sides, mut operands) = ([&shared[..], &places[..shared.len()]], [x, y]);
        if self.random.one_in(2) {
            sides.reverse();
            operands.reverse();
        }
        let [(lhs_batch, lhs_contracting), (rhs_batch, rhs_contracting)] =
            sides.map(|side| (side[..batch].to_vec(), side[batch..].to_vec()));
        let dot = Dot::new(lhs_contracting, rhs_contracting).with_batch(lhs_batch, rhs_batch);
        self.contract(Op::Dot(Box::new(dot)), operands, &[], terms)
    }

    fn ragged_dot(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let ([rows, terms], groups) = (x.value.dims()[..].try_into().ok()?, 1 + self.random.below(4));
        let columns = self.size((self.style.budget / rows.max(terms).max(1)).min(70));
        let y = self.small(x.ty(), &[groups, terms, columns]);
        let size = |_| Scalar::Int(self.random.below(rows / groups + 1) as i128).to_bits(ElementType::S32);
        let sizes = Array::from_fn(ElementType::S32, [groups], size).unwrap();
        let dot = Dot::new(vec![1], vec![1]);
        let (op, sizes) = (RaggedDot::new(dot, vec![0], vec![0]), self.given(sizes, false));
        self.contract(Op::RaggedDot(Box::new(op)), [x, y], &[sizes], terms)
    }

    fn divisor(&mut self, size: usize) -> usize {
        self.random.pick(&Vec::from_iter((1..=size.clamp(1, 64)).filter(|&part| size.is_multiple_of(part))))
    }

    fn convolution(&mut self, mut x: Node<'b>) -> Option<Node<'b>> {
        // A simplifier may be tempted to fold this into the window's own padding.
        if self.random.one_in(3) {
            x = self.tamed(x, SMALL);
            x = self.padded(x, Node::new(self.b.int(x.ty(), 0), 0.0));
        }
        let (dims, rank) = (x.value.dims(), x.value.rank());
        let [input, output] = [0, 1].map(|_| self.random.permutation(rank)).map(|order| ImageDims {
            batch: order[0],
            feature: order[1],
            spatial: order[2..].to_vec(),
        });
        let window =
            |&dim: &usize| WindowDim { reversed: self.random.one_in(4), ..self.window_dim(dims[dim]) };
        let (window, features) = (Vec::from_iter(input.spatial.iter().map(window)), dims[input.feature]);
        let (feature_groups, batch_groups) = match self.random.below(8) {
            0 => (features.max(1), 1),
            1 => (self.divisor(features), 1),
            2 => (1, self.divisor(dims[input.batch])),
            _ => (1, 1),
        };
        let groups = feature_groups * batch_groups;
        let outputs = groups * self.size((2 * features / feature_groups).clamp(2, 40));
        let sizes = Vec::from_iter(
            [features / feature_groups, outputs].into_iter().chain(window.iter().map(|w| w.size)),
        );
        let (places, terms) = (self.random.permutation(rank), product(&sizes) / outputs);
        let spread: usize = window.iter().map(|w| w.size * w.base_dilation).product();
        if product(&sizes) > 20 * self.style.budget || spread * product(&dims) > 1 << 20 {
            return None;
        }
        let y = self.small(x.ty(), &placed(&sizes, &places));
        let kernel =
            KernelDims { input_feature: places[0], output_feature: places[1], spatial: places[2..].to_vec() };
        let mut op = Convolution::new(window, input, kernel, output);
        (op.feature_groups, op.batch_groups) = (feature_groups, batch_groups);
        self.contract(Op::Convolution(Box::new(op)), [x, y], &[], terms)
    }
}

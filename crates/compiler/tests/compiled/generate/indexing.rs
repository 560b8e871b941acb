//! Random ops that read or write at computed places.

use super::values::{ANY, Node, forced};
use super::{Generator, product};
use phlox_hlo::{BinaryOp, Gather, IndexingDims, Op, Scatter, Value};
use phlox_shape::{Array, ElementType, Scalar, Shape};

impl<'b> Generator<'_, 'b> {
    pub fn indexing(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let dims = x.value.dims();
        if dims.is_empty() || dims.contains(&0) && self.random.one_in(2) {
            return None;
        }
        if !dims.contains(&0) && self.random.one_in(2) {
            return Some(self.gather_or_scatter(x));
        }
        let (slice, starts) = self.dynamic_slice(x);
        let update = match self.random.below(6) {
            0 => return Some(slice),
            // Each of the two slices clamps its own starts.
            1 => return Some(self.dynamic_slice(slice).0),
            2 => return Some(self.sliced(slice)),
            3 => self.elementwise(slice).filter(|update| update.value.shape() == slice.value.shape())?,
            _ => self.shaped(x.ty(), &slice.value.dims()),
        };
        let starts = if self.random.one_in(4) { self.starts(&dims) } else { starts };
        let updated = Node {
            value: x.value.dynamic_update_slice(update.value, &starts),
            bound: x.bound.max(update.bound),
        };
        self.nodes.push(slice);
        Some(match self.random.below(8) {
            0 => updated.moved(updated.value.dynamic_slice(&starts, &self.window(&dims))),
            1 => self.perhaps(updated, x),
            _ => updated,
        })
    }

    /// `updated` or `x`, as a vmapped loop chooses.
    fn perhaps(&mut self, updated: Node<'b>, x: Node<'b>) -> Node<'b> {
        updated.moved(self.shaped(ElementType::Pred, &x.value.dims()).value.select(updated.value, x.value))
    }

    /// Indices for a dimension of size `limit`, constant or not. Some are out of range, and a few far out.
    fn indices(&mut self, ty: ElementType, dims: &[usize], limit: usize) -> Value<'b> {
        if self.random.one_in(if self.depth > 0 { 2 } else { 5 }) {
            let from = self.integer_type();
            let base = self.shaped(from, dims).value;
            let n = |value: i64| forced(base.builder(), from, Scalar::Int(value.into()));
            return match self.random.below(5) {
                0 => base,
                1 => base % n(limit as i64 + 1),
                2 => base.clamp(0, n(limit as i64)),
                3 => base + n(self.random.between(-2, 2)),
                _ => base * n(limit as i64 / 10 + 1) + n(limit as i64 / 2),
            }
            .convert(ty);
        }
        let index = |_| match self.random.one_in(10) {
            true => self.extreme(ty),
            false => Scalar::Int(self.random.between(-1, limit as i64).into()).to_bits(ty),
        };
        let (array, constant) = (Array::from_fn(ty, dims, index).unwrap(), self.random.one_in(3));
        self.given(array, constant)
    }

    fn starts(&mut self, dims: &[usize]) -> Vec<Value<'b>> {
        let ty = self.integer_type();
        dims.iter().map(|&size| self.indices(ty, &[], size)).collect()
    }

    fn window(&mut self, dims: &[usize]) -> Vec<usize> {
        dims.iter().map(|&size| [1, size, self.size(size)][self.random.below(3)].min(size)).collect()
    }

    fn dynamic_slice(&mut self, x: Node<'b>) -> (Node<'b>, Vec<Value<'b>>) {
        let (starts, sizes) = (self.starts(&x.value.dims()), self.window(&x.value.dims()));
        (x.moved(x.value.dynamic_slice(&starts, &sizes)), starts)
    }

    fn gather_or_scatter(&mut self, x: Node<'b>) -> Node<'b> {
        let dims = x.value.dims();
        let (mut sizes, mut order) = (self.window(&dims), self.random.permutation(dims.len()));
        let (mut numbers, mut batch) = (IndexingDims::default(), Vec::new());
        if order.len() > 1 && self.random.one_in(3) {
            let dim = order.swap_remove(0);
            (sizes[dim], numbers.operand_batching) = (1, vec![dim]);
            batch.push(dims[dim]);
        }
        numbers.index_map = order[..self.random.pick(&[1, 1, 1, 2, 2, 8]).min(order.len())].to_vec();
        numbers.collapsed = (0..dims.len())
            .filter(|dim| order.contains(dim) && sizes[*dim] == 1 && !self.random.one_in(4))
            .collect();
        for _ in 0..self.random.pick(&[0, 1, 1, 1, 2]) {
            batch.push(self.size(2 * self.style.budget / product(&sizes) / product(&batch)));
        }
        let count = numbers.operand_window(dims.len()).count();
        numbers.window = self.random.permutation(count + batch.len())[..count].to_vec();
        numbers.window.sort_unstable();
        let implicit = numbers.index_map.len() == 1 && self.random.one_in(4);
        numbers.index_vector = if implicit { batch.len() } else { self.random.below(batch.len() + 1) };
        numbers.indices_batching =
            numbers.operand_batching.iter().map(|_| usize::from(numbers.index_vector == 0)).collect();
        if !implicit {
            batch.insert(numbers.index_vector, numbers.index_map.len());
        }
        let index_type = self.integer_type();
        let indices = self.indices(index_type, &batch, dims[numbers.index_map[0]]);
        let gather = Gather::new(numbers.clone(), sizes);
        let gathered = x.moved(self.b.op(Op::Gather(Box::new(gather)), &[x.value, indices]));
        if self.random.one_in(2) {
            return gathered;
        }
        let scattered = self.scatter(x, numbers, indices, &gathered.value.dims());
        if self.random.one_in(8) { self.perhaps(scattered, x) } else { scattered }
    }

    /// Duplicate indices are applied in order, so any combiner is exact.
    fn scatter(&mut self, x: Node<'b>, dims: IndexingDims, indices: Value<'b>, sizes: &[usize]) -> Node<'b> {
        let (ty, count) = (x.ty(), self.random.pick(&[1, 1, 1, 1, 1, 2]));
        let ops = match ty {
            ElementType::Pred => [BinaryOp::Or, BinaryOp::Xor],
            _ if ty.is_complex() => [BinaryOp::Add, BinaryOp::Subtract],
            _ => [
                BinaryOp::Add,
                self.random.pick(&[BinaryOp::Maximum, BinaryOp::Multiply, BinaryOp::Subtract]),
            ],
        };
        let chosen = [0, 1].map(|_| self.random.pick(&[None, Some(ops[0]), Some(ops[1])]));
        let combiner = self.b.computation("combine", |c| {
            let values = Vec::from_iter((0..2 * count).map(|_| c.parameter(Shape::scalar(ty))));
            let result =
                |k: usize| chosen[k].map_or(values[count + k], |op| values[k].binary(op, values[count + k]));
            if count == 1 { result(0) } else { c.tuple(&[result(0), result(1)]) }
        });
        let mut operands = vec![x.value];
        operands.extend((1..count).map(|_| self.shaped(ty, &x.value.dims()).value));
        operands.push(indices);
        operands.extend((0..count).map(|_| self.shaped(ty, sizes).value));
        let scatter = Op::Scatter(Box::new(Scatter::new(dims, combiner)));
        let results = self.b.op(scatter, &operands).elements();
        self.nodes.extend(results[1..].iter().map(|&value| Node::new(value, ANY)));
        Node::new(results[0], ANY)
    }
}

//! Random reductions, windows and sorts.

use super::Generator;
use super::values::{Node, forced, spans_zero};
use phlox_hlo::{BinaryOp, BinaryOp::*, Direction, Op, Value, WindowDim};
use phlox_shape::{ElementType, Scalar, Shape};

impl<'b> Generator<'_, 'b> {
    pub fn reduction(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let (rank, ordered) = (x.value.rank(), !x.ty().is_complex());
        if rank == 0 || !spans_zero(x.ty()) {
            return None;
        }
        let dim = if self.random.one_in(2) { rank - 1 } else { self.random.below(rank) };
        // The interpreter is slow to sort, and to slide a window.
        let small = self.style.budget < 10_000 || self.random.one_in(8);
        Some(match self.random.below(16) {
            0 | 1 if ordered => self.argmax(x, dim),
            2..6 if small => self.reduce_window(x, dim),
            6 | 7 if ordered && small => self.sort(x, dim),
            8 if ordered && small && self.random.one_in(2) => self.select_and_scatter(x, dim),
            8 if ordered && small => {
                let k = self.size(x.value.dims()[rank - 1]).min(x.value.dims()[rank - 1]);
                let top =
                    self.b.op(Op::TopK { k, largest: !self.random.one_in(3) }, &[self.settled(x).value]);
                self.either(x.moved(top.element(0)), Node::new(top.element(1), 0.0))
            }
            _ => self.reduce(x, dim),
        })
    }

    /// Keeps both, and gives one of them to go on with.
    fn either(&mut self, a: Node<'b>, b: Node<'b>) -> Node<'b> {
        let (kept, given) = if self.random.one_in(2) { (a, b) } else { (b, a) };
        self.nodes.push(kept);
        given
    }

    /// An op that may be applied in any order, and its identity.
    fn monoid(&mut self, ty: ElementType) -> (BinaryOp, Value<'b>) {
        let op = match ty {
            ElementType::Pred => self.random.pick(&[And, Or, Xor]),
            _ if ty.is_complex() => Add,
            _ if ty.is_float() => self.random.pick(&[Add, Add, Maximum, Minimum]),
            _ => self.random.pick(&[Add, Add, Add, Maximum, Minimum, Multiply, And, Or, Xor]),
        };
        let limit = ty.float_format().map_or(f64::INFINITY, |format| {
            format.decode(format.overflow()).max(format.decode(format.max_finite()))
        });
        let identity = match op {
            Maximum => Scalar::Float(-limit),
            Minimum => Scalar::Float(limit),
            Multiply => Scalar::Int(1),
            And => Scalar::Int(-1),
            _ => Scalar::Int(0),
        };
        (op, forced(self.b, ty, identity))
    }

    /// Combines at most `terms` elements of `x` for each result, in the way that `apply` gives.
    fn combine(
        &mut self,
        x: Node<'b>,
        terms: usize,
        apply: impl FnOnce(&mut Self, Node<'b>, BinaryOp, Value<'b>) -> Value<'b>,
    ) -> Node<'b> {
        let (op, identity) = self.monoid(x.ty());
        if op == Add {
            let x = self.tamed(x, terms as f64);
            let sum = apply(self, x, op, identity);
            return self.summed(sum, x.bound * terms.max(1) as f64);
        }
        // These ops may take in their initial value any number of times, so it need not be their identity.
        if matches!(op, Maximum | Minimum | And | Or) && self.random.one_in(3) {
            let initial = self.shaped(x.ty(), &[]);
            return Node { value: apply(self, x, op, initial.value), bound: x.bound.max(initial.bound) };
        }
        Node::new(apply(self, x, op, identity), super::values::ANY)
    }

    fn reduce(&mut self, x: Node<'b>, dim: usize) -> Node<'b> {
        let dims = x.value.dims();
        let mut reduced = self.random.permutation(dims.len());
        reduced.truncate(self.random.below(dims.len() + 1) + usize::from(!self.random.one_in(8)));
        let reduced = if self.random.one_in(2) { vec![dim] } else { reduced };
        let terms = reduced.iter().map(|&dim| dims[dim]).product();
        let total = self.combine(x, terms, |_, x, op, initial| x.value.fold(op, initial, &reduced));
        if self.random.one_in(2) || x.ty() == ElementType::Pred {
            return total;
        }
        // As in a softmax or a norm.
        self.nodes.push(total);
        let kept = Vec::from_iter((0..dims.len()).filter(|dim| !reduced.contains(dim)));
        Node::new(x.value - total.value.broadcast(&dims, &kept), x.bound + total.bound)
    }

    /// JAX's `argmax` or `argmin`, which gives the first NaN if there is one.
    fn argmax(&mut self, x: Node<'b>, dim: usize) -> Node<'b> {
        let (b, ty, index_type) = (self.b, x.ty(), self.random.pick(&[ElementType::S32, ElementType::S64]));
        let (better, worst) =
            self.random.pick(&[(Direction::Gt, f64::NEG_INFINITY), (Direction::Lt, f64::INFINITY)]);
        let reducer = b.computation("argmax", |c| {
            let [best, at, next, index] =
                [ty, index_type, ty, index_type].map(|ty| c.parameter(Shape::scalar(ty)));
            let keep = best.compare(better, next) | best.ne(best);
            c.tuple(&[keep.select(best, next), (keep | best.eq(next) & at.lt(index)).select(at, index)])
        });
        let worst = match (ty, ty.float_format()) {
            (ElementType::Pred, _) => Scalar::Pred(worst > 0.0),
            (_, Some(format)) if !format.decode(format.overflow()).is_infinite() => {
                Scalar::Float(format.decode(format.max_finite()).copysign(worst))
            }
            _ => Scalar::Float(worst),
        };
        let operands =
            [x.value, b.iota(index_type, &x.value.dims(), dim), forced(b, ty, worst), b.int(index_type, 0)];
        let found = b.op(Op::Reduce { dims: vec![dim], reducer }, &operands);
        // Either of two zeros may win.
        let best = self.summed(found.element(0), super::values::ANY);
        self.either(best, Node::new(found.element(1), 0.0))
    }

    pub fn window_dim(&mut self, size: usize) -> WindowDim {
        let [low, high] = [0, 1].map(|_| self.random.between(-(size.min(4) as i64) / 2, 2));
        let [stride, window_dilation, base_dilation] =
            [0, 1, 2].map(|_| self.random.pick(&[1, 1, 1, 1, 2, 3]));
        let size = 1 + self.random.below(size.clamp(1, 4));
        WindowDim { size, stride, low, high, window_dilation, base_dilation, reversed: false }
    }

    fn reduce_window(&mut self, x: Node<'b>, dim: usize) -> Node<'b> {
        let (dims, ty) = (x.value.dims(), x.ty());
        let mut window = vec![WindowDim::default(); dims.len()];
        let cumulative = self.random.one_in(3) && (1..200).contains(&dims[dim]);
        if cumulative {
            let reach = dims[dim] as i64 - 1;
            let (low, high) = self.random.pick(&[(reach, 0), (0, reach)]);
            window[dim] = WindowDim { size: dims[dim], low, high, ..window[dim] };
        } else {
            for dim in [dim, self.random.below(dims.len())] {
                window[dim] = self.window_dim(dims[dim]);
            }
        }
        self.combine(x, window.iter().map(|w| w.size).product(), |g, mut x, op, initial| {
            // A simplifier may be tempted to fold this into the window's own padding.
            if !cumulative && g.random.one_in(3) {
                x = g.padded(x, x.moved(initial));
            }
            g.b.op(Op::ReduceWindow { window, reducer: g.b.combiner(op, ty) }, &[x.value, initial])
        })
    }

    /// The gradient of pooling.
    fn select_and_scatter(&mut self, x: Node<'b>, dim: usize) -> Node<'b> {
        let (b, ty, dims) = (self.b, x.ty(), x.value.dims());
        let mut window = vec![WindowDim::default(); dims.len()];
        for dim in [dim, self.random.below(dims.len())] {
            window[dim] = WindowDim { window_dilation: 1, base_dilation: 1, ..self.window_dim(dims[dim]) };
        }
        let direction = self.random.pick(&[Direction::Ge, Direction::Le, Direction::Gt]);
        let select = b.computation("select", |c| {
            c.parameter(Shape::scalar(ty)).compare(direction, c.parameter(Shape::scalar(ty)))
        });
        let (scatter, zero) = (b.combiner(if ty == ElementType::Pred { Or } else { Add }, ty), b.int(ty, 0));
        let pooled = b.op(Op::ReduceWindow { window: window.clone(), reducer: scatter }, &[x.value, zero]);
        let source = self.small(ty, &pooled.dims());
        let sum = b.op(Op::SelectAndScatter { window, select, scatter }, &[x.value, source.value, zero]);
        self.summed(sum, 16.0 * source.bound)
    }

    fn sort(&mut self, x: Node<'b>, dim: usize) -> Node<'b> {
        let (kind, direction) = (self.random.below(5), self.random.pick(&[Direction::Lt, Direction::Gt]));
        let mut operands = vec![if kind < 2 { x } else { self.settled(x) }];
        for _ in 0..self.random.below(3) {
            let ty = self.random.pick(&[ElementType::S32, ElementType::S32, ElementType::F32, x.ty()]);
            operands.push(self.shaped(ty, &x.value.dims()));
        }
        let comparator = self.b.computation("less", |c| {
            let pairs = operands.iter().map(|x| [0, 1].map(|_| c.parameter(Shape::scalar(x.ty()))));
            let pairs = Vec::from_iter(pairs);
            let ([a, b], float) = (pairs[0], x.ty().is_float());
            match kind {
                // JAX's order: equal zeros, and NaNs last.
                0 | 1 if float => {
                    let key = |x| -> Value {
                        Value::ne(x, x).select(
                            forced(c, x.ty(), Scalar::Float(f64::NAN)),
                            x.eq(0).select(forced(c, x.ty(), Scalar::Int(0)), x),
                        )
                    };
                    c.op(Op::Compare { direction, total_order: true }, &[key(a), key(b)])
                }
                2 if x.ty() != ElementType::Pred => a.abs().compare(direction, b.abs()),
                3 if pairs.get(1).is_some_and(|pair| pair[0].ty().is_integer()) => {
                    a.compare(direction, b) | a.eq(b) & pairs[1][0].lt(pairs[1][1])
                }
                _ => a.compare(direction, b),
            }
        });
        let values = Vec::from_iter(operands.iter().map(|node| node.value));
        let sorted = self.b.op(Op::Sort { dim, stable: true, comparator }, &values).elements();
        let last = operands.len() - 1;
        self.either(operands[0].moved(sorted[0]), operands[last].moved(sorted[last]))
    }
}

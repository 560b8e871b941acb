//! Random loops, branches and calls.

use super::Generator;
use super::values::{ANY, EXACT, Node, forced};
use phlox_hlo::{Builder, Direction, Op, Scan, Value};
use phlox_shape::{Array, ElementType, Scalar, Shape};

/// The bound on floats that enter or leave a computation, unless they may have any value.
const CARRIED: f64 = 64.0;

/// The loop `for (i = start; i direction limit; i += step)`, in a type that wraps.
#[derive(Clone, Copy)]
struct Counter {
    ty: ElementType,
    start: i128,
    step: i128,
    limit: i128,
    direction: Direction,
}

impl Counter {
    fn ends_within(self, trips: usize) -> bool {
        let wrap = |x: i128| match Scalar::from_bits(self.ty, Scalar::Int(x).to_bits(self.ty)) {
            Scalar::Int(x) => x,
            other => panic!("{other:?} is no integer"),
        };
        let order = |trip: usize| wrap(self.start + trip as i128 * self.step).cmp(&wrap(self.limit));
        !(0..=trips).map(order).all(|order| match self.direction {
            Direction::Lt => order.is_lt(),
            Direction::Le => order.is_le(),
            Direction::Gt => order.is_gt(),
            Direction::Ge => order.is_ge(),
            _ => order.is_ne(),
        })
    }
}

impl<'b> Generator<'_, 'b> {
    pub fn control(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        if self.depth > 1 || self.depth == 1 && self.style.budget > 1000 {
            return None;
        }
        let mut state = vec![x];
        for _ in 0..self.random.below(3) {
            state.push(if self.random.one_in(2) { self.any() } else { self.shaped(x.ty(), &x.value.dims()) });
        }
        let state =
            Vec::from_iter(state.into_iter().map(|node| match node.bound == ANY && self.style.extreme {
                true => node,
                false => Node::new(self.tamed(node, EXACT / CARRIED).value, CARRIED),
            }));
        let results = match self.random.below(8) {
            0 | 1 => self.conditional(&state),
            2 | 3 => self.scan(&state)?,
            4 if self.random.one_in(2) => {
                let body = self.b.computation("called", |c| {
                    let given = Vec::from_iter(state.iter().map(|node| c.parameter(node.value.shape())));
                    c.tuple(&self.nested(c, &[], &given, &state))
                });
                self.b.call(body, &Vec::from_iter(state.iter().map(|node| node.value))).elements()
            }
            _ => self.while_loop(&state),
        };
        self.nodes.extend(results.iter().zip(&state).rev().map(|(&value, node)| node.moved(value)));
        None
    }

    /// Arrays like `given`, made from them and the counters by a few random steps in the computation that `b`
    /// builds. Both have the bounds of `state`.
    fn nested<'c>(
        &mut self,
        b: &'c Builder<'c>,
        counters: &[Value<'c>],
        given: &[Value<'c>],
        state: &[Node],
    ) -> Vec<Value<'c>> {
        let given =
            Vec::from_iter(given.iter().zip(state).map(|(&value, node)| Node { value, bound: node.bound }));
        let nodes =
            counters.iter().map(|&value| Node::new(value, 0.0)).chain(given.iter().rev().copied()).collect();
        let (steps, style, depth) = (self.random.below(5), self.style, self.depth + 1);
        let mut inner = Generator {
            b,
            random: self.random,
            style,
            nodes,
            used: Vec::new(),
            arguments: Vec::new(),
            depth,
        };
        inner.grow(steps);
        let next = |old: &Node<'c>| {
            let (last, dims) = (inner.any(), old.value.dims());
            let new = match inner.random.below(6) {
                0 => *old,
                1 => inner.shaped(old.ty(), &dims),
                _ => inner.absorbed(*old, last),
            };
            if new.bound <= old.bound { new } else { inner.tamed(new, f64::MAX) }.value
        };
        given.iter().map(next).collect()
    }

    /// An array like `old` that depends on `new`.
    fn absorbed(&mut self, old: Node<'b>, new: Node<'b>) -> Node<'b> {
        let (new, dims) = (self.converted(new, old.ty()), old.value.dims());
        let [room, count] = [old, new].map(|node| super::product(&node.value.dims()));
        if count >= room {
            return new.moved(new.value.reshape(&[count]).slice_dim(0, count - room..count).reshape(&dims));
        }
        let start = self.shaped(ElementType::S32, &[]).value;
        let flat = old.value.reshape(&[room]).dynamic_update_slice(new.value.reshape(&[count]), &[start]);
        Node { value: flat.reshape(&dims), bound: old.bound.max(new.bound) }
    }

    fn conditional(&mut self, state: &[Node<'b>]) -> Vec<Value<'b>> {
        let (b, by_number) = (self.b, self.random.one_in(2));
        let argument = b.tuple(&Vec::from_iter(state.iter().map(|node| node.value)));
        let count = if by_number { 1 + self.random.below(3) } else { 2 };
        let branch = |_| {
            b.computation("branch", |c| {
                c.tuple(&self.nested(c, &[], &c.parameter(argument.shape()).elements(), state))
            })
        };
        let branches = (0..count).map(branch).collect();
        let selector = self.shaped(if by_number { ElementType::S32 } else { ElementType::Pred }, &[]).value;
        let selector = if by_number && self.random.one_in(2) { selector % 3 } else { selector };
        b.op(Op::Conditional { branches }, &[vec![selector], vec![argument; count]].concat()).elements()
    }

    /// A scan along a short dimension of the first array, which carries the others.
    fn scan(&mut self, state: &[Node<'b>]) -> Option<Vec<Value<'b>>> {
        // Half of the time the array is transposed before and after, as under `vmap`.
        let (rank, transposes) = (state[0].value.rank(), self.random.one_in(2));
        let order = if transposes { self.random.permutation(rank) } else { Vec::from_iter(0..rank) };
        let (b, input) = (self.b, state[0].value.transpose(&order));
        let mut dims = input.dims();
        let dim = dims.iter().position(|&size| size <= 12)?;
        dims.remove(dim);
        let body = b.computation("step", |c| {
            let mut given = vec![c.parameter(Shape::array(state[0].ty(), &dims))];
            given.extend(state[1..].iter().map(|node| c.parameter(node.value.shape())));
            c.tuple(&self.nested(c, &[], &given, state))
        });
        let mut scan = Scan::new(body, dim, state.len() - 1);
        scan.reverse = self.random.one_in(2);
        let operands = [input].into_iter().chain(state[1..].iter().map(|node| node.value));
        let mut results = b.op(Op::Scan(scan), &Vec::from_iter(operands)).elements();
        let back = (0..rank).filter_map(|dim| order.iter().position(|&other| other == dim));
        results[0] = results[0].transpose(&Vec::from_iter(back));
        Some(results)
    }

    /// Its step need not divide its range, and it may run up to the end of its type, or past it.
    fn counter(&mut self) -> Counter {
        let most = if self.style.budget > 1000 { 3 } else { 12 };
        loop {
            let (ty, random) = (self.integer_type(), &mut *self.random);
            let (low, high) = ty.integer_range().unwrap();
            let step = random.pick(&[1, 1, 1, 2, 3, 7, 100, -1, -2, -5]);
            let (travel, slack) = (step * random.below(most) as i128, i128::from(random.between(-3, 3)));
            let start =
                random.pick(&[0, 0, slack, slack - travel, high + slack - travel, low + slack - travel]);
            let limit = start + travel + i128::from(random.between(-2, 2));
            let limit = random.pick(&[limit, limit, limit.clamp(low, high), start - step]);
            let directions = [Direction::Lt, Direction::Le, Direction::Gt, Direction::Ge, Direction::Ne];
            let counter = Counter { ty, start, step, limit, direction: random.pick(&directions) };
            if counter.ends_within(most) && (!counter.ends_within(0) || random.one_in(10)) {
                return counter;
            }
        }
    }

    fn while_loop(&mut self, state: &[Node<'b>]) -> Vec<Value<'b>> {
        let (b, Counter { ty, start, step, limit, direction }) = (self.b, self.counter());
        let [first, last] = [start, limit].map(|value| {
            let constant = !self.random.one_in(3);
            self.given(Array::from_scalar(ty, Scalar::Int(value)), constant)
        });
        let (carries_limit, subtracts, nests) =
            (self.random.one_in(2), self.random.one_in(4), self.random.one_in(4));
        // The counter, its limit, a second counter that shows the number of trips, and the arrays.
        let (trips, stride) = (self.b.int(self.integer_type(), 0), self.random.between(1, 40));
        let arrays = Vec::from_iter(state.iter().map(|node| node.value));
        let initial = pack(&[first, last, trips], &arrays, nests);
        let condition = b.computation("condition", |c| {
            let state = c.parameter(initial.shape());
            state.element(0).compare(
                direction,
                if carries_limit { state.element(1) } else { forced(c, ty, Scalar::Int(limit)) },
            )
        });
        let body = b.computation("body", |c| {
            let ([i, limit, trips], arrays) = unpack(c.parameter(initial.shape()), nests);
            let next = if subtracts {
                i - forced(c, ty, Scalar::Int(-step))
            } else {
                i + forced(c, ty, Scalar::Int(step))
            };
            pack(
                &[next, limit, trips + forced(c, trips.ty(), Scalar::Int(stride.into()))],
                &self.nested(c, &[trips, i], &arrays, state),
                nests,
            )
        });
        let ([i, _, trips], arrays) = unpack(b.op(Op::While { condition, body }, &[initial]), nests);
        self.nodes.extend([i, trips].map(|value| Node::new(value, 0.0)));
        arrays
    }
}

fn pack<'b>(counters: &[Value<'b>; 3], arrays: &[Value<'b>], nests: bool) -> Value<'b> {
    let b = counters[0].builder();
    b.tuple(&[counters.to_vec(), if nests { vec![b.tuple(arrays)] } else { arrays.to_vec() }].concat())
}

fn unpack(state: Value<'_>, nests: bool) -> ([Value<'_>; 3], Vec<Value<'_>>) {
    let values = state.elements();
    ([values[0], values[1], values[2]], if nests { values[3].elements() } else { values[3..].to_vec() })
}

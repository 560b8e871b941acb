//! Reductions: with a lane for each result, or with the lanes along the reduced dimensions.

use super::{
    Elements, Emitter,
    index::Index,
    movement::{Placed, split_axes},
    walk::{State, Tiling},
};
use crate::array;
use crate::element::{self, Element};
use crate::kir::Kind;
use crate::view::unshaped;
use phlox_hlo::{
    BinaryOp, Computation, ComputationId, Direction, InstrId, Instruction, Module, Op, WindowDim,
};
use phlox_shape::{ElementType, Scalar};

/// Reductions over at most this many elements are spelled out, and fuse like element-wise ops.
const UNROLLED: usize = 8;
const UNROLLED_TAPS: usize = 9;
/// The number of terms in one accumulator from which rounding errors start to matter.
const LONG_CHAIN: usize = 128;

/// The number of elements that each result of a `reduce` combines.
pub(super) fn length(computation: &Computation, reduce: &Instruction) -> usize {
    array(&computation[reduce.operands[0]].shape).elements() / array(&reduce.shape).elements().max(1)
}

pub(crate) fn is_unrolled(computation: &Computation, reduce: &Instruction) -> bool {
    length(computation, reduce) <= UNROLLED
}

pub(super) fn results(computation: &Computation) -> Vec<InstrId> {
    let root = computation.root();
    if computation[root].op == Op::Tuple { computation[root].operands.to_vec() } else { vec![root] }
}

/// The op that a reducer applies to each of its operands, if all are associative and commutative, with
/// that op's identity.
pub(crate) fn monoid(reducer: &Computation) -> Option<Vec<(BinaryOp, u128)>> {
    let results = results(reducer);
    let of_result = |(i, &id): (usize, &InstrId)| {
        let (&Op::Binary(op), ty) = (&reducer[id].op, array(&reducer[id].shape).ty()) else { return None };
        let uses = |number| reducer[id].operands.iter().any(|&x| reducer[x].op == Op::Parameter(number));
        let identity = match op {
            _ if !uses(i) || !uses(results.len() + i) => return None,
            _ if ty.is_float() && ty.bits() < 16 => return None,
            BinaryOp::Add => Scalar::Complex(phlox_shape::Complex::new(-0.0, -0.0)),
            BinaryOp::Or | BinaryOp::Xor => Scalar::Int(0),
            BinaryOp::Multiply if !ty.is_complex() => Scalar::Int(1),
            BinaryOp::And => Scalar::Int(-1),
            BinaryOp::Maximum if ty == ElementType::Pred => Scalar::Int(0),
            BinaryOp::Maximum if !ty.is_complex() => Scalar::Float(f64::NEG_INFINITY),
            BinaryOp::Minimum if !ty.is_complex() => Scalar::Float(f64::INFINITY),
            _ => return None,
        };
        Some((op, identity.to_bits(ty)))
    };
    results.iter().enumerate().map(of_result).collect()
}

/// Whether a reduction picks a value and its index, as an argmax does. Its partial results can be combined
/// in any order, as long as each pair is put in the order of its indices.
fn picks_by_index(module: &Module, computation: &Computation, reduce: &Instruction) -> bool {
    let Op::Reduce { ref dims, reducer } = reduce.op else { return false };
    let (reducer, results) = (&module[reducer], results(&module[reducer]));
    let picks = |(i, &id): (usize, &InstrId)| {
        let uses = |number| reducer[id].operands[1..].iter().any(|&x| reducer[x].op == Op::Parameter(number));
        reducer[id].op == Op::Select && uses(i) && uses(2 + i)
    };
    let counts = |index: &Instruction| {
        let fits = array(&index.shape)
            .ty()
            .integer_range()
            .is_some_and(|(_, high)| high >= length(computation, reduce) as i128);
        let is_iota = |id: InstrId| matches!(computation[id].op, Op::Iota { .. });
        fits && dims.len() == 1
            && match &index.op {
                Op::Broadcast { dims: along } => along == dims && is_iota(index.operands[0]),
                op => *op == Op::Iota { dim: dims[0] },
            }
    };
    results.len() == 2 && counts(&computation[reduce.operands[1]]) && results.iter().enumerate().all(picks)
}

/// One `reduce` among those that share a loop.
struct Member<'a> {
    id: InstrId,
    inputs: &'a [InstrId],
    initial: &'a [InstrId],
    reducer: ComputationId,
    monoid: Option<Vec<(BinaryOp, u128)>>,
}

/// The statement's reductions that need a loop. The fuser gives them all the same dimensions.
pub(super) fn looped(body: &Computation) -> impl Iterator<Item = (InstrId, &Instruction)> {
    body.iter().filter(|(_, x)| matches!(x.op, Op::Reduce { .. }) && !is_unrolled(body, x))
}

/// Whether the statement's reductions can keep (several partial results, partial results in lanes).
pub(super) fn freedom(module: &Module, body: &Computation) -> (bool, bool) {
    let is_monoid = |x: &Instruction| x.op.called().all(|reducer| monoid(&module[reducer]).is_some());
    (
        looped(body).all(|(_, x)| is_monoid(x)),
        looped(body).all(|(_, x)| is_monoid(x) || picks_by_index(module, body, x)),
    )
}

/// The accumulators of each member.
type Partial<'b> = Vec<Elements<'b>>;

/// Takes the first step's number and how many steps to add to the accumulators.
type Step<'s, 'a, 'b> = &'s mut dyn FnMut(&mut Emitter<'a, 'b>, Index, usize, &mut [Partial<'b>]);

fn flatten<'b>(partials: &[Partial<'b>], lanes: usize) -> State<'b> {
    partials.iter().flatten().flatten().flat_map(|x| x.parts()).map(|x| x.splat(lanes)).collect()
}

/// For each value that `flatten` makes of a reducer's accumulators, whether it is a sum of native floats.
fn float_sums(reducer: &Computation) -> Vec<bool> {
    let ops = monoid(reducer).unwrap_or_default();
    let of_result = |(i, id): (usize, InstrId)| {
        let ty = array(&reducer[id].shape).ty();
        let adds = matches!(
            (ops.get(i), ty.real()),
            (Some((BinaryOp::Add, _)), ElementType::F32 | ElementType::F64)
        );
        std::iter::repeat_n(adds, 1 + usize::from(ty.is_complex()))
    };
    results(reducer).into_iter().enumerate().flat_map(of_result).collect()
}

fn unflatten<'b>(like: &[Partial<'b>], state: State<'b>) -> Vec<Partial<'b>> {
    let (mut partials, mut state) = (like.to_vec(), state.into_iter());
    partials.iter_mut().flatten().flatten().for_each(|x| *x = x.map(|old| state.next().unwrap_or(old)));
    partials
}

fn zip<'b>(
    a: &Partial<'b>,
    b: &Partial<'b>,
    f: impl Fn(Element<'b>, Element<'b>) -> Element<'b>,
) -> Partial<'b> {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()).collect()
}

impl<'a, 'b> Emitter<'a, 'b> {
    fn member(&self, id: InstrId, reducer: ComputationId) -> Member<'a> {
        let operands = &self.body[id].operands;
        let (inputs, initial) = operands.split_at(operands.len() / 2);
        Member { id, inputs, initial, reducer, monoid: monoid(&self.module[reducer]) }
    }

    fn scalars(&mut self, ids: &[InstrId]) -> Elements<'b> {
        ids.iter().map(|&id| self.element(id, &Index::default())).collect()
    }

    /// What an accumulator that is not the first starts from.
    fn neutral(&mut self, member: &Member) -> Elements<'b> {
        let Some(monoid) = &member.monoid else { return self.scalars(member.initial) };
        member
            .inputs
            .iter()
            .zip(monoid)
            .map(|(&x, &(_, identity))| Element::constant(self.b, self.shape(x).ty(), identity))
            .collect()
    }

    fn accumulate(
        &mut self,
        member: &Member,
        so_far: &Elements<'b>,
        at: &Index,
        widen: &dyn Fn(Element<'b>) -> Element<'b>,
    ) -> Elements<'b> {
        let body = self.body;
        let sums = member.monoid.as_ref().is_some_and(|ops| ops.iter().all(|op| op.0 == BinaryOp::Add));
        // A long sum's pieces are a reshape of its terms, which moves none of them.
        let terms = || member.inputs.iter().map(|&input| unshaped(body, input).0);
        let is_product = |input: InstrId| {
            body[input].op == Op::Binary(BinaryOp::Multiply)
                && matches!(array(&body[input].shape).ty(), ElementType::F32 | ElementType::F64)
        };
        if sums && terms().all(is_product) {
            let add = |(input, sum): (InstrId, &Element<'b>)| {
                let [x, y] = [0, 1].map(|i| widen(self.element(body[input].operands[i], at)).re);
                x.mul_add(y, sum.re).into()
            };
            return terms().zip(so_far).map(add).collect();
        }
        let mut args = so_far.to_vec();
        args.extend(member.inputs.iter().map(|&input| widen(self.element(input, at))));
        self.call(member.reducer, &args)
    }

    fn combine(&mut self, members: &[Member], a: &Partial<'b>, b: &Partial<'b>) -> Partial<'b> {
        let of_member = |(member, (a, b)): (&Member, (&Elements<'b>, &Elements<'b>))| {
            let in_order = match member.monoid {
                Some(_) => self.b.bool(true),
                None => element::compare(Direction::Le, false, self.shape(member.inputs[1]).ty(), a[1], b[1]),
            };
            let pairs = a.iter().zip(b).chain(b.iter().zip(a));
            self.call(member.reducer, &Vec::from_iter(pairs.map(|(x, &y)| x.or_else(in_order, y))))
        };
        members.iter().zip(a.iter().zip(b)).map(of_member).collect()
    }

    pub fn reduce(&mut self, id: InstrId, at: &Index) -> Elements<'b> {
        let (body, instruction) = (self.body, &self.body[id]);
        let Op::Reduce { dims: reduced, reducer } = &instruction.op else { return Elements::new() };
        let (input, length) = (self.shape(instruction.operands[0]), length(body, instruction));
        let [kept, reduced] = split_axes(input, reduced);
        let position = |e: &mut Self, result: &Index, step: &Index| {
            let sum = e.view(result, &kept.0, &kept.1) + e.view(step, &reduced.0, &reduced.1);
            e.indices.recombine(sum)
        };
        if is_unrolled(body, instruction) {
            let member = self.member(id, *reducer);
            return (0..length as i64).fold(self.scalars(member.initial), |so_far, step| {
                let at = position(self, at, &Index::constant(step));
                self.accumulate(&member, &so_far, &at, &|x| x)
            });
        }
        let members: Vec<_> = looped(body)
            .flat_map(|(id, x)| x.op.called().map(move |reducer| (id, reducer)))
            .map(|(id, reducer)| self.member(id, reducer))
            .collect();
        let totals = if self.schedule.along {
            self.along(&members, at, length, &position)
        } else {
            self.across(&members, at, length, &position)
        };
        for (member, total) in members.iter().zip(totals) {
            self.known.insert((member.id, at.clone()), total);
        }
        self.known[&(id, at.clone())].clone()
    }

    /// Each lane computes its own result. Several steps may be in flight, each with its own accumulator.
    fn across(
        &mut self,
        members: &[Member],
        at: &Index,
        length: usize,
        position: &dyn Fn(&mut Self, &Index, &Index) -> Index,
    ) -> Partial<'b> {
        let (tiling, lanes) = (self.schedule.reduction, self.indices.count(at).next_power_of_two());
        let mut partials =
            vec![Partial::from_iter(members.iter().map(|member| self.neutral(member))); tiling.lanes];
        partials[0] = members.iter().map(|member| self.scalars(member.initial)).collect();
        let step = &mut |e: &mut Self, first: Index, count: usize, partials: &mut [Partial<'b>]| {
            e.prefetch_terms(members[0].id, at, &first, count);
            for (step, partial) in (0..count as i64).zip(partials) {
                let at = position(e, at, &(first.clone() + step));
                *partial = members
                    .iter()
                    .zip(&*partial)
                    .map(|(member, so_far)| e.accumulate(member, so_far, &at, &|x| x))
                    .collect();
            }
        };
        let partials = self.walk_partials(members, (length, tiling), partials, lanes, step);
        partials.into_iter().reduce(|a, b| self.combine(members, &a, &b)).unwrap_or_default()
    }

    /// Carries accumulators of `lanes` over the reduction. In a long sum each row starts afresh, which keeps
    /// rounding errors from growing with the whole length.
    fn walk_partials(
        &mut self,
        members: &[Member],
        (length, tiling): (usize, Tiling),
        start: Vec<Partial<'b>>,
        lanes: usize,
        step: Step<'_, 'a, 'b>,
    ) -> Vec<Partial<'b>> {
        let sums = Vec::from_iter(members.iter().flat_map(|member| float_sums(&self.module[member.reducer])));
        let sums = &sums.repeat(start.len())[..];
        let mut walk = |e: &mut Self, base: Index, length, start: &[Partial<'b>]| {
            let state =
                e.walk(length, tiling, (flatten(start, lanes), sums), &mut |e, first, count, state| {
                    let mut partials = unflatten(start, state);
                    step(e, base.clone() + first, count, &mut partials);
                    flatten(&partials, lanes)
                });
            unflatten(start, state)
        };
        let by_rows = tiling.row >= 4 * tiling.lanes
            && length > LONG_CHAIN * tiling.lanes
            && length.is_multiple_of(tiling.row);
        if !by_rows || length == tiling.row || members.iter().any(|member| member.monoid.is_none()) {
            return walk(self, Index::default(), length, &start);
        }
        let fresh = vec![Partial::from_iter(members.iter().map(|member| self.neutral(member))); start.len()];
        let state = self.sum_to(
            (length / tiling.row, 1),
            false,
            (flatten(&start, lanes), sums),
            &mut |e, row, state| {
                let (totals, row) =
                    (unflatten(&start, state), walk(e, row * tiling.row as i64, tiling.row, &fresh));
                flatten(
                    &Vec::from_iter(
                        totals.iter().zip(&row).map(|(total, row)| e.combine(members, total, row)),
                    ),
                    lanes,
                )
            },
        );
        unflatten(&start, state)
    }

    /// Each result has a vector of partial results. The results share one loop, and so what they load.
    fn along(
        &mut self,
        members: &[Member],
        at: &Index,
        length: usize,
        position: &dyn Fn(&mut Self, &Index, &Index) -> Index,
    ) -> Partial<'b> {
        let (tiling, first_result) = (self.schedule.reduction, self.indices.first_lane(at));
        let lanes = tiling.lanes.min(tiling.row).next_power_of_two();
        let partials = vec![
            Partial::from_iter(members.iter().map(|member| self.neutral(member)));
            self.indices.count(at)
        ];
        let step = &mut |e: &mut Self, first: Index, count: usize, partials: &mut [Partial<'b>]| {
            e.prefetch_terms(members[0].id, at, &first, count);
            let steps = e.indices.run(first, count);
            let active =
                e.b.lanes(Kind::Bool, &Vec::from_iter((0..lanes).map(|lane| i64::from(lane < count))));
            let widen =
                |x: Element<'b>| {
                    x.map(|x| {
                        if x.lanes() == 1 { x } else { x.shuffle(x, (0..lanes).map(|lane| lane % x.lanes())) }
                    })
                };
            for (result, partial) in (0..).zip(partials) {
                let at = position(e, &(first_result.clone() + result), &steps);
                let next = members
                    .iter()
                    .zip(&*partial)
                    .map(|(member, so_far)| e.accumulate(member, so_far, &at, &widen))
                    .collect();
                *partial = zip(&next, partial, |next, old| next.or_else(active, old));
            }
        };
        let partials = self.walk_partials(members, (length, tiling), partials, lanes, step);
        let totals = self.fold_lanes(members, partials, lanes);
        let finish = |(member, total): (&Member, Elements<'b>)| {
            if member.monoid.is_none() {
                return total;
            }
            let args = [self.scalars(member.initial), total].concat();
            self.call(member.reducer, &args)
        };
        members.iter().zip(totals).map(finish).collect()
    }

    /// Turns a vector of partial results for each result into one vector of results. Vectors are packed in
    /// pairs as they shrink, so every step works on full registers.
    fn fold_lanes(
        &mut self,
        members: &[Member],
        mut vectors: Vec<Partial<'b>>,
        mut lanes: usize,
    ) -> Partial<'b> {
        let (register, mut each) = (self.schedule.register, lanes);
        vectors.resize(vectors.len().next_power_of_two(), vectors[0].clone());
        while each > 1 || vectors.len() > 1 {
            let packed = if vectors.len() > 1 && (lanes <= register || each == 1) { 2 } else { 1 };
            let half = (each / 2).max(1);
            let mut step = |pair: &[Partial<'b>]| {
                let pick = |skip: usize| {
                    let chosen =
                        (0..packed * lanes).filter(|lane| lane % each < half).map(move |lane| lane + skip);
                    zip(&pair[0], &pair[packed - 1], |a, b| {
                        a.zip(b, |a, b| a.splat(lanes).shuffle(b, chosen.clone()))
                    })
                };
                if each == 1 { pick(0) } else { self.combine(members, &pick(0), &pick(half)) }
            };
            vectors = vectors.chunks(packed).map(&mut step).collect();
            (lanes, each) = (packed * lanes * half / each, half);
        }
        vectors.swap_remove(0)
    }

    pub fn reduce_window(
        &mut self,
        instruction: &'a Instruction,
        window: &[WindowDim],
        reducer: ComputationId,
        at: &Index,
    ) -> Elements<'b> {
        let (inputs, initial) = instruction.operands.split_at(instruction.operands.len() / 2);
        let (dims, taps) = (array(&instruction.shape).dims(), Vec::from_iter(window.iter().map(|w| w.size)));
        let (initial, lanes) =
            (vec![vec![self.scalars(initial)]], self.indices.count(at).next_power_of_two());
        let (count, sums) = (taps.iter().product(), float_sums(&self.module[reducer]));
        let state = self.sum_to(
            (count, 1),
            count <= UNROLLED_TAPS,
            (flatten(&initial, lanes), &sums),
            &mut |e, tap, state| {
                let (so_far, mut placed) = (unflatten(&initial, state).swap_remove(0), Vec::new());
                for (dim, w) in window.iter().enumerate().filter(|(_, w)| **w != WindowDim::default()) {
                    let start = e.coordinate(at, dims, dim) * w.stride as i64 + -w.low;
                    let coordinate = start + e.coordinate(&tap, &taps, dim) * w.window_dilation as i64;
                    placed.push(Placed { dim, coordinate, dilation: w.base_dilation });
                }
                let Some((position, inside)) = e.locate(e.shape(inputs[0]), at, dims, placed) else {
                    return flatten(&[so_far], lanes);
                };
                let mut args = so_far[0].to_vec();
                args.extend(inputs.iter().map(|&input| e.element(input, &position)));
                flatten(
                    &[zip(&vec![e.call(reducer, &args)], &so_far, |next, old| next.or_else(inside, old))],
                    lanes,
                )
            },
        );
        unflatten(&initial, state)[0][0].clone()
    }
}

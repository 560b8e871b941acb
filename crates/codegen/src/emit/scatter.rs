//! A scatter's loops. Places and updates are worked out a block at a time in vectors, and then applied in order.

use super::{
    Emitter,
    index::Index,
    movement::{split_axes, strides},
    walk::{State, Tiling},
};
use crate::array;
use crate::kir::{Access, Kind, Val};
use phlox_hlo::{Computation, InstrId, Op, Scatter};
use phlox_shape::ArrayShape;

/// The windows in one block, and the fewest that repay a second loop.
const BLOCK: usize = 128;
const FEWEST_WINDOWS: usize = 48;
/// How many updates of single elements one trip applies.
const UNROLLED: usize = 4;
/// Each share of the target looks at every index, which costs about a tenth of updating this many bytes.
const BYTES_PER_SHARE: usize = 64;
const MOST_SHARES: usize = 16;
/// Memory is fetched ahead, so threads that took shorter windows in turn would each read them all.
const SHARED_WINDOW_BYTES: usize = 512;
/// Fewer bytes of updates than this are not worth sharing out.
const SHARED_BYTES: usize = 1 << 20;

/// The updates of a scatter.
pub(super) struct Windows<'a> {
    scatter: &'a Scatter,
    targets: &'a [InstrId],
    indices: InstrId,
    updates: &'a [InstrId],
    pub count: usize,
    /// The elements of one.
    pub size: usize,
    /// The sizes of the updates' dimensions that count the windows, with their strides; then those within one.
    batch: (Vec<usize>, Vec<i64>),
    window: (Vec<usize>, Vec<i64>),
    /// A window's size in each of the target's dimensions, and the target's stride for each of its own.
    extents: Vec<usize>,
    steps: Vec<i64>,
    split: Split,
}

/// How threads divide the work, so that the updates of one element stay on one thread, and in order.
#[derive(Clone, Copy)]
enum Split {
    /// By the leading batching dimension, of this size.
    Batches(usize),
    /// Each of this many shares of the target takes the windows that start in it.
    Shares(usize),
}

impl<'a> Windows<'a> {
    pub fn of(body: &'a Computation) -> Option<Self> {
        let (scatter, operands) = body.iter().find_map(|(_, x)| match &x.op {
            Op::Scatter(scatter) => Some((&**scatter, &x.operands[..])),
            _ => None,
        })?;
        let (targets, rest) = operands.split_at(operands.len() / 2);
        let [target, indices, update] = [targets[0], rest[0], rest[1]].map(|id| array(&body[id].shape));
        let (numbers, [batch, window]) = (&scatter.dims, split_axes(update, &scatter.dims.window));
        let (mut extents, mut steps) = (vec![1; target.rank()], Vec::new());
        for (&size, dim) in window.0.iter().zip(numbers.operand_window(target.rank())) {
            extents[dim] = size;
            steps.push(strides(target)[dim]);
        }
        let (count, size): (usize, usize) = (batch.0.iter().product(), window.0.iter().product());
        let first = usize::from(numbers.index_vector == 0);
        // Such windows either coincide or are apart.
        let aligned = numbers.index_map.iter().all(|&dim| extents[dim] == 1);
        let is_wide = size * update.ty().bytes() >= SHARED_WINDOW_BYTES;
        let split = if numbers.indices_batching.contains(&first) {
            Split::Batches(indices.dims()[first])
        } else if aligned && is_wide && count >= FEWEST_WINDOWS && update.bytes() >= SHARED_BYTES {
            let shares = (size * update.ty().bytes() / BYTES_PER_SHARE).min(target.elements() / size);
            Split::Shares(1 << shares.clamp(1, MOST_SHARES).ilog2())
        } else {
            Split::Shares(1)
        };
        let (indices, updates) = (rest[0], &rest[1..]);
        Some(Self { scatter, targets, indices, updates, count, size, batch, window, extents, steps, split })
    }

    /// The end of the kernel's range.
    pub fn extent(&self) -> usize {
        let (Split::Batches(count) | Split::Shares(count)) = self.split;
        count
    }
}

/// Where one block is kept between its two loops.
struct Staging<'b> {
    /// Each window's start, or -1 if it is dropped.
    starts: Val<'b>,
    kind: Kind,
    /// For each array of updates, its elements, unless they are as well read where they are applied.
    updates: Vec<Option<(Val<'b>, ArrayShape)>>,
    /// The starts that are this thread's, as the first and their number; and a list of the windows that have one.
    share: Option<(Val<'b>, Val<'b>, Val<'b>)>,
}

/// Whether an array takes work to compute, beyond finding it.
fn is_computed(body: &Computation, mut id: InstrId) -> bool {
    while let Op::Reshape | Op::Broadcast { .. } | Op::Transpose { .. } | Op::Slice(_) = body[id].op {
        id = body[id].operands[0];
    }
    !body[id].operands.is_empty() && array(&body[id].shape).elements() > 1
}

impl<'b> Emitter<'_, 'b> {
    pub fn scatter(&mut self, w: &Windows, outputs: &[Val<'b>], range: Option<(Val<'b>, Val<'b>)>) {
        match (w.split, range) {
            (Split::Batches(batches), Some(range)) => self.b.repeat(range, batches, |batch| {
                let first = self.indices.variable(batch, batches - 1, 1) * (w.count / batches) as i64;
                self.scatter_run(w, outputs, (first, w.count / batches), None);
            }),
            (Split::Shares(shares @ 2..), Some((start, end))) => {
                let each = self.shape(w.targets[0]).elements().div_ceil(shares) as i64;
                self.scatter_run(
                    w,
                    outputs,
                    (Index::default(), w.count),
                    Some((start * each, (end - start) * each)),
                );
            }
            _ => self.scatter_run(w, outputs, (Index::default(), w.count), None),
        }
    }

    fn scatter_run(
        &mut self,
        w: &Windows,
        outputs: &[Val<'b>],
        (first, count): (Index, usize),
        share: Option<(Val<'b>, Val<'b>)>,
    ) {
        let b = self.b;
        if count < FEWEST_WINDOWS {
            self.count_to(count, false, State::new(), &mut |e, number, state| {
                let number = first.clone() + number;
                let (start, valid) = e.start_of(w, &number);
                b.when(valid, || e.update_window(w, outputs, (&number, &start), None));
                state
            });
            return;
        }
        let kind = if self.shape(w.targets[0]).elements() < 1 << 30 { Kind::I32 } else { Kind::I64 };
        let staged = |&id: &InstrId| {
            let shape = ArrayShape::new(self.shape(id).ty(), [BLOCK * w.size]);
            let wanted =
                2 * w.size <= self.schedule.register && share.is_none() && is_computed(self.body, id);
            wanted.then(|| (b.slot(shape.bytes()), shape))
        };
        let staging = Staging {
            starts: b.slot(BLOCK * kind.bytes()),
            kind,
            updates: w.updates.iter().map(staged).collect(),
            share: share
                .map(|(low, length)| (low.to(kind), length.to(kind), b.slot(BLOCK * Kind::I32.bytes()))),
        };
        self.count_to(count / BLOCK, false, State::new(), &mut |e, block, state| {
            e.scatter_block(w, outputs, (first.clone() + block * BLOCK as i64, BLOCK), &staging);
            state
        });
        if !count.is_multiple_of(BLOCK) {
            self.scatter_block(w, outputs, (first + (count - count % BLOCK) as i64, count % BLOCK), &staging);
        }
    }

    fn start_of(&mut self, w: &Windows, number: &Index) -> (Index, Val<'b>) {
        let (target, dims) = (self.shape(w.targets[0]), Vec::from_iter(0..w.batch.0.len()));
        self.window_start(&w.scatter.dims, (target, &w.extents), w.indices, (&w.batch.0, &dims), number)
    }

    /// Fills the staging for `count` windows from number `first`.
    fn statement(&mut self, w: &Windows, (first, count): (&Index, usize), staging: &Staging<'b>) {
        let register = self.schedule.register;
        self.walk(count, Tiling::flat(register), Default::default(), &mut |e, at, lanes, state| {
            let numbers = e.indices.run(first.clone() + at.clone(), lanes);
            let (start, valid) = e.start_of(w, &numbers);
            let start = e.indices.value(&start).to(staging.kind);
            let valid = staging.share.map_or(valid, |(low, length, _)| valid & (start - low).below(length));
            e.b.store(Access::run(staging.starts, e.indices.value(&at), lanes), valid.select(start, -1));
            state
        });
        if staging.updates.iter().all(Option::is_none) {
            return;
        }
        let (dims, strides) =
            ([&w.batch.0[..], &w.window.0].concat(), [&w.batch.1[..], &w.window.1].concat());
        let tiling = Tiling::flat(register - register % w.size);
        self.walk(count * w.size, tiling, Default::default(), &mut |e, at, lanes, state| {
            let at = e.indices.run(at, lanes);
            let from = e.view(&(first.clone() * w.size as i64 + at.clone()), &dims, &strides);
            for (&update, staged) in w.updates.iter().zip(&staging.updates) {
                if let Some((slot, shape)) = staged {
                    let value = e.element(update, &from);
                    e.store(*slot, shape, &at, value);
                }
            }
            state
        });
    }

    fn scatter_block(
        &mut self,
        w: &Windows,
        outputs: &[Val<'b>],
        (first, count): (Index, usize),
        staging: &Staging<'b>,
    ) {
        self.statement(w, (&first, count), staging);
        let (b, target) = (self.b, self.shape(w.targets[0]));
        let reach =
            w.window.0.iter().zip(&w.steps).map(|(&size, &step)| (size - 1) * step as usize).sum::<usize>();
        let start_at = |at: Val<'b>| b.load_fresh(staging.kind, Access::run(staging.starts, at, 1));
        let apply = |e: &mut Self, at: Index, start: Val<'b>| {
            let start = e.indices.variable(start.to_unsigned(Kind::I64), target.elements() - 1 - reach, 1);
            e.update_window(w, outputs, (&(first.clone() + at.clone()), &start), Some((staging, &at)));
        };
        let Some((_, _, list)) = staging.share else {
            let ways = if w.size == 1 && count == BLOCK { UNROLLED } else { 1 };
            self.count_to(count / ways, false, State::new(), &mut |e, trip, state| {
                for way in 0..ways as i64 {
                    let at = trip.clone() * ways as i64 + way;
                    let start = start_at(e.indices.value(&at));
                    b.when(start.ge(0), || apply(e, at, start));
                }
                state
            });
            return;
        };
        // Whose a window is cannot be predicted, so they are listed without a branch.
        let listed = b.fold((b.index(0), b.index(count as i64)), count, &[b.index(0)], |at, listed| {
            b.store(Access::run(list, listed[0], 1), at.to(Kind::I32));
            vec![listed[0] + start_at(at).ge(0).to_unsigned(Kind::I64)]
        });
        b.repeat((b.index(0), listed[0]), count, |entry| {
            let at = b.load_fresh(Kind::I32, Access::run(list, entry, 1)).to_unsigned(Kind::I64);
            let number = self.indices.variable(at, count - 1, 1);
            apply(self, number, start_at(at));
        });
    }

    /// Applies the window with this number at `start`. `staged` gives its place in the block.
    fn update_window(
        &mut self,
        w: &Windows,
        outputs: &[Val<'b>],
        (number, start): (&Index, &Index),
        staged: Option<(&Staging<'b>, &Index)>,
    ) {
        let source = self.view(number, &w.batch.0, &w.batch.1);
        self.walk(w.size, self.schedule.tiling, Default::default(), &mut |e, first, lanes, state| {
            let at = e.indices.run(first, lanes);
            let from = source.clone() + e.view(&at, &w.window.0, &w.window.1);
            let (from, to) = (e.indices.recombine(from), start.clone() + e.view(&at, &w.window.0, &w.steps));
            let old = outputs.iter().zip(w.targets).map(|(&output, &id)| e.reload(output, e.shape(id), &to));
            let mut args = Vec::from_iter(old);
            for (i, &update) in w.updates.iter().enumerate() {
                args.push(
                    match staged.and_then(|(staging, place)| Some((staging.updates[i].as_ref()?, place))) {
                        Some(((slot, shape), place)) => {
                            e.reload(*slot, shape, &(place.clone() * w.size as i64 + at.clone()))
                        }
                        None => e.element(update, &from),
                    },
                );
            }
            for (i, value) in e.call(w.scatter.combiner, &args).into_iter().enumerate() {
                e.store(outputs[i], e.shape(w.targets[i]), &to, value);
            }
            state
        });
    }
}

//! The loop nests of a stage: what they walk over, and where they store.

use super::{
    Emitter,
    index::Index,
    movement::{split_axes, strides},
    reduce::results,
    walk::State,
};
use crate::array;
use crate::kir::Val;
use phlox_hlo::{Computation, InstrId, Op, Scatter};

/// How a stage writes its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Every result has the same number of elements, and all are computed together.
    Map,
    /// The root is a `dynamic-update-slice`, and only its update is written.
    Update,
    /// The results come from one `scatter`, and only its updates are written.
    Scatter,
    /// The root is a `concatenate`, whose operands are written one after another.
    Parts,
}

/// The work of one kernel. Its parameters are arrays, and its root is an array or a flat tuple.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub body: Computation,
    pub form: Form,
}

/// An array with as many elements as a stage has positions, which the stage prefetches for the stages around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub element_bytes: usize,
    /// How many elements ahead of the stage's own position.
    pub distance: usize,
}

impl Stage {
    fn scatter(&self) -> Option<(&Scatter, &[InstrId])> {
        self.body.iter().find_map(|(_, x)| match &x.op {
            Op::Scatter(scatter) => Some((&**scatter, &x.operands[..])),
            _ => None,
        })
    }

    /// The number of positions that each nest walks over.
    pub(super) fn nests(&self) -> Vec<usize> {
        let (root, shape) = (&self.body[self.body.root()], |id: InstrId| array(&self.body[id].shape));
        match (self.form, self.scatter()) {
            (_, Some((scatter, operands))) => {
                vec![
                    scatter
                        .dims
                        .window
                        .iter()
                        .map(|&dim| shape(operands[operands.len() - 1]).dims()[dim])
                        .product(),
                ]
            }
            (Form::Update, _) => vec![shape(root.operands[1]).elements()],
            (Form::Parts, _) => root.operands.iter().map(|&part| shape(part).elements()).collect(),
            _ => vec![array(&root.shape).elements()],
        }
    }

    /// The number of its parameters and results.
    pub fn buffers(&self) -> usize {
        self.body.parameters().len() + self.body.result_shape().leaf_count()
    }

    /// About how much memory it reads and writes. An operand counts for no more elements than are walked over.
    pub fn bytes(&self) -> usize {
        let walked = self.scatter().map_or(self.extent(), |(_, operands)| {
            array(&self.body[operands[operands.len() - 1]].shape).elements()
        });
        let reduced =
            self.body.iter().filter(|(_, x)| matches!(x.op, Op::Reduce { .. } | Op::ReduceWindow { .. }));
        let most =
            reduced.map(|(_, x)| array(&self.body[x.operands[0]].shape).elements()).fold(walked, usize::max);
        let shapes = self
            .body
            .parameters()
            .into_iter()
            .chain(results(&self.body))
            .map(|id| array(&self.body[id].shape));
        shapes.fold(0, |sum, shape| (shape.elements().min(most) * shape.ty().bytes()).saturating_add(sum))
    }

    /// The end of the kernel's range.
    pub fn extent(&self) -> usize {
        let Some((Scatter { dims, .. }, operands)) = self.scatter() else { return self.nests().iter().sum() };
        // A scatter applies its updates in order, but those of different batches never meet.
        let (first, indices) =
            (usize::from(dims.index_vector == 0), array(&self.body[operands[operands.len() / 2]].shape));
        if dims.indices_batching.contains(&first) { indices.dims()[first] } else { 1 }
    }
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// Emits nest number `nest` of `size` positions, over part of the stage's extent or else all of it.
    pub fn nest(
        &mut self,
        stage: &'a Stage,
        (nest, size): (usize, usize),
        outputs: &[Val<'b>],
        mut range: Option<(Val<'b>, Val<'b>)>,
    ) {
        if let Some((scatter, operands)) = stage.scatter() {
            return self.scatter(
                scatter,
                operands,
                size,
                outputs,
                range.map(|range| (range, stage.extent())),
            );
        }
        let (root, results) = (&self.body[self.body.root()], results(self.body));
        let whole = array(&root.shape);
        let mut offset = 0;
        if let (Form::Parts, &Op::Concatenate { dim }) = (stage.form, &root.op) {
            let rows: usize = whole.dims()[..dim].iter().product();
            offset =
                root.operands[..nest].iter().map(|&part| self.shape(part).elements() / rows).sum::<usize>()
                    as i64;
            let (row, own) = ((whole.elements() / rows) as i64, (size / rows) as i64);
            let own_before = |edge: Val<'b>| edge.udiv(row) * own + (edge.urem(row) - offset).max(0).min(own);
            range = range.map(|(start, end)| (own_before(start), own_before(end)));
        }
        let visit = &mut |e: &mut Self, first: Index, count, state| {
            for (base, Stream { element_bytes, distance }) in e.streams.clone() {
                let start = e.indices.parts(&first).uniform * element_bytes as i64;
                for line in (0..count * element_bytes).step_by(64) {
                    e.b.prefetch(base, start + (distance * element_bytes + line) as i64);
                }
            }
            let at = e.indices.run(first, count);
            let (to, values) = match stage.form {
                Form::Update => {
                    let update = root.operands[1];
                    (
                        e.sliced(whole, e.shape(update).dims(), &root.operands[2..], &at),
                        vec![e.element(update, &at)],
                    )
                }
                Form::Parts => {
                    let part = root.operands[nest];
                    (e.view(&at, e.shape(part).dims(), &strides(whole)) + offset, vec![e.element(part, &at)])
                }
                // Every load comes before any store, so a result may take the place of an operand.
                _ => (at.clone(), results.iter().map(|&result| e.element(result, &at)).collect()),
            };
            for ((&output, &result), value) in outputs.iter().zip(&results).zip(values) {
                e.store(output, e.shape(result), &to, value);
            }
            state
        };
        match range {
            Some(range) => self.walk_range(size, self.schedule.tiling, range, visit),
            None => drop(self.walk(size, self.schedule.tiling, Default::default(), visit)),
        }
    }

    fn scatter(
        &mut self,
        scatter: &Scatter,
        operands: &[InstrId],
        size: usize,
        outputs: &[Val<'b>],
        batches: Option<((Val<'b>, Val<'b>), usize)>,
    ) {
        let (b, numbers, count) = (self.b, &scatter.dims, outputs.len());
        let (targets, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
        let (target, update) = (self.shape(targets[0]), self.shape(updates[0]));
        let [batch, window] = split_axes(update, &numbers.window);
        let (mut extents, mut steps) = (vec![1; target.rank()], Vec::new());
        for (&size, dim) in window.0.iter().zip(numbers.operand_window(target.rank())) {
            extents[dim] = size;
            steps.push(strides(target)[dim]);
        }
        let batch_dims = Vec::from_iter(0..batch.0.len());
        let apply = &mut |e: &mut Self, number: Index, state| {
            let (start, valid) =
                e.window_start(numbers, (target, &extents), indices, (&batch.0, &batch_dims), &number);
            let source = e.view(&number, &batch.0, &batch.1);
            let mut visit = |e: &mut Self, first: Index, lanes, state| {
                let at = e.indices.run(first, lanes);
                let from = source.clone() + e.view(&at, &window.0, &window.1);
                let (from, to) = (e.indices.recombine(from), start.clone() + e.view(&at, &window.0, &steps));
                let mut args =
                    Vec::from_iter((0..count).map(|i| e.reload(outputs[i], e.shape(targets[i]), &to)));
                args.extend(updates.iter().map(|&update| e.element(update, &from)));
                for (i, value) in e.call(scatter.combiner, &args).into_iter().enumerate() {
                    e.store(outputs[i], e.shape(targets[i]), &to, value);
                }
                state
            };
            b.when(valid, || drop(e.walk(size, e.schedule.tiling, Default::default(), &mut visit)));
            state
        };
        let windows = update.elements() / size;
        let Some((range, batches)) = batches else {
            return drop(self.count_to(windows, false, State::new(), apply));
        };
        b.repeat(range, batches, |batch| {
            let first = self.indices.variable(batch, batches - 1, 1) * (windows / batches) as i64;
            self.count_to(windows / batches, false, State::new(), &mut |e, number, state| {
                apply(e, first.clone() + number, state)
            });
        });
    }
}

//! The traversals of a statement: what they walk over, and where they store.

use super::{Emitter, index::Index, movement::strides, reduce::results, scatter::Windows};
use crate::array;
use crate::kir::Val;
use phlox_hlo::{Computation, InstrId, Op};

/// How a statement writes its results.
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
pub(crate) struct Statement {
    pub body: Computation,
    pub form: Form,
}

/// An array with as many elements as a statement has positions, which the statement prefetches for the statements around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub element_bytes: usize,
    /// How many elements ahead of the statement's own position.
    pub distance: usize,
}

impl Statement {
    /// The number of positions that each traversal walks over.
    pub(super) fn traversals(&self) -> Vec<usize> {
        let (root, shape) = (&self.body[self.body.root()], |id: InstrId| array(&self.body[id].shape));
        match (self.form, Windows::of(&self.body)) {
            (_, Some(windows)) => vec![windows.size],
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
        let walked = Windows::of(&self.body).map_or(self.extent(), |windows| windows.count * windows.size);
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
        Windows::of(&self.body).map_or_else(|| self.traversals().iter().sum(), |windows| windows.extent())
    }
}

impl<'a, 'b> Emitter<'a, 'b> {
    /// Emits traversal number `traversal` of `size` positions, over part of the statement's extent or else all of it.
    pub fn traversal(
        &mut self,
        statement: &'a Statement,
        (traversal, size): (usize, usize),
        outputs: &[Val<'b>],
        mut range: Option<(Val<'b>, Val<'b>)>,
    ) {
        if let Some(windows) = Windows::of(self.body) {
            return self.scatter(&windows, outputs, range);
        }
        let (root, results) = (&self.body[self.body.root()], results(self.body));
        let whole = array(&root.shape);
        let mut offset = 0;
        if let (Form::Parts, &Op::Concatenate { dim }) = (statement.form, &root.op) {
            let rows: usize = whole.dims()[..dim].iter().product();
            offset = root.operands[..traversal]
                .iter()
                .map(|&part| self.shape(part).elements() / rows)
                .sum::<usize>() as i64;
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
            let at = match e.patch {
                Some(patch) => e.indices.patch(first, patch, e.schedule.tiling.row / patch.0),
                None => e.indices.run(first, count),
            };
            let (to, values) = match statement.form {
                Form::Update => {
                    let update = root.operands[1];
                    (
                        e.sliced(whole, e.shape(update).dims(), &root.operands[2..], &at),
                        vec![e.element(update, &at)],
                    )
                }
                Form::Parts => {
                    let part = root.operands[traversal];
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
}

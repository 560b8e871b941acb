//! Loops and conditionals. Their closures may use any value from outside.

use super::{Builder, Value, region::Region};
use crate::{Computation, Op};
use phlox_shape::{ElementType, Error};

impl Builder<'_> {
    /// Replaces the state with `body(state)` while `condition(state)` holds.
    #[track_caller]
    pub fn while_loop<'b>(
        &'b self,
        initial: Value,
        condition: impl FnOnce(Value<'b>) -> Value<'b>,
        body: impl FnOnce(Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        let shape = initial.shape();
        self.places.note();
        let condition = self.region("condition", || condition(self.argument(shape.clone())));
        // The condition is numbered before what the body calls, but its parameter depends on the body.
        let reserved = self.add_computation(Computation::default());
        let run = |condition, body, state| {
            let slot = reserved.index() - self.first_computation();
            if let Some(slot) = self.outermost().computations.borrow_mut().get_mut(slot) {
                *slot = condition;
            }
            self.op(Op::While { condition: reserved, body: self.add_computation(body) }, &[state])
        };
        self.places.note();
        let body = self.region("body", || body(self.argument(shape.clone())));
        self.places.note();
        let captures = self.captures(&[&condition, &body]);
        if captures.is_empty() {
            return run(condition.computation, body.computation, initial);
        }
        self.attempt("while", || {
            self.check_reach("the state", initial)?;
            // The outer values follow the state's own elements, and the body passes them on unchanged.
            let state = Value { builder: self, scope: initial.scope, id: initial.id }.elements();
            let pack = |parts: &[Value<'b>]| match parts {
                [only] if !shape.is_tuple() => *only,
                _ => self.tuple(parts),
            };
            let condition = self.close(&condition, (&state, &captures), pack, |holds, _| holds);
            let body = self.close(&body, (&state, &captures), pack, |next, passed| {
                if !next.shape().compatible(&shape) {
                    let message = format!("while: the body must give {shape}, but gives {}", next.shape());
                    self.fail(Error::invalid(message));
                }
                self.tuple(&[&next.elements(), passed].concat())
            });
            let last = run(condition, body, self.tuple(&[&*state, &captures].concat()));
            Ok(pack(&(0..state.len()).map(|i| last.element(i)).collect::<Vec<_>>()))
        })
    }

    /// Replaces the values with `body(i, values)` for each `s64` `i` below `trips`, and gives the last ones.
    #[track_caller]
    pub fn for_loop<'b>(
        &'b self,
        trips: usize,
        initial: &[Value],
        body: impl FnOnce(Value<'b>, Vec<Value<'b>>) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let state = self.tuple(&[&[self.int(ElementType::S64, 0)], initial].concat());
        let state = self.while_loop(
            state,
            |state| state.element(0).lt(trips),
            |state| {
                let mut values = state.elements();
                let i = if values.is_empty() { state } else { values.remove(0) };
                // After an error the state is a token, but the body may still index its values.
                values.resize(initial.len(), state);
                self.tuple(&[vec![i + 1], body(i, values)].concat())
            },
        );
        (1..=initial.len()).map(|i| state.element(i)).collect()
    }
}

impl<'b> Value<'b> {
    /// Runs only the branch that this `pred[]` chooses. Both must give the same shapes.
    #[track_caller]
    pub fn if_else(
        self,
        on_true: impl FnOnce() -> Vec<Self>,
        on_false: impl FnOnce() -> Vec<Self>,
    ) -> Vec<Self> {
        if self.ty() != ElementType::Pred {
            self.builder
                .fail(Error::invalid(format!("if_else: the condition is {}, not pred[]", self.shape())));
        }
        self.choose(&[self.branch(on_true), self.branch(on_false)])
    }

    /// Runs only `branch(k)`, where `k` is this `s32[]`, or the last of the `count` if that is out of range.
    #[track_caller]
    pub fn switch(self, count: usize, mut branch: impl FnMut(usize) -> Vec<Self>) -> Vec<Self> {
        if self.ty() != ElementType::S32 {
            self.builder.fail(Error::invalid(format!("switch: the index is {}, not s32[]", self.shape())));
        }
        self.builder.places.note();
        self.choose(&(0..count).map(|k| self.branch(|| branch(k))).collect::<Vec<_>>())
    }

    /// A branch, and how many values it gives.
    #[track_caller]
    fn branch(self, build: impl FnOnce() -> Vec<Self>) -> (Region, usize) {
        let mut count = 0;
        self.builder.places.note();
        let region = self.builder.region("branch", || {
            let results = build();
            count = results.len();
            self.builder.tuple(&results)
        });
        (region, count)
    }

    #[track_caller]
    fn choose(self, regions: &[(Region, usize)]) -> Vec<Self> {
        let (b, mut operands, mut branches) = (self.builder, vec![self], Vec::new());
        for (region, _) in regions {
            let captures = b.captures(&[region]);
            operands.push(b.tuple(&captures));
            let branch = b.close(region, (&[], &captures), |none| b.tuple(none), |result, _| result);
            branches.push(b.add_computation(branch));
        }
        let results = b.op(Op::Conditional { branches }, &operands);
        (0..regions.first().map_or(0, |first| first.1)).map(|i| results.element(i)).collect()
    }
}

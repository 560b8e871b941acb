//! The walk from the outputs back to the inputs.

use crate::context::{Context, describe};
use crate::flow::{Mask, Way, floats};
use crate::{leaves, rules};
use phlox_hlo::{Info, InstrId, Instruction, Op, Value};
use phlox_shape::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// One entry for each leaf of a value. `None` is zero.
pub(crate) type Cotangent<'b> = Vec<Option<Value<'b>>>;

type Key = (u32, InstrId);

/// The leaves that vary with the inputs, and their cotangents so far.
#[derive(Default)]
struct Sums<'b> {
    varies: BTreeMap<Key, Mask>,
    cotangents: BTreeMap<(Key, usize), Value<'b>>,
}

impl<'b> Sums<'b> {
    fn mask(&self, x: Value) -> Mask {
        self.varies.get(&x.order()).cloned().unwrap_or_else(|| vec![false; x.shape().leaf_count()])
    }

    fn varies(&self, x: Value, leaf: usize) -> bool {
        self.varies.get(&x.order()).is_some_and(|mask| mask[leaf])
    }

    fn add(&mut self, x: Value, first: usize, cotangent: &[Option<Value<'b>>]) {
        for (leaf, g) in (first..).zip(cotangent) {
            if let Some(g) = g.filter(|g| self.varies(x, leaf) && !g.dims().contains(&0)) {
                self.cotangents.entry((x.order(), leaf)).and_modify(|sum| *sum += g).or_insert(g);
            }
        }
    }
}

/// An instruction whose result has a cotangent, as its rule sees it.
pub(crate) struct Site<'a, 'b> {
    pub context: &'a Context<'b>,
    pub op: &'a Op,
    pub x: &'a [Value<'b>],
    pub y: Value<'b>,
    pub cotangent: &'a [Option<Value<'b>>],
    sums: &'a mut Sums<'b>,
}

impl<'b> Site<'_, 'b> {
    /// Whether the array that is operand `i` needs a cotangent.
    pub fn wants(&self, i: usize) -> bool {
        self.sums.varies(self.x[i], 0) && !self.x[i].dims().contains(&0)
    }

    /// Which leaves of operand `i` vary with the inputs.
    pub fn mask(&self, i: usize) -> Mask {
        self.sums.mask(self.x[i])
    }

    /// Adds to the cotangent of operand `i`, if it needs one.
    pub fn give(&mut self, i: usize, term: impl FnOnce() -> Value<'b>) {
        if self.wants(i) {
            self.give_leaves(i, 0, &[Some(term())]);
        }
    }

    /// Adds to the cotangents of the leaves of operand `i`, from number `first`.
    pub fn give_leaves(&mut self, i: usize, first: usize, terms: &[Option<Value<'b>>]) {
        self.sums.add(self.x[i], first, terms);
    }

    /// Hands out terms for all the operands' leaves in turn.
    pub fn give_all(&mut self, mut terms: &[Option<Value<'b>>]) {
        for i in 0..self.x.len() {
            let own;
            (own, terms) = terms.split_at(self.x[i].shape().leaf_count().min(terms.len()));
            self.give_leaves(i, 0, own);
        }
    }

    /// Gives the operands the cotangents of `function`, which computes the op's result from their leaves.
    pub fn give_as(&mut self, function: impl FnOnce(&[Value<'b>]) -> Result<Value<'b>>) -> Result<()> {
        let x: Vec<_> = self.x.iter().flat_map(|&x| leaves::split(x)).collect();
        let wanted: Mask = (0..self.x.len()).flat_map(|i| self.mask(i)).collect();
        let terms = self.context.pull_through((&x, &wanted), self.cotangent, function)?;
        self.give_all(&terms);
        Ok(())
    }

    /// Replaces the cotangent of operand `i`. Adding in place keeps a loop over an array's rows linear in time.
    pub fn update(&mut self, i: usize, add: impl FnOnce(Value<'b>) -> Value<'b>) {
        if self.wants(i) {
            let key = (self.x[i].order(), 0);
            let sum = self.sums.cotangents.remove(&key).unwrap_or_else(|| rules::zeros_like(self.x[i]));
            self.sums.cotangents.insert(key, add(sum));
        }
    }
}

impl<'b> Context<'b> {
    /// The cotangent of each of `inputs`, given those of some later values.
    pub fn pull(
        &self,
        seeds: Vec<(Value<'b>, Cotangent<'b>)>,
        inputs: &[Value<'b>],
    ) -> Result<Vec<Cotangent<'b>>> {
        let marked: BTreeSet<_> = inputs.iter().map(|x| x.order()).collect();
        let (mut history, mut pending) = (BTreeMap::new(), Vec::from_iter(seeds.iter().map(|seed| seed.0)));
        while let Some(y) = pending.pop() {
            // What is older than every input cannot vary with them.
            let is_new =
                marked.first().is_some_and(|&first| first <= y.order()) && !history.contains_key(&y.order());
            if let Some((instruction, operands)) = is_new.then(|| y.definition()).flatten() {
                pending.extend(&operands);
                history.insert(y.order(), (y, instruction, operands));
            }
        }

        let mut sums = Sums::default();
        for (key, (_, Instruction { op, shape, .. }, x)) in &history {
            let mask = if marked.contains(key) {
                floats(shape)
            } else {
                let shapes: Vec<_> = x.iter().map(|x| x.shape()).collect();
                let mask: Mask = x.iter().flat_map(|&x| sums.mask(x)).collect();
                self.flow(Way::Forward, op, &Vec::from_iter(&shapes), shape, &mask)?
            };
            sums.varies.extend(mask.contains(&true).then_some((*key, mask)));
        }

        seeds.iter().for_each(|(y, cotangent)| sums.add(*y, 0, cotangent));
        let read = |sums: &Sums<'b>, y: Value| -> Cotangent<'b> {
            (0..y.shape().leaf_count()).map(|leaf| sums.cotangents.get(&(y.order(), leaf)).copied()).collect()
        };
        for (y, instruction, x) in history.values().rev() {
            let cotangent = read(&sums, *y);
            if cotangent.iter().any(Option::is_some) && x.iter().any(|x| sums.varies.contains_key(&x.order()))
            {
                let site = Site {
                    context: self,
                    op: &instruction.op,
                    x,
                    y: *y,
                    cotangent: &cotangent,
                    sums: &mut sums,
                };
                let applied = self.b.with_info(derived_info(instruction), || rules::apply(site));
                applied.and(self.b.status()).map_err(|error: Error| error.at(describe(instruction)))?;
            }
        }
        Ok(inputs.iter().map(|&x| read(&sums, x)).collect())
    }

    /// The cotangent of each of the leaves `x` that `wanted` marks, given that of the leaves of `function(x)`.
    pub fn pull_through(
        &self,
        (x, wanted): (&[Value<'b>], &[bool]),
        cotangent: &[Option<Value<'b>>],
        function: impl FnOnce(&[Value<'b>]) -> Result<Value<'b>>,
    ) -> Result<Cotangent<'b>> {
        // The copies keep apart arguments that are equal or depend on each other.
        let fresh = |(&x, &wanted): (&Value<'b>, &bool)| if wanted { self.b.op(Op::Copy, &[x]) } else { x };
        let x: Vec<_> = x.iter().zip(wanted).map(fresh).collect();
        let inputs: Vec<_> = x.iter().zip(wanted).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
        let seeds = leaves::split(function(&x)?).into_iter().zip(cotangent).map(|(y, &g)| (y, vec![g]));
        self.b.status()?;
        let mut found = self.pull(seeds.collect(), &inputs)?.into_iter();
        Ok(wanted.iter().map(|&wanted| if wanted { found.next()?[0] } else { None }).collect())
    }
}

/// A profile shows a gradient's ops at the line of the op that they come from.
fn derived_info(instruction: &Instruction) -> Arc<Info> {
    let mut info = Info::default();
    info.metadata = instruction.info.metadata.clone();
    let name = Some(&*info.metadata.op_name).filter(|name| !name.is_empty()).unwrap_or(instruction.op.name());
    info.metadata.op_name = format!("grad({name})");
    Arc::new(info)
}

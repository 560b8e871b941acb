//! The graph that propagation works on: a slot for each array, and a site for each rule that ties some together.

use super::marks::{Marks, Role};
use super::placement::Placement;
use super::rules::{Rule, dims};
use super::split::Split;
use phlox_hlo::{Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_shape::{Result, Shape, Sharding};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(super) type SlotId = usize;
pub(super) type Slots = SmallVec<[SlotId; 1]>;

/// Where an array is best kept. A loop's state is one slot in the loop, its condition and its body.
#[derive(Clone)]
pub(super) struct Slot {
    pub shape: Shape,
    pub placement: Placement,
    /// Whether propagation may split each dimension further.
    pub open: Vec<bool>,
    /// Whether it has a sharding, which says if it holds partial sums.
    pub is_stated: bool,
    /// Whether that settles its manual axes too.
    is_binding: bool,
    /// Whether any tile can be made from nothing, as a constant's can. It then follows each user, and guides none.
    pub is_free: bool,
}

pub(super) struct Site {
    pub rule: Rule,
    /// One for each of the rule's arrays.
    pub slots: Vec<SlotId>,
    /// Whether all of its arrays hold the same elements, so that there is one right answer.
    pub is_plain: bool,
    pub passes_partial_sums: Passing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    Never,
    Backwards,
    BothWays,
}

/// A reason why devices may hold different arrays in a slot.
pub(super) enum Cause {
    /// They do in that slot.
    Follows(SlotId),
    /// Each has its own.
    PartitionId,
    /// They get them from these groups of partitions.
    Trades(Vec<Vec<usize>>, bool),
}

#[derive(Default)]
pub(super) struct Flow {
    pub slots: Vec<Slot>,
    pub sites: Vec<Site>,
    pub causes: Vec<(SlotId, Cause)>,
    /// By computation and instruction: the slot of each leaf, and the site if it has one.
    pub values: Vec<Vec<(Slots, Option<usize>)>>,
    /// By computation: a slot that tells apart the devices that may not run it together.
    pub contexts: Vec<SlotId>,
    pub parameters: Vec<SlotId>,
    pub results: Vec<SlotId>,
    /// The sites to visit first.
    pub firsts: Vec<usize>,
    groups: FxHashMap<usize, SlotId>,
}

struct Source<'a> {
    module: &'a Module,
    marks: &'a Marks,
}

impl Flow {
    /// `module` has marks and was swept. The shardings are those of the entry's leaves.
    pub fn new(
        module: &Module,
        marks: &Marks,
        parameters: &[Sharding],
        results: &[Sharding],
    ) -> Result<Self> {
        let count = module.ids().len();
        let mut flow = Self { values: vec![Vec::new(); count], contexts: vec![0; count], ..Self::default() };
        let (entry, mut shardings) = (module.entry(), parameters.iter().enumerate());
        let mut arguments = Vec::new();
        for shape in entry.parameter_shapes() {
            let slot = |(leaf, (k, sharding))| {
                flow.stated(leaf, sharding, module).map_err(|error| error.at(format_args!("argument {k}")))
            };
            arguments
                .push(shape.leaves().into_iter().zip(&mut shardings).map(slot).collect::<Result<Slots>>()?);
        }
        flow.parameters = arguments.concat();
        let context = flow.slot(&Shape::Token);
        let roots = flow.computation(&Source { module, marks }, module.entry_id(), &arguments, context)?;
        for (k, ((leaf, sharding), root)) in
            entry.result_shape().leaves().into_iter().zip(results).zip(roots).enumerate()
        {
            let slot =
                flow.stated(leaf, sharding, module).map_err(|error| error.at(format_args!("result {k}")))?;
            flow.tie(root, slot, Passing::Backwards);
            flow.results.push(slot);
        }
        Ok(flow)
    }

    fn slot(&mut self, leaf: &Shape) -> SlotId {
        let rank = dims(leaf).len();
        let (placement, open) = (Placement::whole(rank, &Split::default()), vec![true; rank]);
        self.slots.push(Slot {
            shape: leaf.without_layout(),
            placement,
            open,
            is_stated: false,
            is_binding: false,
            is_free: false,
        });
        self.slots.len() - 1
    }

    fn fresh(&mut self, shape: &Shape, context: SlotId) -> Slots {
        let slots: Slots = shape.leaves().into_iter().map(|leaf| self.slot(leaf)).collect();
        slots.iter().for_each(|&slot| self.follow(slot, context));
        slots
    }

    fn stated(&mut self, leaf: &Shape, sharding: &Sharding, module: &Module) -> Result<SlotId> {
        let id = self.slot(leaf);
        let slot = &mut self.slots[id];
        (slot.is_stated, slot.is_binding) = (true, true);
        if let (Shape::Array(array), false) = (leaf, *sharding == Sharding::Unknown) {
            slot.placement = Placement::of(sharding, array, module.partitions)?;
            slot.open.fill(false);
        }
        Ok(id)
    }

    fn follow(&mut self, slot: SlotId, other: SlotId) {
        self.causes.push((slot, Cause::Follows(other)));
    }

    /// Records that the array in `from` becomes that in `to`.
    fn tie(&mut self, from: SlotId, to: SlotId, passes_partial_sums: Passing) {
        if let (Shape::Array(array), true) = (&self.slots[from].shape, from != to) {
            let rule = Rule::identity(array.dims());
            self.sites.push(Site { rule, slots: vec![from, to], is_plain: true, passes_partial_sums });
            if !self.slots[to].is_binding {
                self.follow(to, from);
            }
        }
    }

    /// Lets a result that takes over an argument's memory be placed like it.
    pub fn prefer_alike(&mut self, parameter: SlotId, result: SlotId) {
        if self.slots[parameter].shape == self.slots[result].shape {
            self.tie(parameter, result, Passing::Never);
            // Before anything else has a say.
            self.firsts.extend((self.slots[result].shape != Shape::Token).then(|| self.sites.len() - 1));
        }
    }

    fn pass(&mut self, from: &[SlotId], to: &[SlotId]) {
        from.iter().zip(to).for_each(|(&from, &to)| self.tie(from, to, Passing::BothWays));
    }

    /// Adds a computation, and gives the slots of its result.
    fn computation(
        &mut self,
        source: &Source,
        at: ComputationId,
        arguments: &[Slots],
        context: SlotId,
    ) -> Result<Slots> {
        let (computation, mut values) = (&source.module[at], Vec::<(Slots, Option<usize>)>::new());
        for (id, instruction) in computation.iter() {
            let of = |id: InstrId| &values[id.index()].0;
            let inputs = || instruction.operands.iter().flat_map(|&id| of(id)).copied().collect::<Slots>();
            let slots = match &instruction.op {
                Op::Parameter(number) => arguments[*number].clone(),
                Op::Tuple => inputs(),
                &Op::GetTupleElement(k) => {
                    let (tuple, leaves) =
                        (&computation[instruction.operands[0]].shape, of(instruction.operands[0]));
                    let first = tuple.subshape(&[k]).map_or(0, |(_, first)| first);
                    leaves[first..][..instruction.shape.leaf_count()].into()
                }
                Op::OptBarrier => {
                    let slots = self.fresh(&instruction.shape, context);
                    self.pass(&inputs(), &slots);
                    slots
                }
                &Op::While { condition, body } => {
                    let inner = self.fresh(&Shape::Token, context)[0];
                    let state = self.fresh(&instruction.shape, inner);
                    self.pass(&inputs(), &state);
                    let predicate =
                        self.computation(source, condition, std::slice::from_ref(&state), inner)?;
                    self.follow(inner, predicate[0]);
                    let next = self.computation(source, body, std::slice::from_ref(&state), inner)?;
                    self.pass(&next, &state);
                    state
                }
                Op::Conditional { branches } => {
                    let inner = self.fresh(&Shape::Token, context)[0];
                    self.follow(inner, of(instruction.operands[0])[0]);
                    let results = self.fresh(&instruction.shape, inner);
                    for (&branch, &argument) in branches.iter().zip(&instruction.operands[1..]) {
                        let parameter = self.fresh(&computation[argument].shape, inner);
                        self.pass(of(argument), &parameter);
                        let root = self.computation(source, branch, &[parameter], inner)?;
                        self.pass(&root, &results);
                    }
                    results
                }
                _ => {
                    let added = self.op(source, computation, instruction, &inputs(), context);
                    values.push(added.map_err(|error| error.at(computation.describe(id)))?);
                    continue;
                }
            };
            values.push((slots, None));
        }
        let root = values[computation.root().index()].0.clone();
        (self.values[at.index()], self.contexts[at.index()]) = (values, context);
        Ok(root)
    }

    fn op(
        &mut self,
        source: &Source,
        computation: &Computation,
        instruction: &Instruction,
        inputs: &[SlotId],
        context: SlotId,
    ) -> Result<(Slots, Option<usize>)> {
        let (op, results) = (&instruction.op, self.fresh(&instruction.shape, context));
        let mark = source.marks.get(op);
        let is_tiny =
            |slot: &Slot| slot.is_free || slot.open.is_empty() && slot.placement.unreduced.is_whole();
        match op {
            Op::Constant(_) | Op::Iota { .. } => self.slots[results[0]].is_free = true,
            Op::Broadcast { .. } => self.slots[results[0]].is_free = is_tiny(&self.slots[inputs[0]]),
            Op::PartitionId => self.causes.push((results[0], Cause::PartitionId)),
            Op::Collective(collective) if collective.channel != 0 || collective.global_ids => {
                let groups = source.module.participants(computation, instruction)?;
                let is_pairs = collective.kind == phlox_hlo::CollectiveKind::Permute;
                let alone = source.module.replicas == 1;
                self.causes.push((
                    results[0],
                    if alone { Cause::Trades(groups, is_pairs) } else { Cause::PartitionId },
                ));
            }
            _ => {}
        }
        if let Some(mark) = mark {
            let slot = &mut self.slots[results[0]];
            slot.placement = mark.placement.clone();
            slot.open = (0..slot.open.len()).map(|d| mark.open.contains(&d)).collect();
            (slot.is_stated, slot.is_binding) = (true, mark.is_binding);
            let first = mark.group.map(|group| *self.groups.entry(group).or_insert(results[0]));
            if let Some(first) =
                first.filter(|&first| self.slots[first].shape == self.slots[results[0]].shape)
            {
                self.tie(first, results[0], Passing::Never);
            }
        }
        let arrays: Vec<_> =
            inputs.iter().copied().filter(|&slot| self.slots[slot].shape != Shape::Token).collect();
        for &result in results.iter().filter(|&&result| !self.slots[result].is_binding).collect::<Vec<_>>() {
            arrays.iter().for_each(|&input| self.follow(result, input));
        }
        let is_constraint = mark.is_some_and(|mark| mark.role == Role::Constraint);
        self.sites.push(Site {
            rule: Rule::of(source.module, computation, instruction, mark),
            slots: [inputs, &results].concat(),
            is_plain: mark.is_some()
                || op.is_elementwise()
                || matches!(op, Op::Reshape | Op::Transpose { .. }),
            passes_partial_sums: if is_constraint { Passing::Backwards } else { Passing::Never },
        });
        Ok((results, Some(self.sites.len() - 1)))
    }
}

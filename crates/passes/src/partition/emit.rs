//! Builds the program that each partition runs.

use super::choose::choose;
use super::flow::{Flow, Site, SlotId};
use super::local::{Local, is_within, linear_operands, local_shape};
use super::marks::{Marks, Role};
use super::placement::Placement;
use super::reshard::{Devices, Placed};
use super::rules::{dims, is_sum, takes_shards};
use super::split::Split;
use crate::graph::{Graph, Output};
use phlox_hlo::{CollectiveKind, Computation, ComputationId, InstrId, Instruction, Module, Op};
use phlox_shape::{Error, Result, Shape};
use rustc_hash::FxHashMap;

pub(super) struct Emitter<'a> {
    pub module: &'a Module,
    pub marks: &'a Marks,
    pub flow: &'a Flow,
    pub devices: Devices,
    /// A line for each gather.
    pub gathers: Vec<String>,
}

/// A computation under construction.
struct Body<'a, 'g> {
    g: Graph<'g>,
    source: &'a Computation,
    /// The forms in which each array is at hand. The first is the one in which it was made.
    arrays: FxHashMap<SlotId, Vec<Placed>>,
    /// The instruction that is being partitioned.
    at: InstrId,
}

impl<'a> Emitter<'a> {
    pub fn entry(&mut self, output: &mut Output) -> Result<ComputationId> {
        self.computation(output, self.module.entry_id(), &self.flow.results)
    }

    fn placement(&self, slot: SlotId) -> &'a Placement {
        &self.flow.slots[slot].placement
    }

    /// The shape of a value whose leaves lie as these slots say.
    pub fn shape(&self, whole: &Shape, slots: &[SlotId]) -> Shape {
        let mut slots = slots.iter();
        local_shape(whole, &mut || slots.next().map(|&slot| self.placement(slot).clone()).unwrap_or_default())
    }

    /// Rebuilds a computation, with its result placed as the slots `results` say.
    fn computation(
        &mut self,
        output: &mut Output,
        at: ComputationId,
        results: &[SlotId],
    ) -> Result<ComputationId> {
        let source = &self.module[at];
        let mut body =
            Body { g: Graph::new(output), source, arrays: FxHashMap::default(), at: source.root() };
        for (id, instruction) in source.iter() {
            (body.at, body.g.info) = (id, instruction.info.clone());
            self.instruction(&mut body, at, instruction)?;
        }
        body.at = source.root();
        let root = self.value(&mut body, at, source.root(), results);
        Ok(body.g.finish_unshared(source.name(), root))
    }

    /// The array of a slot in some placement.
    fn get(&mut self, body: &mut Body, slot: SlotId, to: &Placement) -> InstrId {
        let (shape, forms) = (&self.flow.slots[slot].shape, &body.arrays[&slot]);
        if let Some(form) = forms.iter().find(|form| form.placement == *to || *shape == Shape::Token) {
            return form.id;
        }
        let is_usable = |form: &&Placed| form.placement.unreduced.is_whole() || !to.unreduced.is_whole();
        let usable = || forms.iter().filter(is_usable);
        let nearest = usable().find(|form| form.placement.contains(to, dims(shape))).or(usable().next());
        let home = self.placement(slot).reduced();
        if nearest.is_none() && *to != home {
            // Partial sums are added up once, and each user starts from that.
            self.get(body, slot, &home);
            return self.get(body, slot, to);
        }
        let from = nearest.unwrap_or(&forms[0]).clone();
        let (id, has_gathered) = self.devices.reshard(&mut body.g, from.clone(), dims(shape), to);
        if has_gathered {
            self.note(body, shape, &from.placement, to);
        }
        body.arrays.entry(slot).or_default().push(Placed { id, placement: to.clone() });
        id
    }

    fn note(&mut self, body: &Body, shape: &Shape, from: &Placement, to: &Placement) {
        let [from, to] = [from, to].map(|placement| placement.local(dims(shape)));
        let metadata = &body.source[body.at].info.metadata;
        let line = match metadata.source_file.as_str() {
            "" => String::new(),
            file => format!(" at {}:{}", file.escape_debug(), metadata.source_line),
        };
        let user = body.source.describe(body.at);
        self.gathers.push(format!(
            "{}{line}: gathers {shape} from parts of {from:?} to parts of {to:?}",
            user.escape_debug()
        ));
    }

    /// An instruction's value, with its leaves placed as the slots `like` say.
    fn value(&mut self, body: &mut Body, at: ComputationId, id: InstrId, like: &[SlotId]) -> InstrId {
        let slots = self.flow.values[at.index()][id.index()].0.iter().zip(like);
        let leaves: Vec<_> = slots.map(|(&slot, &like)| self.get(body, slot, self.placement(like))).collect();
        let leaves = body.g.tuple(&leaves);
        body.g.nest(leaves, &body.source[id].shape)
    }

    fn define(&self, body: &mut Body, slots: &[SlotId], value: InstrId) {
        for (&slot, id) in slots.iter().zip(body.g.leaves(value)) {
            body.arrays.insert(slot, vec![Placed { id, placement: self.placement(slot).clone() }]);
        }
    }

    fn instruction(&mut self, body: &mut Body, at: ComputationId, instruction: &Instruction) -> Result<()> {
        let (flow, x) = (self.flow, &instruction.operands);
        let slots_of = |at: ComputationId, id: InstrId| &flow.values[at.index()][id.index()].0;
        let (slots, site) = &flow.values[at.index()][body.at.index()];
        let (op, operands) = match &instruction.op {
            Op::Tuple | Op::GetTupleElement(_) => return Ok(()),
            op @ Op::Parameter(_) => (op.clone(), Vec::new()),
            Op::OptBarrier => (Op::OptBarrier, vec![self.value(body, at, x[0], slots)]),
            &Op::While { condition, body: trip } => {
                let (initial, predicate) =
                    (self.value(body, at, x[0], slots), flow.contexts[condition.index()]);
                let condition = self.computation(body.g.output, condition, &[predicate])?;
                (Op::While { condition, body: self.computation(body.g.output, trip, slots)? }, vec![initial])
            }
            Op::Conditional { branches } => {
                let mut operands = vec![self.value(body, at, x[0], &[flow.contexts[branches[0].index()]])];
                let mut rebuilt = Vec::new();
                for (&branch, &argument) in branches.iter().zip(&x[1..]) {
                    operands.push(self.value(
                        body,
                        at,
                        argument,
                        slots_of(branch, self.module[branch].parameters()[0]),
                    ));
                    rebuilt.push(self.computation(body.g.output, branch, slots)?);
                }
                (Op::Conditional { branches: rebuilt }, operands)
            }
            op => {
                let Some(site) = site.map(|site| &flow.sites[site]) else { return Ok(()) };
                let results = match self.marks.get(op) {
                    Some(mark) => vec![self.mark(body, &mark.role, site.slots[0], site.slots[1])?],
                    None => self.op(body, instruction, site, flow.contexts[at.index()])?,
                };
                body.arrays.extend(slots.iter().copied().zip(results.into_iter().map(|result| vec![result])));
                return Ok(());
            }
        };
        let value = body.g.emit(op, &operands, self.shape(&instruction.shape, slots));
        self.define(body, slots, value);
        Ok(())
    }

    fn mark(&mut self, body: &mut Body, role: &Role, from: SlotId, to: SlotId) -> Result<Placed> {
        let (before, after) = (self.placement(from), self.placement(to));
        if let (Role::Enter(counts), outer, _) | (Role::Leave(counts), _, outer) = (role, before, after)
            && outer.dims.iter().zip(counts).any(|(split, &count)| !split.count().is_multiple_of(count))
        {
            let error = Error::invalid("it splits an array among devices that may not get here together");
            return Err(error.at(body.source.describe(body.at)));
        }
        Ok(match role {
            Role::Constraint => Placed { id: self.get(body, from, after), placement: after.clone() },
            Role::Enter(counts) => {
                let within = before.dims.iter().zip(counts).map(|(split, &count)| split.after(count));
                let inner = Placement { dims: within.collect(), ..before.clone() }.under(&after.manual);
                let outer = self.around(&inner, before, counts);
                let inner = Placement { unreduced: after.unreduced.clone(), ..inner };
                Placed { id: self.get(body, from, &outer), placement: inner }
            }
            Role::Leave(counts) => {
                let outer = self.around(before, after, counts);
                let within = outer.dims.iter().zip(counts).map(|(split, &count)| split.after(count));
                let inner = Placement { dims: within.collect(), ..before.clone() };
                Placed { id: self.get(body, from, &inner), placement: outer }
            }
        })
    }

    /// `outer` with its manual splits, each followed by that of `inner` as far as they can stand together.
    fn around(&self, inner: &Placement, outer: &Placement, counts: &[usize]) -> Placement {
        let manual = outer.dims.iter().zip(counts).map(|(split, &count)| split.major(count));
        let mut joined = Placement { dims: manual.collect(), ..outer.clone() };
        for (d, within) in inner.dims.iter().enumerate() {
            let longer = joined.dims[d].then(within).map(|split| joined.with(d, split));
            joined = longer.filter(Placement::is_valid).unwrap_or(joined);
        }
        joined
    }

    fn op(
        &mut self,
        body: &mut Body,
        instruction: &Instruction,
        site: &Site,
        context: SlotId,
    ) -> Result<Vec<Placed>> {
        let (op, (inputs, results)) = (&instruction.op, site.slots.split_at(site.rule.operands));
        let arrays = site.slots.iter().filter(|&&slot| self.flow.slots[slot].shape != Shape::Token);
        let manual = arrays.fold(self.placement(context).manual.clone(), |manual, &slot| {
            let theirs = &self.placement(slot).manual;
            if manual == *theirs { manual } else { manual.join(theirs) }
        });
        let wanted = results.first().map(|&slot| self.placement(slot).clone()).unwrap_or_default();

        // Partial sums pass through a linear op only where a sharding asks for them.
        let holds_parts = |k: usize| {
            let parts = &body.arrays[&inputs[k]][0].placement.unreduced;
            !parts.is_whole() && wanted.unreduced.beyond(parts).is_some()
        };
        let by_sum = matches!(*op, Op::Reduce { reducer, .. } if is_sum(self.module, reducer, body.g.ty(body.arrays[&inputs[0]][0].id)));
        let linear = if wanted.unreduced.is_whole() {
            Vec::new()
        } else {
            linear_operands(instruction, &holds_parts, by_sum)
        };
        let parts = linear
            .iter()
            .find(|&&k| holds_parts(k))
            .map(|&k| body.arrays[&inputs[k]][0].placement.unreduced.clone());
        let parts = parts.filter(|parts| manual.then(parts).is_some()).unwrap_or_default();

        let groups = self
            .module
            .participants(body.source, instruction)
            .map_err(|error| error.at(body.source.describe(body.at)))?;
        let admits = |split: &Split| is_within(&groups, split, self.devices.partitions);
        let is_contraction = matches!(op, Op::Dot(_) | Op::Convolution(_));
        let choice = choose(site, &self.flow.slots, &manual, &parts, is_contraction, &admits);
        let mut leaves = Vec::new();
        for (k, &slot) in inputs.iter().enumerate() {
            let unreduced = if linear.contains(&k) { parts.clone() } else { Split::default() };
            let tiles =
                if takes_shards(instruction) { self.placement(slot).clone() } else { choice.placement(k) };
            leaves.push(self.get(body, slot, &Placement { unreduced, ..tiles }));
        }
        let (mut leaves, mut operands) = (leaves.into_iter(), Vec::new());
        for shape in instruction.operands.iter().map(|&id| &body.source[id].shape) {
            let own: Vec<_> = leaves.by_ref().take(shape.leaf_count()).collect();
            let own = body.g.tuple(&own);
            operands.push(body.g.nest(own, shape));
        }
        let mut placed =
            Local { g: &mut body.g, devices: self.devices, instruction, choice: &choice, wanted: &wanted }
                .emit(operands);
        for result in &mut placed {
            result.placement.unreduced = result.placement.unreduced.join(&parts);
        }
        // Each device has a hidden state of its own, and they must draw the same numbers.
        if matches!(op, Op::RngGetAndUpdateState { .. }) && manual.is_whole() {
            let all = [(0..self.devices.partitions).collect()];
            placed[0].id =
                self.devices.collective(&mut body.g, CollectiveKind::Broadcast, &all, placed[0].id, &[2]);
        }
        Ok(placed)
    }
}

//! Replaces single instructions with calls to new computations, which the next sweep inlines.

use phlox_hlo::{Builder, Computation, ComputationId, Info, InstrId, Instruction, Module, Op, Value};
use phlox_shape::{Result, Shape};
use std::{borrow::Cow, cell::OnceCell, sync::Arc};

/// An instruction that a rule may replace, and its surroundings.
pub(crate) struct Site<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    pub instruction: &'a Instruction,
    id: InstrId,
    effects: &'a [bool],
    users: &'a OnceCell<Vec<Vec<InstrId>>>,
}

/// New computations, each after those that it calls. The last does the work of the instruction, and is
/// given the listed values after the instruction's operands.
pub(crate) struct Replacement(Vec<Computation>, Vec<InstrId>);

/// What a rule gives: nothing if it does not apply.
pub(crate) type Rewrite = Option<Result<Replacement>>;

impl Replacement {
    /// Builds a function of parameters with the given shapes.
    pub fn build<'s>(
        module: &Module,
        name: &str,
        info: &Arc<Info>,
        parameters: impl Iterator<Item = &'s Shape>,
        build: impl for<'b> FnOnce(&'b Builder<'b>, &[Value<'b>]) -> Value<'b>,
    ) -> Result<Self> {
        let base = Computation::new(name);
        let builder = Builder::extend(module, &base, without_sharding(info));
        builder.computation(name, |b| {
            build(b, &parameters.map(|shape| b.parameter(shape.clone())).collect::<Vec<_>>())
        });
        Ok(Self(builder.take_patch()?.computations, Vec::new()))
    }

    /// Adds the computations to the module, and gives the last one.
    pub fn install(self, module: &mut Module) -> ComputationId {
        let ids = self.0.into_iter().map(|computation| module.push(computation));
        ids.fold(ComputationId::new(0), |_, id| id)
    }
}

impl Site<'_> {
    /// Replaces the instruction with what `build` makes of its operands.
    pub fn replace(&self, build: impl for<'b> FnOnce(&'b Builder<'b>, &[Value<'b>]) -> Value<'b>) -> Rewrite {
        self.replace_reading(&[], build)
    }

    /// As [`Self::replace`], with `more` earlier values after the operands.
    pub fn replace_reading(
        &self,
        more: &[InstrId],
        build: impl for<'b> FnOnce(&'b Builder<'b>, &[Value<'b>]) -> Value<'b>,
    ) -> Rewrite {
        let Instruction { op, operands, info, .. } = self.instruction;
        let shapes = operands.iter().chain(more).map(|&id| &self.computation[id].shape);
        let built = Replacement::build(self.module, op.name(), info, shapes, build);
        Some(built.map(|built| Replacement(built.0, more.to_vec())))
    }

    pub fn operand(&self, k: usize) -> &Instruction {
        &self.computation[self.instruction.operands[k]]
    }

    pub fn has_effect(&self, op: &Op) -> bool {
        has_effect(op, self.effects)
    }

    /// Which elements of the instruction's tuple are read, in a module that was swept.
    pub fn used_elements(&self) -> Vec<bool> {
        let mut used = vec![false; self.instruction.shape.as_tuple().map_or(0, <[_]>::len)];
        for &user in &self.users.get_or_init(|| self.computation.users())[self.id.index()] {
            if let Op::GetTupleElement(index) = self.computation[user].op {
                used[index] = true;
            }
        }
        used
    }
}

/// Whether running `op` has a side effect, given that of each computation.
pub(crate) fn has_effect(op: &Op, effects: &[bool]) -> bool {
    op.has_side_effect() || op.called().any(|callee| effects[callee.index()])
}

/// A sharding describes one shape, so what is derived from an instruction cannot inherit it.
pub(crate) fn without_sharding(info: &Arc<Info>) -> Arc<Info> {
    let mut info = info.clone();
    if info.sharding.is_some() {
        Arc::make_mut(&mut info).sharding = None;
    }
    info
}

/// The instructions that a rule is offered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Those that the module had at the start.
    Original,
    /// Those of the replacements too.
    Everything,
}

/// Applies `rule` to callees before callers, and says whether anything changed.
pub(crate) fn rewrite(module: &mut Cow<Module>, scope: Scope, rule: fn(&Site) -> Rewrite) -> Result<bool> {
    let (mut effects, mut pending, mut changed) = (module.side_effects(), module.post_order(), false);
    let entry = module.entry_id();
    pending.reverse();
    while let Some(at) = pending.pop() {
        let users = OnceCell::new();
        for id in module[at].ids() {
            let computation = &module[at];
            let site = Site {
                module,
                computation,
                instruction: &computation[id],
                id,
                effects: &effects,
                users: &users,
            };
            let Some(replacement) = rule(&site) else { continue };
            let replacement = replacement.map_err(|error| error.at(computation.describe(id)))?;
            let module = module.to_mut();
            module[at][id].operands.extend_from_slice(&replacement.1);
            module[at][id].op = Op::Call { body: replacement.install(module), composite: false };
            module.set_entry(entry);
            for new in (effects.len()..module.ids().len()).map(ComputationId::new) {
                effects
                    .push(module[new].iter().any(|(_, instruction)| has_effect(&instruction.op, &effects)));
                pending.extend((scope == Scope::Everything).then_some(new));
            }
            changed = true;
        }
    }
    Ok(changed)
}

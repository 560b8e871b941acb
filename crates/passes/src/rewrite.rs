//! Replaces single instructions with calls to new computations, which the next sweep inlines.

use phlox_hlo::{Builder, Computation, ComputationId, Info, InstrId, Instruction, Module, Op, Value};
use phlox_shape::{Result, Shape};
use std::{borrow::Cow, cell::OnceCell, sync::Arc};

/// An instruction that a rule may replace, and its surroundings.
pub(crate) struct Site<'a> {
    pub module: &'a Module,
    pub computation: &'a Computation,
    pub instruction: &'a Instruction,
    pub id: InstrId,
    effects: &'a [bool],
    users: &'a OnceCell<Vec<Vec<InstrId>>>,
}

pub(crate) struct Replacement {
    /// Each comes after those that it calls, and the last does the work of the instruction.
    computations: Vec<Computation>,
    /// What that is given after the instruction's operands.
    more: Vec<InstrId>,
    /// Later instructions whose work it does too, each with the operand that it then equals.
    absorbed: Vec<(InstrId, InstrId)>,
}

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
        Ok(Self { computations: builder.take_patch()?.computations, more: Vec::new(), absorbed: Vec::new() })
    }

    pub fn absorbing(self, absorbed: &[(InstrId, InstrId)]) -> Self {
        Self { absorbed: absorbed.to_vec(), ..self }
    }

    /// Adds the computations to the module, and gives the last one.
    pub fn install(self, module: &mut Module) -> ComputationId {
        let ids = self.computations.into_iter().map(|computation| module.push(computation));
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
        Some(built.map(|built| Replacement { more: more.to_vec(), ..built }))
    }

    pub fn operand(&self, k: usize) -> &Instruction {
        &self.computation[self.instruction.operands[k]]
    }

    pub fn has_effect(&self, op: &Op) -> bool {
        has_effect(op, self.effects)
    }

    pub fn users(&self, id: InstrId) -> &[InstrId] {
        &self.users.get_or_init(|| self.computation.users())[id.index()]
    }

    /// The one instruction that uses a value, unless that is the result.
    pub fn only_user(&self, id: InstrId) -> Option<InstrId> {
        let &[user] = self.users(id) else { return None };
        (id != self.computation.root()).then_some(user)
    }

    /// What reads each element of the instruction's tuple, in a module that was swept.
    pub fn elements(&self) -> Vec<Option<InstrId>> {
        let mut readers = vec![None; self.instruction.shape.as_tuple().map_or(0, <[_]>::len)];
        for &user in self.users(self.id) {
            if let Op::GetTupleElement(index) = self.computation[user].op {
                readers[index] = Some(user);
            }
        }
        readers
    }

    pub fn used_elements(&self) -> Vec<bool> {
        self.elements().iter().map(Option::is_some).collect()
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
            module[at][id].operands.extend_from_slice(&replacement.more);
            for &(later, operand) in &replacement.absorbed {
                (module[at][later].op, module[at][later].operands) = (Op::Copy, [operand][..].into());
            }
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

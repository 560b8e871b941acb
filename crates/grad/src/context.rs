//! What one differentiation shares: the builder, and what is known of the computations that ops call.

use crate::flow::{Mask, Way};
use phlox_hlo::{Builder, Computation, ComputationId, Instruction, MAX_CALL_DEPTH};
use phlox_shape::{Error, Result};
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

pub(crate) struct Context<'b> {
    pub b: &'b Builder<'b>,
    callees: RefCell<HashMap<ComputationId, Rc<Callee>>>,
    pub flows: RefCell<HashMap<(ComputationId, Way, Mask), Mask>>,
    pub replayed: Cell<usize>,
}

pub(crate) struct Callee {
    pub computation: Computation,
    /// An instruction with a side effect, here or in what this calls.
    pub effect: Option<String>,
    height: usize,
}

impl<'b> Context<'b> {
    pub fn new(b: &'b Builder<'b>) -> Self {
        Self { b, callees: RefCell::default(), flows: RefCell::default(), replayed: Cell::new(0) }
    }

    /// Its calls nest no deeper than a verified module's, so the rules may recurse over them.
    pub fn callee(&self, id: ComputationId) -> Result<Rc<Callee>> {
        self.load(id, MAX_CALL_DEPTH)
    }

    fn load(&self, id: ComputationId, room: usize) -> Result<Rc<Callee>> {
        let known = self.callees.borrow().get(&id).cloned();
        if known.as_ref().map_or(1, |callee| callee.height) > room {
            return Err(Error::exhausted(format!("calls nest deeper than the limit of {MAX_CALL_DEPTH}")));
        } else if let Some(callee) = known {
            return Ok(callee);
        }
        let (computation, mut effect, mut height) = (self.b.callee(id)?, None, 1);
        for (_, instruction) in computation.iter() {
            effect = effect.or_else(|| instruction.op.has_side_effect().then(|| describe(instruction)));
            for inner in instruction.op.called() {
                let inner = self.load(inner, room - 1)?;
                (effect, height) = (effect.or_else(|| inner.effect.clone()), height.max(inner.height + 1));
            }
        }
        let callee = Rc::new(Callee { computation, effect, height });
        self.callees.borrow_mut().insert(id, callee.clone());
        Ok(callee)
    }
}

/// The op, and whatever tells where it is.
pub(crate) fn describe(instruction: &Instruction) -> String {
    let (info, mut text) = (&instruction.info, instruction.op.name().to_owned());
    if let Some(name) = [&info.name, &info.metadata.op_name].into_iter().find(|name| !name.is_empty()) {
        text += &format!(" `{name}`");
    }
    if !info.metadata.source_file.is_empty() {
        text += &format!(" at {}:{}", info.metadata.source_file, info.metadata.source_line);
    }
    text
}

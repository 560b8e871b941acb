//! Builders and values as `dbg!` shows them.

use super::{Builder, Value};
use crate::{InstrId, Instruction};
use std::fmt::{self, Debug, Formatter};

fn line(id: InstrId, instruction: &Instruction) -> impl Debug {
    fmt::from_fn(move |f| {
        let operands: Vec<_> = instruction.operands.iter().map(|id| format!("%{}", id.index())).collect();
        write!(
            f,
            "%{} = {} {}({})",
            id.index(),
            instruction.shape,
            instruction.op.name(),
            operands.join(", ")
        )?;
        match &instruction.info.metadata {
            place if place.source_file.is_empty() => Ok(()),
            place => write!(f, " at {}:{}", place.source_file, place.source_line),
        }
    })
}

/// Such as `%2 = f32[2,3] add(%0, %1) at src/main.rs:7`.
impl Debug for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.definition() {
            Some((instruction, _)) => line(self.id, &instruction).fmt(f),
            None => write!(f, "%{} of a computation that has ended", self.id.index()),
        }
    }
}

/// The name, the instructions so far, and the first error.
impl Debug for Builder<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (first, added) = (self.base.map_or(0, |base| base.len()), self.instructions.borrow());
        let lines: Vec<_> = added.iter().enumerate().map(|(i, x)| line(InstrId::new(first + i), x)).collect();
        f.debug_struct("Builder")
            .field("name", &self.name)
            .field("instructions", &lines)
            .field("error", &self.outermost().error.get().map(|error| error.message()))
            .finish()
    }
}

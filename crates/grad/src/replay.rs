//! Builds a computation's instructions again in the builder, without its calls or most of its tuples.

use crate::context::{Context, describe};
use crate::leaves;
use phlox_hlo::{ComputationId, Op, Value};
use phlox_shape::{ArrayShape, Error, Result};

/// Inlining can grow a module exponentially.
const MOST_INSTRUCTIONS: usize = 1 << 22;

impl<'b> Context<'b> {
    /// As [`Context::replay`], for a computation that has run before.
    pub fn recompute(
        &self,
        id: ComputationId,
        arguments: &[Value<'b>],
        over: Option<&[usize]>,
    ) -> Result<Value<'b>> {
        match &self.callee(id)?.effect {
            Some(effect) => {
                Err(Error::unimplemented(format!("its gradient would repeat the side effect of {effect}")))
            }
            None => self.replay(id, arguments, over),
        }
    }

    /// With `over`, the computation is one of scalars, and is applied to each element of arrays of those dimensions.
    pub fn replay(
        &self,
        id: ComputationId,
        arguments: &[Value<'b>],
        over: Option<&[usize]>,
    ) -> Result<Value<'b>> {
        let (b, callee) = (self.b, self.callee(id)?);
        self.replayed.set(self.replayed.get() + callee.computation.len());
        if self.replayed.get() > MOST_INSTRUCTIONS {
            return Err(Error::exhausted(format!(
                "inlining gives more than {MOST_INSTRUCTIONS} instructions"
            )));
        }
        let mut values: Vec<Value> = Vec::with_capacity(callee.computation.len());
        for (_, instruction) in callee.computation.iter() {
            let (op, shape) = (&instruction.op, &instruction.shape);
            let unsupported = |why| Err(Error::unimplemented(format!("{} {why}", describe(instruction))));
            // Without side effects, an order changes no result.
            if !instruction.control.is_empty() && callee.effect.is_some() {
                return unsupported("has control predecessors among side effects");
            }
            let x: Vec<_> = instruction.operands.iter().map(|id| values[id.index()]).collect();
            let is_scalar =
                shape.leaves().iter().all(|leaf| leaf.as_array().is_ok_and(|array| array.rank() == 0));
            let rebuild = || match (op, over) {
                (Op::Parameter(number), _) => Ok(arguments[*number]),
                (Op::Call { body, .. }, _) => self.replay(*body, &x, over),
                (Op::Tuple, _) => Ok(b.tuple(&x)),
                (Op::GetTupleElement(i), _) => {
                    Ok(leaves::parts(x[0]).map_or_else(|| x[0].element(*i), |x| x[*i]))
                }
                (_, None) => Ok(b.op_with_shape(op.clone(), &x, shape.clone())),
                (Op::Constant(literal), Some(dims)) if is_scalar => {
                    Ok(b.constant(literal.clone()).splat(dims))
                }
                (Op::Broadcast { .. } | Op::Reshape | Op::Copy, _) if is_scalar => Ok(x[0]),
                (_, Some(dims)) if is_scalar && (op.is_elementwise() || *op == Op::BitcastConvert) => Ok(
                    b.op_with_shape(op.clone(), &x, shape.map_arrays(&mut |y| ArrayShape::new(y.ty(), dims)))
                ),
                _ => unsupported("is not element-wise"),
            };
            values.push(b.with_info(instruction.info.clone(), rebuild)?);
            b.status()?;
        }
        Ok(values[callee.computation.root().index()])
    }
}

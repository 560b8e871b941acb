//! Reverse-mode differentiation of HLO: [`grad`] and [`vjp`] inside a builder, and [`module`] for whole modules.
//!
//! ```
//! use phlox_hlo::Builder;
//! use phlox_shape::Shape;
//!
//! let b = Builder::new("step");
//! let w = b.parameter("f32[3]".parse::<Shape>()?);
//! let gradients = phlox_grad::grad((w * w).sum(&[0]), &[w]);
//! let module = b.finish(w - gradients[0] * 0.1)?;
//! assert_eq!(module.entry().result_shape().to_string(), "f32[3]");
//! # Ok::<(), phlox_shape::Error>(())
//! ```
//!
//! Only real floats have gradients: none flows through an integer, a comparison or a rounding. An op that a
//! gradient reaches and that has no rule is an error, which names the op and its place.
#![forbid(unsafe_code)]

mod backward;
mod context;
mod flow;
mod leaves;
pub mod module;
mod replay;
mod rules;
mod trips;

use context::Context;
use phlox_hlo::Value;
use phlox_shape::{Result, Shape, ensure};

/// The gradient of the float scalar `output` with respect to each of `inputs`, in that input's shape.
///
/// An input is any earlier value that holds floats, or a tuple of such. An error goes to the builder, like an op's.
#[track_caller]
pub fn grad<'b>(output: Value<'b>, inputs: &[Value<'b>]) -> Vec<Value<'b>> {
    in_builder("grad", inputs, |context| context.grad(output, inputs))
}

/// The product of `cotangent`, which has the shape of `output`, with the Jacobian of `output` with respect to each
/// of `inputs`. The output may be a tuple; the cotangents of its integers are ignored. See [`grad`].
#[track_caller]
pub fn vjp<'b>(output: Value<'b>, cotangent: Value<'b>, inputs: &[Value<'b>]) -> Vec<Value<'b>> {
    in_builder("vjp", inputs, |context| context.vjp(output, cotangent, inputs))
}

#[track_caller]
fn in_builder<'b>(
    name: &str,
    inputs: &[Value<'b>],
    build: impl FnOnce(&Context<'b>) -> Result<Vec<Value<'b>>>,
) -> Vec<Value<'b>> {
    let Some(b) = inputs.first().map(|input| input.builder()) else { return Vec::new() };
    match b.with_info(b.info(), || b.status().and_then(|()| build(&Context::new(b)))) {
        Ok(gradients) => gradients,
        Err(error) => {
            b.fail(error.at(name));
            inputs.to_vec()
        }
    }
}

impl<'b> Context<'b> {
    fn grad(&self, output: Value<'b>, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        self.b.check_reach("the output", output)?;
        let is_scalar = output.rank() == 0 && output.ty().is_float();
        ensure!(is_scalar, "the output must be a floating-point scalar, but is {}", output.shape());
        self.vjp(output, self.b.int(output.ty(), 1), inputs)
    }

    fn vjp(&self, output: Value<'b>, cotangent: Value<'b>, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        self.b.check_reach("the output", output)?;
        self.b.check_reach("the cotangent", cotangent)?;
        let (wanted, given) = (output.shape(), cotangent.shape());
        ensure!(wanted.compatible(&given), "the cotangent must be {wanted}, but is {given}");
        for &input in inputs {
            self.b.check_reach("an input", input)?;
            let shape = input.shape();
            let is_float = |leaf: &&Shape| leaf.as_array().is_ok_and(|array| array.ty().is_float());
            ensure!(shape.leaves().iter().all(is_float), "only real floats have gradients, not {shape}");
        }
        let seed = (output, leaves::split(cotangent).into_iter().map(Some).collect());
        let fill = |(&input, found): (&Value<'b>, backward::Cotangent<'b>)| {
            let shape = input.shape().without_layout();
            let parts = found
                .into_iter()
                .zip(shape.leaves())
                .map(|(g, leaf)| g.unwrap_or_else(|| self.b.zeros(leaf)));
            leaves::join(self.b, &shape, &parts.collect::<Vec<_>>())
        };
        Ok(inputs.iter().zip(self.pull(vec![seed], inputs)?).map(fill).collect())
    }
}

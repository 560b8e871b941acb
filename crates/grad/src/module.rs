//! Functions from a module to its derivative. They take the entry's parameters by number.
//!
//! The new module keeps the parameters, with their names and layouts, and has no aliases or donors.

use crate::context::Context;
use phlox_hlo::{Builder, Module, Value};
use phlox_shape::{Error, Result};

/// A module that gives `(result, gradients...)`, with one gradient for each of `parameters`.
///
/// What is differentiated is the result, a float scalar, or the first element if it is a tuple.
pub fn value_and_grad(module: &Module, parameters: &[usize]) -> Result<Module> {
    derive(module, parameters, |context, result, inputs| {
        context.grad(if result.shape().is_tuple() { result.element(0) } else { result }, inputs)
    })
}

/// A module that takes a cotangent in the result's shape as one more parameter, and gives `(result, products...)`:
/// the cotangent's product with the Jacobian with respect to each of `parameters`.
pub fn vjp(module: &Module, parameters: &[usize]) -> Result<Module> {
    derive(module, parameters, |context, result, inputs| {
        context.vjp(result, context.b.parameter(result.shape()), inputs)
    })
}

fn derive(
    module: &Module,
    parameters: &[usize],
    differentiate: impl for<'b> FnOnce(&Context<'b>, Value<'b>, &[Value<'b>]) -> Result<Vec<Value<'b>>>,
) -> Result<Module> {
    module.verify()?;
    let (b, entry) = (Builder::new(&module.name), module.entry());
    let derived = b.with_info(Default::default(), || {
        // Added in order, the computations keep their ids.
        for id in module.ids() {
            b.add_computation(module[id].clone());
        }
        let declare = |id| b.with_info(entry[id].info.clone(), || b.parameter(entry[id].shape.clone()));
        let all: Vec<_> = entry.parameters().into_iter().map(declare).collect();
        let missing = |number| Error::invalid(format!("there is no parameter {number} among {}", all.len()));
        let inputs = parameters.iter().map(|&n| all.get(n).copied().ok_or_else(|| missing(n)));
        let (context, inputs) = (Context::new(&b), inputs.collect::<Result<Vec<_>>>()?);
        let result = context.replay(module.entry_id(), &all, None)?;
        let gradients = differentiate(&context, result, &inputs)?;
        b.finish(b.tuple(&[vec![result], gradients].concat()))
    })?;
    Ok(reachable_part(derived, module))
}

/// Drops the old entry and the calls that were inlined.
fn reachable_part(mut all: Module, source: &Module) -> Module {
    let mut module = Module::new(&all.name);
    (module.replicas, module.partitions) = (source.replicas, source.partitions);
    module.frontend_attributes.clone_from(&source.frontend_attributes);
    let mut renumbered: Vec<_> = all.ids().collect();
    for id in all.post_order() {
        let mut computation = std::mem::take(&mut all[id]);
        for at in computation.ids() {
            computation[at].op.called_mut().for_each(|callee| *callee = renumbered[callee.index()]);
        }
        renumbered[id.index()] = module.push(computation);
    }
    module
}

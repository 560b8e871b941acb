//! Tuples, control flow, calls and transfers.

use super::{Inputs, movement, plain, reduction};
use crate::CustomCall;
use phlox_shape::{ElementType, Error, Result, Shape, ensure};

pub(super) fn element(inputs: &Inputs, index: usize) -> Result<Shape> {
    let [tuple] = inputs.exactly()?;
    let element = tuple.as_tuple()?.get(index).cloned();
    element.ok_or_else(|| Error::invalid(format!("{tuple} has no element {index}")))
}

pub(super) fn call(inputs: &Inputs) -> Result<Shape> {
    inputs.callees[0].takes("called computation", inputs.operands.iter().copied())?;
    Ok(inputs.callees[0].result.clone())
}

pub(super) fn while_loop(inputs: &Inputs) -> Result<Shape> {
    let [state] = inputs.exactly()?;
    let (condition, body) = (inputs.callees[0], inputs.callees[1]);
    condition.takes("condition", [state])?;
    condition.gives("condition", &Shape::scalar(ElementType::Pred))?;
    body.takes("body", [state])?;
    body.gives("body", state)?;
    Ok(state.clone())
}

pub(super) fn conditional(inputs: &Inputs) -> Result<Shape> {
    let (selector, branches) = (inputs.array(0)?, inputs.callees);
    let fits = match selector.ty() {
        ElementType::Pred => branches.len() == 2,
        ElementType::S32 => !branches.is_empty(),
        _ => false,
    };
    ensure!(fits && selector.rank() == 0, "{selector} cannot choose among {} branches", branches.len());
    ensure!(inputs.operands.len() == branches.len() + 1, "expected one argument for each branch");
    for (i, (branch, &argument)) in branches.iter().zip(&inputs.operands[1..]).enumerate() {
        let role = format!("branch {i}");
        branch.takes(&role, [argument])?;
        branch.gives(&role, &branches[0].result)?;
    }
    Ok(branches[0].result.clone())
}

pub(super) fn custom_call(inputs: &Inputs, call: &CustomCall) -> Result<Shape> {
    let result = inputs.declared()?;
    if let Some(layouts) = &call.operand_layouts {
        ensure!(layouts.len() == inputs.operands.len(), "expected one layout constraint for each operand");
        for (layout, operand) in layouts.iter().zip(inputs.operands) {
            layout.validate()?;
            ensure!(layout.compatible(operand), "the layout constraint {layout:#} does not fit {operand}");
        }
    }
    let mut outputs = rustc_hash::FxHashSet::default();
    for alias in &call.aliases {
        let operand =
            inputs.operands.get(alias.operand).and_then(|shape| shape.subshape(&alias.operand_path));
        ensure!(
            result.subshape(&alias.output).zip(operand).is_some_and(|(a, b)| a.0.compatible(b.0)),
            "output {:?} cannot alias {:?} of operand {}",
            alias.output,
            alias.operand_path,
            alias.operand
        );
        ensure!(outputs.insert(&alias.output), "output {:?} is aliased twice", alias.output);
    }
    match call.target.as_str() {
        "Sharding" => inputs.exactly().map(|[operand]| operand.clone()),
        _ if call.is_manual_boundary() => {
            let ([x], y) = (inputs.arrays()?, result.as_array()?);
            ensure!((x.ty(), x.rank()) == (y.ty(), y.rank()), "{x} and {y} differ in their types or ranks");
            Ok(result.clone())
        }
        "PadToStatic" => inputs.arrays().map(|[x]| {
            let sizes = std::iter::repeat_n(Shape::scalar(ElementType::S32), x.rank());
            Shape::tuple([plain(x).into()].into_iter().chain(sizes))
        }),
        "SliceToDynamic" => {
            let x = inputs.operands.first().filter(|x| x.compatible(result));
            ensure!(x.is_some(), "the first operand must have the bounds of {result}");
            movement::dynamic_reshape(inputs).map(Shape::Array)
        }
        "TopK" => {
            let values = result.subshape(&[0]).and_then(|(values, _)| values.as_array().ok());
            reduction::top_k(inputs, values.and_then(|values| values.dims().last().copied()).unwrap_or(0))
        }
        _ => Ok(result.clone()),
    }
}

fn token(shape: &Shape) -> Result<()> {
    ensure!(*shape == Shape::Token, "expected a token, found {shape}");
    Ok(())
}

pub(super) fn after_all(inputs: &Inputs) -> Result<Shape> {
    inputs.operands.iter().copied().try_for_each(token).map(|()| Shape::Token)
}

/// The place that an asynchronous op has for a back end's own use.
pub(super) fn context() -> Shape {
    Shape::scalar(ElementType::U32)
}

pub(super) fn async_start(inputs: &Inputs) -> Result<Shape> {
    let known = [Shape::tuple(inputs.operands.iter().copied().cloned()), call(inputs)?];
    let declared = inputs.declared.map_or(Ok(&[][..]), Shape::as_tuple)?;
    Ok(Shape::tuple(known.into_iter().chain(declared.iter().skip(2).cloned())))
}

pub(super) fn copy_start(inputs: &Inputs) -> Result<Shape> {
    inputs.exactly().map(|[x]| Shape::tuple([x.clone(), x.clone(), context()]))
}

/// An op that takes a token and gives (data, `contexts`..., token).
pub(super) fn receive(inputs: &Inputs, contexts: &[Shape]) -> Result<Shape> {
    inputs.exactly().and_then(|[after]| token(after))?;
    let data = inputs.declared()?.as_tuple()?.first();
    let data = data.ok_or_else(|| Error::invalid("the result must start with the data"))?;
    Ok(Shape::tuple([data].into_iter().chain(contexts).cloned().chain([Shape::Token])))
}

pub(super) fn outfeed(inputs: &Inputs, shape: &Shape) -> Result<Shape> {
    let [data, after] = inputs.exactly()?;
    shape.validate()?;
    ensure!(shape.compatible(data), "outfeed_shape is {shape}, but the data is {data}");
    token(after).map(|()| Shape::Token)
}

pub(super) fn send(inputs: &Inputs) -> Result<Shape> {
    let [data, after] = inputs.exactly()?;
    token(after).map(|()| Shape::tuple([data.clone(), context(), Shape::Token]))
}

/// The data of the `send` or `recv` that is the only operand.
pub(super) fn transfer_data(inputs: &Inputs) -> Result<Shape> {
    let [transfer] = inputs.exactly()?;
    match transfer.as_tuple()? {
        [data, _, Shape::Token] => Ok(data.clone()),
        _ => Err(Error::invalid(format!("expected (data, context, token), found {transfer}"))),
    }
}

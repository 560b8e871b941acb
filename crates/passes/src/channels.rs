//! Gives the arrays between convolutions their features innermost, where a product reads them in place.
//!
//! Each op that has a reason to is put between two transposes. The next sweep cancels those that meet.

use crate::graph::{Dims, inverse, pick};
use phlox_hlo::{Computation, Convolution, ImageDims, InstrId, Instruction, Module, Op};
use phlox_shape::Shape;

/// Fewer output features would leave a product's vectors partly empty, where pixels fill them.
const FEWEST_FEATURES: usize = 16;

fn sizes(shape: &Shape) -> &[usize] {
    shape.as_array().map_or(&[], |array| array.dims())
}

fn features_last(image: &ImageDims) -> Dims {
    (0..image.spatial.len() + 2).filter(|&dim| dim != image.feature).chain([image.feature]).collect()
}

/// Whether a convolution goes from one layer to another, as a weight's gradient does not, and has features to fill vectors.
fn is_layer(conv: &Convolution, result: &Shape) -> bool {
    conv.input.batch < conv.input.feature && sizes(result)[conv.output.feature] >= FEWEST_FEATURES
}

/// Whether it repays transposes of its own. With one tap it is a plain product in either order.
fn starts_turning(x: &Instruction) -> bool {
    matches!(&x.op, Op::Convolution(conv) if is_layer(conv, &x.shape)
        && conv.feature_groups == 1
        && conv.window.iter().any(|dim| dim.size > 1)
        && !(features_last(&conv.input).is_sorted() && features_last(&conv.output).is_sorted()))
}

/// An op on arrays whose dimensions are in other orders.
struct Turned {
    op: Op,
    /// The order of each operand that has one, and of the result.
    operands: Vec<Option<Dims>>,
    result: Dims,
}

fn renumber<'a>(dims: impl IntoIterator<Item = &'a mut usize>, order: Option<&Dims>) {
    let Some(places) = order.map(|order| inverse(order)) else { return };
    dims.into_iter().for_each(|dim| *dim = places[*dim]);
}

fn convolution(x: &Instruction, conv: &Convolution, mut operands: Vec<Option<Dims>>) -> Turned {
    let (mut conv, mut result) = (conv.clone(), Dims::from_iter(0..conv.window.len() + 2));
    if starts_turning(x) || is_layer(&conv, &x.shape) && operands[0].is_some() {
        (operands[0], result) = (Some(features_last(&conv.input)), features_last(&conv.output));
    }
    let Convolution { input, kernel, output, .. } = &mut conv;
    for (image, order) in [(input, operands[0].as_ref()), (output, Some(&result))] {
        renumber([&mut image.batch, &mut image.feature].into_iter().chain(&mut image.spatial), order);
    }
    let features = [&mut kernel.input_feature, &mut kernel.output_feature];
    renumber(features.into_iter().chain(&mut kernel.spatial), operands[1].as_ref());
    Turned { op: Op::Convolution(Box::new(conv)), operands, result }
}

fn reorder<T: Copy>(list: &mut Vec<T>, order: &[usize]) {
    *list = order.iter().map(|&dim| list[dim]).collect();
}

/// `given` has the order of each operand that has been turned.
fn turned(computation: &Computation, x: &Instruction, given: Vec<Option<Dims>>) -> Option<Turned> {
    if let Op::Convolution(conv) = &x.op {
        return Some(convolution(x, conv, given));
    }
    let order = given.into_iter().flatten().next().filter(|_| !x.shape.is_tuple())?;
    let (mut op, mut result) = (x.op.clone(), order.clone());
    match &mut op {
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => reorder(window, &order),
        Op::Pad(dims) => reorder(dims, &order),
        Op::Slice(dims) => reorder(dims, &order),
        Op::Reverse { dims } => renumber(dims, Some(&order)),
        Op::Concatenate { dim } => renumber([dim], Some(&order)),
        Op::Reduce { dims, .. } => {
            let place = |&dim: &usize| dim - dims.iter().filter(|&&reduced| reduced < dim).count();
            result = order.iter().filter(|dim| !dims.contains(dim)).map(place).collect();
            renumber(dims, Some(&order));
        }
        // One that only adds or drops dimensions of size 1.
        Op::Reshape => {
            let (from, to) = (sizes(&computation[x.operands[0]].shape), sizes(&x.shape));
            let [old, new] =
                [from, to].map(|sizes| Dims::from_iter((0..sizes.len()).filter(|&dim| sizes[dim] != 1)));
            (pick(from, &old) == pick(to, &new)).then_some(())?;
            let moved = order.iter().filter_map(|dim| Some(new[old.iter().position(|other| other == dim)?]));
            result = (0..to.len()).filter(|&dim| to[dim] == 1).chain(moved).collect();
        }
        op => op.is_elementwise().then_some(())?,
    }
    let each = |&id: &InstrId| (!sizes(&computation[id].shape).is_empty()).then(|| order.clone());
    Some(Turned { op, operands: x.operands.iter().map(each).collect(), result })
}

fn reordered(shape: &Shape, order: &[usize]) -> Shape {
    shape.map_arrays(&mut |array| phlox_shape::ArrayShape::new(array.ty(), pick(array.dims(), order)))
}

fn turn(old: &Computation) -> Computation {
    let (mut new, mut values) = (Computation::new(old.name()), Vec::<(InstrId, Option<Dims>)>::new());
    for (_, x) in old.iter() {
        let mut copy = x.remapped(|id| values[id.index()].0);
        let given = x.operands.iter().map(|id| values[id.index()].1.clone()).collect();
        let Some(Turned { op, operands, result }) = turned(old, x, given) else {
            values.push((new.push(copy), None));
            continue;
        };
        let transpose = |new: &mut Computation, id: InstrId, order: &[usize]| {
            let (op, shape) =
                (Op::Transpose { permutation: order.to_vec() }, reordered(&new[id].shape, order));
            new.push(Instruction::with_info(op, &[id], shape, x.info.clone()))
        };
        for (operand, order) in copy.operands.iter_mut().zip(operands) {
            *operand = order.map_or(*operand, |order| transpose(&mut new, *operand, &order));
        }
        (copy.op, copy.shape) = (op, reordered(&x.shape, &result));
        let id = new.push(copy);
        values.push((transpose(&mut new, id, &inverse(&result)), (!result.is_sorted()).then_some(result)));
    }
    new.set_root(values[old.root().index()].0);
    new
}

/// The module with its features innermost, unless they are already.
pub(crate) fn put_last(module: &Module) -> Option<Module> {
    let mut changed = None;
    for id in module.ids().filter(|&id| module[id].iter().any(|(_, x)| starts_turning(x))) {
        changed.get_or_insert_with(|| module.clone())[id] = turn(&module[id]);
    }
    changed
}

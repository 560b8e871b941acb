//! Expresses the ops that the normal form lacks in terms of the others.

mod collective;
mod layout;
mod norm;
mod pieces;
mod precision;
mod random;
mod scan;
mod sequential;
mod window;

pub(crate) use collective::{JOINED_BYTES, is_exchange};
pub(crate) use layout::physical_entry;
pub(crate) use pieces::skipping;

use crate::normal_form::{is_flat, plain_binary};
use crate::rewrite::{Rewrite, Site};
use phlox_hlo::{Builder, CustomCall, Op, UnaryOp, Value};
use phlox_shape::{ElementType, Error};

/// Expands the ops that never stay. This runs first, while the layouts are still there.
pub(crate) fn composite(site: &Site) -> Rewrite {
    match &site.instruction.op {
        Op::CustomCall(call)
            if call.is_manual_boundary() && !site.operand(0).shape.compatible(&site.instruction.shape) =>
        {
            Some(Err(Error::invalid("it is for several partitions, and needs their number and shardings")))
        }
        Op::CustomCall(call) if call.target == "Sharding" || call.is_manual_boundary() => {
            site.replace(|_, x| x[0])
        }
        _ => before_partitioning(site),
    }
}

/// As [`composite`], but leaves the ops that the partitioner reads.
pub(crate) fn before_partitioning(site: &Site) -> Rewrite {
    let shape = &site.instruction.shape;
    match &site.instruction.op {
        Op::Bitcast => layout::bitcast(site),
        Op::Collective(op) => collective::separate(site, op),
        Op::CustomCall(call) if call.target == "Sharding" || call.is_manual_boundary() => None,
        Op::CustomCall(call) if call.target == "TopK" => {
            let k = *shape.leaves()[0].as_array().ok()?.dims().last()?;
            site.replace(|b, x| b.op(Op::TopK { k, largest: true }, x))
        }
        // No result may depend on what memory held before.
        Op::CustomCall(call) if call.target == CustomCall::ALLOCATE => site.replace(|b, _| b.zeros(shape)),
        Op::CustomCall(call) => elementwise(site, call).or_else(|| layout::custom_call(site, call)),
        Op::AsyncStart { body, .. } => {
            let contexts = &shape.as_tuple().ok()?[2..];
            site.replace(|b, x| {
                let known = [b.tuple(x), b.call(*body, x)].into_iter();
                b.tuple(&known.chain(contexts.iter().map(|context| b.zeros(context))).collect::<Vec<_>>())
            })
        }
        Op::CopyStart => site.replace(|b, x| b.tuple(&[x[0], x[0], b.int(ElementType::U32, 0)])),
        Op::GetDimensionSize { dim } => {
            site.replace(|b, x| b.int(ElementType::S32, x[0].dims()[*dim] as i128))
        }
        Op::Scan(scan) => site.replace(|b, x| {
            scan::running_sums(&site.module[scan.body], x, scan, shape)
                .unwrap_or_else(|| scan::scan(b, x, scan, shape))
        }),
        Op::BatchNormInference(norm) => site.replace(|_, x| norm::inference(x, *norm)),
        Op::BatchNormTraining(norm) => site.replace(|_, x| norm::training(x, *norm)),
        Op::BatchNormGrad(norm) => site.replace(|_, x| norm::gradient(x, *norm)),
        Op::Rng(distribution) => {
            let shape = shape.as_array().ok()?;
            site.replace(|_, x| random::draw(x[0], x[1], *distribution, shape))
        }
        Op::RngBitGenerator(algorithm) => {
            let shape = shape.as_tuple().ok()?[1].as_array().ok()?;
            site.replace(|_, x| random::generate_bits(x[0], *algorithm, shape))
        }
        Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_) => precision::algorithm(site),
        Op::Cholesky { .. } | Op::TriangularSolve(_) => precision::widen(site),
        _ => None,
    }
}

/// A call that stands for an element-wise op. One that does not fit is left for its target to refuse.
fn elementwise(site: &Site, call: &CustomCall) -> Rewrite {
    let &op = UnaryOp::ALL.iter().find(|op| op.custom_call() == Some(&call.target))?;
    let shape = &site.instruction.shape;
    let fits = site.instruction.operands.len() == 1 && site.operand(0).shape.compatible(shape);
    (fits && shape.as_array().ok()?.ty().is_float()).then_some(())?;
    site.replace(|_, x| x[0].unary(op))
}

/// Expands collectives, and the ops whose computations are too general. Both depend on what those computations
/// are once simplified.
pub(crate) fn irregular(site: &Site) -> Rewrite {
    let (op, shape) = (&site.instruction.op, &site.instruction.shape);
    let general = |callee| !is_flat(&site.module[callee]);
    match *op {
        Op::Collective(ref op) => collective::to_exchanges(site, op),
        Op::SelectAndScatter { ref window, select, scatter } => {
            window::select_and_scatter(site, window, select, scatter)
        }
        Op::Map { body } if general(body) => {
            let ty = shape.as_array().ok()?.ty();
            site.replace(|_, x| sequential::map(body, x, &[ty])[0])
        }
        Op::Reduce { ref dims, reducer } if general(reducer) => {
            site.replace(|_, x| window::reduce(x, dims, reducer))
        }
        Op::Reduce { ref dims, reducer } if plain_binary(&site.module[reducer]).is_none() => {
            let (input, result) = (site.operand(0).shape.as_array().ok()?, shape.as_array().ok()?);
            let long = input.elements() / result.elements().max(1) > pieces::LONGEST;
            (long && input.ty().real().is_float()).then_some(())?;
            site.replace(|_, x| pieces::reduce(x[0], x[1], dims, reducer))
        }
        Op::ReduceWindow { ref window, reducer } if general(reducer) => {
            let sizes = shape.leaves()[0].as_array().ok()?.dims();
            site.replace(|_, x| one_or_tuple(&window::reduce_window(x, window, reducer, sizes)))
        }
        Op::Scatter(ref scatter) if general(scatter.combiner) => {
            site.replace(|_, x| sequential::scatter(x, scatter))
        }
        Op::Sort { dim, comparator, .. } if general(comparator) => {
            site.replace(|_, x| sequential::sort(x, dim, comparator))
        }
        _ => None,
    }
}

/// The result of a variadic op.
pub(crate) fn one_or_tuple<'b>(values: &[Value<'b>]) -> Value<'b> {
    if let [only] = *values { only } else { values[0].builder().tuple(values) }
}

/// The elements in row-major order.
fn flatten(x: Value) -> Value {
    x.reshape(&[x.dims().iter().product()])
}

/// Each element's number in row-major order.
fn numbers<'b>(b: &'b Builder<'b>, ty: ElementType, dims: &[usize]) -> Value<'b> {
    b.iota(ty, &[dims.iter().product()], 0).reshape(dims)
}

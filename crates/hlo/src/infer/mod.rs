//! Shape inference: the rules that each op puts on its operands and attributes, and the shape it gives.

mod collective;
mod contraction;
mod control;
mod elementwise;
mod indexing;
mod movement;
mod numeric;
mod reduction;

use crate::{Computation, Op};
use phlox_shape::{ArrayShape, ElementType, Error, MAX_ARRAY_BYTES, Result, Shape, ensure};

/// The shapes that a computation takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    parameters: Vec<Shape>,
    result: Shape,
}

impl Signature {
    pub(crate) fn of(computation: &Computation) -> Self {
        Self { parameters: computation.parameter_shapes(), result: computation.result_shape().clone() }
    }

    fn takes<'a>(&self, role: &str, arguments: impl IntoIterator<Item = &'a Shape>) -> Result<()> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        let (wanted, given) = (self.parameters.len(), arguments.len());
        ensure!(wanted == given, "the {role} must have {given} parameters, but has {wanted}");
        for (i, (parameter, argument)) in self.parameters.iter().zip(arguments).enumerate() {
            ensure!(
                parameter.compatible(argument),
                "parameter {i} of the {role} must be {argument}, but is {parameter}"
            );
        }
        Ok(())
    }

    fn gives(&self, role: &str, result: &Shape) -> Result<()> {
        ensure!(self.result.compatible(result), "the {role} must give {result}, but gives {}", self.result);
        Ok(())
    }

    /// Checks for a function from two scalars of each type to one of each.
    fn combines(&self, role: &str, arrays: &[&ArrayShape]) -> Result<()> {
        let scalars: Vec<_> = arrays.iter().map(|array| Shape::scalar(array.ty())).collect();
        self.takes(role, scalars.iter().chain(&scalars))?;
        self.gives(role, &one_or_tuple(scalars))
    }
}

/// Everything that an op's shape may depend on.
pub(crate) struct Inputs<'a> {
    pub operands: &'a [&'a Shape],
    /// In the order of [`Op::called`].
    pub callees: &'a [&'a Signature],
    /// Supplies what the operands leave open, such as the type that a `convert` gives.
    pub declared: Option<&'a Shape>,
}

impl<'a> Inputs<'a> {
    fn exactly<const N: usize>(&self) -> Result<[&'a Shape; N]> {
        let count = self.operands.len();
        self.operands.try_into().map_err(|_| Error::invalid(format!("expected {N} operands, found {count}")))
    }

    fn array(&self, i: usize) -> Result<&'a ArrayShape> {
        let shape = self.operands.get(i).ok_or_else(|| Error::invalid(format!("operand {i} is missing")))?;
        shape.as_array().map_err(|error| error.at(format_args!("operand {i}")))
    }

    fn arrays<const N: usize>(&self) -> Result<[&'a ArrayShape; N]> {
        self.exactly::<N>()?;
        let mut arrays = [self.array(0)?; N];
        for (i, array) in arrays.iter_mut().enumerate().skip(1) {
            *array = self.array(i)?;
        }
        Ok(arrays)
    }

    /// One or more operands, all arrays.
    fn all_arrays(&self) -> Result<Vec<&'a ArrayShape>> {
        (0..self.operands.len().max(1)).map(|i| self.array(i)).collect()
    }

    fn declared(&self) -> Result<&'a Shape> {
        self.declared.ok_or_else(|| Error::invalid("the result's shape must be given"))
    }

    fn declared_array(&self) -> Result<&'a ArrayShape> {
        self.declared()?.as_array().map_err(|error| error.at("the result"))
    }
}

/// The shape of `op`. The operands' and the declared shapes must be valid; the result may be too large.
pub(crate) fn infer(op: &Op, inputs: &Inputs) -> Result<Shape> {
    let array = match op {
        Op::Parameter(_) => return inputs.exactly::<0>().and(inputs.declared().cloned()),
        Op::Constant(literal) => return inputs.exactly::<0>().map(|_| literal.shape()),
        Op::Iota { dim } => movement::iota(inputs, *dim),
        Op::Unary(op) => elementwise::unary(inputs, *op),
        Op::Binary(op) => elementwise::binary(inputs, *op),
        Op::Fma => elementwise::fma(inputs),
        Op::Compare { .. } => elementwise::compare(inputs),
        Op::Select => elementwise::select(inputs),
        Op::Clamp => elementwise::clamp(inputs),
        Op::Convert => elementwise::convert(inputs),
        Op::BitcastConvert => elementwise::bitcast_convert(inputs),
        Op::ReducePrecision { exponent_bits, .. } => elementwise::reduce_precision(inputs, *exponent_bits),
        Op::StochasticConvert => elementwise::stochastic_convert(inputs),
        Op::Broadcast { dims } => movement::broadcast(inputs, dims),
        Op::Reshape => inputs.exactly::<1>().and_then(|_| movement::reshape(inputs)),
        Op::DynamicReshape => movement::dynamic_reshape(inputs),
        Op::Bitcast => movement::bitcast(inputs),
        Op::Transpose { permutation } => movement::transpose(inputs, permutation),
        Op::Reverse { dims } => movement::reverse(inputs, dims),
        Op::Slice(dims) => movement::slice(inputs, dims),
        Op::Pad(dims) => movement::pad(inputs, dims),
        Op::Concatenate { dim } => movement::concatenate(inputs, *dim),
        Op::GetDimensionSize { dim } => movement::get_dimension_size(inputs, *dim),
        Op::SetDimensionSize { dim } => movement::set_dimension_size(inputs, *dim),
        Op::DynamicSlice { sizes } => indexing::dynamic_slice(inputs, sizes),
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(inputs),
        Op::Gather(gather) => indexing::gather(inputs, gather),
        Op::Scatter(scatter) => return indexing::scatter(inputs, &scatter.dims),
        Op::Reduce { dims, .. } => return reduction::reduce(inputs, dims),
        Op::ReduceWindow { window, .. } => return reduction::reduce_window(inputs, window),
        Op::SelectAndScatter { window, .. } => reduction::select_and_scatter(inputs, window),
        Op::Map { .. } => reduction::map(inputs),
        Op::Scan(scan) => return reduction::scan(inputs, scan),
        Op::Sort { dim, .. } => return reduction::sort(inputs, *dim),
        Op::TopK { k, .. } => return reduction::top_k(inputs, *k),
        Op::Dot(dot) => inputs.exactly::<2>().and_then(|_| contraction::dot(inputs, dot)),
        Op::RaggedDot(ragged) => contraction::ragged_dot(inputs, ragged),
        Op::Convolution(convolution) => contraction::convolution(inputs, convolution),
        Op::Fft { kind, lengths } => numeric::fft(inputs, *kind, lengths),
        Op::Cholesky { .. } => numeric::cholesky(inputs),
        Op::TriangularSolve(solve) => numeric::triangular_solve(inputs, solve),
        Op::BatchNormInference(norm) => return numeric::batch_norm_inference(inputs, norm.feature),
        Op::BatchNormTraining(norm) => return numeric::batch_norm_training(inputs, norm.feature),
        Op::BatchNormGrad(norm) => return numeric::batch_norm_grad(inputs, norm.feature),
        Op::Rng(distribution) => numeric::rng(inputs, *distribution),
        Op::RngBitGenerator(_) => return numeric::rng_bit_generator(inputs),
        Op::RngGetAndUpdateState { .. } => {
            inputs.exactly::<0>().map(|_| ArrayShape::new(ElementType::U64, [2]))
        }
        Op::ReplicaId | Op::PartitionId => {
            inputs.exactly::<0>().map(|_| ArrayShape::scalar(ElementType::U32))
        }
        Op::Copy | Op::OptBarrier | Op::Domain | Op::AsyncUpdate | Op::AllReduceDone => {
            return inputs.exactly().map(|[operand]| operand.clone());
        }
        Op::AddDependency => return inputs.exactly().map(|[operand, _]| operand.clone()),
        Op::Tuple => return Ok(Shape::tuple(inputs.operands.iter().copied().cloned())),
        Op::GetTupleElement(index) => return control::element(inputs, *index),
        Op::AsyncDone | Op::AllGatherDone | Op::CollectivePermuteDone => return control::element(inputs, 1),
        Op::Collective(op) => return collective::collective(inputs, op),
        Op::CopyDone => return control::element(inputs, 0),
        Op::Call { .. } | Op::Fusion(_) => return control::call(inputs),
        Op::While { .. } => return control::while_loop(inputs),
        Op::Conditional { .. } => return control::conditional(inputs),
        Op::CustomCall(call) => return control::custom_call(inputs, call),
        Op::AfterAll => return control::after_all(inputs),
        Op::AsyncStart { .. } => return control::async_start(inputs),
        Op::CopyStart => return control::copy_start(inputs),
        Op::Infeed { .. } => return control::receive(inputs, &[]),
        Op::Outfeed { shape, .. } => return control::outfeed(inputs, shape),
        Op::Send(_) => return control::send(inputs),
        Op::SendDone(_) => return control::transfer_data(inputs).map(|_| Shape::Token),
        Op::Recv(_) => return control::receive(inputs, &[control::context()]),
        Op::RecvDone(_) => return control::transfer_data(inputs).map(|d| Shape::tuple([d, Shape::Token])),
    };
    array.map(Shape::Array)
}

fn one_or_tuple(mut shapes: Vec<Shape>) -> Shape {
    if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) }
}

/// The result of a variadic op: an array of `dims` for the type of each of `arrays`.
fn each_with_dims(arrays: &[&ArrayShape], dims: &[usize]) -> Shape {
    one_or_tuple(arrays.iter().map(|array| Shape::array(array.ty(), dims)).collect())
}

/// The shape without its layout or dynamic dimensions.
fn plain(array: &ArrayShape) -> ArrayShape {
    ArrayShape::new(array.ty(), array.dims())
}

fn same_dims(arrays: &[&ArrayShape]) -> Result<()> {
    for pair in arrays.windows(2) {
        ensure!(pair[0].dims() == pair[1].dims(), "{} and {} differ in their dimensions", pair[0], pair[1]);
    }
    Ok(())
}

fn same_type(a: &ArrayShape, b: &ArrayShape) -> Result<()> {
    ensure!(a.ty() == b.ty(), "{a} and {b} differ in their element types");
    Ok(())
}

fn expect(role: &str, array: &ArrayShape, ty: ElementType, dims: &[usize]) -> Result<()> {
    ensure!(
        array.ty() == ty && array.dims() == dims,
        "the {role} must be {}, but is {array}",
        ArrayShape::new(ty, dims)
    );
    Ok(())
}

/// Checks that `dims` names dimensions of an array of `rank`, none of them twice.
fn distinct_dims<'a>(role: &str, dims: impl IntoIterator<Item = &'a usize>, rank: usize) -> Result<()> {
    let mut seen = vec![false; rank];
    for &dim in dims {
        ensure!(dim < rank, "{role}: dimension {dim} is out of range for rank {rank}");
        ensure!(!std::mem::replace(&mut seen[dim], true), "{role}: dimension {dim} appears twice");
    }
    Ok(())
}

fn one_for_each_dim(role: &str, count: usize, array: &ArrayShape) -> Result<()> {
    ensure!(count == array.rank(), "expected {} {role} for {array}, found {count}", array.rank());
    Ok(())
}

/// Bounds a distance along a dimension, so that sums of a few of them fit in 64 bits.
fn extent(role: &str, value: i128) -> Result<i64> {
    ensure!(value.unsigned_abs() <= MAX_ARRAY_BYTES as u128, "{role} {value} overflows the limit of 2^56");
    Ok(value as i64)
}

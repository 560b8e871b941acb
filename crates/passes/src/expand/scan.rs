//! `scan` as cumulative sums, or else as a loop.

use phlox_hlo::{BinaryOp, Builder, Computation, InstrId, Op, Scan, Value, WindowDim};
use phlox_shape::{Complex, Scalar, Shape};

/// A scan of floats that only adds an input to each carry, and whose outputs are carries before or after that.
pub(super) fn running_sums<'b>(
    body: &Computation,
    operands: &[Value<'b>],
    scan: &Scan,
    shape: &Shape,
) -> Option<Value<'b>> {
    let (inputs, carries) = operands.split_at(operands.len() - scan.carries);
    let (b, dim, length, root) =
        (inputs[0].builder(), scan.dim, inputs[0].dims()[scan.dim], &body[body.root()]);
    (scan.associative != Some(false) && length > 0 && root.op == Op::Tuple && shape.is_tuple())
        .then_some(())?;
    let (outputs, next) = root.operands.split_at(root.operands.len() - scan.carries);
    let parameter = |id: InstrId| if let Op::Parameter(number) = body[id].op { Some(number) } else { None };
    // The input that is added to carry `k`.
    let term = |k: usize| {
        let (Op::Binary(BinaryOp::Add), &[x, y]) = (&body[next[k]].op, &body[next[k]].operands[..]) else {
            return None;
        };
        let (x, y) = (parameter(x)?, parameter(y)?);
        inputs.get(x.min(y)).filter(|input| x.max(y) == inputs.len() + k && input.ty().real().is_float())
    };
    // The carry that an output is, and whether it has had the trip's term.
    let source = |&id: &InstrId| match parameter(id) {
        Some(number) => Some((number.checked_sub(inputs.len())?, false)),
        None => Some((next.iter().position(|&carry| carry == id)?, true)),
    };
    let terms = (0..scan.carries).map(term).collect::<Option<Vec<_>>>()?;
    let sources = outputs.iter().map(source).collect::<Option<Vec<_>>>()?;

    let (reach, others) = (length as i64 - 1, |x: Value| Vec::from_iter((0..x.rank()).filter(|&d| d != dim)));
    let sum = |(x, start): (&Value<'b>, &Value<'b>)| {
        let (wide, mut window) = (x.ty().accumulator(), vec![WindowDim::default(); x.rank()]);
        let (low, high) = if scan.reverse { (0, reach) } else { (reach, 0) };
        window[dim] = WindowDim { size: length, low, high, ..WindowDim::default() };
        let op = Op::ReduceWindow { window, reducer: b.combiner(BinaryOp::Add, wide) };
        let sums = b.op(op, &[x.convert(wide), b.scalar(wide, Scalar::Complex(Complex::new(-0.0, -0.0)))]);
        (start.convert(wide).broadcast(&x.dims(), &others(*x)) + sums).convert(x.ty())
    };
    let sums = Vec::from_iter(terms.into_iter().zip(carries).map(sum));
    let output = |(k, inclusive): (usize, bool)| {
        let start = || carries[k].reshape(&sums[k].slice_dim(dim, 0..1).dims());
        match (inclusive, scan.reverse) {
            (true, _) => sums[k],
            (false, true) => b.concatenate(&[sums[k].slice_dim(dim, 1..length), start()], dim),
            (false, false) => b.concatenate(&[start(), sums[k].slice_dim(dim, 0..length - 1)], dim),
        }
    };
    let last = if scan.reverse { 0..1 } else { length - 1..length };
    let totals = sums
        .iter()
        .zip(carries)
        .map(|(sums, start)| sums.slice_dim(dim, last.clone()).reshape(&start.dims()));
    Some(b.tuple(&Vec::from_iter(sources.into_iter().map(output).chain(totals))))
}

pub(super) fn scan<'b>(b: &'b Builder<'b>, operands: &[Value<'b>], scan: &Scan, shape: &Shape) -> Value<'b> {
    let (inputs, carries) = operands.split_at(operands.len() - scan.carries);
    let shapes = shape.as_tuple().unwrap_or(std::slice::from_ref(shape));
    let (length, stacked) = (inputs[0].dims()[scan.dim], shapes.len() - scan.carries);
    let mut results: Vec<_> =
        shapes[..stacked].iter().map(|shape| b.zeros(shape)).chain(carries.iter().copied()).collect();
    if length > 0 {
        results = b.for_loop(length, &[&results, inputs].concat(), |trip, mut state| {
            let at = if scan.reverse { -trip + (length - 1) } else { trip };
            let layers = state[shapes.len()..].iter().map(|&input| read_layer(input, scan.dim, at));
            let arguments: Vec<_> = layers.chain(state[stacked..shapes.len()].iter().copied()).collect();
            for (k, result) in trip.builder().call(scan.body, &arguments).elements().into_iter().enumerate() {
                state[k] = if k < stacked { write_layer(state[k], result, scan.dim, at) } else { result };
            }
            state
        });
    }
    if shape.is_tuple() { b.tuple(&results[..shapes.len()]) } else { results[0] }
}

/// The starts and sizes of the part of `x` at one index of a dimension.
fn layer<'b>(x: Value<'b>, dim: usize, at: Value<'b>) -> (Vec<Value<'b>>, Vec<usize>) {
    let (mut starts, mut sizes) = (vec![x.builder().int(at.ty(), 0); x.rank()], x.dims());
    (starts[dim], sizes[dim]) = (at, 1);
    (starts, sizes)
}

pub(super) fn read_layer<'b>(x: Value<'b>, dim: usize, at: Value<'b>) -> Value<'b> {
    let (starts, mut sizes) = layer(x, dim, at);
    let slice = x.dynamic_slice(&starts, &sizes);
    sizes.remove(dim);
    slice.reshape(&sizes)
}

pub(super) fn write_layer<'b>(x: Value<'b>, value: Value<'b>, dim: usize, at: Value<'b>) -> Value<'b> {
    let (starts, sizes) = layer(x, dim, at);
    x.dynamic_update_slice(value.reshape(&sizes), &starts)
}

//! The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", with
//! their output in XLA's order.

use super::{flatten, numbers};
use phlox_hlo::{BinaryOp, Distribution, Op, RngAlgorithm, Value};
use phlox_shape::ElementType::{self, F64, Pred, U32, U64};
use phlox_shape::{ArrayShape, Scalar};

fn halves(x: Value) -> [Value; 2] {
    [x.convert(U32), (x >> 32).convert(U32)]
}

fn join<'b>(low: Value<'b>, high: Value<'b>) -> Value<'b> {
    low.convert(U64) | high.convert(U64) << 32
}

fn words(state: Value) -> Vec<Value> {
    (0..state.dims()[0]).map(|k| state.slice_dim(0, k..k + 1).reshape(&[])).collect()
}

/// Takes from the arrays in turn along `dim`, until that has `size` elements.
fn interleave<'b>(arrays: &[Value<'b>], dim: usize, size: usize) -> Value<'b> {
    let (mut merged, mut split) = (arrays[0].dims(), arrays[0].dims());
    split.insert(dim + 1, 1);
    merged[dim] *= arrays.len();
    let parts: Vec<_> = arrays.iter().map(|array| array.reshape(&split)).collect();
    arrays[0].builder().concatenate(&parts, dim + 1).reshape(&merged).slice_dim(dim, 0..size)
}

/// Threefry-2x32 with 20 rounds.
fn threefry<'b>(key: Value<'b>, counter: Value<'b>) -> [Value<'b>; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([low, high], [mut a, mut b]) = (halves(key), halves(counter));
    let keys = [low, high, low ^ high ^ 0x1BD1_1BDA];
    (a, b) = (a + low, b + high);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a += b;
            b = (b << rotation | b >> (32 - rotation)) ^ a;
        }
        (a, b) = (a + keys[group % 3], b + (keys[(group + 1) % 3] + group));
    }
    [a, b]
}

/// Adds to a number of 128 bits.
fn advance<'b>([low, high]: [Value<'b>; 2], delta: Value<'b>) -> [Value<'b>; 2] {
    let sum = low + delta;
    [sum, high + sum.lt(low).convert(U64)]
}

/// Philox-4x32 with 10 rounds, on `count` counters in a row.
fn philox<'b>(key: Value<'b>, first: [Value<'b>; 2], count: usize) -> [Value<'b>; 4] {
    const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
    let [[a, b], [c, d]] = advance(first, key.builder().iota(U64, &[count], 0)).map(halves);
    let (mut x, mut keys) = ([a, b, c, d], halves(key));
    for _ in 0..10 {
        let [p, q] =
            [0, 1].map(|k| (x[2 * k].binary(BinaryOp::Mulhi, MULTIPLIERS[k]), x[2 * k] * MULTIPLIERS[k]));
        x = [q.0 ^ x[1] ^ keys[0], q.1, p.0 ^ x[3] ^ keys[1], p.1];
        keys = [keys[0] + 0x9E37_79B9u32, keys[1] + 0xBB67_AE85u32];
    }
    x
}

pub(super) fn generate_bits<'b>(state: Value<'b>, algorithm: RngAlgorithm, shape: &ArrayShape) -> Value<'b> {
    let (b, mut state) = (state.builder(), words(state));
    let bits = match algorithm {
        RngAlgorithm::ThreeFry => threefry_bits(&mut state, shape),
        _ => philox_bits(&mut state, shape),
    };
    let state: Vec<_> = state.into_iter().map(flatten).collect();
    b.tuple(&[b.concatenate(&state, 0), low_bits(bits.reshape(shape.dims()), shape.ty())])
}

/// The low bits of each word as a `ty`.
fn low_bits(words: Value, ty: ElementType) -> Value {
    match (ElementType::integer(ty.bits(), false), ty.float_format()) {
        // No integer is as wide as these floats, so each pattern selects its value.
        (None, Some(format)) => {
            let b = words.builder();
            let value = |bits| b.scalar(ty, Scalar::Float(format.decode(bits)));
            let patterns = words & ((1u32 << ty.bits()) - 1);
            (1..1 << ty.bits()).fold(value(0), |rest, bits| patterns.eq(bits).select(value(bits), rest))
        }
        (unsigned, _) => words.convert(unsigned.unwrap_or(ty)).bitcast_convert(ty),
    }
}

fn threefry_bits<'b>(state: &mut [Value<'b>], shape: &ArrayShape) -> Value<'b> {
    let (key, counter) = (state[0], state[1]);
    let mut blocks = |dims: &[usize]| {
        state[1] = counter + dims.iter().product::<usize>();
        threefry(key, counter + numbers(key.builder(), U64, dims))
    };
    if shape.ty().bits() == 64 || shape.rank() == 0 {
        let [low, high] = blocks(shape.dims());
        return if shape.ty().bits() == 64 { join(low, high) } else { low };
    }
    // A block fills two neighbours along the first even dimension, or else the first of the longest.
    let mut dims = shape.dims().to_vec();
    let longest = (0..dims.len()).rev().max_by_key(|&d| dims[d]).unwrap_or(0);
    let dim = dims.iter().position(|size| size.is_multiple_of(2)).unwrap_or(longest);
    dims[dim] = dims[dim].div_ceil(2);
    interleave(&blocks(&dims), dim, shape.dims()[dim])
}

fn philox_bits<'b>(state: &mut [Value<'b>], shape: &ArrayShape) -> Value<'b> {
    // A state of two words uses the key as the counter's high half, which then never changes.
    let (key, counter, wide) = (state[0], [state[1], state[2 % state.len()]], shape.ty().bits() == 64);
    let count = shape.elements().div_ceil(if wide { 2 } else { 4 });
    let next = advance(counter, key.builder().int(U64, count as i128));
    state[1..].iter_mut().zip(next).for_each(|(word, next)| *word = next);
    let x = philox(key, counter, count);
    let words = if wide { vec![join(x[0], x[1]), join(x[2], x[3])] } else { x.to_vec() };
    interleave(&words, 0, shape.elements())
}

/// Makes each element from its own Philox block, with the key 0 and the hidden state as the counter.
pub(super) fn draw<'b>(
    first: Value<'b>,
    second: Value<'b>,
    distribution: Distribution,
    shape: &ArrayShape,
) -> Value<'b> {
    let (b, ty, count) = (first.builder(), shape.ty(), shape.elements());
    let state = words(b.op(Op::RngGetAndUpdateState { delta: count as i64 }, &[]));
    let x = philox(b.int(U64, 0), [state[0], state[1]], count);
    let (low, high) = (join(x[0], x[1]), join(x[2], x[3]));
    let unit = |word: Value<'b>| (word >> 11).convert(F64) * 0.5f64.powi(53);
    let values = if ty == Pred {
        (low & 1).convert(Pred).select(second, first)
    } else if ty.is_integer() {
        let span = first.lt(second).select(second.convert(U64) - first.convert(U64), 1);
        first + (low % span).convert(ty)
    } else if distribution == Distribution::Normal {
        let radius = ((-unit(low) + 1).log() * -2).sqrt();
        (first.convert(F64) + second.convert(F64) * (radius * (unit(high) * std::f64::consts::TAU).cos()))
            .convert(ty)
    } else {
        // Rounding can reach the upper bound, which is excluded.
        let value = (first.convert(F64) + (second.convert(F64) - first.convert(F64)) * unit(low)).convert(ty);
        value.lt(second).select(value, first)
    };
    values.reshape(shape.dims())
}

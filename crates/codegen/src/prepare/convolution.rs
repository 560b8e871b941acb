//! Convolutions that the library would run badly as they stand.

use phlox_hlo::{Convolution, Dot, Op, PadDim, SliceDim, Value};
use phlox_shape::{ArrayShape, ElementType};

const MOST_OUTPUTS: usize = 4;
const FEWEST_INPUTS: usize = 16;
const TAPS: std::ops::RangeInclusive<usize> = 3..=49;

/// The library copies the rows that meet padding, again for each block of weights. An input that is small beside
/// its weights is better padded once, if its features are innermost.
pub(super) fn padded_first<'b>(
    conv: &Convolution,
    operands: &[Value<'b>],
    result: &ArrayShape,
) -> Option<Value<'b>> {
    let &[input, kernel] = operands else { return None };
    let (sizes, mut plain) = (input.dims(), conv.clone());
    let mut padding = vec![PadDim::default(); sizes.len()];
    for (w, &dim) in plain.window.iter_mut().zip(&conv.input.spatial) {
        (w.base_dilation == 1 && w.low.min(w.high) >= 0 && w.size <= sizes[dim]).then_some(())?;
        (padding[dim].low, padding[dim].high) = (std::mem::take(&mut w.low), std::mem::take(&mut w.high));
    }
    let padded =
        sizes.iter().zip(&padding).map(|(&size, pad)| size as f64 + pad.low as f64 + pad.high as f64);
    let is_small = 2.0 * padded.product::<f64>() <= kernel.dims().iter().product::<usize>() as f64;
    (plain != *conv && is_small && conv.input.feature + 1 == sizes.len()).then(|| {
        input.builder().op_with_shape(
            Op::Convolution(Box::new(plain)),
            &[input.pad(0, &padding), kernel],
            result.clone(),
        )
    })
}

/// A convolution from many features to very few would leave most of a product's lanes empty. One product
/// with every tap's weights side by side fills them, and its shifted slices then add up to the result.
pub(super) fn by_taps<'b>(
    conv: &Convolution,
    operands: &[Value<'b>],
    result: &ArrayShape,
) -> Option<Value<'b>> {
    let (&[input, kernel], window) = (operands, &conv.window) else { return None };
    let (b, sizes, count) = (input.builder(), input.dims(), window.len());
    let (taps, outputs) = (window.iter().map(|w| w.size).product(), result.dims()[conv.output.feature]);
    let suits = [input.ty(), kernel.ty()] == [result.ty(); 2]
        && matches!(result.ty(), ElementType::F32 | ElementType::F64)
        && (conv.feature_groups, conv.batch_groups) == (1, 1)
        && outputs <= MOST_OUTPUTS
        && TAPS.contains(&taps)
        // A stride skips products that are computed all the same.
&& window.iter().fold(outputs, |work, w| work.saturating_mul(w.stride)) <= 2 * MOST_OUTPUTS
        // The products may take no more memory than the input does, give or take.
        && sizes[conv.input.feature] >= FEWEST_INPUTS.max(taps * outputs / 2);
    if !suits {
        return None;
    }
    let weights = kernel.transpose(
        &[&conv.kernel.spatial[..], &[conv.kernel.output_feature, conv.kernel.input_feature]].concat(),
    );
    let dot = Dot::new(vec![1], vec![conv.input.feature]);
    let products = weights.reshape(&[taps * outputs, sizes[conv.input.feature]]).dot(input, dot);
    // Where each of the input's other dimensions is in the products.
    let place = |dim: usize| dim + usize::from(dim < conv.input.feature);
    let mut padding = vec![PadDim::default(); count + 2];
    for (w, &dim) in window.iter().zip(&conv.input.spatial) {
        padding[place(dim)] = PadDim { low: w.low, high: w.high, interior: w.base_dilation - 1 };
    }
    let term = |tap: usize| {
        let padded = products.slice_dim(0, tap * outputs..(tap + 1) * outputs).pad(0, &padding);
        let (mut slices, mut rest) = (
            Vec::from_iter(padded.dims().into_iter().map(|limit| SliceDim { start: 0, limit, stride: 1 })),
            tap,
        );
        for (i, w) in window.iter().enumerate().rev() {
            let start =
                w.window_dilation * if w.reversed { w.size - 1 - rest % w.size } else { rest % w.size };
            slices[place(conv.input.spatial[i])] = SliceDim {
                start,
                limit: start + (result.dims()[conv.output.spatial[i]] - 1) * w.stride + 1,
                stride: w.stride,
            };
            rest /= w.size;
        }
        b.op(Op::Slice(slices), &[padded])
    };
    let mut permutation = vec![0; count + 2];
    permutation[conv.output.batch] = place(conv.input.batch);
    conv.output
        .spatial
        .iter()
        .zip(&conv.input.spatial)
        .for_each(|(&to, &from)| permutation[to] = place(from));
    Some((0..taps).map(term).reduce(|sum, term| sum + term)?.transpose(&permutation))
}

//! Dots and convolutions.

use super::in_order;
use super::reduction::{span, transposed};
use crate::backward::Site;
use phlox_hlo::{Convolution, Dot, ImageDims, KernelDims, Op, Value, WindowDim};
use phlox_shape::{Result, Shape};

pub(super) fn dot<'b>(site: &mut Site<'_, 'b>, dot: &Dot, g: Value<'b>) -> Result<()> {
    let (b, x) = (site.context.b, site.x);
    let (batch, summed) = ([&dot.lhs_batch, &dot.rhs_batch], [&dot.lhs_contracting, &dot.rhs_contracting]);
    let free = [dot.lhs_free(x[0].rank()), dot.rhs_free(x[1].rank())];
    let (first, second) = (batch[0].len(), batch[0].len() + free[0].len());
    let free_in_g = [first..second, second..g.rank()];
    for (own, other) in [(0, 1), (1, 0)] {
        site.give(own, || {
            // The other operand's summed dimensions come out in its own order.
            let mut pairs: Vec<_> = summed[other].iter().zip(summed[own]).collect();
            pairs.sort_unstable();
            let restored: Vec<_> = pairs.into_iter().map(|pair| *pair.1).collect();
            // An operand, its batch and summed dimensions, and those of `own` that the rest become.
            let of_g = (g, Vec::from_iter(0..first), Vec::from_iter(free_in_g[other].clone()), &free[own]);
            let of_other = (x[other], batch[other].clone(), free[other].clone(), &restored);
            // In this order, a plain matrix product needs no transposition afterwards.
            let (left, right) = if own == 0 { (of_g, of_other) } else { (of_other, of_g) };
            let mut back = Dot::new(left.2, right.2).with_batch(left.1, right.1);
            back.precision.operands.clone_from(&dot.precision.operands);
            let product =
                b.op_with_shape(Op::Dot(Box::new(back)), &[left.0, right.0], Shape::scalar(x[own].ty()));
            in_order(product, &[&batch[own][..], left.3, right.3].concat())
        });
    }
    Ok(())
}

/// Cuts dimension `from` into `groups`, and lays them end to end along `to`.
fn regrouped(x: Value, groups: usize, from: usize, to: usize) -> Value {
    if groups == 1 {
        return x;
    }
    let size = x.size(from) / groups;
    let mut sizes = x.dims();
    sizes.splice(from..=from, [groups, size]);
    let mut order: Vec<_> = (0..sizes.len()).filter(|&d| d != from).collect();
    order.insert(to, from);
    x.reshape(&sizes).transpose(&order).flatten(to..=to + 1)
}

pub(super) fn convolution<'b>(site: &mut Site<'_, 'b>, forward: &Convolution, g: Value<'b>) -> Result<()> {
    let (b, x, weights) = (site.context.b, site.x[0], site.x[1]);
    let Convolution { window, input, kernel, output, feature_groups, batch_groups, .. } = forward;
    let sizes = |i: usize| (&window[i], x.size(input.spatial[i]), g.size(output.spatial[i]));
    let spatial_if = |reversed: bool| -> Vec<_> {
        window
            .iter()
            .zip(&kernel.spatial)
            .filter(|pair| pair.0.reversed == reversed)
            .map(|pair| *pair.1)
            .collect()
    };
    let run = |mut back: Convolution, operands: [Value<'b>; 2], like: Value| {
        back.precision.operands.clone_from(&forward.precision.operands);
        b.op_with_shape(Op::Convolution(Box::new(back)), &operands, Shape::scalar(like.ty()))
    };
    site.give(0, || {
        let window =
            (0..window.len()).map(sizes).map(|(dim, inputs, outputs)| transposed(dim, inputs, outputs));
        let (input_feature, output_feature) = (kernel.output_feature, kernel.input_feature);
        let swapped = KernelDims { input_feature, output_feature, spatial: kernel.spatial.clone() };
        let mut back = Convolution::new(window.collect(), output.clone(), swapped, input.clone());
        back.feature_groups = feature_groups * batch_groups;
        let weights = regrouped(weights, back.feature_groups, input_feature, output_feature);
        regrouped(
            run(back, [g, weights.reverse(&spatial_if(false))], x),
            *batch_groups,
            input.feature,
            input.batch,
        )
    });
    // The cotangent slides over the input as a kernel, and the batch is what is summed.
    site.give(1, || {
        let window = (0..window.len()).map(sizes).map(|(dim, inputs, outputs)| WindowDim {
            size: outputs,
            stride: dim.window_dilation,
            window_dilation: dim.stride,
            high: span(dim.size, dim.window_dilation) - 1 + span(outputs, dim.stride)
                - span(inputs, dim.base_dilation)
                - dim.low,
            reversed: false,
            ..*dim
        });
        let mut back = Convolution::new(
            window.collect(),
            ImageDims { batch: input.feature, feature: input.batch, spatial: input.spatial.clone() },
            KernelDims {
                input_feature: output.batch,
                output_feature: output.feature,
                spatial: output.spatial.clone(),
            },
            ImageDims {
                batch: kernel.input_feature,
                feature: kernel.output_feature,
                spatial: kernel.spatial.clone(),
            },
        );
        (back.feature_groups, back.batch_groups) = (*batch_groups, *feature_groups);
        run(back, [x, g], weights).reverse(&spatial_if(true))
    });
    Ok(())
}

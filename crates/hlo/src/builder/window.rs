//! Convolution and pooling.

use super::Value;
use crate::{BinaryOp, Convolution, ImageDims, KernelDims, Op, WindowDim};
use phlox_shape::{Error, Result, ensure};

/// How the window of a convolution or a pooling slides. Each list has one entry for each spatial dimension, or
/// one for all.
///
/// ```
/// let halving = phlox_hlo::WindowOptions::default().stride(&[2]).same_padding().channels_last();
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct WindowOptions {
    stride: Option<Vec<usize>>,
    padding: Option<Vec<(usize, usize)>>,
    is_same: bool,
    dilation: Option<Vec<usize>>,
    groups: Option<usize>,
    is_channels_last: bool,
}

impl WindowOptions {
    /// The step between windows. The default is 1 for a convolution, and the window's size for pooling.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: Some(stride.to_vec()), ..self }
    }

    /// The padding before and after. The default is none.
    pub fn padding(self, padding: &[(usize, usize)]) -> Self {
        Self { padding: Some(padding.to_vec()), is_same: false, ..self }
    }

    /// Pads so that each size is the input's divided by the stride, rounded up. An odd element goes at the end.
    pub fn same_padding(self) -> Self {
        Self { padding: None, is_same: true, ..self }
    }

    /// The distance between a window's taps. The default is 1.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: Some(dilation.to_vec()), ..self }
    }

    /// The number of groups that a convolution's channels form. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Takes images as `[batch, spatial..., channels]` and kernels as `[spatial..., in / groups, out]`. The default
    /// is `[batch, channels, spatial...]` and `[out, in / groups, spatial...]`.
    pub fn channels_last(self) -> Self {
        Self { is_channels_last: true, ..self }
    }

    fn image(&self, x: Value) -> Result<ImageDims> {
        let rank = x.array()?.rank();
        ensure!(rank >= 2, "{} lacks a batch and a channel dimension", x.shape());
        let feature = if self.is_channels_last { rank - 1 } else { 1 };
        Ok(ImageDims { batch: 0, feature, spatial: (1..rank).filter(|&d| d != feature).collect() })
    }

    fn window(
        &self,
        x: Value,
        image: &ImageDims,
        taps: &[usize],
        strides: &[usize],
    ) -> Result<Vec<WindowDim>> {
        let (shape, count) = (x.array()?, image.spatial.len());
        let taps = each("sizes", taps, count)?;
        let strides = each("strides", self.stride.as_deref().unwrap_or(strides), count)?;
        let dilations = each("dilations", self.dilation.as_deref().unwrap_or(&[1]), count)?;
        let paddings = each("paddings", self.padding.as_deref().unwrap_or(&[(0, 0)]), count)?;
        let dim = |(i, &d): (usize, &usize)| {
            let (size, stride, window_dilation, length) =
                (taps[i], strides[i], dilations[i], shape.dims()[d]);
            ensure!(
                size > 0 && stride > 0 && window_dilation > 0,
                "sizes, strides and dilations must be positive"
            );
            let (mut low, mut high) = paddings[i];
            if self.is_same {
                ensure!(
                    stride == 1 || !shape.is_dynamic_dim(d),
                    "the padding of {shape} would depend on its size"
                );
                let last = length.saturating_sub(1) / stride * stride;
                let total = (size - 1)
                    .saturating_mul(window_dilation)
                    .saturating_add(last + 1)
                    .saturating_sub(length);
                (low, high) = if length == 0 { (0, 0) } else { (total / 2, total - total / 2) };
            }
            // Shape inference refuses what is too large.
            let [low, high] = [low, high].map(|edge| i64::try_from(edge).unwrap_or(i64::MAX));
            Ok(WindowDim { size, stride, low, high, window_dilation, ..WindowDim::default() })
        };
        image.spatial.iter().enumerate().map(dim).collect()
    }
}

fn each<T: Copy>(role: &str, given: &[T], count: usize) -> Result<Vec<T>> {
    match given {
        [all] => Ok(vec![*all; count]),
        _ if given.len() == count => Ok(given.to_vec()),
        _ => Err(Error::invalid(format!("there are {} {role} for {count} spatial dimensions", given.len()))),
    }
}

impl Value<'_> {
    /// Slides `kernel`, unflipped, over these images, in any number of spatial dimensions. The padding is zeros.
    #[track_caller]
    pub fn conv(self, kernel: Self, options: &WindowOptions) -> Self {
        self.builder.attempt("conv", || {
            let (image, shape, rank) = (options.image(self)?, kernel.array()?, self.rank());
            ensure!(shape.rank() == rank, "{} and the kernel {shape} differ in rank", self.shape());
            let (output_feature, input_feature, spatial) =
                if options.is_channels_last { (rank - 1, rank - 2, 0..rank - 2) } else { (0, 1, 2..rank) };
            let window = options.window(self, &image, &shape.dims()[spatial.clone()], &[1])?;
            let dims = KernelDims { input_feature, output_feature, spatial: spatial.collect() };
            let mut convolution = Convolution::new(window, image.clone(), dims, image);
            convolution.feature_groups = options.groups.unwrap_or(1);
            Ok(self.builder.op(Op::Convolution(Box::new(convolution)), &[self, kernel]))
        })
    }

    /// The greatest element in each window of `sizes`, leaving out the padding.
    #[track_caller]
    pub fn max_pool(self, sizes: &[usize], options: &WindowOptions) -> Self {
        self.builder
            .attempt("max_pool", || Ok(self.pool(BinaryOp::Maximum, self.limit(false), sizes, options)?.0))
    }

    /// The mean of each window of `sizes`, in which the padding counts as zeros.
    #[track_caller]
    pub fn avg_pool(self, sizes: &[usize], options: &WindowOptions) -> Self {
        self.widened("avg_pool", |x| {
            let (sums, taps) = x.pool(BinaryOp::Add, x.builder.int(x.ty(), 0), sizes, options)?;
            Ok(sums / taps)
        })
    }

    /// The windows' results, and the number of taps in each.
    fn pool(
        self,
        op: BinaryOp,
        initial: Self,
        sizes: &[usize],
        options: &WindowOptions,
    ) -> Result<(Self, f64)> {
        ensure!(options.groups.is_none(), "only a convolution has groups");
        let (image, mut window) = (options.image(self)?, vec![WindowDim::default(); self.rank()]);
        for (&d, dim) in image.spatial.iter().zip(options.window(self, &image, sizes, sizes)?) {
            window[d] = dim;
        }
        let (taps, reducer) =
            (window.iter().map(|dim| dim.size as f64).product(), self.builder.combiner(op, self.ty()));
        Ok((self.builder.op(Op::ReduceWindow { window, reducer }, &[self, initial]), taps))
    }
}

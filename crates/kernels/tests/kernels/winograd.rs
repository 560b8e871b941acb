//! Convolutions by Winograd's method, against the plain sums in `f64` and the library's direct ones.

use crate::harness::{Case, Random, Value, decode, encode};
use phlox_kernels::*;
use phlox_shape::ElementType::F32;

/// A 3 by 3 layer on images whose features are innermost.
#[derive(Clone, Copy, Debug)]
struct Layer {
    /// The number of images, and the rows and columns of each output.
    images: [usize; 3],
    /// The input and output features.
    features: [usize; 2],
    padding: [i64; 2],
    /// Whether the weights are reversed and have their input features innermost, as in a gradient.
    backwards: bool,
}

impl Layer {
    fn conv(self, direct: bool) -> Conv {
        let ([batch, rows, columns], [c, k]) = (self.images, self.features);
        let dim = |size, stride: usize| Dim { size, stride: stride as isize };
        let [height, width] = [0, 1].map(|d| (self.images[d + 1] as i64 + 2 - 2 * self.padding[d]) as usize);
        let spatial = |d: usize, input, kernel, output| ConvDim {
            input,
            kernel: dim(3, kernel),
            output,
            stride: 1,
            low: self.padding[d],
            window_dilation: 1,
            base_dilation: 1,
            reversed: self.backwards,
        };
        Conv {
            types: GemmTypes::uniform(F32),
            input_batch: dim(batch, height * width * c),
            input_feature: dim(c, 1),
            kernel_input: dim(c, if self.backwards { 1 } else { k }),
            kernel_output: dim(k, if self.backwards { c } else { 1 }),
            output_batch: dim(batch, rows * columns * k),
            output_feature: dim(k, 1),
            spatial: vec![
                spatial(1, dim(width, c), c * k, dim(columns, k)),
                spatial(0, dim(height, width * c), 3 * c * k, dim(rows, columns * k)),
            ],
            feature_groups: 1,
            batch_groups: 1,
            direct,
        }
    }

    fn operands(self, random: &mut Random) -> [Vec<Value>; 2] {
        let Dim { size, stride } = self.conv(true).input_batch;
        [size * stride as usize, 9 * self.features[0] * self.features[1]]
            .map(|count| random.values(F32, count))
    }

    fn exact(self, [x, w]: &[Vec<Value>; 2]) -> Vec<f64> {
        let (conv, [batch, rows, columns], [c, k]) = (self.conv(true), self.images, self.features);
        let mut y = vec![0.0; batch * rows * columns * k];
        for (pixel, sums) in y.chunks_exact_mut(k).enumerate() {
            let place = |dim: &ConvDim, at: usize| {
                Some(
                    usize::try_from(at as i64 - dim.low).ok().filter(|&at| at < dim.input.size)?
                        * dim.input.stride as usize,
                )
            };
            for tap in 0..9 {
                let (row, column) = (pixel / columns % rows + tap / 3, pixel % columns + tap % 3);
                let (Some(i), Some(j)) = (place(&conv.spatial[1], row), place(&conv.spatial[0], column))
                else {
                    continue;
                };
                let x = &x[pixel / columns / rows * conv.input_batch.stride as usize + i + j..][..c];
                let w = &w[if self.backwards { 8 - tap } else { tap } * c * k..];
                let (down, across) = (conv.kernel_input.stride as usize, conv.kernel_output.stride as usize);
                for (n, sum) in sums.iter_mut().enumerate() {
                    *sum += (0..c).map(|m| x[m].re * w[m * down + n * across].re).sum::<f64>();
                }
            }
        }
        y
    }

    /// The outputs on each instruction set.
    fn run(self, operands: &[Vec<Value>; 2], direct: bool) -> Vec<Vec<f64>> {
        let (inputs, outputs) =
            (operands.iter().map(|x| encode(F32, x)), self.images.iter().product::<usize>());
        let case =
            Case::new(Call::Conv(self.conv(direct)), inputs.collect(), vec![4 * outputs * self.features[1]]);
        case.run()
            .iter()
            .map(|(_, outputs)| decode(F32, &outputs[0]).iter().map(|y| y.re).collect())
            .collect()
    }
}

const LAYERS: [Layer; 5] = [
    Layer { images: [1, 14, 14], features: [32, 32], padding: [1, 1], backwards: false },
    Layer { images: [3, 7, 9], features: [19, 70], padding: [0, 2], backwards: true },
    Layer { images: [2, 5, 41], features: [65, 17], padding: [-1, 1], backwards: false },
    Layer { images: [1, 9, 16], features: [131, 32], padding: [2, 0], backwards: false },
    Layer { images: [10, 4, 4], features: [16, 144], padding: [1, 1], backwards: true },
];

#[test]
fn errors_stay_within_four_times_the_direct_sums() {
    let random = &mut Random(1);
    for (number, layer) in LAYERS.into_iter().enumerate() {
        let mut operands = layer.operands(random);
        // Activations are often all of one sign.
        if number % 2 == 1 {
            operands[0].iter_mut().for_each(|x| x.re = x.re.abs());
        }
        let exact = layer.exact(&operands);
        let error = |found: &[f64]| found.iter().zip(&exact).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        for (found, direct) in layer.run(&operands, false).iter().zip(layer.run(&operands, true)) {
            assert!(*found != direct, "{layer:?} was computed directly");
            assert!(found.iter().all(|y| y.is_finite()) && error(found) <= 4.0 * error(&direct), "{layer:?}");
        }
    }
}

#[test]
fn what_is_not_finite_reaches_only_its_own_windows() {
    let (random, layer) = (&mut Random(2), LAYERS[1]);
    let mut operands = layer.operands(random);
    for value in [f64::INFINITY, f64::NAN, f64::NEG_INFINITY, f64::INFINITY] {
        let at = random.below(operands[0].len());
        operands[0][at] = value.into();
    }
    let exact = layer.exact(&operands);
    for found in layer.run(&operands, false) {
        assert!(found.iter().zip(&exact).all(|(a, b)| a.is_finite() == b.is_finite()));
    }
}

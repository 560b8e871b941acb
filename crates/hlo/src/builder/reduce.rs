//! Reductions by name.

use super::Value;
use crate::{BinaryOp, Direction, Op, WindowDim};
use phlox_shape::{Array, ElementType, Scalar, Shape, ensure};

/// The type of the indices into a dimension of `size`.
pub(super) fn index_type(size: usize) -> ElementType {
    if i32::try_from(size).is_ok() { ElementType::S32 } else { ElementType::S64 }
}

impl Value<'_> {
    /// The greatest or the least number of this type.
    #[track_caller]
    pub(super) fn limit(self, greatest: bool) -> Self {
        let (ty, sign) = (self.ty(), if greatest { 1.0 } else { -1.0 });
        let value = match ty.real().float_format() {
            Some(format) if format.decode(format.encode(f64::INFINITY)).is_infinite() => {
                let infinity = sign * f64::INFINITY;
                Scalar::Complex(phlox_shape::Complex::new(infinity, infinity))
            }
            Some(format) if greatest || format.signed => {
                Scalar::Float(sign * format.decode(format.max_finite()))
            }
            Some(format) => Scalar::Float(format.decode(0)),
            None if ty == ElementType::Pred => Scalar::Pred(greatest),
            // The conversion saturates.
            None => Scalar::Float(sign * f64::INFINITY),
        };
        self.builder.constant(Array::from_scalar(ty, value))
    }

    /// The greatest element over `dims`, or NaN if there is one. For `pred`, whether any holds.
    #[track_caller]
    pub fn reduce_max(self, dims: &[usize]) -> Self {
        self.fold(BinaryOp::Maximum, self.limit(false), dims)
    }

    /// The least element over `dims`, or NaN if there is one. For `pred`, whether all hold.
    #[track_caller]
    pub fn reduce_min(self, dims: &[usize]) -> Self {
        self.fold(BinaryOp::Minimum, self.limit(true), dims)
    }

    /// Multiplies over `dims`.
    #[track_caller]
    pub fn product(self, dims: &[usize]) -> Self {
        self.fold(BinaryOp::Multiply, 1, dims)
    }

    /// The mean of floats over `dims`.
    #[track_caller]
    pub fn mean(self, dims: &[usize]) -> Self {
        self.widened("mean", |x| {
            let one = x.builder.int(ElementType::S64, 1);
            let count = dims.iter().try_fold(one, |n, &d| x.running_size(d, n.ty()).map(|size| n * size))?;
            Ok(x.sum(dims) / count.convert(x.ty()))
        })
    }

    /// [`Value::sum`], leaving `dims` with size 1.
    #[track_caller]
    pub fn sum_keepdim(self, dims: &[usize]) -> Self {
        self.keep(self.sum(dims), dims)
    }

    /// [`Value::mean`], leaving `dims` with size 1.
    #[track_caller]
    pub fn mean_keepdim(self, dims: &[usize]) -> Self {
        self.keep(self.mean(dims), dims)
    }

    /// [`Value::reduce_max`], leaving `dims` with size 1.
    #[track_caller]
    pub fn max_keepdim(self, dims: &[usize]) -> Self {
        self.keep(self.reduce_max(dims), dims)
    }

    /// [`Value::reduce_min`], leaving `dims` with size 1.
    #[track_caller]
    pub fn min_keepdim(self, dims: &[usize]) -> Self {
        self.keep(self.reduce_min(dims), dims)
    }

    fn keep(self, reduced: Self, dims: &[usize]) -> Self {
        let sizes =
            self.dims().into_iter().enumerate().map(|(d, size)| if dims.contains(&d) { 1 } else { size });
        reduced.reshape(&sizes.collect::<Vec<_>>())
    }

    /// The index along `dim` of the first NaN, or else the first greatest element. It is `s32` if the size fits.
    #[track_caller]
    pub fn argmax(self, dim: usize) -> Self {
        self.first_best("argmax", Direction::Gt, dim)
    }

    /// As [`Value::argmax`], for the least element.
    #[track_caller]
    pub fn argmin(self, dim: usize) -> Self {
        self.first_best("argmin", Direction::Lt, dim)
    }

    #[track_caller]
    fn first_best(self, name: &str, better: Direction, dim: usize) -> Self {
        let b = self.builder;
        b.attempt(name, || {
            let size = self.checked_size(dim)?;
            ensure!(size > 0, "dimension {dim} of {} is empty", self.shape());
            let types = [self.ty(), index_type(size)];
            let reducer = b.computation(name, |b| {
                let [[x, i], [y, j]] = [types; 2].map(|types| types.map(|ty| b.parameter(Shape::scalar(ty))));
                let (wins, ties) = (x.compare(better, y) | x.ne(x), x.eq(y) & i.lt(j));
                b.tuple(&[wins.select(x, y), (wins | ties).select(i, j)])
            });
            let (indices, worst) = (b.iota(types[1], &self.dims(), dim), self.limit(better == Direction::Lt));
            Ok(b.op(Op::Reduce { dims: vec![dim], reducer }, &[self, indices, worst, b.int(types[1], 0)])
                .element(1))
        })
    }

    /// The sum along `dim` of each element and those before it.
    #[track_caller]
    pub fn cumsum(self, dim: usize) -> Self {
        let b = self.builder;
        b.attempt("cumsum", || {
            let (size, mut window) =
                (self.checked_size(dim)?.max(1), vec![WindowDim::default(); self.rank()]);
            window[dim] = WindowDim { size, low: size as i64 - 1, ..WindowDim::default() };
            let reducer = b.combiner(BinaryOp::Add, self.ty());
            Ok(b.op(Op::ReduceWindow { window, reducer }, &[self, b.int(self.ty(), 0)]))
        })
    }
}

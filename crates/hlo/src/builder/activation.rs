//! The functions between a network's layers. Floats narrower than `f32` are computed in it, and rounded once.

use super::Value;
use phlox_shape::{ElementType, Error, Result, ensure};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

impl Value<'_> {
    /// Applies `function` to these floats, in `f32` if they are narrower.
    #[track_caller]
    pub(super) fn widened(self, name: &str, function: impl FnOnce(Self) -> Result<Self>) -> Self {
        self.builder.attempt(name, || {
            let shape = self.array()?;
            ensure!(shape.ty().real().is_float(), "{shape} must be converted to a floating-point type first");
            Ok(function(self.convert(shape.ty().accumulator()))?.convert(shape.ty()))
        })
    }

    /// Zero where this is not positive. NaN stays, and the gradient at zero is zero.
    #[track_caller]
    pub fn relu(self) -> Self {
        let zero = self.builder.int(self.ty(), 0);
        self.le(zero).select(zero, self)
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(self) -> Self {
        self.widened("silu", |x| Ok(x * x.sigmoid()))
    }

    /// `x` times the normal distribution function of `x`.
    #[track_caller]
    pub fn gelu(self) -> Self {
        self.widened("gelu", |x| Ok(x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0)))
    }

    /// The approximation of [`Value::gelu`] by `tanh` that GPT-2 uses.
    #[track_caller]
    pub fn gelu_tanh(self) -> Self {
        let scale = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        self.widened("gelu_tanh", |x| Ok(x * 0.5 * (((x + x * x * x * 0.044715) * scale).tanh() + 1.0)))
    }

    /// The exponentials, scaled to sum to 1 along `dim`.
    #[track_caller]
    pub fn softmax(self, dim: usize) -> Self {
        self.widened("softmax", |x| {
            let e = x.below_max(dim)?.exp();
            Ok(e / e.spread(e.sum(&[dim]), dim))
        })
    }

    /// The logarithm of [`Value::softmax`], which stays finite where that is zero.
    #[track_caller]
    pub fn log_softmax(self, dim: usize) -> Self {
        self.widened("log_softmax", |x| {
            let shifted = x.below_max(dim)?;
            Ok(shifted - x.spread(shifted.exp().sum(&[dim]).log(), dim))
        })
    }

    /// The shift keeps `exp` from overflowing. It cancels, so it needs no gradient.
    fn below_max(self, dim: usize) -> Result<Self> {
        self.checked_size(dim)?;
        Ok(self - self.spread(self.reduce_max(&[dim]).stop_gradient(), dim))
    }

    /// Repeats `reduced` along the dimension of this that it lacks.
    fn spread(self, reduced: Self, dim: usize) -> Self {
        reduced.broadcast(&self.dims(), &(0..self.rank()).filter(|&d| d != dim).collect::<Vec<_>>())
    }

    /// The same array, through which no gradient flows.
    #[track_caller]
    pub fn stop_gradient(self) -> Self {
        self.builder.attempt("stop_gradient", || {
            let ty = self.array()?.ty();
            if ty.is_complex() {
                return Ok(self
                    .real()
                    .stop_gradient()
                    .binary(crate::BinaryOp::Complex, self.imag().stop_gradient()));
            } else if !ty.is_float() {
                return Ok(self);
            }
            // Integers have no gradient, and this way says so in every serialised form.
            let bits = ElementType::integer(ty.bits(), false);
            let bits = bits.ok_or_else(|| Error::unimplemented(format!("{ty} must be widened first")))?;
            Ok(self.bitcast_convert(bits).bitcast_convert(ty))
        })
    }
}

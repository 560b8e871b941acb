//! Random numbers from an explicit key.
//!
//! The key is Threefry's. Draws count from 0 and new keys from 2^63, so the two never share a block.

use super::{Value, number};
use crate::{BinaryOp, Op, RngAlgorithm};
use phlox_shape::ElementType::{self, Bf16, F16, F32, F64, U32, U64};
use phlox_shape::{Error, Result, Scalar, Shape, ensure};
use std::ops::Range;

impl Value<'_> {
    /// `N` independent keys from this one: `let [a, b] = key.random_split()`.
    ///
    /// A key is any `u64[]`. The same key always gives the same numbers, so use each for one draw.
    #[track_caller]
    pub fn random_split<const N: usize>(self) -> [Self; N] {
        self.builder.places.note();
        std::array::from_fn(|i| self.random_fold_in(self.builder.int(U64, i as i128)))
    }

    /// Key number `index` of [`Value::random_split`], for an integer scalar such as a loop's counter.
    #[track_caller]
    pub fn random_fold_in(self, index: Self) -> Self {
        self.builder.attempt("random_fold_in", || {
            let shape = index.array()?;
            ensure!(shape.rank() == 0 && shape.ty().is_integer(), "{shape} is not an integer scalar");
            self.bits(index.convert(U64) | 1u64 << 63, U64, &[])
        })
    }

    /// Floats from 0 up to but not including 1, drawn with this key.
    #[track_caller]
    pub fn random_uniform(self, ty: ElementType, dims: &[usize]) -> Self {
        self.builder.attempt("random_uniform", || {
            // With no more bits than the type holds, nothing rounds up to 1.
            let (digits, word) = (digits(ty)?, if ty == F64 { U64 } else { U32 });
            let whole = self.bits(self.builder.int(U64, 0), word, dims)? >> (word.bits() - digits);
            Ok((whole.convert(ty.accumulator()) * (1.0 / (1u64 << digits) as f64)).convert(ty))
        })
    }

    /// Floats with mean 0 and variance 1, drawn with this key.
    #[track_caller]
    pub fn random_normal(self, ty: ElementType, dims: &[usize]) -> Self {
        self.builder.attempt("random_normal", || {
            digits(ty).and(self.check_key())?;
            // Box and Muller's transform.
            let [u, v] = self.pair().map(|key| key.random_uniform(ty.accumulator(), dims));
            Ok((((1.0 - u).log() * -2.0).sqrt() * (v * std::f64::consts::TAU).cos()).convert(ty))
        })
    }

    /// Integers in `range`, each as likely as the next, drawn with this key.
    #[track_caller]
    pub fn random_integers(self, ty: ElementType, dims: &[usize], range: Range<i64>) -> Self {
        self.builder.attempt("random_integers", || {
            ensure!(ty.is_integer(), "{ty} is not an integer type");
            ensure!(!range.is_empty(), "the range {range:?} is empty");
            for end in [range.start, range.end - 1] {
                number::check(ty, Scalar::Int(end.into()))?;
            }
            self.check_key()?;
            // The whole part of the span times a fraction of 128 bits, whose bias is below 2^-64.
            let (span, zero) = (range.end.abs_diff(range.start), self.builder.int(U64, 0));
            let [high, low] = self.pair().map(|key| key.bits(zero, U64, dims));
            let (high, spill) = (high?, low?.binary(BinaryOp::Mulhi, span));
            let carry = (high * span + spill).lt(spill).convert(U64);
            Ok((high.binary(BinaryOp::Mulhi, span) + carry + range.start as u64).convert(ty))
        })
    }

    /// Two keys for one draw, which `random_split` does not hand out.
    fn pair(self) -> [Self; 2] {
        [0, 1].map(|i| self.random_fold_in(self.builder.int(U64, (1 << 63) - 1 - i)))
    }

    fn check_key(self) -> Result<()> {
        ensure!(self.shape().compatible(&Shape::scalar(U64)), "a key must be u64[], not {}", self.shape());
        Ok(())
    }

    fn bits(self, counter: Self, ty: ElementType, dims: &[usize]) -> Result<Self> {
        self.check_key()?;
        let state = self.builder.stack(&[self, counter], 0);
        let shape = Shape::tuple([state.shape(), Shape::array(ty, dims)]);
        Ok(self
            .builder
            .op_with_shape(Op::RngBitGenerator(RngAlgorithm::ThreeFry), &[state], shape)
            .element(1))
    }
}

/// The bits of a float's significand.
fn digits(ty: ElementType) -> Result<u32> {
    let format = ty.float_format().filter(|_| matches!(ty, F16 | Bf16 | F32 | F64));
    let format = format.ok_or_else(|| Error::invalid(format!("{ty} is not f16, bf16, f32 or f64")))?;
    Ok(format.mantissa_bits + 1)
}

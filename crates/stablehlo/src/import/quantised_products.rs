//! Dots and convolutions that multiply the stored integers, and apply the scales to the sums.

use super::arrays::{self, stretch};
use super::quantised::{quantise, spread};
use super::scope::Site;
use crate::quantisation::Quantisation;
use crate::tree::Type;
use phlox_hlo::{Op, Value};
use phlox_shape::ElementType::{self, S8, S32, U8};
use phlox_shape::{Result, Scalar, Shape};

/// A dot or a convolution.
struct Product {
    op: Op,
    /// For each operand, the dimensions that may shrink to 1 if it is the same all along them.
    free: [Vec<usize>; 2],
    /// The dimension of the result that each of the right operand's becomes, unless it is summed.
    places: Vec<Option<usize>>,
}

impl Product {
    fn of(site: &Site, name: &str, lhs: Value, rhs: Value) -> Result<Self> {
        let mut places = vec![None; rhs.rank()];
        let mut place = |from: usize, to: usize| places.get_mut(from).map_or((), |place| *place = Some(to));
        if name.starts_with("dot") {
            let dot = if name == "dot" { arrays::plain_dot(site)? } else { arrays::dot_dimensions(site)? };
            let rest = |x: Value, batch: &[usize], summed: &[usize]| {
                Vec::from_iter((0..x.rank()).filter(|d| !batch.contains(d) && !summed.contains(d)))
            };
            let free = [
                rest(lhs, &dot.lhs_batch, &dot.lhs_contracting),
                rest(rhs, &dot.rhs_batch, &dot.rhs_contracting),
            ];
            dot.rhs_batch.iter().enumerate().for_each(|(to, &from)| place(from, to));
            free[1].iter().zip(dot.rhs_batch.len() + free[0].len()..).for_each(|(&from, to)| place(from, to));
            return Ok(Self { op: Op::Dot(Box::new(dot)), free, places });
        }
        let c = arrays::convolution_dimensions(site)?;
        place(c.kernel.output_feature, c.output.feature);
        let free = [
            Vec::from_iter((c.batch_groups == 1).then_some(c.input.batch)),
            Vec::from_iter((c.batch_groups == 1 && c.feature_groups == 1).then_some(c.kernel.output_feature)),
        ];
        Ok(Self { op: Op::Convolution(Box::new(c)), free, places })
    }

    fn apply<'b>(&self, lhs: Value<'b>, rhs: Value<'b>, ty: ElementType) -> Value<'b> {
        lhs.builder().op_with_shape(self.op.clone(), &[lhs, rhs], Shape::scalar(ty))
    }

    /// The fewest ones that can stand for an operand full of them.
    fn ones<'b>(&self, side: usize, like: Value<'b>) -> Value<'b> {
        let size = |(d, size)| if self.free[side].contains(&d) { 1 } else { size };
        like.builder().int(S8, 1).splat(&Vec::from_iter(like.dims().into_iter().enumerate().map(size)))
    }

    /// The most terms in one sum.
    fn terms(&self, rhs: Value) -> f64 {
        let summed = rhs.dims().into_iter().zip(&self.places).filter(|(_, place)| place.is_none());
        summed.map(|(size, _)| size as f64).product()
    }
}

/// The product, unless it must go by way of floats.
pub(super) fn import<'b>(site: &Site<'_, 'b>, name: &str) -> Result<Option<Value<'b>>> {
    let (&[lhs, rhs, ..], [result]) = (&site.operands[..], &site.declared[..]) else { return Ok(None) };
    let Some(right) = site.quantisation(1).filter(|q| q.storage.bits() <= 8) else { return Ok(None) };
    let product = Product::of(site, name, lhs, rhs)?;
    let axis = right.axis.and_then(|axis| *product.places.get(axis)?);
    if axis.is_some() != right.axis.is_some() {
        return Ok(None);
    }
    // An integer that is exact in bf16 is not always so in f8.
    let is_weight_only = lhs.ty().is_float() && lhs.ty().bits() >= 16 && right.is_symmetric();
    let (sums, factor) = match site.quantisation(0) {
        None if is_weight_only => (product.apply(lhs, rhs.convert(lhs.ty()), lhs.ty().accumulator()), 1.0),
        Some(left)
            if left.axis.is_none()
                && left.storage.bits() <= 8
                && reach(left) * reach(right) * product.terms(rhs) <= f64::from(i32::MAX) =>
        {
            (integer_sums(&product, (lhs, left), (rhs, right), axis)?, rounded(left, left.scales[0]))
        }
        _ => return Ok(None),
    };
    let scales = Vec::from_iter(right.scales.iter().map(|&scale| factor * rounded(right, scale)));
    if sums.ty() == S32 && holds_sums(result, axis, &scales) {
        return Ok(Some(sums));
    }
    let sums = sums.convert(right.expressed.accumulator());
    let floats = sums * spread(sums, axis, scales.into_iter().map(Scalar::Float))?;
    Ok(Some(match result.quantisation() {
        Some(to) => quantise(floats, to)?,
        None => floats.convert(site.result_type()?),
    }))
}

/// A scale as the type that it is for has it.
fn rounded(q: &Quantisation, scale: f64) -> f64 {
    Scalar::from_bits(q.expressed, Scalar::Float(scale).to_bits(q.expressed)).to_f64()
}

/// The greatest distance of a stored integer from its zero point.
fn reach(q: &Quantisation) -> f64 {
    let (low, high) = Quantisation::limits(q.storage).unwrap_or(q.range);
    q.zero_points.iter().map(|zero| (zero - low).max(high - zero)).max().unwrap_or(0) as f64
}

/// Whether the result's integers are the sums themselves, as its scales are theirs to within the rounding of an `f32`.
fn holds_sums(result: &Type, axis: Option<usize>, scales: &[f64]) -> bool {
    let close = |(a, b): (&f64, &f64)| (a / b - 1.0).abs() <= 2.0 * f64::from(f32::EPSILON);
    result.quantisation().is_some_and(|q| {
        (q.storage, Some(q.range), q.axis, q.scales.len())
            == (S32, Quantisation::limits(S32), axis, scales.len())
            && q.is_symmetric()
            && q.scales.iter().zip(scales).all(close)
    })
}

/// The integers as `s8`, and the zero points that they then have.
fn signed<'b>(x: Value<'b>, q: &Quantisation) -> (Value<'b>, Vec<i64>) {
    match q.storage {
        U8 => ((x ^ 128).bitcast_convert(S8), q.zero_points.iter().map(|zero| zero - 128).collect()),
        _ => (x.convert(S8), q.zero_points.clone()),
    }
}

/// The sums of `(l - a) * (r - b)`, as those of `l * r - a * r - b * (l - a)`.
///
/// Each part is the same product with ones for an operand, so padding counts as a true zero. Parts may wrap around.
fn integer_sums<'b>(
    product: &Product,
    (lhs, left): (Value<'b>, &Quantisation),
    (rhs, right): (Value<'b>, &Quantisation),
    axis: Option<usize>,
) -> Result<Value<'b>> {
    let ((lhs, a), (rhs, b)) = (signed(lhs, left), signed(rhs, right));
    let centred = |rhs: Value<'b>| {
        let sums = product.apply(lhs, rhs, S32);
        if a[0] == 0 {
            return Ok(sums);
        }
        like(product.apply(product.ones(0, lhs), rhs, S32) * a[0], sums).map(|offset| sums - offset)
    };
    let sums = centred(rhs)?;
    if b.iter().all(|&zero| zero == 0) {
        return Ok(sums);
    }
    let zero_points = spread(sums, axis, b.iter().map(|&zero| Scalar::Int(zero.into())))?;
    Ok(sums - like(centred(product.ones(1, rhs))?, sums)? * zero_points)
}

fn like<'b>(thin: Value<'b>, full: Value<'b>) -> Result<Value<'b>> {
    stretch(thin, &full.dims(), &Vec::from_iter(0..full.rank()))
}

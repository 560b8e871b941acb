//! CHLO operations: HLO's own op where there is one, and an expansion otherwise.

use super::scope::{Results, Site};
use super::{arrays, special, table};
use crate::attribute::Attribute;
use phlox_hlo::{BinaryOp, Op, RaggedDot, UnaryOp, Value};
use phlox_shape::{Array, ElementType, Error, Result, Scalar, ensure};

pub(super) fn is_hlo_op(name: &str) -> bool {
    name == "top_k" || table::elementwise(name).is_some()
}

pub(super) fn import<'b>(site: &Site<'_, 'b>, name: &str) -> Results<'b> {
    match name {
        "top_k" => {
            let largest = site.attributes.optional("largest")?.unwrap_or(true);
            site.emit(Op::TopK { k: site.get("k")?, largest })
        }
        "ragged_dot" => site.emit(Op::RaggedDot(Box::new(RaggedDot::new(
            arrays::dot_dimensions(site)?,
            site.or_default("lhs_ragged_dimensions")?,
            site.or_default("rhs_group_dimensions")?,
        )))),
        "constant_like" => {
            let ([like], ty) = (site.exactly()?, site.result_type()?);
            let &Attribute::Number(from, bits) = site.get("value")? else { return Err(table::unsupported()) };
            let value = Array::from_scalar(ty, Scalar::from_bits(from, bits.into()));
            Ok(vec![site.b.constant(value).splat(&like.dims())])
        }
        _ => match name.strip_prefix("broadcast_") {
            Some(name) => elementwise(site, name, &broadcast_operands(site)?),
            None => elementwise(site, name, &site.operands),
        }
        .map(|result| vec![result]),
    }
}

/// The operands with the result's dimensions, matched from the last as NumPy does.
fn broadcast_operands<'b>(site: &Site<'_, 'b>) -> Results<'b> {
    let rank = site.operands.iter().map(|x| x.rank()).max().unwrap_or(0);
    let given: Option<Vec<usize>> = site.attributes.optional("broadcast_dimensions")?;
    let places = |x: Value| {
        given.clone().filter(|_| x.rank() < rank).unwrap_or_else(|| (rank - x.rank()..rank).collect())
    };
    let mut sizes = vec![1; rank];
    for (d, size) in site.operands.iter().flat_map(|&x| places(x).into_iter().zip(x.dims())) {
        if d < rank && size != 1 {
            sizes[d] = size;
        }
    }
    site.operands.iter().map(|&x| arrays::stretch(x, &sizes, &places(x))).collect()
}

fn elementwise<'b>(site: &Site<'_, 'b>, name: &str, operands: &[Value<'b>]) -> Result<Value<'b>> {
    let (real, imag) = (|z: Value<'b>| z.unary(UnaryOp::Real), |z: Value<'b>| z.unary(UnaryOp::Imag));
    Ok(match (name, operands) {
        ("atan", &[z]) if z.ty().is_complex() => {
            let turned = (-imag(z)).binary(BinaryOp::Complex, real(z)).unary(UnaryOp::Atanh);
            imag(turned).binary(BinaryOp::Complex, -real(turned))
        }
        ("atan", &[x]) => x.binary(BinaryOp::Atan2, 1),
        ("conj", &[z]) if z.ty().is_complex() => real(z).binary(BinaryOp::Complex, -imag(z)),
        ("conj", &[x]) => x,
        ("square", &[z]) if z.ty().is_complex() => {
            // The factored form neither cancels nor overflows early, except to 0 times infinity.
            let (a, b) = (real(z), imag(z));
            let cancels = a.unary(UnaryOp::IsFinite) & a.abs().eq(b.abs());
            (!cancels).select((a - b) * (a + b), 0).binary(BinaryOp::Complex, a * b * 2)
        }
        ("square", &[x]) => x * x,
        ("compare", _) => site.b.op(table::comparison(site)?, operands),
        ("select", _) => site.b.op(Op::Select, operands),
        _ => match table::elementwise(name) {
            Some(op) => site.b.op(op, operands),
            None => of_floats(name, operands)?,
        },
    })
}

fn of_floats<'b>(name: &str, operands: &[Value<'b>]) -> Result<Value<'b>> {
    let ty = operands.first().ok_or_else(table::unsupported)?.ty();
    let (wide, widest) = (ty.accumulator(), ElementType::F64);
    // Once widened, `x` may be compared with infinity even if its own type has none.
    let result = match (name, operands) {
        ("is_inf", &[x]) => x.convert(wide).abs().eq(f64::INFINITY),
        ("is_pos_inf", &[x]) => x.convert(wide).eq(f64::INFINITY),
        ("is_neg_inf", &[x]) => x.convert(wide).eq(f64::NEG_INFINITY),
        ("next_after", &[x, toward]) => next_after(x, toward)?,
        ("bessel_i1e", &[x]) => special::bessel_i1e(x.convert(wide)).convert(ty),
        ("erf_inv", &[x]) => special::erf_inv(x.convert(wide)).convert(ty),
        ("erfc", &[x]) => special::erfc(x.convert(wide)).convert(ty),
        // These cancel near their zeros, and need every digit that there is.
        ("digamma", &[x]) => special::digamma(x.convert(widest)).convert(ty),
        ("lgamma", &[x]) => special::lgamma(x.convert(widest)).convert(ty),
        ("polygamma", &[n, x]) => special::polygamma(n.convert(widest), x.convert(widest)).convert(ty),
        ("zeta", &[s, q]) => special::zeta(s.convert(widest), q.convert(widest)).convert(ty),
        _ => return Err(table::unsupported()),
    };
    ensure!(ty.is_float(), "it is not defined for {ty}");
    Ok(result)
}

/// Works on the bits alone, so that denormals are not flushed.
fn next_after<'b>(x: Value<'b>, toward: Value<'b>) -> Result<Value<'b>> {
    let (b, ty) = (x.builder(), x.ty());
    let (format, unsigned) = ty
        .float_format()
        .zip(ElementType::integer(ty.bits(), false))
        .ok_or_else(|| Error::unimplemented(format!("it is not supported for {ty}")))?;
    let (from, to) = (x.bitcast_convert(unsigned), toward.bitcast_convert(unsigned));
    let (sign, magnitude) = (format.sign_mask(), format.magnitude_mask());
    let shrinks = (from & magnitude).gt(to & magnitude) | (from & sign).ne(to & sign);
    let mut stepped = shrinks.select(from - 1, from + 1);
    if format.nan() == sign {
        // Such a format has no negative zero.
        stepped = stepped.ne(sign).select(stepped, 0);
    }
    let from_zero = (to & magnitude).eq(0).select(to, (to & sign) | 1);
    let moved = from.eq(to).select(to, (from & magnitude).eq(0).select(from_zero, stepped));
    let nan = b.constant(Array::from_scalar(ty, Scalar::Float(f64::NAN)));
    Ok((x.ne(x) | toward.ne(toward)).select(nan, moved.bitcast_convert(ty)))
}

//! Values and shardings as HLO text spells them, and short summaries of arrays.

use crate::{
    Array, DeviceGroups, DeviceList, ElementType, FloatFormat, Literal, Scalar, Sharding, Specials, Subgroup,
};
use std::fmt::{self, Formatter};

/// Writes few digits that read back as the same bits.
fn float(f: &mut Formatter<'_>, format: FloatFormat, bits: u64) -> fmt::Result {
    let exact = format.decode(bits);
    if exact.is_nan() {
        let negative = bits & format.sign_mask() != 0 && format.specials != Specials::NanNegativeZero;
        f.write_str(if negative { "-nan" } else { "nan" })?;
        if format.specials == Specials::Ieee && bits & format.magnitude_mask() != format.nan() {
            write!(f, "({:#x})", bits & ((1 << format.mantissa_bits) - 1))?;
        }
        return Ok(());
    }
    let reads_back = |text: String| text.parse().ok().filter(|&short| format.encode(short) == bits);
    let short = match format.mantissa_bits {
        52 => None,
        7 | 10 if exact.fract() != 0.0 => (0..5).find_map(|digits| reads_back(format!("{exact:.digits$e}"))),
        _ => reads_back(format!("{:e}", exact as f32)),
    };
    match short.unwrap_or(exact) {
        // XLA would read `-0` as an integer.
        0.0 if exact.is_sign_negative() => f.write_str("-0.0"),
        value if value == 0.0 || (1e-5..1e15).contains(&value.abs()) => write!(f, "{value}"),
        value => write!(f, "{value:e}"),
    }
}

fn element(f: &mut Formatter<'_>, ty: ElementType, bits: u128) -> fmt::Result {
    match (ty.real().float_format(), Scalar::from_bits(ty, bits)) {
        (Some(format), Scalar::Complex(_)) => {
            let half = ty.bits() / 2;
            f.write_str("(")?;
            float(f, format, (bits & ((1 << half) - 1)) as u64)?;
            f.write_str(", ")?;
            float(f, format, (bits >> half) as u64)?;
            f.write_str(")")
        }
        (Some(format), _) => float(f, format, bits as u64),
        (None, Scalar::Int(value)) => write!(f, "{value}"),
        (None, _) => write!(f, "{}", bits != 0),
    }
}

/// Writes subarray number `index` of those with the trailing dimensions `dims`. With `edge`, only that
/// many entries at each end of a dimension appear.
fn nested(f: &mut Formatter<'_>, array: &Array, dims: &[usize], index: usize, edge: usize) -> fmt::Result {
    let Some((&size, inner)) = dims.split_first() else {
        return element(f, array.shape().ty(), array.bits(index));
    };
    let (head, tail) = if size > edge.saturating_mul(2) { (edge, size - edge) } else { (size, size) };
    f.write_str("{")?;
    for i in (0..head).chain(tail..size) {
        f.write_str(if i == tail {
            ", ..., "
        } else if i > 0 {
            ", "
        } else {
            ""
        })?;
        nested(f, array, inner, index * size + i, edge)?;
    }
    f.write_str("}")
}

/// Prints every element, as in an HLO constant.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let dims = self.shape().dims();
        // An empty array takes no memory, so nothing bounds the braces of its outer dimensions.
        if dims.contains(&0) && dims.iter().take_while(|&&size| size > 0).product::<usize>() > 1 << 16 {
            return f.write_str("{}");
        }
        nested(f, self, dims, 0, usize::MAX)
    }
}

impl Array {
    /// One line for a reader: the shape, the elements (only the corners of a large array), and for a
    /// large real array its range, mean and number of NaNs.
    pub fn summary(&self) -> String {
        const SHOWN: usize = 36;
        let (shape, count) = (self.shape(), self.shape().elements());
        if count == 0 {
            return format!("{shape} {{}}");
        } else if count <= SHOWN {
            return format!("{shape} {self}");
        }
        let shown = |edge: usize| shape.dims().iter().map(|&size| size.min(2 * edge)).product::<usize>();
        let corners = fmt::from_fn(|f| match (1..=3).rev().find(|&edge| shown(edge) <= SHOWN) {
            Some(edge) => nested(f, self, shape.dims(), 0, edge),
            None => nested(f, self, &[count], 0, 3),
        });
        let mut text = format!("{shape} {corners}");
        if shape.ty() == ElementType::Pred {
            text += &format!(" ({} true)", self.bytes().iter().filter(|&&byte| byte != 0).count());
        } else if !shape.ty().is_complex() {
            text += &self.statistics();
        }
        text
    }

    fn statistics(&self) -> String {
        let count = self.shape().elements();
        let less = |a: Scalar, b: Scalar| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => a < b,
            _ => a.to_f64() < b.to_f64(),
        };
        let mut numbers = (0..count).map(|i| (i, self.get(i))).filter(|(_, value)| !value.to_f64().is_nan());
        let Some(first) = numbers.next() else { return " (all NaN)".to_owned() };
        let (mut min, mut max, mut sum, mut seen) = (first, first, first.1.to_f64(), 1);
        for next in numbers {
            min = if less(next.1, min.1) { next } else { min };
            max = if less(max.1, next.1) { next } else { max };
            (sum, seen) = (sum + next.1.to_f64(), seen + 1);
        }
        let at = |i| fmt::from_fn(move |f| element(f, self.shape().ty(), self.bits(i)));
        let mean = format!("{:.5e}", sum / seen as f64).parse().unwrap_or(f64::NAN);
        let mean = Array::scalar(mean);
        let nans = if seen < count { format!(", {} NaN", count - seen) } else { String::new() };
        format!(" (min {}, max {}, mean {mean}{nans})", at(min.0), at(max.0))
    }
}

fn separated<T: fmt::Display>(items: &[T], separator: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        items
            .iter()
            .enumerate()
            .try_for_each(|(i, item)| write!(f, "{}{item}", if i > 0 { separator } else { "" }))
    })
}

/// Prints every element, as in an HLO constant.
impl fmt::Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Tuple(elements) => write!(f, "({})", separated(elements, ", ")),
            Self::Token => f.write_str("token"),
        }
    }
}

/// Prints as HLO text does.
impl fmt::Display for Subgroup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replicated => "replicated",
            Self::Manual => "manual",
            Self::Unreduced => "unreduced",
        })
    }
}

/// A list as it follows a grid's dimensions.
struct Devices<'a>(&'a DeviceList);

impl fmt::Display for Devices<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.briefly() {
            Some((dims, order)) if dims.len() > 1 => {
                write!(f, "<=[{}]T({})", separated(&dims, ","), separated(&order, ","))
            }
            None if !self.0.iter().eq(0..self.0.len()) => {
                separated(&Vec::from_iter(self.0.iter()), ",").fmt(f)
            }
            _ => write!(f, "<=[{}]", self.0.len()),
        }
    }
}

/// Prints as HLO text does.
impl fmt::Display for DeviceGroups {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some((count, size)) = self.grid().filter(|_| self.members().briefly().is_some()) {
            return write!(f, "[{count},{size}]{}", Devices(self.members()));
        }
        let groups: Vec<_> = self.iter().map(|group| format!("{{{}}}", separated(&group, ","))).collect();
        write!(f, "{{{}}}", groups.join(","))
    }
}

/// Prints as HLO text does.
impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicated => f.write_str("{replicated}"),
            Self::Manual => f.write_str("{manual}"),
            Self::Unreduced => f.write_str("{unreduced}"),
            Self::Unknown => f.write_str("{unknown}"),
            Self::Maximal(device) => write!(f, "{{maximal device={device}}}"),
            Self::Tuple(leaves) => write!(f, "{{{}}}", separated(leaves, ", ")),
            Self::Tiled(tiling) => {
                write!(f, "{{devices=[{}]{}", separated(&tiling.dims, ","), Devices(&tiling.devices))?;
                match &tiling.subgroups[..] {
                    [] => f.write_str("}"),
                    [Subgroup::Replicated] => f.write_str(" last_tile_dim_replicate}"),
                    subgroups => write!(f, " last_tile_dims={{{}}}}}", separated(subgroups, ", ")),
                }
            }
        }
    }
}

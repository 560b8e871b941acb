//! Shapes from text such as `f32[2,3]`.

use crate::{ArrayShape, ElementType, Error, MAX_RANK, MAX_TUPLE_DEPTH, Result, Shape, ensure};
use std::str::FromStr;

/// Reads `f32[2,<=3]`, `token[]` and tuples of them in parentheses. It takes no layouts.
impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut rest = text;
        let read = shape(&mut rest, 0).and_then(|shape| {
            ensure!(rest.trim().is_empty(), "`{}` follows the shape", rest.trim());
            shape.validate().map(|()| shape)
        });
        read.map_err(|error| error.at(format_args!("the shape `{text}`")))
    }
}

/// Reads `f32[2,<=3]`. It takes no layout.
impl FromStr for ArrayShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Shape>()?.as_array().cloned()
    }
}

fn eat(rest: &mut &str, symbol: &str) -> bool {
    rest.trim_start().strip_prefix(symbol).map(|after| *rest = after).is_some()
}

fn shape(rest: &mut &str, depth: usize) -> Result<Shape> {
    if eat(rest, "(") {
        ensure!(depth < MAX_TUPLE_DEPTH, "tuples nest deeper than the limit of {MAX_TUPLE_DEPTH}");
        let mut elements = Vec::new();
        while !eat(rest, ")") {
            ensure!(elements.is_empty() || eat(rest, ","), "expected `,` or `)`");
            elements.push(shape(rest, depth + 1)?);
        }
        return Ok(Shape::tuple(elements));
    } else if eat(rest, "token[]") {
        return Ok(Shape::Token);
    }
    let parts = rest.split_once('[').and_then(|(name, after)| Some((name.trim(), after.split_once(']')?)));
    let (name, (sizes, after)) =
        parts.ok_or_else(|| Error::invalid("expected an array such as `f32[2,3]`"))?;
    *rest = after;
    let ty = ElementType::from_name(name).ok_or_else(|| Error::invalid(format!("`{name}` is no type")))?;
    let (mut dims, mut dynamic) = (Vec::new(), Vec::new());
    for mut size in sizes.split(',').filter(|_| !sizes.trim().is_empty()) {
        dynamic.extend(eat(&mut size, "<=").then_some(dims.len()));
        dims.push(size.trim().parse().map_err(|_| Error::invalid(format!("`{}` is no size", size.trim())))?);
    }
    ensure!(dims.len() <= MAX_RANK, "the rank is above the limit of {MAX_RANK}");
    Ok(dynamic.into_iter().fold(ArrayShape::new(ty, dims), |shape, d| shape.with_dynamic_dim(d, true)).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_reads_back_and_the_rest_is_refused() {
        for text in ["f32[2,3]", "pred[]", "bf16[<=8,2]", "()", "(s32[1], (token[], c64[0]))"] {
            assert_eq!(text.parse::<Shape>().unwrap().to_string(), text);
        }
        let deep = "(".repeat(100_000);
        let cases =
            [("f33[2]", "no type"), ("f32[2,]", "no size"), ("f32[2]{0}", "follows"), (&deep, "nest")];
        for (text, cause) in cases.into_iter().chain([("(f32[]", "expected `,`"), ("", "expected an array")])
        {
            assert!(text.parse::<Shape>().unwrap_err().message().contains(cause), "{cause}");
        }
    }
}

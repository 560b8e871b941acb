//! Reads shapes and constants.

use super::cursor::Cursor;
use phlox_shape::{
    Array, ArrayShape, ElementType, Error, FloatFormat, Layout, Literal, MAX_TUPLE_DEPTH, Result, Shape,
    Specials,
};

impl Cursor<'_> {
    /// Whether a shape comes next, rather than a name or a number.
    pub fn at_shape(mut self) -> bool {
        self.peek() == Some(b'(') || self.at_array_shape()
    }

    fn at_array_shape(mut self) -> bool {
        !self.word().is_empty() && self.eat_adjacent(b'[')
    }

    pub fn shape(&mut self) -> Result<Shape> {
        self.shape_at(0)
    }

    fn shape_at(&mut self, depth: usize) -> Result<Shape> {
        let start = *self;
        if self.peek() == Some(b'(') {
            if depth == MAX_TUPLE_DEPTH {
                return Err(self.error(format!("tuples nest deeper than the limit of {MAX_TUPLE_DEPTH}")));
            }
            return self.list("(", ")", |c| c.shape_at(depth + 1)).map(Shape::tuple);
        }
        if self.keyword("token") {
            return self.expect("[").and_then(|()| self.expect("]")).map(|()| Shape::Token);
        }
        let ty = self.named("a shape", ElementType::from_name)?;
        let mut dynamic = Vec::new();
        let dims = self.list("[", "]", |c| {
            if c.peek() == Some(b'?') {
                return Err(c.locate(Error::unimplemented("a dynamic dimension needs a bound")));
            }
            dynamic.push(c.eat("<="));
            c.integer()
        })?;
        let mut array = ArrayShape::new(ty, dims);
        for (dim, dynamic) in dynamic.into_iter().enumerate() {
            array = array.with_dynamic_dim(dim, dynamic);
        }
        // After a space, a brace opens a computation or a constant instead.
        if self.eat_adjacent(b'{') {
            array = array.with_layout(self.layout()?);
        }
        array.validate().map_err(|error| start.locate(error))?;
        Ok(array.into())
    }

    fn layout(&mut self) -> Result<Layout> {
        let mut layout = Layout::default();
        while self.at_digit() {
            layout.minor_to_major.push(self.integer()?);
            self.eat(",");
        }
        self.eat(":");
        while !self.eat("}") {
            let start = *self;
            let key = self.take_while(|byte| byte.is_ascii_uppercase());
            let mut number = || {
                self.expect("(")
                    .and_then(|()| self.integer::<u32>())
                    .and_then(|n| self.expect(")").map(|()| n))
            };
            match key {
                "E" => layout.element_bits = number()?,
                "S" => layout.memory_space = number()?.into(),
                // Padding at the end and a prefix of metadata do not move elements relative to each other.
                "L" | "M" => drop(number()?),
                "T" => {
                    while self.peek() == Some(b'(') {
                        let size = |c: &mut Self| if c.eat("*") { Ok(Layout::COMBINE) } else { c.integer() };
                        layout.tiles.push(self.list("(", ")", size)?);
                    }
                }
                "" => return Err(start.expected("`}` to end the layout")),
                _ => {
                    return Err(
                        start.locate(Error::unimplemented(format!("unsupported layout part `{key}`")))
                    );
                }
            }
        }
        Ok(layout)
    }

    /// Takes a value of the given shape.
    pub fn literal(&mut self, shape: &Shape) -> Result<Literal> {
        // Older XLA repeats the shape.
        let mut ahead = *self;
        while ahead.eat("(") {}
        if ahead.at_array_shape() {
            let mut ahead = *self;
            if ahead.shape().is_ok_and(|repeated| repeated.compatible(shape)) {
                *self = ahead;
            }
        }
        let mut ahead = *self;
        if ahead.eat("{") && ahead.eat("...") {
            return Err(self.error(
                "this constant's value is elided (`{...}`); dump it with `--xla_dump_large_constants` in XLA_FLAGS, or use protobuf",
            ));
        }
        match shape {
            Shape::Token => self.expect("token").map(|()| Literal::Token),
            Shape::Tuple(shapes) => {
                self.expect("(")?;
                let mut elements = Vec::new();
                for shape in shapes.iter() {
                    if !elements.is_empty() {
                        self.expect(",")?;
                    }
                    elements.push(self.literal(shape)?);
                }
                self.expect(")").map(|()| Literal::Tuple(elements))
            }
            Shape::Array(array) => {
                let (mut bytes, mut ahead) = (Vec::new(), *self);
                if array.elements() == 0 && ahead.eat("{") && ahead.eat("}") {
                    *self = ahead;
                } else {
                    self.elements(array.ty(), array.dims(), &mut bytes)?;
                }
                Array::from_bytes(array.ty(), array.dims(), bytes).map(Literal::Array)
            }
        }
    }

    fn elements(&mut self, ty: ElementType, dims: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
        let Some((&size, inner)) = dims.split_first() else {
            bytes.extend_from_slice(&self.element(ty)?.to_le_bytes()[..ty.bytes()]);
            return Ok(());
        };
        let (start, mut count) = (*self, 0);
        self.each("{", "}", &mut |c| {
            count += 1;
            c.elements(ty, inner, bytes)
        })?;
        if count == size {
            Ok(())
        } else {
            Err(start.error(format!("expected {size} elements here, found {count}")))
        }
    }

    fn element(&mut self, ty: ElementType) -> Result<u128> {
        let start = *self;
        match ty.real().float_format() {
            Some(format) if ty.is_complex() && self.eat("(") => {
                let re = self.float(ty, format)?;
                self.expect(",")?;
                let im = self.float(ty, format)?;
                self.expect(")").map(|()| u128::from(re) | u128::from(im) << (ty.bits() / 2))
            }
            Some(format) => self.float(ty, format).map(u128::from),
            None if ty == ElementType::Pred && !self.at_digit() => self.boolean().map(u128::from),
            None => match (self.integer::<i128>()?, ty.integer_range()) {
                (value, Some((low, high))) if (low..=high).contains(&value) => Ok(value as u128),
                (value, _) => Err(start.error(format!("{value} is out of range for {ty}"))),
            },
        }
    }

    /// Takes a number, and gives its bits in `format`, which is that of `ty`.
    fn float(&mut self, ty: ElementType, format: FloatFormat) -> Result<u64> {
        let start = *self;
        let text = self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+'));
        let value: f64 = text.parse().map_err(|_| start.expected("a number"))?;
        let bits = format.encode(value);
        if value.is_nan() && self.eat_adjacent(b'(') {
            let fraction = (1 << format.mantissa_bits) - 1;
            let payload = self.named("a NaN's payload", |word| {
                u64::from_str_radix(word.strip_prefix("0x")?, 16)
                    .ok()
                    .filter(|bits| (1..=fraction).contains(bits))
            })?;
            self.expect(")")?;
            return Ok(if format.specials == Specials::Ieee { bits & !fraction | payload } else { bits });
        }
        if text.ends_with(|c: char| c.is_ascii_digit()) && !format.decode(bits).is_finite() {
            return Err(start.error(format!("{text:.40} is out of range for {ty}")));
        }
        Ok(bits)
    }
}

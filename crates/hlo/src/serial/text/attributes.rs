//! Reads attribute lists, and the attribute values that have a syntax of their own.

use super::cursor::Cursor;
use crate::{ImageDims, KernelDims, PadDim, SliceDim, WindowDim};
use phlox_shape::{Error, Result};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// More than any op has. It keeps the search for a name cheap.
const MAX_ATTRIBUTES: usize = 64;

struct Attribute<'a> {
    name: &'a str,
    start: Cursor<'a>,
    value: Cursor<'a>,
    end: Cursor<'a>,
}

/// The `name=value` pairs that have been found but not yet read.
pub struct Attributes<'a> {
    owner: Cursor<'a>,
    unread: SmallVec<[Attribute<'a>; 4]>,
}

impl<'a> Attributes<'a> {
    /// Takes attributes that each follow a comma. A missing one is reported at `owner`.
    pub fn trailing(c: &mut Cursor<'a>, owner: Cursor<'a>) -> Result<Self> {
        let mut attributes = Self { owner, unread: SmallVec::new() };
        while c.eat(",") {
            attributes.add(c)?;
        }
        Ok(attributes)
    }

    /// Takes attributes in braces.
    pub fn braced(c: &mut Cursor<'a>) -> Result<Self> {
        let mut attributes = Self { owner: *c, unread: SmallVec::new() };
        c.expect("{")?;
        while !c.eat("}") {
            attributes.add(c)?;
            c.eat(",");
        }
        Ok(attributes)
    }

    fn add(&mut self, c: &mut Cursor<'a>) -> Result<()> {
        let start = *c;
        let name = c.named("an attribute", |word| (!word.is_empty()).then_some(word))?;
        if self.unread.iter().any(|attribute| attribute.name == name) {
            return Err(start.error(format!("attribute `{name}` appears twice")));
        } else if self.unread.len() == MAX_ATTRIBUTES {
            return Err(start.error(format!("there are more than {MAX_ATTRIBUTES} attributes")));
        }
        c.expect("=")?;
        let value = *c;
        if name == "literal" && c.peek() != Some(b'(') {
            c.shape()?;
        }
        if name == "replica_groups" && { *c }.keyword("mesh") {
            c.groups()?;
        } else {
            c.skip_value()?;
        }
        self.unread.push(Attribute { name, start, value, end: *c });
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Option<Attribute<'a>> {
        let place = self.unread.iter().position(|attribute| attribute.name == name)?;
        Some(self.unread.remove(place))
    }

    pub fn optional<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(Attribute { mut value, end, .. }) = self.remove(name) else { return Ok(None) };
        let result = read(&mut value)?;
        if value.reached(end) { Ok(Some(result)) } else { Err(value.expected("the end of the attribute")) }
    }

    pub fn required<T>(&mut self, name: &str, read: impl FnOnce(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| self.owner.error(format!("attribute `{name}` is missing")))
    }

    pub fn or_default<T: Default>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(name, read).map(Option::unwrap_or_default)
    }

    /// A list that is empty if it is absent.
    pub fn indices(&mut self, name: &str) -> Result<Vec<usize>> {
        self.or_default(name, Cursor::indices)
    }

    /// A flag that is false if it is absent.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        self.or_default(name, Cursor::boolean)
    }

    pub fn number(&mut self, name: &str) -> Result<usize> {
        self.required(name, Cursor::integer)
    }

    /// The only entry of `dimensions`.
    pub fn dimension(&mut self) -> Result<usize> {
        self.required("dimensions", |c| match (*c, &c.indices()?[..]) {
            (_, &[dim]) => Ok(dim),
            (start, _) => Err(start.error("expected exactly one dimension")),
        })
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.unread.retain(|attribute| !names.contains(&attribute.name));
    }

    /// Refuses what is left, since an attribute that nothing read may change the meaning.
    pub fn finish(self) -> Result<()> {
        self.unread.first().map_or(Ok(()), |Attribute { name, start, .. }| {
            Err(start.locate(Error::unimplemented(format!("unknown or unsupported attribute `{name}`"))))
        })
    }
}

impl Cursor<'_> {
    /// Takes a list such as `1x2x3`.
    fn crossed<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_adjacent(b'x') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn padding(&mut self) -> Result<Vec<PadDim>> {
        self.crossed(|c| {
            let low = c.integer()?;
            let high = c.expect("_").and_then(|()| c.integer())?;
            Ok(PadDim { low, high, interior: if c.eat_adjacent(b'_') { c.integer()? } else { 0 } })
        })
    }

    pub fn slice(&mut self) -> Result<Vec<SliceDim>> {
        self.list("{", "}", |c| {
            let start = c.expect("[").and_then(|()| c.integer())?;
            let limit = c.expect(":").and_then(|()| c.integer())?;
            let stride = if c.eat(":") { c.integer()? } else { 1 };
            c.expect("]").map(|()| SliceDim { start, limit, stride })
        })
    }

    pub fn window(&mut self) -> Result<Vec<WindowDim>> {
        let start = *self;
        let mut fields = Attributes::braced(self)?;
        let sizes = fields.or_default("size", |c| c.crossed(Cursor::integer))?;
        let mut window: Vec<_> =
            sizes.into_iter().map(|size| WindowDim { size, ..Default::default() }).collect();
        let rank = window.len();
        let check = |name: &str, count: usize| match count {
            _ if count == 0 || count == rank => Ok(()),
            _ => Err(start
                .error(format!("the window's `{name}` has {count} dimensions, but its `size` has {rank}"))),
        };
        type Setter = fn(&mut WindowDim, usize);
        let setters: [(&str, Setter); 4] = [
            ("stride", |dim, n| dim.stride = n),
            ("lhs_dilate", |dim, n| dim.base_dilation = n),
            ("rhs_dilate", |dim, n| dim.window_dilation = n),
            ("rhs_reversal", |dim, n| dim.reversed = n != 0),
        ];
        for (name, set) in setters {
            let values = fields.or_default(name, |c| c.crossed(Cursor::integer))?;
            check(name, values.len())?;
            window.iter_mut().zip(values).for_each(|(dim, value)| set(dim, value));
        }
        let padding = fields.or_default("pad", Cursor::padding)?;
        check("pad", padding.len())?;
        if padding.iter().any(|pad| pad.interior != 0) {
            return Err(start.error("a window's `pad` has no interior part"));
        }
        window.iter_mut().zip(padding).for_each(|(dim, pad)| (dim.low, dim.high) = (pad.low, pad.high));
        fields.finish().map(|()| window)
    }

    /// Takes labels such as `b01f`, and gives the places of the two letters and of the digits.
    fn labels(&mut self, letters: [char; 2]) -> Result<(usize, usize, Vec<usize>)> {
        let (start, labels) = (*self, self.take_while(|byte| byte.is_ascii_alphanumeric()));
        let digit = |d: usize| labels.find(char::from_digit(d as u32, 10)?);
        let spatial = (0..labels.len().saturating_sub(2)).map(digit).collect();
        match (labels.find(letters[0]), labels.find(letters[1]), spatial) {
            (Some(first), Some(second), Some(spatial)) => Ok((first, second, spatial)),
            _ => {
                Err(start
                    .expected(&format!("labels with `{}`, `{}` and digits from 0", letters[0], letters[1])))
            }
        }
    }

    /// Takes the labels of a convolution's input, kernel and output.
    pub fn dim_labels(&mut self) -> Result<(ImageDims, KernelDims, ImageDims)> {
        let image = |(batch, feature, spatial)| ImageDims { batch, feature, spatial };
        let input = image(self.labels(['b', 'f'])?);
        self.expect("_")?;
        let (input_feature, output_feature, spatial) = self.labels(['i', 'o'])?;
        self.expect("->")?;
        Ok((input, KernelDims { input_feature, output_feature, spatial }, image(self.labels(['b', 'f'])?)))
    }

    pub fn frontend_attributes(&mut self) -> Result<BTreeMap<String, String>> {
        let pairs = self.list("{", "}", |c| {
            let key = if c.peek() == Some(b'"') { c.string()? } else { c.name()?.to_owned() };
            Ok((key, c.expect("=").and_then(|()| c.string())?))
        })?;
        Ok(pairs.into_iter().collect())
    }
}

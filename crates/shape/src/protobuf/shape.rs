//! Element types, layouts and shapes as messages.

use super::{signed, sizes};
use crate::{ArrayShape, ElementType, Error, Layout, MAX_TUPLE_DEPTH, Result, Shape, ensure};
use phlox_proto::{LayoutProto, PrimitiveType, ShapeProto, TileProto};

impl From<ElementType> for PrimitiveType {
    fn from(ty: ElementType) -> Self {
        match ty {
            ElementType::Pred => Self::Pred,
            ElementType::S1 => Self::S1,
            ElementType::S2 => Self::S2,
            ElementType::S4 => Self::S4,
            ElementType::S8 => Self::S8,
            ElementType::S16 => Self::S16,
            ElementType::S32 => Self::S32,
            ElementType::S64 => Self::S64,
            ElementType::U1 => Self::U1,
            ElementType::U2 => Self::U2,
            ElementType::U4 => Self::U4,
            ElementType::U8 => Self::U8,
            ElementType::U16 => Self::U16,
            ElementType::U32 => Self::U32,
            ElementType::U64 => Self::U64,
            ElementType::F4E2M1Fn => Self::F4e2m1fn,
            ElementType::F6E2M3Fn => Self::F6e2m3fn,
            ElementType::F6E3M2Fn => Self::F6e3m2fn,
            ElementType::F8E3M4 => Self::F8e3m4,
            ElementType::F8E4M3 => Self::F8e4m3,
            ElementType::F8E4M3Fn => Self::F8e4m3fn,
            ElementType::F8E4M3Fnuz => Self::F8e4m3fnuz,
            ElementType::F8E4M3B11Fnuz => Self::F8e4m3b11fnuz,
            ElementType::F8E5M2 => Self::F8e5m2,
            ElementType::F8E5M2Fnuz => Self::F8e5m2fnuz,
            ElementType::F8E5M3Fnu => Self::F8e5m3fnu,
            ElementType::F8E8M0Fnu => Self::F8e8m0fnu,
            ElementType::F16 => Self::F16,
            ElementType::Bf16 => Self::Bf16,
            ElementType::F32 => Self::F32,
            ElementType::F64 => Self::F64,
            ElementType::C64 => Self::C64,
            ElementType::C128 => Self::C128,
        }
    }
}

impl TryFrom<PrimitiveType> for ElementType {
    type Error = Error;

    fn try_from(code: PrimitiveType) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|&ty| code == ty.into());
        found.ok_or_else(|| Error::invalid(format!("{} is not an element type", code.as_str_name())))
    }
}

impl TryFrom<&LayoutProto> for Layout {
    type Error = Error;

    fn try_from(proto: &LayoutProto) -> Result<Self> {
        if proto.dim_level_types.iter().any(|&level| level != 0) {
            return Err(Error::unimplemented("sparse layouts are not supported"));
        }
        let bits = proto.element_size_in_bits;
        ensure!((0..=128).contains(&bits), "a layout cannot give each element {bits} bits");
        Ok(Self {
            minor_to_major: sizes("a dimension of a layout", &proto.minor_to_major)?,
            tiles: proto.tiles.iter().map(|tile| tile.dimensions.clone()).collect(),
            element_bits: bits as u32,
            memory_space: proto.memory_space,
        })
    }
}

impl From<&Layout> for LayoutProto {
    fn from(layout: &Layout) -> Self {
        Self {
            minor_to_major: signed(&layout.minor_to_major),
            tiles: layout.tiles.iter().map(|tile| TileProto { dimensions: tile.clone() }).collect(),
            element_size_in_bits: layout.element_bits.into(),
            memory_space: layout.memory_space,
            ..Self::default()
        }
    }
}

fn array(ty: ElementType, proto: &ShapeProto) -> Result<ArrayShape> {
    if proto.dimensions.contains(&i64::MIN) {
        return Err(Error::unimplemented("a dynamic dimension needs a bound"));
    }
    let mut array = ArrayShape::new(ty, sizes("a dimension", &proto.dimensions)?);
    let flags = proto.is_dynamic_dimension.len();
    ensure!(
        flags == 0 || flags == array.rank(),
        "{array} says of {flags} dimensions whether they are dynamic"
    );
    for (dim, &dynamic) in proto.is_dynamic_dimension.iter().enumerate() {
        array = array.with_dynamic_dim(dim, dynamic);
    }
    if let Some(layout) = &proto.layout {
        let mut layout = Layout::try_from(layout)?;
        // Older XLA writes an empty layout for none.
        if layout.minor_to_major.is_empty() {
            layout.minor_to_major.extend((0..array.rank()).rev());
        }
        array = array.with_layout(layout);
    }
    array.validate().map(|()| array)
}

fn shape(proto: &ShapeProto, depth: usize) -> Result<Shape> {
    match PrimitiveType::try_from(proto.element_type) {
        Ok(PrimitiveType::Tuple) => {
            ensure!(depth < MAX_TUPLE_DEPTH, "tuples nest deeper than the limit of {MAX_TUPLE_DEPTH}");
            let elements = proto.tuple_shapes.iter().map(|element| shape(element, depth + 1));
            elements.collect::<Result<_>>().map(Shape::Tuple)
        }
        Ok(PrimitiveType::Token) => Ok(Shape::Token),
        Ok(PrimitiveType::Invalid) => Err(Error::invalid("a shape has no element type")),
        Ok(code @ (PrimitiveType::OpaqueType | PrimitiveType::Buffer)) => {
            Err(Error::unimplemented(format!("shapes of type {} are not supported", code.as_str_name())))
        }
        Ok(code) => array(code.try_into()?, proto).map(Shape::Array),
        Err(_) => Err(Error::unimplemented(format!("unknown element type number {}", proto.element_type))),
    }
}

impl TryFrom<&ShapeProto> for Shape {
    type Error = Error;

    fn try_from(proto: &ShapeProto) -> Result<Self> {
        shape(proto, 0)
    }
}

impl From<&Shape> for ShapeProto {
    fn from(shape: &Shape) -> Self {
        match shape {
            Shape::Array(array) => Self {
                element_type: PrimitiveType::from(array.ty()).into(),
                dimensions: signed(array.dims()),
                layout: Some((&array.layout()).into()),
                is_dynamic_dimension: (0..array.rank()).map(|dim| array.is_dynamic_dim(dim)).collect(),
                ..Self::default()
            },
            Shape::Tuple(elements) => Self {
                element_type: PrimitiveType::Tuple.into(),
                tuple_shapes: elements.iter().map(Self::from).collect(),
                ..Self::default()
            },
            Shape::Token => Self { element_type: PrimitiveType::Token.into(), ..Self::default() },
        }
    }
}

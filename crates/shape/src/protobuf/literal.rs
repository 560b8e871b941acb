//! Literals as messages.

use super::sizes;
use crate::{Array, ArrayShape, ElementType, Error, Layout, Literal, Result, Shape, ensure};
use bytemuck::{Pod, cast_slice, pod_read_unaligned};
use phlox_proto::LiteralProto;

fn numbers<T: Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned).collect()
}

macro_rules! fields {
    ($($ty:ident $field:ident,)+) => {
        fn elements(proto: &LiteralProto, ty: ElementType) -> &[u8] {
            match ty {
                ElementType::Pred => cast_slice(&proto.preds),
                $(ElementType::$ty => cast_slice(&proto.$field),)+
            }
        }

        fn set_elements(proto: &mut LiteralProto, array: &Array) {
            match array.shape().ty() {
                ElementType::Pred => proto.preds = array.bytes().iter().map(|&byte| byte != 0).collect(),
                $(ElementType::$ty => proto.$field = numbers(array.bytes()),)+
            }
        }
    };
}

fields! {
    S1 s1s,
    S2 s2s,
    S4 s4s,
    S8 s8s,
    S16 s16s,
    S32 s32s,
    S64 s64s,
    U1 u1s,
    U2 u2s,
    U4 u4s,
    U8 u8s,
    U16 u16s,
    U32 u32s,
    U64 u64s,
    F4E2M1Fn f4e2m1fns,
    F6E2M3Fn f6e2m3fns,
    F6E3M2Fn f6e3m2fns,
    F8E3M4 f8e3m4s,
    F8E4M3 f8e4m3s,
    F8E4M3Fn f8e4m3fns,
    F8E4M3Fnuz f8e4m3fnuzs,
    F8E4M3B11Fnuz f8e4m3b11fnuzs,
    F8E5M2 f8e5m2s,
    F8E5M2Fnuz f8e5m2fnuzs,
    F8E5M3Fnu f8e5m3fnus,
    F8E8M0Fnu f8e8m0fnus,
    F16 f16s,
    Bf16 bf16s,
    F32 f32s,
    F64 f64s,
    C64 c64s,
    C128 c128s,
}

fn array(proto: &LiteralProto, shape: &ArrayShape) -> Result<Array> {
    let (ty, layout) = (shape.ty(), shape.layout());
    let bytes = elements(proto, ty);
    let (count, found) = (shape.elements(), bytes.len() / ty.bytes());
    ensure!(found > 0 || count == 0, "the elements of a value of {shape} are missing or elided");
    ensure!(bytes.len() == shape.bytes(), "a value of {shape} needs {count} elements, but holds {found}");
    let mut dims = shape.dims().to_vec();
    if shape.is_dynamic() && !proto.dynamic_sizes.is_empty() {
        dims = sizes("a dynamic size", &proto.dynamic_sizes)?;
        let fits =
            dims.len() == shape.rank() && dims.iter().zip(shape.dims()).all(|(size, most)| size <= most);
        ensure!(fits, "the dynamic sizes {dims:?} do not fit {shape}");
    }
    // On the host XLA follows the order of the dimensions, but neither tiles nor packs.
    Array::from_ordered(shape, &layout.minor_to_major, &dims, bytes)
}

fn literal(proto: &LiteralProto, shape: &Shape) -> Result<Literal> {
    match shape {
        Shape::Array(shape) => array(proto, shape).map(Literal::Array),
        Shape::Token => Ok(Literal::Token),
        Shape::Tuple(shapes) => {
            let found = proto.tuple_literals.len();
            ensure!(found == shapes.len(), "a value of {shape} holds {found} elements");
            let element = |(proto, declared): (&LiteralProto, &Shape)| {
                let own = own_shape(proto)?;
                ensure!(own.compatible(declared), "a value of {shape} holds one of {own}");
                literal(proto, &own)
            };
            proto
                .tuple_literals
                .iter()
                .zip(shapes.iter())
                .map(element)
                .collect::<Result<_>>()
                .map(Literal::Tuple)
        }
    }
}

fn own_shape(proto: &LiteralProto) -> Result<Shape> {
    proto.shape.as_ref().ok_or_else(|| Error::invalid("a value has no shape"))?.try_into()
}

/// An array with dynamic dimensions is cut to its actual sizes.
impl TryFrom<&LiteralProto> for Literal {
    type Error = Error;

    fn try_from(proto: &LiteralProto) -> Result<Self> {
        literal(proto, &own_shape(proto)?)
    }
}

/// The elements of `array` in the order of `layout`, if that orders its dimensions.
fn reordered(array: &Array, layout: &Layout) -> Option<Array> {
    let (shape, major_to_minor) = (array.shape(), || layout.minor_to_major.iter().rev());
    let dims: Vec<_> = major_to_minor().map(|&d| shape.dims().get(d).copied()).collect::<Option<_>>()?;
    let order = (0..shape.rank()).rev().map(|d| major_to_minor().position(|&other| other == d));
    let order: Vec<_> = order.collect::<Option<_>>().filter(|_| dims.len() == shape.rank())?;
    Array::from_ordered(&ArrayShape::new(shape.ty(), &dims), &order, &dims, array.bytes()).ok()
}

impl Literal {
    /// This value as a message whose arrays order their dimensions as those of `model` do. XLA needs that of a
    /// constant. Where `model` does not fit, the order is row-major.
    #[doc(hidden)]
    pub fn to_message_like(&self, model: &Shape) -> LiteralProto {
        let mut proto = LiteralProto { shape: Some((&self.shape()).into()), ..LiteralProto::default() };
        match self {
            Self::Array(array) => {
                let model = model.as_array().ok().filter(|model| !model.is_row_major());
                let layout = model.map(|model| Layout::new(model.layout().minor_to_major));
                match layout.and_then(|layout| Some((reordered(array, &layout)?, layout))) {
                    Some((elements, layout)) => {
                        proto.shape = Some((&Shape::from(array.shape().clone().with_layout(layout))).into());
                        set_elements(&mut proto, &elements);
                    }
                    None => set_elements(&mut proto, array),
                }
            }
            Self::Tuple(elements) => {
                let models =
                    model.as_tuple().unwrap_or_default().iter().chain(std::iter::repeat(&Shape::Token));
                proto.tuple_literals =
                    elements.iter().zip(models).map(|(e, model)| e.to_message_like(model)).collect();
                let shapes = proto.tuple_literals.iter().filter_map(|element| element.shape.clone());
                proto.shape.get_or_insert_default().tuple_shapes = shapes.collect();
            }
            Self::Token => {}
        }
        proto
    }
}

impl From<&Literal> for LiteralProto {
    fn from(literal: &Literal) -> Self {
        literal.to_message_like(&Shape::Token)
    }
}

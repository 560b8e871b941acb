//! Which microkernels and conversions serve each combination of element types.

use super::gather::{Cutout, gather, scatter};
use super::tile::Tiles;
use crate::number::{Biased, Cast};
use crate::{GemmTypes, Isa};
use phlox_shape::ElementType::{self, *};
use phlox_shape::{bf16, f16};

/// How an operand's elements become those that the microkernel multiplies.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub gather: unsafe fn(Isa, &Cutout),
    /// The same for consecutive elements.
    pub convert: unsafe fn(Isa, *const u8, *mut u8, isize, usize),
    /// The size of an element in the operand.
    pub bytes: usize,
    /// Whether nothing changes, so that the operand can be read where it is.
    pub verbatim: bool,
}

impl Reader {
    fn converting<S: Cast<D>, D: Copy>() -> Self {
        Self { gather: gather::<S, D>, convert: scatter::<S, D>, bytes: size_of::<S>(), verbatim: false }
    }

    pub fn copying(ty: ElementType) -> Self {
        let reader = match ty.bytes() {
            1 => Self::converting::<u8, u8>(),
            2 => Self::converting::<u16, u16>(),
            4 => Self::converting::<u32, u32>(),
            8 => Self::converting::<Bytes8, Bytes8>(),
            _ => Self::converting::<[u64; 2], [u64; 2]>(),
        };
        Self { verbatim: true, ..reader }
    }

    /// Converts to the type of the sums.
    fn widening(ty: ElementType, sum: ElementType) -> Self {
        match (ty, sum) {
            (Bf16, _) => Self::converting::<bf16, f32>(),
            (F16, _) => Self::converting::<f16, f32>(),
            (S8, F32) => Self::converting::<i8, f32>(),
            (S8, _) => Self::converting::<i8, i32>(),
            (U8, _) => Self::converting::<u8, i32>(),
            _ => Self::copying(ty),
        }
    }
}

/// Microkernels whose words hold several elements, and the types that those must have.
pub(crate) struct Narrow {
    pub tiles: Tiles,
    pub a: ElementType,
    pub b: ElementType,
}

/// Eight bytes with the alignment of c64.
type Bytes8 = [u32; 2];

#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    pub tiles: Tiles,
    /// Kernels that give the same sums from a `b` that is still narrow.
    pub widening: Option<Tiles>,
    /// The elements in a word.
    pub group: usize,
    pub a: Reader,
    pub b: Reader,
    /// Whether `a` is read as [`Biased`], so that sums must start at minus the bias times the sum of `b`'s column.
    pub biased: bool,
    pub scatter: unsafe fn(Isa, *const u8, *mut u8, isize, usize),
    /// The size of an element in the output.
    pub c_bytes: usize,
}

impl Arithmetic {
    /// `flushing` allows instructions that always flush denormals.
    pub fn new(types: GemmTypes, isa: Isa, flushing: bool) -> Self {
        let GemmTypes { a, b, c } = types;
        let sum = if matches!(c, Bf16 | F16) { F32 } else { c };
        let scatter = match (c, c.bytes()) {
            (Bf16, _) => scatter::<f32, bf16>,
            (F16, _) => scatter::<f32, f16>,
            (_, 4) => scatter::<u32, u32>,
            (_, 8) => scatter::<Bytes8, Bytes8>,
            _ => scatter::<[u64; 2], [u64; 2]>,
        };
        let plain = Self {
            tiles: Tiles::of(sum, isa),
            widening: crate::arch::tiles::widening(b, sum, isa),
            group: 1,
            a: Reader::widening(a, sum),
            b: Reader::widening(b, sum),
            biased: false,
            scatter,
            c_bytes: c.bytes(),
        };
        let Some(narrow) = crate::arch::tiles::narrow(types, isa, flushing) else { return plain };
        let reader = |from, to| match (from, to) {
            (S8, U8) | (U8, S8) => Reader::converting::<i8, Biased>(),
            (S8, S16) => Reader::converting::<i8, i16>(),
            (U8, S16) => Reader::converting::<u8, i16>(),
            _ => Reader::copying(from),
        };
        Self {
            tiles: narrow.tiles,
            widening: None,
            group: narrow.tiles.word / narrow.b.bytes(),
            a: reader(a, narrow.a),
            b: reader(b, narrow.b),
            biased: a != narrow.a && narrow.a.bytes() == 1,
            ..plain
        }
    }

    /// The time of one vector's multiply-adds, divided among them.
    pub fn ns_per_product(&self, rates: &crate::Rates) -> f64 {
        rates.multiply_add_ns / (self.tiles.lanes * self.group) as f64
    }
}

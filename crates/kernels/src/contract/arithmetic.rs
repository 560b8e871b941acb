//! Which microkernels and conversions serve each combination of element types.

use super::gather::{Block, gather, scatter};
use super::tile::Tiles;
use crate::number::{Biased, Cast};
use crate::{GemmTypes, Isa};
use phlox_shape::ElementType::{self, *};
use phlox_shape::{bf16, f16};

/// How an operand's elements become those that the microkernel multiplies.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub gather: unsafe fn(Isa, &Block),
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

/// Eight bytes with the alignment of c64.
type Bytes8 = [u32; 2];

#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    pub tiles: Tiles,
    /// The elements in a word.
    pub group: usize,
    pub a: Reader,
    pub b: Reader,
    /// Whether `a` is read as [`Biased`], so that sums must start at -128 times the sum of `b`'s column.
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
            group: 1,
            a: Reader::widening(a, sum),
            b: Reader::widening(b, sum),
            biased: false,
            scatter,
            c_bytes: c.bytes(),
        };
        #[cfg(target_arch = "x86_64")]
        {
            use crate::x86::tiles::{bf16_pairs, byte_quads, short_pairs};
            if let (Bf16, Bf16, true, Some(tiles)) = (a, b, flushing, bf16_pairs(isa)) {
                return Self { tiles, group: 2, a: Reader::copying(a), b: Reader::copying(b), ..plain };
            }
            if let (S8, S32, Some(tiles)) = (b, c, byte_quads(isa)) {
                let biased = a == S8;
                let a = if biased { Reader::converting::<i8, Biased>() } else { Reader::copying(a) };
                return Self { tiles, group: 4, a, b: Reader::copying(b), biased, ..plain };
            }
            if let (S8 | U8, S32, Some(tiles)) = (b, c, short_pairs(isa)) {
                let short = |ty| {
                    if ty == S8 { Reader::converting::<i8, i16>() } else { Reader::converting::<u8, i16>() }
                };
                return Self { tiles, group: 2, a: short(a), b: short(b), ..plain };
            }
        }
        plain
    }

    /// The time of one vector's multiply-adds, divided among them.
    pub fn ns_per_product(&self) -> f64 {
        0.16 / (self.tiles.lanes * self.group) as f64
    }
}

//! The types of an array's elements.

use crate::{FloatFormat, Specials};
use std::fmt;

#[derive(Clone, Copy)]
enum Class {
    Pred,
    Signed,
    Unsigned,
    Float(FloatFormat),
    Complex,
}

const fn float(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Class {
    Class::Float(FloatFormat { exponent_bits, mantissa_bits, bias, specials, signed: true })
}

const fn unsigned_float(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Class {
    Class::Float(FloatFormat { exponent_bits, mantissa_bits, bias, specials, signed: false })
}

macro_rules! element_types {
    ($($variant:ident $name:literal $bits:literal $class:expr,)+) => {
        /// The type of an array's elements.
        ///
        /// In memory, a type narrower than a byte takes a whole one. Its value is in the low bits; the
        /// high bits are written as zero and ignored when read. Any non-zero `Pred` byte is true.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        const TABLE: &[(&str, u32, Class)] = &[$(($name, $bits, $class),)+];

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];
        }
    };
}

element_types! {
    Pred "pred" 1 Class::Pred,
    S1 "s1" 1 Class::Signed,
    S2 "s2" 2 Class::Signed,
    S4 "s4" 4 Class::Signed,
    S8 "s8" 8 Class::Signed,
    S16 "s16" 16 Class::Signed,
    S32 "s32" 32 Class::Signed,
    S64 "s64" 64 Class::Signed,
    U1 "u1" 1 Class::Unsigned,
    U2 "u2" 2 Class::Unsigned,
    U4 "u4" 4 Class::Unsigned,
    U8 "u8" 8 Class::Unsigned,
    U16 "u16" 16 Class::Unsigned,
    U32 "u32" 32 Class::Unsigned,
    U64 "u64" 64 Class::Unsigned,
    F4E2M1Fn "f4e2m1fn" 4 float(2, 1, 1, Specials::Finite),
    F6E2M3Fn "f6e2m3fn" 6 float(2, 3, 1, Specials::Finite),
    F6E3M2Fn "f6e3m2fn" 6 float(3, 2, 3, Specials::Finite),
    F8E3M4 "f8e3m4" 8 float(3, 4, 3, Specials::Ieee),
    F8E4M3 "f8e4m3" 8 float(4, 3, 7, Specials::Ieee),
    F8E4M3Fn "f8e4m3fn" 8 float(4, 3, 7, Specials::NanAllOnes),
    F8E4M3Fnuz "f8e4m3fnuz" 8 float(4, 3, 8, Specials::NanNegativeZero),
    F8E4M3B11Fnuz "f8e4m3b11fnuz" 8 float(4, 3, 11, Specials::NanNegativeZero),
    F8E5M2 "f8e5m2" 8 float(5, 2, 15, Specials::Ieee),
    F8E5M2Fnuz "f8e5m2fnuz" 8 float(5, 2, 16, Specials::NanNegativeZero),
    F8E8M0Fnu "f8e8m0fnu" 8 unsigned_float(8, 0, 127, Specials::ExponentOnly),
    F16 "f16" 16 float(5, 10, 15, Specials::Ieee),
    Bf16 "bf16" 16 float(8, 7, 127, Specials::Ieee),
    F32 "f32" 32 float(8, 23, 127, Specials::Ieee),
    F64 "f64" 64 float(11, 52, 1023, Specials::Ieee),
    C64 "c64" 64 Class::Complex,
    C128 "c128" 128 Class::Complex,
    // Serialised forms number the types, so new ones go last.
    F8E5M3Fnu "f8e5m3fnu" 8 unsigned_float(5, 3, 15, Specials::NanAllOnes),
}

impl ElementType {
    /// The name in HLO text.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    /// The type with this name in HLO text.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name)
    }

    /// The number of bits that carry the value.
    pub fn bits(self) -> u32 {
        TABLE[self as usize].1
    }

    /// The bytes that one element takes in memory.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    fn class(self) -> Class {
        TABLE[self as usize].2
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self.class(), Class::Signed)
    }

    /// Whether this is an unsigned integer type. `Pred` is not one.
    pub fn is_unsigned(self) -> bool {
        matches!(self.class(), Class::Unsigned)
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.float_format().is_some()
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex)
    }

    /// The encoding of a real floating-point type.
    #[doc(hidden)]
    pub fn float_format(self) -> Option<FloatFormat> {
        match self.class() {
            Class::Float(format) => Some(format),
            _ => None,
        }
    }

    /// The type of a complex number's parts; any other type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The complex type with parts of this type.
    pub fn complex(self) -> Option<Self> {
        match self {
            Self::F32 => Some(Self::C64),
            Self::F64 => Some(Self::C128),
            _ => None,
        }
    }

    /// The integer type of this width and sign.
    pub fn integer(bits: u32, signed: bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.is_integer() && ty.bits() == bits && ty.is_signed() == signed)
    }

    /// The least and greatest values of an integer type or `Pred`.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self.class() {
            Class::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            Class::Unsigned | Class::Pred => Some((0, (1 << self.bits()) - 1)),
            Class::Float(_) | Class::Complex => None,
        }
    }

    /// The type in which sums and products of this type accumulate: `F32` for narrower floats.
    pub fn accumulator(self) -> Self {
        if self.is_float() && self.bits() < 32 { Self::F32 } else { self }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

//! Binary floating-point formats of any width, and rounding into them.

/// Which bit patterns of a format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// Infinities and NaNs as in IEEE 754.
    Ieee,
    /// No infinities. The largest magnitude is NaN, and overflow gives it.
    NanAllOnes,
    /// No infinities and no negative zero, whose pattern is NaN. Overflow gives NaN.
    NanNegativeZero,
    /// No infinities or NaNs. Overflow saturates, and NaN becomes a zero.
    Finite,
    /// Powers of two only, with no sign or zero. All ones is NaN.
    ExponentOnly,
}

/// The encoding of a floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FloatFormat {
    /// The width of the exponent field.
    pub exponent_bits: u32,
    /// The width of the fraction field.
    pub mantissa_bits: u32,
    /// What the exponent field holds for 1.0.
    pub bias: i32,
    /// Which patterns are not ordinary numbers.
    pub specials: Specials,
    /// Whether there is a sign bit. Without one, a negative number becomes NaN.
    pub signed: bool,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl FloatFormat {
    /// The sign bit; zero if there is none.
    pub fn sign_mask(self) -> u64 {
        if self.signed { self.magnitude_mask() + 1 } else { 0 }
    }

    /// The exponent and fraction fields.
    pub fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The pattern of the largest finite number.
    pub fn max_finite(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            Specials::NanAllOnes | Specials::ExponentOnly => self.magnitude_mask() - 1,
            Specials::NanNegativeZero | Specials::Finite => self.magnitude_mask(),
        }
    }

    /// The pattern that a positive NaN converts to.
    pub fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => (self.max_finite() + 1) | 1 << (self.mantissa_bits - 1),
            Specials::NanAllOnes | Specials::ExponentOnly => self.magnitude_mask(),
            Specials::NanNegativeZero | Specials::Finite => self.sign_mask(),
        }
    }

    /// The pattern that a positive number too large for the format converts to.
    pub fn overflow(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.max_finite() + 1,
            Specials::Finite => self.max_finite(),
            _ => self.nan(),
        }
    }

    /// The value of a bit pattern. Bits above the format's width are ignored.
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let (negative, magnitude) = (bits & self.sign_mask() != 0, bits & self.magnitude_mask());
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let fraction = magnitude & ((1 << self.mantissa_bits) - 1);
        let value = if magnitude > self.max_finite() {
            if self.specials == Specials::Ieee && fraction == 0 { f64::INFINITY } else { f64::NAN }
        } else if self.specials == Specials::NanNegativeZero && negative && magnitude == 0 {
            f64::NAN
        } else if exponent == 0 && self.specials != Specials::ExponentOnly {
            fraction as f64 * power_of_two(1 - self.bias - self.mantissa_bits as i32)
        } else {
            (fraction | 1 << self.mantissa_bits) as f64
                * power_of_two(exponent - self.bias - self.mantissa_bits as i32)
        };
        if negative { -value } else { value }
    }

    /// The pattern nearest to `value`, ties to even. It does not depend on the thread's denormal mode.
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        if value.is_nan() {
            return if self.specials == Specials::Finite { self.nan() ^ sign } else { self.nan() | sign };
        }
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        if self.specials == Specials::ExponentOnly {
            if value.is_sign_negative() || value.to_bits() == 0 {
                return self.nan();
            }
            let half_up = (value.to_bits() >> 51 & 1) as i32;
            return (exponent + half_up + self.bias).clamp(0, self.nan() as i32) as u64;
        }
        if !self.signed && value.to_bits() > (-0f64).to_bits() {
            return self.nan();
        }
        let exponent = exponent.max(1 - self.bias);
        let magnitude = if exponent + self.bias >= 1 << self.exponent_bits {
            u64::MAX
        } else {
            // A carry out of the fraction lands in the exponent field, which is where it belongs.
            let steps = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
            (((exponent + self.bias - 1) as u64) << self.mantissa_bits) + steps as u64
        };
        match magnitude {
            0 if self.specials == Specials::NanNegativeZero => 0,
            _ if magnitude > self.max_finite() => self.overflow() | sign,
            _ => magnitude | sign,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ElementType;

    #[test]
    fn every_narrow_pattern_round_trips() {
        for ty in ElementType::ALL.iter().filter(|ty| ty.is_float() && ty.bits() <= 16) {
            let format = ty.float_format().unwrap();
            for bits in (0..1 << ty.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{ty} {bits:#x}");
            }
        }
    }

    #[test]
    fn rounds_as_the_hardware_does() {
        let format = ElementType::F32.float_format().unwrap();
        for value in [0.1, -1e-45, 7e-46, 1e-39, 3.402_823_56e38, 3.402_823_6e38, 1.0 + 0.5f64.powi(24), -0.0]
        {
            assert_eq!(format.encode(value), u64::from((value as f32).to_bits()), "{value}");
        }
    }

    #[test]
    fn a_format_without_a_sign_has_the_patterns_of_ml_dtypes() {
        let (format, half_step) = (ElementType::F8E5M3Fnu.float_format().unwrap(), 0.5f64.powi(18));
        let exact =
            [(0.0, 0), (2.0 * half_step, 1), (1.0, 120), (2.0, 128), (65536.0, 248), (114_688.0, 254)];
        assert_eq!(exact.map(|(_, bits)| (format.decode(bits), bits)), exact);
        let rounded = [
            (-0.0, 0),
            (half_step, 0),
            (1.01 * half_step, 1),
            (1.0625, 120),
            (1.1875, 122),
            (118_784.0, 254),
        ];
        assert_eq!(rounded.map(|(value, _)| (value, format.encode(value))), rounded);
        for value in [-1e-30, -1.0, 118_785.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN] {
            assert_eq!(format.encode(value), 255, "{value}");
        }
    }

    #[test]
    fn overflow_follows_the_format() {
        let round = |ty: ElementType, x| ty.float_format().map(|f| f.decode(f.encode(x))).unwrap();
        assert_eq!(round(ElementType::F8E4M3Fn, 464.0), 448.0);
        assert!(round(ElementType::F8E4M3Fn, 465.0).is_nan());
        assert_eq!(round(ElementType::F4E2M1Fn, f64::NEG_INFINITY), -6.0);
        assert_eq!(round(ElementType::F8E5M2, 1e9), f64::INFINITY);
    }
}

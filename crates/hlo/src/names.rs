//! The enumerations that HLO text spells by name.

macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name in HLO text.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// The value with this name in HLO text.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

named_enum! {
    /// An element-wise op of one operand.
    UnaryOp {
        Abs = "abs",
        Acos = "acos",
        Acosh = "acosh",
        Asin = "asin",
        Asinh = "asinh",
        Atanh = "atanh",
        Cbrt = "cbrt",
        Ceil = "ceil",
        Clz = "count-leading-zeros",
        Cos = "cosine",
        Cosh = "cosh",
        Erf = "erf",
        Exp = "exponential",
        Exp2 = "exp2",
        Expm1 = "exponential-minus-one",
        Floor = "floor",
        Imag = "imag",
        IsFinite = "is-finite",
        Log = "log",
        Log1p = "log-plus-one",
        Log2 = "log2",
        Logistic = "logistic",
        Negate = "negate",
        Not = "not",
        Popcnt = "popcnt",
        Real = "real",
        RoundAway = "round-nearest-afz",
        RoundEven = "round-nearest-even",
        Rsqrt = "rsqrt",
        Sign = "sign",
        Sin = "sine",
        Sinh = "sinh",
        Sqrt = "sqrt",
        Tan = "tan",
        Tanh = "tanh",
        Lgamma = "lgamma",
        Digamma = "digamma",
    }
}

named_enum! {
    /// An element-wise op of two operands.
    BinaryOp {
        Add = "add",
        And = "and",
        Atan2 = "atan2",
        Complex = "complex",
        Divide = "divide",
        Maximum = "maximum",
        Minimum = "minimum",
        Mulhi = "mulhi",
        Multiply = "multiply",
        Or = "or",
        Power = "power",
        Remainder = "remainder",
        ShiftLeft = "shift-left",
        ShiftRightArithmetic = "shift-right-arithmetic",
        ShiftRightLogical = "shift-right-logical",
        Subtract = "subtract",
        Xor = "xor",
    }
}

named_enum! {
    /// What a comparison asks.
    Direction {
        Eq = "EQ",
        Ne = "NE",
        Lt = "LT",
        Le = "LE",
        Gt = "GT",
        Ge = "GE",
    }
}

named_enum! {
    /// The kind of a Fourier transform.
    FftKind {
        Fft = "FFT",
        Ifft = "IFFT",
        Rfft = "RFFT",
        Irfft = "IRFFT",
    }
}

named_enum! {
    /// How a triangular solve reads its matrix.
    Transpose {
        None = "NO_TRANSPOSE",
        Transpose = "TRANSPOSE",
        Adjoint = "ADJOINT",
    }
}

named_enum! {
    /// The distribution that `rng` draws from.
    Distribution {
        Uniform = "rng_uniform",
        Normal = "rng_normal",
    }
}

named_enum! {
    /// The generator behind `rng-bit-generator`.
    RngAlgorithm {
        Default = "rng_default",
        ThreeFry = "rng_three_fry",
        Philox = "rng_philox",
    }
}

named_enum! {
    /// The precision asked of one operand of a dot or convolution.
    OperandPrecision {
        Default = "default",
        High = "high",
        Highest = "highest",
    }
}

named_enum! {
    /// The kind of a fusion.
    FusionKind {
        Loop = "kLoop",
        Input = "kInput",
        Output = "kOutput",
        Custom = "kCustom",
    }
}

impl UnaryOp {
    /// For an op that XLA lacks, the custom call that stands for it there.
    #[doc(hidden)]
    pub fn custom_call(self) -> Option<&'static str> {
        match self {
            Self::Lgamma => Some("cpu_lgamma_ffi"),
            Self::Digamma => Some("cpu_digamma_ffi"),
            _ => None,
        }
    }
}

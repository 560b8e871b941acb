//! The kernel IR: structured SSA over explicit vectors, with no assumptions about the machine.
//!
//! No instruction traps. An instruction whose result is undefined for some inputs (an over-wide shift,
//! a float out of an integer's range) may be executed on them, as long as a `Select` drops the result.

mod builder;
mod cost;
mod fields;
mod fold;
mod print;
mod registers;
mod val;

pub(crate) use builder::Builder;
pub(crate) use val::Val;

use smallvec::{SmallVec, smallvec};

/// The type of one lane. Integers have no sign; their operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Kind {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Ptr,
}

impl Kind {
    /// The width in bits.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 => 8,
            Self::I16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 | Self::Ptr => 64,
        }
    }

    /// The size in memory.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The narrowest integer kind with at least this many bits.
    pub(crate) fn int(bits: u32) -> Self {
        match bits {
            0..=8 => Self::I8,
            9..=16 => Self::I16,
            17..=32 => Self::I32,
            _ => Self::I64,
        }
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}

/// A scalar, or a vector whose lanes are a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each lane.
    pub kind: Kind,
    /// The number of lanes; 1 is a scalar.
    pub lanes: usize,
}

/// An instruction, and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// The place, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A list of instructions within a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block(u32);

/// An operation on one value that keeps its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Unary {
    FloatNeg,
    FloatAbs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    LeadingZeros,
    CountOnes,
}

/// An operation on two values of one type. `Div`, `Rem`, `Min` and `Max` take integers as signed.
/// The last two are for integers only. An integer divisor must be neither 0 nor, with `MIN`, -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    UnsignedDiv,
    UnsignedRem,
    And,
    Or,
    Xor,
    Shl,
    LogicalShr,
    ArithmeticShr,
    /// Of floats, it and `Max` give NaN if either is, and put -0 below +0.
    Min,
    Max,
    UnsignedMin,
    UnsignedMax,
}

/// A comparison. `Lt` and `Le` take integers as signed. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    UnsignedLt,
    UnsignedLe,
}

/// A conversion to the instruction's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// The same bits, perhaps in fewer and wider lanes.
    Bits,
    /// Between any numbers, taking integers as signed.
    Signed,
    /// Between any numbers, taking integers as unsigned.
    Unsigned,
    /// From the bits of an f16 to `F32`.
    FromHalf,
    /// From `F32` to the bits of an f16.
    ToHalf,
}

/// Where the lanes of a load or store are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// A pointer.
    pub base: Value,
    /// A scalar `I64`, in elements of the accessed kind.
    pub index: Value,
    /// What each lane adds to the index. Without it, the lanes are consecutive.
    pub offsets: Option<Value>,
    /// The number of leading lanes that take part. A load gives zero in the others.
    pub count: usize,
    /// Which of those lanes take part, if not all. Only for vectors.
    pub mask: Option<Value>,
}

/// A value that a loop passes from one trip to the next. All but `init` and `next` are [`Inst::Param`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    /// The value before the first trip.
    pub init: Value,
    /// The value at the start of a trip.
    pub current: Value,
    /// The value at the end of a trip.
    pub next: Value,
    /// The value after the loop.
    pub result: Value,
}

/// A loop whose `I64` counter goes up from `start` by one while it is below `end`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct For {
    /// The counter's first value.
    pub start: Value,
    /// The value to stop before.
    pub end: Value,
    /// The counter, an [`Inst::Param`].
    pub counter: Value,
    /// The state.
    pub carried: Vec<Carried>,
    /// The body.
    pub body: Block,
}

/// What an instruction does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// These bits in every lane.
    Const(u64),
    /// A constant for each lane.
    Lanes(Box<[u64]>),
    /// The address of the kernel's buffer with this number.
    Buffer(usize),
    /// The start of the kernel's range.
    RangeStart,
    /// The end of the kernel's range.
    RangeEnd,
    /// The address of this many bytes of private memory.
    Slot(usize),
    /// A value that a loop defines.
    Param,
    /// See [`Unary`].
    Unary(Unary, Value),
    /// See [`Binary`].
    Binary(Binary, Value, Value),
    /// `a * b + c`, rounded once.
    Fma(Value, Value, Value),
    /// See [`Compare`].
    Compare(Compare, Value, Value),
    /// (condition, if true, if false). The condition may be a scalar.
    Select(Value, Value, Value),
    /// See [`Cast`].
    Cast(Cast, Value),
    /// A scalar in every lane.
    Splat(Value),
    /// The chosen lanes of two vectors of one type, laid end to end.
    Shuffle(Value, Value, Box<[u32]>),
    /// (vector, lane).
    Extract(Value, Value),
    /// A function of the runtime's math library, applied to each lane.
    Math {
        /// The function's name, without the suffix for the kind.
        name: &'static str,
        /// One or two floats of the result's type.
        args: SmallVec<[Value; 2]>,
        /// (mask, usual): the call is needed only in the rare lanes of the mask; the others give `usual`.
        rarely: Option<(Value, Value)>,
    },
    /// Reads memory. Loads with the same number see the same contents.
    Load(Access, u32),
    /// Writes memory.
    Store(Access, Value),
    /// (pointer, `I64` bytes after it): asks for a line that will be needed soon. It may be at any address.
    Prefetch(Value, Value),
    /// (to, from, bytes), which do not overlap.
    Copy(Value, Value, usize),
    /// See [`For`].
    For(Box<For>),
    /// Runs the block that a scalar integer selects, or the last if it is out of range.
    Switch(Value, Vec<Block>),
    /// (head, condition, body): runs the head, and while the condition holds, the body and the head again.
    /// The kernel returns at once if its run is cancelled.
    While(Block, Value, Block),
    /// Asks the runtime to run the step's helper with this number. The kernel returns at once if that fails.
    Callout(usize),
}

/// A kernel: `fn(context, buffers, start, end) -> status`.
#[derive(Clone, Debug, Default)]
pub struct Function {
    insts: Vec<(Inst, Type)>,
    /// Each block's instructions, and how often it is expected to run in one call.
    blocks: Vec<(Vec<Value>, f64)>,
    status: Option<Value>,
}

impl Function {
    /// The outermost block.
    pub const ENTRY: Block = Block(0);

    /// The number of instructions.
    pub fn size(&self) -> usize {
        self.insts.len()
    }

    /// A block's instructions, in order.
    pub fn block(&self, block: Block) -> &[Value] {
        &self.blocks[block.0 as usize].0
    }

    /// The instruction that defines a value.
    pub fn inst(&self, value: Value) -> &Inst {
        &self.insts[value.index()].0
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> Type {
        self.insts[value.index()].1
    }

    /// The `I32` to return, if not 0.
    pub fn status(&self) -> Option<Value> {
        self.status
    }

    /// Each lane of a constant integer, taken as signed.
    fn integers(&self, value: Value) -> Option<Vec<i64>> {
        let Type { kind, lanes } = self.ty(value);
        let signed = |bits: u64| (bits << (64 - kind.bits())) as i64 >> (64 - kind.bits());
        Some(self.inst(value).constant_lanes(lanes)?.into_iter().map(signed).collect())
    }

    /// The element that each lane of an access is, if that is known.
    fn places(&self, access: &Access) -> Option<Vec<i64>> {
        let &Inst::Const(first) = self.inst(access.index) else { return None };
        let offsets =
            access.offsets.map_or(Some((0..access.count as i64).collect()), |id| self.integers(id))?;
        Some(offsets[..access.count].iter().map(|offset| offset.wrapping_add(first as i64)).collect())
    }

    /// For each value, whether it has an effect or feeds one.
    pub fn live(&self) -> Vec<bool> {
        let mut live = vec![false; self.size()];
        self.status.into_iter().for_each(|value| live[value.index()] = true);
        for (i, (inst, _)) in self.insts.iter().enumerate().rev() {
            live[i] |= inst.is_statement();
            if live[i] {
                inst.operands().into_iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        live
    }
}

impl Inst {
    /// The bits in each of so many lanes, if this is a constant.
    fn constant_lanes(&self, lanes: usize) -> Option<Vec<u64>> {
        match self {
            Self::Const(bits) => Some(vec![*bits; lanes]),
            Self::Lanes(bits) => Some(bits.to_vec()),
            _ => None,
        }
    }

    /// Whether the instruction is run for its effect, and gives no value.
    fn is_statement(&self) -> bool {
        matches!(
            self,
            Self::Store(..)
                | Self::Prefetch(..)
                | Self::Copy(..)
                | Self::For(_)
                | Self::Switch(..)
                | Self::While(..)
                | Self::Callout(_)
        )
    }

    /// Every value that the instruction names, a loop's parameters included.
    fn values_mut(&mut self) -> SmallVec<[&mut Value; 6]> {
        fn parts(a: &mut Access) -> impl Iterator<Item = &mut Value> {
            [&mut a.base, &mut a.index].into_iter().chain(&mut a.offsets).chain(&mut a.mask)
        }
        match self {
            Self::Const(_) | Self::Lanes(_) | Self::Buffer(_) | Self::RangeStart | Self::RangeEnd => {
                SmallVec::new()
            }
            Self::Slot(_) | Self::Param | Self::Callout(_) => SmallVec::new(),
            Self::Unary(_, a)
            | Self::Cast(_, a)
            | Self::Splat(a)
            | Self::Switch(a, _)
            | Self::While(_, a, _) => smallvec![a],
            Self::Binary(_, a, b)
            | Self::Compare(_, a, b)
            | Self::Shuffle(a, b, _)
            | Self::Extract(a, b)
            | Self::Prefetch(a, b)
            | Self::Copy(a, b, _) => smallvec![a, b],
            Self::Fma(a, b, c) | Self::Select(a, b, c) => smallvec![a, b, c],
            Self::Math { args, rarely, .. } => {
                args.iter_mut().chain(rarely.iter_mut().flat_map(|(a, b)| [a, b])).collect()
            }
            Self::Load(access, _) => parts(access).collect(),
            Self::Store(access, value) => parts(access).chain([value]).collect(),
            Self::For(f) => {
                let carried = f
                    .carried
                    .iter_mut()
                    .flat_map(|c| [&mut c.init, &mut c.current, &mut c.next, &mut c.result]);
                [&mut f.start, &mut f.end, &mut f.counter].into_iter().chain(carried).collect()
            }
        }
    }

    fn operands(&self) -> SmallVec<[Value; 4]> {
        let parts = |a: &Access| [Some(a.base), Some(a.index), a.offsets, a.mask].into_iter().flatten();
        match self {
            Self::Const(_) | Self::Lanes(_) | Self::Buffer(_) | Self::RangeStart | Self::RangeEnd => {
                SmallVec::new()
            }
            Self::Slot(_) | Self::Param | Self::Callout(_) => SmallVec::new(),
            &(Self::Unary(_, a)
            | Self::Cast(_, a)
            | Self::Splat(a)
            | Self::Switch(a, _)
            | Self::While(_, a, _)) => SmallVec::from_slice(&[a]),
            &(Self::Binary(_, a, b)
            | Self::Compare(_, a, b)
            | Self::Shuffle(a, b, _)
            | Self::Extract(a, b)
            | Self::Prefetch(a, b)
            | Self::Copy(a, b, _)) => SmallVec::from_slice(&[a, b]),
            &(Self::Fma(a, b, c) | Self::Select(a, b, c)) => SmallVec::from_slice(&[a, b, c]),
            Self::Math { args, rarely, .. } => {
                args.iter().copied().chain(rarely.iter().flat_map(|&(a, b)| [a, b])).collect()
            }
            Self::Load(access, _) => parts(access).collect(),
            Self::Store(access, value) => parts(access).chain([*value]).collect(),
            Self::For(f) => {
                [f.start, f.end].into_iter().chain(f.carried.iter().flat_map(|c| [c.init, c.next])).collect()
            }
        }
    }
}

//! Types, arguments, and what is known of each array's elements.

use super::{Generator, product};
use phlox_hlo::{Builder, Op, Value};
use phlox_shape::{Array, ElementType, Scalar, Shape, Specials};

/// The size of ordinary elements.
pub const SMALL: f64 = 7.0;
/// Every whole number below this is exact in `f32`.
pub const EXACT: f64 = (1 << 23) as f64;
/// The bound of floats that may have any value.
pub const ANY: f64 = f64::INFINITY;

/// An array. If it holds floats and `bound` is finite, they are whole numbers no larger than that.
#[derive(Clone, Copy)]
pub struct Node<'b> {
    pub value: Value<'b>,
    pub bound: f64,
}

impl<'b> Node<'b> {
    /// The result of an op whose exact results are within `bound`, and are then rounded.
    pub fn new(value: Value<'b>, bound: f64) -> Self {
        let Some(format) = value.ty().real().float_format() else { return Self { value, bound: 0.0 } };
        let exact = bound <= 2f64.powi(format.mantissa_bits as i32 + 1);
        let bound = if exact { bound } else { bound * 1.25 };
        let fits = bound <= format.decode(format.max_finite()) && spans_zero(value.ty());
        Self { value, bound: if fits { bound } else { ANY } }
    }

    pub fn ty(self) -> ElementType {
        self.value.ty()
    }

    /// Some of the same elements.
    pub fn moved(self, value: Value<'b>) -> Self {
        Self { value, ..self }
    }
}

/// False for the floats that have no sign.
pub fn spans_zero(ty: ElementType) -> bool {
    ty.float_format().is_none_or(|format| format.signed)
}

/// A constant that may have wrapped or saturated.
pub fn forced<'b>(b: &'b Builder<'b>, ty: ElementType, value: Scalar) -> Value<'b> {
    b.constant(Array::from_scalar(ty, value))
}

/// Whether a NaN becomes a zero of this type, which keeps its sign.
pub fn lacks_nan(ty: ElementType) -> bool {
    ty.float_format().is_some_and(|format| format.specials == Specials::Finite)
}

impl<'b> Generator<'_, 'b> {
    pub fn element_type(&mut self) -> ElementType {
        use ElementType::*;
        let ty = match self.random.below(3) {
            0 => self.random.pick(&[F32, F32, S32]),
            1 => self.random.pick(&[Pred, S8, U8, S16, U16, U32, S64, U64, F16, Bf16, Bf16, F64, F64, C64]),
            _ => self.random.pick(ElementType::ALL),
        };
        // The least `f8e8m0fnu` is a denormal of `f32`.
        if spans_zero(ty) || self.style.keep_denormals { ty } else { F32 }
    }

    pub fn integer_type(&mut self) -> ElementType {
        use ElementType::*;
        match self.random.below(4) {
            0 => S32,
            1 => self
                .random
                .pick(&Vec::from_iter(ElementType::ALL.iter().copied().filter(|ty| ty.is_integer()))),
            _ => self.random.pick(&[S8, U8, S16, U16, U32, S64, U64]),
        }
    }

    fn ordinary(&mut self, ty: ElementType) -> u128 {
        let (low, high) = (if spans_zero(ty) { -SMALL as i64 } else { 1 }, SMALL as i64);
        let mut part = || Scalar::Int(self.random.between(low, high).into()).to_bits(ty.real());
        match ty {
            ElementType::Pred => u128::from(self.random.one_in(2)),
            _ if ty.is_complex() => part() | part() << ty.real().bits(),
            _ => part(),
        }
    }

    /// A value at the edge of its type, or any value at all.
    pub fn extreme(&mut self, ty: ElementType) -> u128 {
        if ty.is_complex() {
            return self.extreme(ty.real()) | self.extreme(ty.real()) << ty.real().bits();
        }
        let (random, mask) = (&mut *self.random, u64::MAX >> (64 - ty.bits()));
        let Some(format) = ty.float_format() else {
            let edge = random.pick(&[0, ty.bits(), ty.bits() - 1, ty.bits() - 1, ty.bits() / 2]);
            let near = Scalar::Int((1 << edge) + i128::from(random.between(-2, 1))).to_bits(ty);
            let arbitrary = random.one_in(4) || ty == ElementType::Pred;
            return if arbitrary { (random.bits() & mask).into() } else { near };
        };
        let (least_normal, power) =
            (1 << format.mantissa_bits, 2f64.powi(random.pick(&[-1, 7, 15, 24, 31, 32, 63])));
        let magnitude = match random.below(4) {
            0 => random.pick(&[0, 0, format.nan(), format.nan(), format.overflow(), format.overflow()]),
            1 => random.pick(&[1, least_normal - 1, least_normal, format.max_finite(), format.encode(power)]),
            2 => format.encode(random.below(100) as f64 / 10.0),
            _ => random.bits() & mask,
        };
        let bits = magnitude | if random.one_in(2) { format.sign_mask() } else { 0 };
        // Flushing is not exact: `x * 1` may become `x`, which keeps a denormal that the product would lose.
        let denormal = format.exponent_bits >= 8 && bits & format.magnitude_mask() < least_normal;
        u128::from(if denormal && !self.style.keep_denormals { bits & format.sign_mask() } else { bits })
    }

    /// A parameter that will have this value, or else a constant, which may be hidden from the simplifier.
    pub fn given(&mut self, array: Array, constant: bool) -> Value<'b> {
        match (constant, self.depth) {
            (true, _) => self.b.constant(array),
            (false, 0) => {
                self.arguments.push(array.clone().into());
                self.b.parameter(array.shape().clone())
            }
            (false, _) => self.b.op(Op::OptBarrier, &[self.b.constant(array)]),
        }
    }

    /// A new array, in which one element in `odds` is extreme.
    fn array(&mut self, ty: ElementType, dims: &[usize], odds: Option<usize>, constant: bool) -> Node<'b> {
        let element = |_| match odds {
            Some(odds) if self.random.one_in(odds) => self.extreme(ty),
            _ => self.ordinary(ty),
        };
        let array = Array::from_fn(ty, dims, element).unwrap();
        Node::new(self.given(array, constant), if odds.is_some() { ANY } else { SMALL })
    }

    /// A new array of small whole numbers.
    pub fn small(&mut self, ty: ElementType, dims: &[usize]) -> Node<'b> {
        let constant = self.depth > 0 || self.random.one_in(8);
        let node = self.array(ty, dims, None, constant);
        self.tamed(node, 1.0)
    }

    /// A new array. Its extreme values may be few, so that losing one of them shows.
    pub fn fresh(&mut self, ty: ElementType, dims: &[usize]) -> Node<'b> {
        let odds = self.random.pick(&[1, 1, 4, 1 + product(dims) / 8]);
        let odds = (self.style.extreme && !self.random.one_in(5)).then_some(odds);
        let constant = !self.nodes.is_empty() && self.random.one_in(if self.depth > 0 { 2 } else { 10 });
        self.array(ty, dims, odds, constant)
    }

    /// A constant scalar, often one that the simplifier looks for.
    pub fn constant(&mut self, ty: ElementType) -> Node<'b> {
        if self.random.one_in(2) {
            let value = self.random.pick(&[0.0, -0.0, 0.0, 1.0, 1.0, -1.0, 2.0, 3.0, 4.0]);
            return Node::new(forced(self.b, ty, Scalar::Float(value)), 4.0);
        }
        self.array(ty, &[], self.style.extreme.then_some(1), true)
    }

    /// Mostly a recent array.
    pub fn any(&mut self) -> Node<'b> {
        let reach = self.random.pick(&[1, 1, 1, 2, usize::MAX]).min(self.nodes.len());
        let node = self.nodes[self.nodes.len() - 1 - self.random.below(reach)];
        self.used.push(node.value.id());
        node
    }

    /// An array of this shape: one that is there already, if any has as many elements.
    pub fn shaped(&mut self, ty: ElementType, dims: &[usize]) -> Node<'b> {
        let fitting = Vec::from_iter(
            self.nodes.iter().copied().filter(|node| product(&node.value.dims()) == product(dims)),
        );
        if !fitting.is_empty() && !self.random.one_in(3) {
            let node = self.random.pick(&fitting);
            self.used.push(node.value.id());
            return self.converted(node.moved(node.value.reshape(dims)), ty);
        }
        if dims.is_empty() || self.random.one_in(2) {
            return self.fresh(ty, dims);
        }
        if self.random.one_in(4) && ty != ElementType::Pred {
            let dim = self.random.below(dims.len());
            return Node::new(self.b.iota(ty, dims, dim), dims[dim] as f64);
        }
        let kept = self.random.subset(dims.len());
        let node = self.fresh(ty, &Vec::from_iter(kept.iter().map(|&dim| dims[dim])));
        node.moved(node.value.broadcast(dims, &kept))
    }

    pub fn converted(&self, node: Node<'b>, ty: ElementType) -> Node<'b> {
        if node.ty() == ty {
            return node;
        }
        let node = if lacks_nan(ty) { self.settled(node) } else { node };
        let bound = node.ty().integer_range().map_or(node.bound, |(_, high)| high as f64 + 1.0);
        Node::new(node.value.convert(ty), bound)
    }

    /// `node`, made small if it would be inexact after growing by `factor`.
    pub fn tamed(&self, node: Node<'b>, factor: f64) -> Node<'b> {
        if node.bound * factor.max(1.0) < EXACT || !spans_zero(node.ty()) {
            return node;
        }
        Node { value: ((node.value.convert(ElementType::S32) & 7) - 3).convert(node.ty()), bound: 4.0 }
    }

    /// `node` without its NaNs, and with zeros of known sign.
    pub fn settled(&self, node: Node<'b>) -> Node<'b> {
        let mut x = node.value;
        if node.bound == ANY {
            x = x.eq(x).select(x, forced(self.b, x.ty(), Scalar::Int(1)));
        }
        if !self.style.extreme && x.ty().real().is_float() && spans_zero(x.ty()) {
            x += 0;
        }
        node.moved(x)
    }

    /// A sum whose exact value is within `bound`. Where the signs of zeros count, its own are made positive.
    pub fn summed(&self, sum: Value<'b>, bound: f64) -> Node<'b> {
        Node::new(
            if self.style.extreme && sum.ty().real().is_float() {
                sum + self.b.zeros(&Shape::scalar(sum.ty()))
            } else {
                sum
            },
            bound,
        )
    }
}

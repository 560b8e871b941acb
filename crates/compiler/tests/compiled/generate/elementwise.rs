//! Random element-wise ops that are exact or correctly rounded.

use super::Generator;
use super::values::{ANY, Node, forced, lacks_nan, spans_zero};
use phlox_hlo::{BinaryOp::*, Direction, Op, UnaryOp, UnaryOp::*, Value};
use phlox_shape::{ElementType, Scalar, Shape};

impl<'b> Generator<'_, 'b> {
    pub fn elementwise(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let ty = x.ty();
        Some(match self.random.below(16) {
            0..3 => {
                let to = self.element_type();
                let made = self.converted(x, to);
                if self.random.one_in(3) { self.converted(made, ty) } else { made }
            }
            3 | 4 => {
                let (condition, y) = (self.condition(x), self.partner(x));
                if self.random.one_in(4) {
                    return Some(Node::new(condition, 0.0));
                }
                let [a, b] = if self.random.one_in(2) { [x, y] } else { [y, x] };
                Node { value: condition.select(a.value, b.value), bound: x.bound.max(y.bound) }
            }
            5 => self.reinterpreted(x)?,
            6..9 if ty != ElementType::Pred && !ty.is_complex() && !lacks_nan(ty) => self.false_identity(x),
            _ if ty.is_complex() => self.complex(x),
            _ if ty.is_float() => self.float(x),
            _ => Node::new(self.integer(x), 0.0),
        })
    }

    /// A second operand for `x`: a constant, `x` itself, or another array.
    fn partner(&mut self, x: Node<'b>) -> Node<'b> {
        match self.random.below(8) {
            0..3 => {
                let constant = self.constant(x.ty());
                constant.moved(constant.value.splat(&x.value.dims()))
            }
            3 => x,
            _ => self.shaped(x.ty(), &x.value.dims()),
        }
    }

    fn condition(&mut self, x: Node<'b>) -> Value<'b> {
        let directions = if x.ty().is_complex() { &[Direction::Eq, Direction::Ne] } else { Direction::ALL };
        let (y, direction) = (self.partner(x), self.random.pick(directions));
        let total_order = x.ty().is_float() && self.random.one_in(5);
        let operands = [x, y].map(|node| if total_order { self.settled(node) } else { node }.value);
        let condition = self.b.op(Op::Compare { direction, total_order }, &operands);
        if self.random.one_in(5) { !condition } else { condition }
    }

    fn integer(&mut self, x: Node<'b>) -> Value<'b> {
        let (y, x) = (self.partner(x).value, x.value);
        if x.ty() == ElementType::Pred {
            return if self.random.one_in(4) {
                !x
            } else {
                x.binary(self.random.pick(&[And, Or, Xor, Maximum]), y)
            };
        }
        let common = [Add, Add, Subtract, Multiply, Maximum, Minimum, And, Or, Xor];
        let shifts = [ShiftLeft, ShiftRightArithmetic, ShiftRightLogical];
        match self.random.below(20) {
            0..3 => x.unary(self.random.pick(&[Abs, Negate, Sign, Not, Clz, Popcnt])),
            3 => x.clamp(self.constant(x.ty()).value, y),
            4..7 => x.binary(self.random.pick(&shifts), y),
            7..10 => x.binary(self.random.pick(&[Divide, Divide, Remainder, Remainder, Mulhi]), y),
            10 => x.pow(forced(self.b, x.ty(), Scalar::Int(self.random.between(-1, 5).into()))),
            11..14 => y.binary(self.random.pick(&common), x),
            _ => x.binary(self.random.pick(&common), y),
        }
    }

    fn float(&mut self, x: Node<'b>) -> Node<'b> {
        let (y, ty) = (self.partner(x), x.ty());
        let (a, b, larger) = (x.value, y.value, x.bound.max(y.bound));
        match self.random.below(20) {
            0..3 => {
                x.moved(a.unary(self.random.pick(&[Abs, Negate, Sign, Floor, Ceil, RoundEven, RoundAway])))
            }
            3..6 => Node { value: a.binary(self.random.pick(&[Maximum, Minimum]), b), bound: larger },
            6 => {
                let low = self.constant(ty);
                Node { value: a.clamp(low.value, b), bound: larger.max(low.bound) }
            }
            7 | 8 if !lacks_nan(ty) => Node::new(a / self.settled_zeros(y), ANY),
            9 if !lacks_nan(ty) => Node::new(if self.random.one_in(4) { a % b } else { a.sqrt() }, ANY),
            10 if ty.bits() >= 16 => {
                let (exponent_bits, mantissa_bits) = self.random.pick(&[(5, 10), (8, 7), (4, 3), (11, 1)]);
                Node::new(self.b.op(Op::ReducePrecision { exponent_bits, mantissa_bits }, &[a]), ANY)
            }
            11 if self.random.one_in(3) => {
                Node::new(self.b.op(Op::Fma, &[a, b, a]), x.bound * (y.bound + 1.0))
            }
            11 if ty.complex().is_some() => Node::new(a.binary(Complex, b), larger),
            11 => Node::new(a.unary(IsFinite), 0.0),
            12..15 => Node::new(a * b, x.bound.max(1.0) * y.bound.max(1.0)),
            _ => Node::new(a.binary(self.random.pick(&[Add, Subtract]), b), x.bound + y.bound),
        }
    }

    /// A divisor. Its NaNs may stay, but the sign of a zero would decide that of an infinity.
    fn settled_zeros(&self, y: Node<'b>) -> Value<'b> {
        if self.style.extreme || !spans_zero(y.ty()) { y.value } else { y.value + 0 }
    }

    fn complex(&mut self, x: Node<'b>) -> Node<'b> {
        let y = self.partner(x);
        match self.random.below(5) {
            0 => x.moved(x.value.unary(self.random.pick::<UnaryOp>(&[Real, Imag, Negate]))),
            1 | 2 => {
                let [x, y] = [x, y].map(|node| self.tamed(node, 2.0 * node.bound));
                self.summed(x.value * y.value, 2.0 * x.bound * y.bound)
            }
            _ => Node::new(x.value.binary(self.random.pick(&[Add, Subtract]), y.value), x.bound + y.bound),
        }
    }

    /// An expression that would simplify if its numbers were real ones, with no rounding, wrapping or NaN.
    fn false_identity(&mut self, x: Node<'b>) -> Node<'b> {
        let (y, c, d) = (self.partner(x), self.constant(x.ty()), self.constant(x.ty()));
        let ([divisor, other], x, y, c, d) = ([c, d].map(|node| node.value), x, y.value, c.value, d.value);
        let (x, itself) = (x.value, self.settled_zeros(x));
        let direction = self.random.pick(Direction::ALL);
        let value = match self.random.below(16) {
            0 => x + y - y,
            1 => x + c + d,
            2 => x - c + d,
            3 => x * c * d,
            4 => x * c / divisor,
            5 => x / divisor / other,
            6 => x / divisor * c,
            7 => x / itself,
            8 => -(x - y),
            9 => x * y + x * c,
            10 => (x + c).compare(direction, x),
            11 => (x + c).compare(direction, d),
            12 => self
                .random
                .pick(&[x.abs(), x * x, (x * x).abs(), x.max(c) + d, -x.min(c)])
                .compare(direction, self.b.zeros(&Shape::scalar(x.ty()))),
            13 => x.compare(direction, y).select(x, y),
            14 if x.ty().is_float() => (x * x).sqrt(),
            14 => (x.abs() + c) % divisor,
            _ => (x.max(c).min(d) * y).abs(),
        };
        Node::new(value, ANY)
    }

    /// The same bits as another type, or the same element-wise op as a `map`.
    fn reinterpreted(&mut self, x: Node<'b>) -> Option<Node<'b>> {
        let (from, to, b) = (x.ty(), self.element_type(), self.b);
        if from.is_complex() || from == ElementType::Pred {
            let (y, op) = (self.partner(x), if from.is_complex() { Subtract } else { Xor });
            let body = b.computation("mapped", |c| {
                let [first, second] = [0, 1].map(|_| c.parameter(Shape::scalar(from)));
                second.binary(op, first)
            });
            return Some(Node::new(b.op(Op::Map { body }, &[x.value, y.value]), x.bound + y.bound));
        }
        let narrows = from.bits().is_multiple_of(to.bits()) && x.value.rank() < 8;
        let widens =
            x.value.dims().last().is_some_and(|&last| last * from.bits() as usize == to.bits() as usize);
        // Any bits may make a denormal.
        let flushed = to.is_float() && !self.style.keep_denormals;
        let allowed = (narrows || widens) && !flushed && !to.is_complex() && to != ElementType::Pred;
        let to = if allowed { to } else { ElementType::integer(from.bits(), !from.is_signed())? };
        Some(Node::new(self.settled(x).value.bitcast_convert(to), ANY))
    }
}

//! Each test optimises a small program, and compares the interpreter's results before and after.

mod control;
mod dynamic;
mod expansion;
mod interface;
mod loop_arrays;
mod planes;
mod random_programs;
mod simplification;

use phlox_hlo::Module;
use phlox_interpreter::evaluate;
use phlox_passes::{Options, optimize};
use phlox_shape::{Array, Complex, ElementType, Literal, Scalar, Shape};

/// SplitMix64.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ z >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly small numbers, which make good indices. With `corners`, also each type's special values.
    fn element(&mut self, ty: ElementType, corners: bool) -> u128 {
        let (corner, small) = (corners && self.below(3) == 0, self.below(12) as i128 - 3);
        let value = match ty.integer_range() {
            _ if ty == ElementType::Pred => Scalar::Int(small & 1),
            Some((low, high)) if corner => Scalar::Int(self.pick(&[low, high, low + 1, high - 1])),
            Some(_) => Scalar::Int(small),
            None if corner => Scalar::Float(self.pick(&[0.0, -0.0, f64::INFINITY, -f64::INFINITY, f64::NAN])),
            None => Scalar::Complex(Complex::new(self.below(4096) as f64 / 1000.0 - 1.0, small as f64)),
        };
        value.to_bits(ty)
    }

    fn literal(&mut self, shape: &Shape, corners: bool) -> Literal {
        match shape {
            Shape::Array(x) => {
                Array::from_fn(x.ty(), x.dims(), |_| self.element(x.ty(), corners)).unwrap().into()
            }
            Shape::Tuple(shapes) => Literal::Tuple(shapes.iter().map(|s| self.literal(s, corners)).collect()),
            Shape::Token => Literal::Token,
        }
    }
}

/// Parses computations, the last of which is the entry.
fn parse(text: &str) -> Module {
    format!("HloModule test\n{text}").parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn optimized(module: &Module) -> Module {
    let mut options = Options::default();
    options.verify = true;
    optimize(module, &options).unwrap_or_else(|error| panic!("{error}\n{module}"))
}

fn run(module: &Module, arguments: &[Literal]) -> Literal {
    let mut options = phlox_interpreter::Options::default();
    options.max_work = Some(10_000_000);
    evaluate(module, arguments, &options).unwrap_or_else(|error| panic!("{error}\n{module}"))
}

#[derive(Clone, Copy, PartialEq)]
enum Agreement {
    /// The same bits, or both NaN, special values included.
    Exact,
    /// Within 3 ULP, special values included.
    ThreeUlps,
    /// As a reordered sum is, on ordinary values.
    Close,
}

impl Agreement {
    fn holds(self, ty: ElementType, actual: Scalar, expected: Scalar) -> bool {
        let Some(format) = ty.real().float_format() else { return actual == expected };
        let part = |a: f64, e: f64| match self {
            _ if a.to_bits() == e.to_bits() || a.is_nan() && e.is_nan() => true,
            Self::Exact => false,
            Self::ThreeUlps => e.is_normal() && format.encode(a).abs_diff(format.encode(e)) <= 3,
            Self::Close => {
                (a - e).abs() <= 0.5f64.powi(format.mantissa_bits as i32).max(1e-5) * e.abs().max(1.0)
            }
        };
        let (a, e) = (actual.to_complex(), expected.to_complex());
        part(a.re, e.re) && part(a.im, e.im)
    }
}

fn compare(module: &Module, agreement: Agreement, seeds: u64) -> Module {
    let result = optimized(module);
    for seed in 0..seeds {
        let (mut random, corners) = (Random(seed), seed % 2 == 1 && agreement != Agreement::Close);
        let arguments: Vec<_> =
            module.entry().parameter_shapes().iter().map(|s| random.literal(s, corners)).collect();
        let (actual, expected) = (run(&result, &arguments), run(module, &arguments));
        assert_eq!(actual.shape(), expected.shape(), "{module}\n{result}");
        for (k, leaves) in actual.leaves().into_iter().zip(expected.leaves()).enumerate() {
            let (Literal::Array(a), Literal::Array(e)) = leaves else { continue };
            for (i, a, e) in (0..a.shape().elements()).map(|i| (i, a.get(i), e.get(i))) {
                let ty = leaves.0.as_array().unwrap().shape().ty();
                assert!(agreement.holds(ty, a, e), "result {k}[{i}] is {a:?}, not {e:?}\n{module}\n{result}");
            }
        }
    }
    result
}

/// Checks that optimising keeps the program's meaning exactly, and gives the optimised form.
fn check(text: &str) -> Module {
    compare(&parse(text), Agreement::Exact, 24)
}

fn check_close(text: &str) -> Module {
    compare(&parse(text), Agreement::Close, 4)
}

/// The ops of every computation, without the plumbing.
fn ops(module: &Module) -> Vec<&'static str> {
    let names =
        module.canonical_order().into_iter().map(|(computation, id)| module[computation][id].op.name());
    names.filter(|name| !["parameter", "constant", "tuple", "get-tuple-element"].contains(name)).collect()
}

fn count(module: &Module, op: &str) -> usize {
    ops(module).into_iter().filter(|&name| name == op).count()
}

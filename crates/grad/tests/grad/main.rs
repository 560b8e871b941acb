//! Every rule against central differences, in `f64` on the interpreter.

mod arrays;
mod control;
mod elementwise;
mod interface;

use phlox_hlo::{Builder, Module, Value};
use phlox_shape::{Array, ElementType::F64, Literal, Scalar, Shape};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn shuffled(&mut self, count: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..count);
        (1..count).for_each(|i| order.swap(i, self.below(i + 1)));
        order
    }

    /// Numbers from 0.1 to 0.9.
    fn literal(&mut self, shape: &Shape) -> Literal {
        let Shape::Array(array) = shape else {
            return Literal::Tuple(
                shape.as_tuple().unwrap().iter().map(|shape| self.literal(shape)).collect(),
            );
        };
        let bits = |_| {
            Scalar::Float(0.1 + 0.8 * self.below(1 << 30) as f64 / f64::from(1 << 30)).to_bits(array.ty())
        };
        Array::from_fn(array.ty(), array.dims(), bits).unwrap().into()
    }
}

fn evaluate(module: &Module, arguments: &[Literal]) -> Literal {
    phlox_interpreter::evaluate(module, arguments, &Default::default()).unwrap()
}

fn numbers(literal: &Literal) -> Vec<f64> {
    let arrays = literal.leaves().into_iter().map(|leaf| leaf.as_array().unwrap());
    arrays.flat_map(|array| (0..array.shape().elements()).map(|i| array.get(i).to_f64())).collect()
}

/// Checks the slope in every element of every parameter, for a random cotangent.
#[track_caller]
fn check_module(module: &Module) {
    const STEP: f64 = 1e-6;
    let (mut random, shapes) = (Random(1), module.entry().parameter_shapes());
    let arguments: Vec<_> = shapes.iter().map(|shape| random.literal(shape)).collect();
    let cotangent = random.literal(module.entry().result_shape());
    let derived = phlox_grad::module::vjp(module, &Vec::from_iter(0..shapes.len())).unwrap();
    let Literal::Tuple(found) =
        evaluate(&derived, &[&arguments[..], std::slice::from_ref(&cotangent)].concat())
    else {
        panic!("the result is no tuple");
    };
    assert_eq!(found[0], evaluate(module, &arguments));
    let weights = numbers(&cotangent);
    for (k, shape) in shapes.iter().enumerate() {
        assert_eq!(&found[k + 1].shape(), shape);
        for (i, slope) in numbers(&found[k + 1]).into_iter().enumerate() {
            let at = |step: f64| {
                let (mut moved, mut values) = (arguments.clone(), numbers(&arguments[k]));
                values[i] += step;
                moved[k] = Literal::from_slice(shape.as_array().unwrap().dims(), &values).unwrap();
                numbers(&evaluate(module, &moved))
            };
            let changes = at(STEP)
                .into_iter()
                .zip(at(-STEP))
                .map(|(up, down)| if up == down { 0.0 } else { up - down });
            let expected =
                changes.zip(&weights).map(|(change, weight)| change * weight).sum::<f64>() / (2.0 * STEP);
            let is_close = (slope - expected).abs() <= 1e-6 * expected.abs().max(1.0);
            assert!(is_close, "element {i} of parameter {k} has {slope}, not {expected}, in\n{module}");
        }
    }
}

fn built(
    dims: &[&[usize]],
    build: impl for<'b> FnOnce(&'b Builder<'b>, &[Value<'b>]) -> Value<'b>,
) -> Module {
    let b = Builder::new("main");
    let x: Vec<_> = dims.iter().map(|dims| b.parameter(Shape::array(F64, dims))).collect();
    b.finish(build(&b, &x)).unwrap()
}

#[track_caller]
fn check(dims: &[&[usize]], build: impl for<'b> FnOnce(&'b Builder<'b>, &[Value<'b>]) -> Value<'b>) {
    check_module(&built(dims, build));
}

/// The gradient of the sum of `function` at `x`.
fn slopes(x: &[f64], function: impl for<'b> FnOnce(Value<'b>) -> Value<'b>) -> Vec<f64> {
    let module = built(&[&[x.len()]], |_, x| phlox_grad::grad(function(x[0]).flatten(..).sum(&[0]), x)[0]);
    numbers(&evaluate(&module, &[x.to_vec().into()]))
}

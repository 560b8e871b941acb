//! What the builder's ops compute, on the interpreter.

mod arrays;
mod control;
mod layers;
mod places;
mod random;

use phlox_hlo::{Builder, Value};
use phlox_shape::{ElementType, Literal};

fn run(build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>) -> Literal {
    let b = Builder::new("main");
    phlox_interpreter::evaluate(&b.finish(build(&b)).unwrap(), &[], &Default::default()).unwrap()
}

#[track_caller]
fn gives(expected: &str, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>) {
    let result = run(build);
    let arrays: Vec<_> = result.leaves().iter().map(|leaf| leaf.as_array().unwrap().to_string()).collect();
    assert_eq!(arrays.join(" ").replace(", ", ","), expected);
}

#[track_caller]
fn fails(cause: &str, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Value<'b>) {
    let b = Builder::new("main");
    let error = b.finish(build(&b)).unwrap_err().to_string();
    assert!(error.contains(cause) && error.contains("building"), "{error}");
}

/// 0, 1, 2 and so on.
fn counting<'b>(b: &'b Builder<'b>, dims: &[usize]) -> Value<'b> {
    b.iota(ElementType::F64, &[dims.iter().product()], 0).reshape(dims)
}

#[track_caller]
fn assert_close(found: &Literal, expected: &[f64]) {
    let found = found.to_vec::<f64>().unwrap();
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-12), "{found:?} is not {expected:?}");
}

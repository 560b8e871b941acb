//! Internal to Phlox, with no promise of stability: everything between optimised HLO and a back end.
//!
//! [`Fused::new`] decides what each step computes. After buffer assignment, [`lower`] gives the program and
//! its kernels, which are in the machine-independent [`kir`].
#![forbid(unsafe_code)]

mod cost;
mod element;
mod emit;
mod fuse;
pub mod kir;
mod library;
mod linalg;
mod lower;
mod math;
mod nest;
mod prepare;
mod view;

pub use fuse::Fused;
pub use lower::lower;

use phlox_kernels::Machine;
use phlox_shape::{ArrayShape, ElementType, Shape};
use std::sync::LazyLock;

/// What decides a module's steps.
#[derive(Clone, Debug)]
pub struct Options {
    /// The processor.
    pub machine: Machine,
    /// How the module was optimised, which is how its tiles are.
    pub passes: phlox_passes::Options,
    /// Stops planning nests after this many decisions, to find the one that causes a fault.
    pub most_nests: Option<usize>,
}

/// An array's shape. The arrays of a tuple that an op computes all have the same dimensions, so the first
/// stands for them; anything else counts as empty.
fn array(shape: &Shape) -> &ArrayShape {
    static EMPTY: LazyLock<ArrayShape> = LazyLock::new(|| ArrayShape::new(ElementType::Pred, [0]));
    match shape {
        Shape::Array(array) => array,
        Shape::Tuple(elements) => elements.first().map_or(&EMPTY, array),
        Shape::Token => &EMPTY,
    }
}

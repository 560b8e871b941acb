//! Cumulative sums, products and extremes.
//!
//! However a float sum is grouped here, each result is a total plus the running sum of what follows it, and that
//! total is itself the result just before. So non-negative terms never lower the sum, and a zero never moves it.

mod columns;
mod monoid;
mod rows;

use crate::prepared::{Kernel, Nothing};
use crate::{Isa, Scan, ScanOp};
use columns::Columns;
use monoid::{Add, Max, Min, Mul};
use phlox_shape::{ElementType, Error, Result};
use rows::Rows;

pub(crate) use monoid::{Carry, Monoid};

pub(crate) fn prepare(spec: &Scan, isa: Isa) -> Result<Box<dyn Kernel>> {
    use ElementType::*;
    macro_rules! choose {
        ($($op:ident: $($types:pat => $t:ty),+;)+) => {
            match (spec.op, spec.ty) {
                _ if spec.outer == 0 || spec.len == 0 || spec.inner == 0 => Box::new(Nothing),
                $($((ScanOp::$op, $types) => scanner::<$op<$t>>(spec, isa),)+)+
                _ => return Err(Error::unimplemented(format!("a scan of {}", spec.ty.name()))),
            }
        };
    }
    Ok(choose! {
        Add: F32 => f32, F64 => f64, S32 | U32 => u32, S64 | U64 => u64;
        Mul: F32 => f32, F64 => f64, S32 | U32 => u32, S64 | U64 => u64;
        Max: F32 => f32, F64 => f64, S32 => i32, U32 => u32, S64 => i64, U64 => u64;
        Min: F32 => f32, F64 => f64, S32 => i32, U32 => u32, S64 => i64, U64 => u64;
    })
}

fn scanner<M: Monoid>(spec: &Scan, isa: Isa) -> Box<dyn Kernel> {
    if spec.inner == 1 { Box::new(Rows::<M>::new(spec, isa)) } else { Box::new(Columns::<M>::new(spec, isa)) }
}

fn cost_ns(spec: &Scan) -> f64 {
    0.04 * (spec.outer * spec.len * spec.inner * spec.ty.bytes()) as f64
}

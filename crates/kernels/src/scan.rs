//! Cumulative sums, products and extremes.

use crate::isa::with_isa;
use crate::number::Number;
use crate::plan::{Kernel, Needs, Nothing};
use crate::tasks::{Shared, for_ranges};
use crate::{Env, Isa, Scan, ScanOp};
use phlox_shape::{ElementType, Error, Result};
use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A few long rows are scanned in blocks of this many elements, each starting from the total of those before.
const BLOCK: usize = 1 << 15;
/// Threads share the columns of a strided scan in multiples of this.
const COLUMNS: usize = 128;

/// An associative and commutative operation.
pub(crate) trait Monoid: 'static {
    type Value: Number;
    const IDENTITY: Self::Value;
    fn combine(a: Self::Value, b: Self::Value) -> Self::Value;
}

struct Add<T>(PhantomData<T>);
struct Mul<T>(PhantomData<T>);
struct Max<T>(PhantomData<T>);
struct Min<T>(PhantomData<T>);

macro_rules! monoids {
    ($($op:ident[$($t:ty = $identity:expr),+] = |$a:ident, $b:ident| $body:expr;)+) => {$($(
        impl Monoid for $op<$t> {
            type Value = $t;
            const IDENTITY: $t = $identity;

            #[inline(always)]
            fn combine($a: $t, $b: $t) -> $t {
                $body
            }
        }
    )+)+};
}

/// Keeps a NaN. Equal floats differ at most in the sign of zero, which `$tie` settles.
macro_rules! extreme {
    ($a:ident, $b:ident, $beats:tt, $tie:tt) => {{
        let tied = Self::Value::from_bits($a.to_bits() $tie $b.to_bits());
        if $a == $b { tied } else if $a $beats $b || $a.is_nan() { $a } else { $b }
    }};
}

monoids! {
    Add[f32 = -0.0, f64 = -0.0, u32 = 0, u64 = 0] = |a, b| a.plus(b);
    Mul[f32 = 1.0, f64 = 1.0, u32 = 1, u64 = 1] = |a, b| a.times(b);
    Max[f32 = f32::NEG_INFINITY, f64 = f64::NEG_INFINITY] = |a, b| extreme!(a, b, >, &);
    Min[f32 = f32::INFINITY, f64 = f64::INFINITY] = |a, b| extreme!(a, b, <, |);
    Max[i32 = i32::MIN, i64 = i64::MIN, u32 = 0, u64 = 0] = |a, b| a.max(b);
    Min[i32 = i32::MAX, i64 = i64::MAX, u32 = u32::MAX, u64 = u64::MAX] = |a, b| a.min(b);
}

pub(crate) fn plan(spec: &Scan, isa: Isa) -> Result<Box<dyn Kernel>> {
    use ElementType::*;
    macro_rules! choose {
        ($($op:ident: $($types:pat => $t:ty),+;)+) => {
            match (spec.op, spec.ty) {
                _ if spec.outer == 0 || spec.len == 0 || spec.inner == 0 => Box::new(Nothing),
                $($((ScanOp::$op, $types) => Box::new(Scanner::<$op<$t>> { spec: spec.clone(), isa, op: PhantomData }),)+)+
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

struct Scanner<M> {
    spec: Scan,
    isa: Isa,
    op: PhantomData<fn() -> M>,
}

impl<M: Monoid> Scanner<M> {
    /// The blocks in a row.
    fn blocks(&self) -> usize {
        let Scan { outer, len, inner, .. } = self.spec;
        if inner == 1 && outer < 8 && len >= 4 * BLOCK { len.div_ceil(BLOCK) } else { 1 }
    }

    unsafe fn scan_slice(&self, from: &[M::Value], to: &mut [M::Value], mut total: M::Value) {
        let reverse = self.spec.reverse;
        let mut done = 0;
        #[cfg(target_arch = "x86_64")]
        if from.len() >= 32 {
            // SAFETY: the CPU has the plan's instruction set.
            done = unsafe { crate::x86::scan::scan::<M>(self.isa, from, to, reverse, &mut total) };
        }
        for step in done..from.len() {
            let i = if reverse { from.len() - 1 - step } else { step };
            total = M::combine(total, from[i]);
            to[i] = total;
        }
    }

    unsafe fn total(&self, values: &[M::Value]) -> M::Value {
        let (whole, rest) = values.as_chunks::<64>();
        // SAFETY: the CPU has the plan's instruction set.
        let lanes = unsafe {
            with_isa(
                self.isa,
                #[inline(always)]
                |_| {
                    let mut lanes = [M::IDENTITY; 64];
                    for chunk in whole {
                        lanes
                            .iter_mut()
                            .zip(chunk)
                            .for_each(|(lane, &value)| *lane = M::combine(*lane, value));
                    }
                    lanes
                },
            )
        };
        lanes.iter().chain(rest).fold(M::IDENTITY, |total, &value| M::combine(total, value))
    }

    unsafe fn scan_rows(&self, input: &Shared<M::Value>, output: &Shared<M::Value>, env: &Env) {
        let (Scan { outer, len, reverse, .. }, blocks, cost) =
            (&self.spec, self.blocks(), self.needs().cost_ns);
        let starts = Shared::<M::Value>::new(env.shared_scratch);
        let extent = |number: usize| match blocks {
            1 => (number * len, *len),
            _ => (number / blocks * len + number % blocks * BLOCK, BLOCK.min(len - number % blocks * BLOCK)),
        };
        // SAFETY: blocks are separate, and the shared scratch holds a value for each.
        unsafe {
            let values = |(at, len)| from_raw_parts(input.get().add(at), len);
            if blocks > 1 {
                for_ranges(env.parallel, outer * blocks, cost / 2.0, &|numbers, _| {
                    numbers.for_each(|number| {
                        starts.get().add(number).write(self.total(values(extent(number))))
                    });
                });
                for row in from_raw_parts_mut(starts.get(), outer * blocks).chunks_mut(blocks) {
                    let pass =
                        |total, start: &mut M::Value| M::combine(total, std::mem::replace(start, total));
                    let _ = if *reverse {
                        row.iter_mut().rfold(M::IDENTITY, pass)
                    } else {
                        row.iter_mut().fold(M::IDENTITY, pass)
                    };
                }
            }
            for_ranges(env.parallel, outer * blocks, cost, &|numbers, _| {
                for number in numbers {
                    let start = if blocks > 1 { starts.get().add(number).read() } else { M::IDENTITY };
                    let (at, len) = extent(number);
                    self.scan_slice(values((at, len)), from_raw_parts_mut(output.get().add(at), len), start);
                }
            });
        }
    }

    unsafe fn scan_columns(&self, input: &Shared<M::Value>, output: &Shared<M::Value>, env: &Env) {
        let Scan { outer, len, inner, reverse, .. } = self.spec;
        // Long stretches of each row are faster than many tasks.
        let width = inner.div_ceil(env.parallel.threads().div_ceil(outer)).next_multiple_of(COLUMNS);
        let across = inner.div_ceil(width);
        let step = if reverse { -(inner as isize) } else { inner as isize };
        for_ranges(env.parallel, outer * across, self.needs().cost_ns, &|numbers, _| {
            for number in numbers {
                let column = number % across * width;
                let first = (number / across * len + if reverse { len - 1 } else { 0 }) * inner + column;
                let width = width.min(inner - column);
                // SAFETY: tasks have separate columns, and each row is `step` from the one before.
                unsafe {
                    let (from, to) = (input.get().add(first), output.get().add(first));
                    to.copy_from_nonoverlapping(from, width);
                    with_isa(
                        self.isa,
                        #[inline(always)]
                        move |_| {
                            for at in (1..len as isize).map(|row| row * step) {
                                let (before, values) = (
                                    from_raw_parts(to.offset(at - step), width),
                                    from_raw_parts(from.offset(at), width),
                                );
                                combine_rows::<M>(before, values, from_raw_parts_mut(to.offset(at), width));
                            }
                        },
                    );
                }
            }
        });
    }
}

#[inline(always)]
fn combine_rows<M: Monoid>(a: &[M::Value], b: &[M::Value], to: &mut [M::Value]) {
    to.iter_mut().zip(a.iter().zip(b)).for_each(|(to, (&a, &b))| *to = M::combine(a, b));
}

impl<M: Monoid> Kernel for Scanner<M> {
    fn needs(&self) -> Needs {
        let (Scan { outer, len, inner, .. }, bytes) = (&self.spec, size_of::<M::Value>());
        Needs {
            shared_scratch: if self.blocks() > 1 { outer * self.blocks() * bytes } else { 0 },
            thread_scratch: 0,
            cost_ns: 0.04 * (outer * len * inner * bytes) as f64,
        }
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let (input, output) = (Shared::new(buffers[0]), Shared::new(buffers[1]));
        // SAFETY: the caller's promise.
        unsafe {
            match self.spec.inner {
                1 => self.scan_rows(&input, &output, env),
                _ => self.scan_columns(&input, &output, env),
            }
        }
    }
}

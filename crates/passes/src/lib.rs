//! Partitions and simplifies HLO, and expands it into a normal form that is easy to compile. It knows of no target.
//!
//! ```
//! use phlox_hlo::Module;
//! use phlox_passes::{Options, optimize};
//!
//! let module: Module = "
//!     HloModule twice_transposed
//!     ENTRY main {
//!       x = f32[2,3] parameter(0)
//!       y = f32[3,2] transpose(x), dimensions={1,0}
//!       ROOT z = f32[2,3] transpose(y), dimensions={1,0}
//!     }"
//! .parse()?;
//! assert_eq!(optimize(&module, &Options::default())?.entry().len(), 1);
//! # Ok::<(), phlox_shape::Error>(())
//! ```
//!
//! # The normal form
//!
//! **Ops.** These are gone: `call`, `fusion`, `map`, `scan`, the async and copy pairs, `copy`, `bitcast`,
//! `send-done` and `recv-done` (a transfer has ended when its first op has),
//! `domain`, `add-dependency`, `get-dimension-size`, the batch-norm ops, `rng` (which becomes arithmetic on
//! `rng-get-and-update-state`), `rng-bit-generator`, and the custom calls `Sharding` and `TopK`. No dot or
//! convolution names an algorithm: converts do its rounding. `cholesky`, `triangular-solve` and `fft` are on
//! `f32`, `f64`, `c64` or `c128`.
//!
//! **Layouts.** Every shape is static and row-major. An entry parameter or result that had another order
//! has its dimensions in that order, slowest first, so the entry takes and gives each leaf's physical bytes.
//! A custom call gets and gives physical bytes too, but keeps the logical dimensions that its function
//! expects to be told. Tiles and packing are ignored. Aliases are kept, and shardings are dropped.
//!
//! **Dynamic dimensions** have become their bounds, with each element at its padded position and anything in
//! the padding. Each dynamic dimension of the entry's parameters is one more trailing `s32[]` parameter, and
//! each of its result one more trailing `s32[]` element of the result, which becomes a tuple if it was not.
//! Both go by leaf, then by logical dimension. Sizes are clamped to their bounds. Only `set-dimension-size`
//! shows the padding, when it makes a dimension grow. A dynamic dimension that
//! an op cannot work with is refused.
//!
//! **Tuples.** A tuple that `tuple` did not make is read only by `get-tuple-element`, once for each index.
//! The state of a `while`, and the arguments and result of a `conditional`, are tuples that do not nest.
//! Their computations belong to that one instruction. Constants are arrays.
//!
//! **Arrays.** The operands of an element-wise op have the result's dimensions. The dimensions of a
//! `broadcast` and a `reduce` ascend, and an `iota` has rank 1. A constant whose elements are all alike is
//! a scalar, perhaps broadcast. Arrays without elements appear only in parameters, constants, tuples,
//! barriers, transfers and custom calls.
//!
//! **Reducers, combiners and comparators** are flat: they hold only scalar parameters, constants,
//! element-wise ops, `bitcast-convert` and a root tuple. Equal ones are one computation. Sums of narrow
//! floats by `reduce` and `reduce-window` are made in `f32`. A `select-and-scatter` is on `f32` or `f64`,
//! adds, and selects by `<`, `<=`, `>` or `>=` of its parameters in order.
//!
//! **Collectives** only move data, have one operand, and name devices in their groups. They are `all-gather` and
//! `all-to-all` along dimension 0, `collective-permute` and `collective-broadcast`.
//!
//! **Order.** A control edge leads from each instruction with a side effect to the next one in its
//! computation, and there are no others. Nothing is dead but parameters. Callees come before callers.
//!
//! Each instruction has the [`Info`](phlox_hlo::Info) of the one that it was made from.
//!
//! # Exactness
//!
//! No rewrite relies on an identity of real numbers. A power with a small constant exponent may become
//! products and roots that are within 3 ULP. An op that changes nothing, such as `x * 1`, is removed even
//! though it would have flushed a denormal. Adding an array that is zero outside a few updates may become those
//! updates, which keeps a `-0` elsewhere, and adds updates that meet one by one.
#![forbid(unsafe_code)]

mod admit;
mod channels;
mod control;
mod dynamic;
mod expand;
mod graph;
mod normal_form;
mod partition;
mod planes;
mod range;
mod rewrite;
mod rules;
mod sparse;
mod sweep;
#[doc(hidden)]
pub mod thread;

#[doc(hidden)]
pub use partition::custom;
pub use partition::{Partitioned, choose_shardings, partition};

use phlox_hlo::Module;
use phlox_shape::{Error, Result};
use rewrite::{Scope, rewrite};
use std::borrow::Cow;

/// Each round makes one change to each loop, such as moving work out of one more level of nesting.
const CONTROL_ROUNDS: usize = 8;

/// How to optimise.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Folds constants with IEEE 754 behaviour for denormal numbers, in place of flushing them to zero.
    pub keep_denormals: bool,
    /// Verifies the module after every pass, and the normal form at the end. An error names the pass.
    pub verify: bool,
    /// Starts an array that a loop overwrites as the custom call `AllocateBuffer`, which may give anything.
    #[doc(hidden)]
    pub allocates: bool,
}

/// Verifies `module`, and gives one that computes the same in the [normal form](crate#the-normal-form).
/// One with shardings is first [partitioned](partition).
pub fn optimize(module: &Module, options: &Options) -> Result<Module> {
    module.verify()?;
    // Only shardings let an alias pair arrays of different sizes.
    let has_shardings =
        module.partitions > 1 || module.entry()[module.entry().root()].info.sharding.is_some();
    let partitioned = has_shardings.then(|| partition(module, options)).transpose()?;
    let module = partitioned.as_ref().map_or(module, |partitioned| &partitioned.module);
    admit::admit(module)?;
    let check = |pass: &str, verdict: &dyn Fn() -> Result<()>| match options.verify {
        true => verdict().map_err(|error| Error::internal(error.message()).at(format_args!("after {pass}"))),
        false => Ok(()),
    };
    // A pass leaves each replacement as a call, and the sweep inlines and simplifies it.
    let sweep_after = |pass: &str, module: &Module| {
        check(pass, &|| module.verify())?;
        let module = sweep::sweep(module, options);
        check(&format!("the sweep that follows {pass}"), &|| module.verify()).map(|()| module)
    };

    let mut expanded = Cow::Borrowed(module);
    dynamic::make_static(&mut expanded)?;
    rewrite(&mut expanded, Scope::Everything, expand::composite)?;
    expand::physical_entry(&mut expanded)?;
    let mut module = Cow::Owned(sweep_after("expansion", &expanded)?);
    if rewrite(&mut module, Scope::Everything, expand::irregular)? {
        module = Cow::Owned(sweep_after("expansion to loops", &module)?);
    }
    let mut rounds = 0;
    while rounds < CONTROL_ROUNDS && rewrite(&mut module, Scope::Original, control::simplify)? {
        module = Cow::Owned(sweep_after("control flow simplification", &module)?);
        rounds += 1;
    }
    if rewrite(&mut module, Scope::Original, planes::split_loop)? {
        module = Cow::Owned(sweep_after("the splitting of complex arrays", &module)?);
    }
    if let Some(turned) = channels::put_last(&module) {
        module = Cow::Owned(sweep_after("the choice of layouts", &turned)?);
    }
    let allocated = options.allocates && rewrite(&mut module, Scope::Original, control::allocate)?;
    // The calls that a round leaves in a loop hide its counters from that round's sweep.
    if allocated || rounds > 0 {
        module = Cow::Owned(sweep_after("the last round", &module)?);
    }
    check("the last pass", &|| normal_form::check(&module))?;
    Ok(module.into_owned())
}

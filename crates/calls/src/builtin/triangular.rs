//! `potrf` and `trsm`, through the kernels. Those are row-major, so they see each matrix transposed.

use super::Loaded;
use super::batch::cast;
use super::field::Field;
use super::signature::{Matrices, expect, letter, updated};
use crate::{Call, Parallel, Site, lock};
use phlox_kernels::{self as kernels, Cholesky, Env, Machine, Prepared, Scratch, TriangularSolve};
use phlox_shape::ElementType::S32;
use phlox_shape::{Result, Shape};
use std::sync::{Arc, Mutex};

/// A kernel, and the scratch that its tasks have given back.
struct Kernel {
    prepared: Prepared,
    idle: Mutex<Vec<Scratch>>,
}

struct Tasks<'a>(&'a Kernel, &'a dyn Parallel);

impl kernels::Parallel for Tasks<'_> {
    fn threads(&self) -> usize {
        self.1.threads()
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize, *mut u8) + Sync)) {
        let task = |number| {
            let scratch =
                lock(&self.0.idle).pop().unwrap_or_else(|| Scratch::new(self.0.prepared.thread_scratch()));
            work(number, scratch.as_ptr());
            lock(&self.0.idle).push(scratch);
        };
        if tasks == 1 { task(0) } else { self.1.for_each(tasks, &task) }
    }
}

impl Kernel {
    fn new(call: &kernels::Call) -> Result<Self> {
        Ok(Self { prepared: Prepared::new(call, Machine::detect())?, idle: Mutex::default() })
    }

    /// # Safety
    /// As for [`Prepared::run`].
    unsafe fn run(&self, buffers: &[*mut u8], parallel: &dyn Parallel) {
        let shared = Scratch::new(self.prepared.shared_scratch());
        // SAFETY: the caller's promise, and both kinds of scratch have the call's sizes.
        unsafe { self.prepared.run(buffers, &Env::new(&Tasks(self, parallel), shared.as_ptr())) }
    }
}

/// Unlike LAPACK, this zeroes the other triangle, and a failure gives NaN throughout.
pub(super) fn cholesky<T: Field>(site: &Site) -> Loaded {
    let ty = T::TYPE;
    let (a, lower) = (Matrices::of(site, 0)?, letter(site, "uplo", "LU")? == 'U');
    let matrix = (ty, &[a.rows, a.rows][..]);
    expect(site, &[matrix], &[matrix, (S32, &[])])?;
    let kernel = Kernel::new(&kernels::Call::Cholesky(Cholesky {
        ty,
        batch: a.count,
        n: a.rows,
        lower,
        reports: true,
    }))?;
    Ok(Arc::new(move |call: &mut Call| {
        let (factors, info) = (updated(call, 0)?.as_mut_ptr(), call.result_bytes(1)?.as_mut_ptr());
        // SAFETY: the arrays have the call's shapes, and this kernel can work in place.
        unsafe { kernel.run(&[factors, factors, info], call.context().parallel) };
        Ok(())
    }))
}

pub(super) fn solve<T: Field>(site: &Site) -> Loaded {
    let (b, left, operation) =
        (Matrices::of(site, 1)?, letter(site, "side", "LR")? == 'L', letter(site, "trans_x", "NTC")?);
    let (order, sides) = (if left { b.rows } else { b.columns }, (T::TYPE, &[b.rows, b.columns][..]));
    // Older exports pass a scalar to multiply the solution by.
    let (arrays, scaled) = match site.operand_shapes() {
        [a, b, alpha] if *alpha == Shape::scalar(T::TYPE) => (vec![a.clone(), b.clone()], true),
        shapes => (shapes.to_vec(), false),
    };
    expect(
        &Site::new("", arrays, site.result_shape().clone()),
        &[(T::TYPE, &[order, order]), sides],
        &[sides],
    )?;
    let kernel = Kernel::new(&kernels::Call::TriangularSolve(TriangularSolve {
        ty: T::TYPE,
        batch: b.count,
        m: b.columns,
        n: b.rows,
        left_side: !left,
        lower: letter(site, "uplo", "LU")? == 'U',
        unit_diagonal: letter(site, "diag", "UN")? == 'U',
        transpose: operation != 'N',
        conjugate: operation == 'C',
    }))?;
    Ok(Arc::new(move |call: &mut Call| {
        let (a, x) = (call.operand_bytes(0)?, updated(call, 1)?);
        if let Some(&[alpha]) =
            scaled.then(|| call.operand::<T>(2)).transpose()?.filter(|alpha| *alpha != [T::ONE])
        {
            cast::<T>(x).iter_mut().for_each(|x| *x *= alpha);
        }
        let x = x.as_mut_ptr();
        // SAFETY: the arrays have the call's shapes, `a` is only read, and this kernel can work in place.
        unsafe { kernel.run(&[a.as_ptr().cast_mut(), x, x], call.context().parallel) };
        Ok(())
    }))
}

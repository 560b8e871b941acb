//! Ragged products: one product, run on each group's rows or terms.

use super::blocked::Blocked;
use super::problem::{Axis, Problem};
use super::{Arrays, check_types};
use crate::prepared::{Kernel, Needs, Nothing};
use crate::{Env, Machine, RaggedDot, RaggedMode};
use phlox_shape::{ElementType, Error, Result};

pub(crate) fn prepare(spec: &RaggedDot, machine: Machine) -> Result<Box<dyn Kernel>> {
    check_types(spec.types)?;
    if !spec.size_type.is_integer() || spec.size_type.bits() < 8 {
        return Err(Error::unimplemented(format!("group sizes of type {}", spec.size_type.name())));
    }
    if spec.m == 0 || spec.n == 0 {
        return Ok(Box::new(Nothing));
    }
    let (n, k) = (spec.n as isize, spec.k as isize);
    let problem = Problem {
        m: vec![Axis::new(spec.m, k, 0, n)],
        n: vec![Axis::new(spec.n, 0, 1, 1)],
        k: vec![Axis::new(spec.k, 1, n, 0)],
        ragged: spec.mode == RaggedMode::Contracting,
        ..Problem::scalar(spec.types)
    };
    let product = Blocked::new(&problem, machine, false);
    Ok(Box::new(Ragged { spec: spec.clone(), product }))
}

struct Ragged {
    spec: RaggedDot,
    product: Blocked,
}

/// Element `index` of the group sizes; zero if it is negative.
unsafe fn group_size(sizes: *const u8, ty: ElementType, index: usize) -> usize {
    let mut bytes = [0; 8];
    // SAFETY: the caller's array has this element.
    unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(sizes.add(index * ty.bytes()), ty.bytes()) };
    let size = u64::from_le_bytes(bytes);
    if ty.is_signed() && size >> (ty.bits() - 1) == 1 { 0 } else { size as usize }
}

impl Kernel for Ragged {
    fn needs(&self) -> Needs {
        Needs { cost_ns: self.product.needs.cost_ns * self.spec.batch as f64, ..self.product.needs }
    }

    /// That depends on the groups.
    fn borrowed_scratch(&self, threads: usize) -> usize {
        self.product.shared_bytes().min(threads * self.product.needs.thread_scratch)
            * usize::from(threads > 2)
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let RaggedDot { types, size_type, mode, batch, groups, m, n, k } = self.spec;
        for i in 0..batch {
            let arrays = |b: usize, c: usize| {
                Arrays::new(
                    buffers[0].wrapping_add(i * m * k * types.a.bytes()),
                    buffers[1].wrapping_add(b * k * n * types.b.bytes()),
                    buffers[3].wrapping_add(c * m * n * types.c.bytes()),
                )
            };
            let mut done = 0;
            // SAFETY: the buffers have the shapes that the mode lists, and groups stop at the end of the axis.
            unsafe {
                let mut next_group = |group: usize, end: usize| {
                    let start = done;
                    done += group_size(buffers[2], size_type, i * groups + group).min(end - start);
                    start..done
                };
                match mode {
                    RaggedMode::Batch => self.product.run(&arrays(i, i), 0..m, 0..k, env),
                    RaggedMode::Contracting => (0..groups).for_each(|group| {
                        self.product.run(&arrays(i, group * batch + i), 0..m, next_group(group, k), env);
                    }),
                    RaggedMode::NonContracting => {
                        for group in 0..groups {
                            let rows = next_group(group, m);
                            if !rows.is_empty() {
                                self.product.run(&arrays(i * groups + group, i), rows, 0..k, env);
                            }
                        }
                        let row_bytes = n * types.c.bytes();
                        arrays(0, i).c.get().add(done * row_bytes).write_bytes(0, (m - done) * row_bytes);
                    }
                }
            }
        }
    }
}

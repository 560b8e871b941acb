//! Contractions: matrix products and convolutions, which are reduced to [`Problem`]s or go by Winograd's method.

mod ahead;
pub(crate) mod arithmetic;
mod blocked;
mod conv;
mod gather;
mod grid;
mod index;
mod kept;
mod lanewise;
mod pack;
pub(crate) mod peak;
mod portable;
mod problem;
pub(crate) mod ragged;
mod run;
mod shared;
mod task;
pub(crate) mod tile;
mod winograd;

use crate::isa::flushes_denormals;
use crate::prepared::{Kernel, Needs};
use crate::tasks::Shared;
use crate::{Conv, Env, Gemm, GemmTypes, Machine};
use arithmetic::Arithmetic;
use blocked::Blocked;
use lanewise::Lanewise;
use phlox_shape::{Error, Result};
use problem::{Axis, Problem};
use winograd::Winograd;

pub(crate) fn prepare_gemm(spec: &Gemm, machine: Machine) -> Result<Box<dyn Kernel>> {
    check_types(spec.types)?;
    let [batch, m, n, k] =
        [&spec.batch, &spec.m, &spec.n, &spec.k].map(|axes| axes.iter().map(Axis::from).collect());
    let origin = Axis::new(1, spec.a_offset as isize, spec.b_offset as isize, 0);
    Ok(prepare(vec![Problem { batch, m, n, k, origin, ..Problem::scalar(spec.types) }], machine))
}

pub(crate) fn prepare_conv(spec: &Conv, machine: Machine) -> Result<Box<dyn Kernel>> {
    check_types(spec.types)?;
    let problems = conv::problems(spec)?;
    let Some(part) = Winograd::new(spec, machine) else { return Ok(prepare(problems, machine)) };
    Ok(Box::new(Contraction { parts: vec![Part::Winograd(Box::new(part))] }))
}

fn check_types(GemmTypes { a, b, c }: GemmTypes) -> Result<()> {
    if Gemm::supports(a, b, c) {
        return Ok(());
    }
    Err(Error::unimplemented(format!("a contraction of {} and {} into {}", a.name(), b.name(), c.name())))
}

fn prepare(mut problems: Vec<Problem>, machine: Machine) -> Box<dyn Kernel> {
    problems.retain(|p| p.outputs() > 0);
    problems.iter_mut().for_each(Problem::tidy);
    Box::new(Contraction {
        parts: problems.iter().map(|p| Part::new(p, machine, flushes_denormals())).collect(),
    })
}

/// The two operands and the output.
struct Arrays {
    a: Shared<u8>,
    b: Shared<u8>,
    c: Shared<u8>,
}

impl Arrays {
    fn new(a: *mut u8, b: *mut u8, c: *mut u8) -> Self {
        Self { a: Shared::new(a), b: Shared::new(b), c: Shared::new(c) }
    }
}

/// The product of one problem.
enum Part {
    Blocked(Box<Blocked>),
    Lanewise(Box<Lanewise>),
    Winograd(Box<Winograd>),
}

impl Part {
    fn new(problem: &Problem, machine: Machine, flushing: bool) -> Self {
        if let Some(lanewise) = Lanewise::new(problem, machine.isa) {
            return Self::Lanewise(Box::new(lanewise));
        }
        let lanes = Arithmetic::new(problem.types, machine.isa, flushing).tiles.lanes;
        Self::Blocked(Box::new(Blocked::new(&problem.clone().orient(lanes), machine, flushing)))
    }

    fn needs(&self) -> Needs {
        match self {
            Self::Blocked(part) => part.needs,
            Self::Lanewise(part) => part.needs,
            Self::Winograd(part) => part.needs,
        }
    }
}

struct Contraction {
    parts: Vec<Part>,
}

impl Kernel for Contraction {
    fn needs(&self) -> Needs {
        let all = || self.parts.iter().map(Part::needs);
        Needs {
            shared_scratch: all().map(|needs| needs.shared_scratch).max().unwrap_or(0),
            thread_scratch: all().map(|needs| needs.thread_scratch).max().unwrap_or(0),
            cost_ns: all().map(|needs| needs.cost_ns).sum(),
        }
    }

    fn borrowed_scratch(&self, threads: usize) -> usize {
        let each = self.parts.iter().map(|part| match part {
            Part::Blocked(part) => part.borrowed_scratch(threads),
            Part::Lanewise(_) | Part::Winograd(_) => 0,
        });
        each.max().unwrap_or(0)
    }

    unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        let arrays = Arrays::new(buffers[0], buffers[1], buffers[2]);
        for part in &self.parts {
            // SAFETY: the caller's promise.
            unsafe {
                match part {
                    Part::Blocked(part) => part.run(&arrays, 0..part.c.rows.len, 0..part.a.columns.len, env),
                    Part::Lanewise(part) => part.run(&arrays, env),
                    Part::Winograd(part) => part.run(&arrays, env),
                }
            }
        }
    }
}

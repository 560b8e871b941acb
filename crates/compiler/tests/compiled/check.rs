//! Runs a module both ways, and compares the results.

use crate::guarded::{Edge, Guarded};
use phlox_compiler::{Hooks, Isa, Options, compile};
use phlox_executor::{HostCall, Launch, Loaded, Pool, Timing, exchange::Rendezvous, program::HostOp};
use phlox_hlo::Module;
use phlox_shape::{Array, ArrayShape, ElementType, Literal, Scalar, Shape};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// The instruction sets that this CPU runs.
pub fn isas() -> Vec<Isa> {
    Isa::ALL.into_iter().filter(|&isa| isa <= Isa::detect()).collect()
}

/// A module with its arguments, and how close its results must be to the interpreter's.
#[derive(Clone)]
pub struct Case {
    pub module: Module,
    pub arguments: Vec<Literal>,
    pub bound: Bound,
    pub keep_denormals: bool,
}

pub fn load(module: &Module, isa: Isa, keep_denormals: bool) -> Result<Loaded, String> {
    load_for("", module, isa, keep_denormals)
}

/// Processors with caches so small that ordinary test arrays are cut into tiles.
pub const TINY_MACHINES: [&str; 3] =
    ["l1=8,l2=16,l3=32,step_ns=0", "l1=32,l2=64,l3=512,step_ns=0", "l1=256,l2=512,l3=4K,step_ns=1"];

pub fn load_for(machine: &str, module: &Module, isa: Isa, keep_denormals: bool) -> Result<Loaded, String> {
    let mut options = Options::default();
    options.machine = machine.into();
    (options.isa, options.keep_denormals, options.check) = (Some(isa), keep_denormals, true);
    options.threads = 1;
    let compiled = compile(module, &options, &Hooks::default()).map_err(|error| error.to_string())?;
    Loaded::new(&compiled.program).map_err(|error| error.to_string())
}

/// Calls `copy` with the bytes that each element has in row-major order, and those it has in `shape`'s layout.
fn for_each_place(shape: &ArrayShape, mut copy: impl FnMut(Range<usize>, Range<usize>)) {
    if shape.is_row_major() {
        return copy(0..shape.bytes(), 0..shape.bytes());
    }
    let (order, strides, width) = (shape.layout().minor_to_major, shape.strides(), shape.ty().bytes());
    for i in 0..shape.elements() {
        let sizes = shape.dims();
        let place = order.iter().rev().fold(0, |place, &d| place * sizes[d] + i / strides[d] % sizes[d]);
        copy(i * width..(i + 1) * width, place * width..(place + 1) * width);
    }
}

/// Runs a program as the device at `place`, which meets the others at `rendezvous`.
pub fn run_on(
    on: (&Pool, Edge),
    device: (usize, Option<&Rendezvous>),
    module: &Module,
    loaded: &Loaded,
    arguments: &[Literal],
) -> Result<Vec<Array>, String> {
    run_within(on, Limits::default(), device, module, loaded, arguments)
}

/// What holds a run back.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub threads: Option<usize>,
    /// It is cancelled when so many steps, or shares of steps, have ended.
    pub steps: Option<usize>,
}

pub fn run_within(
    (pool, edge): (&Pool, Edge),
    limits: Limits,
    (place, rendezvous): (usize, Option<&Rendezvous>),
    module: &Module,
    loaded: &Loaded,
    arguments: &[Literal],
) -> Result<Vec<Array>, String> {
    let (result, parameters) = (module.entry().result_shape(), module.entry().parameter_shapes());
    let laid_out = |(leaf, shape): (&Literal, &Shape)| {
        let (array, mut bytes) = (leaf.as_array().unwrap(), vec![0; shape.bytes()]);
        for_each_place(shape.as_array().unwrap(), |from, to| bytes[to].copy_from_slice(&array.bytes()[from]));
        (bytes, array.shape().ty().bytes())
    };
    let leaves = arguments.iter().flat_map(Literal::leaves).zip(parameters.iter().flat_map(Shape::leaves));
    let given = Vec::from_iter(leaves.map(laid_out));
    let guard = |(bytes, align): &(Vec<u8>, usize)| {
        let mut memory = Guarded::new(bytes.len(), *align, edge);
        memory.contents().copy_from_slice(bytes);
        memory
    };
    let mut inputs: Vec<_> = given.iter().map(guard).collect();
    let mut outputs: Vec<_> =
        result.leaves().iter().map(|leaf| Guarded::new(leaf.bytes(), 64, edge)).collect();
    for alias in &module.aliases {
        let before: usize = parameters[..alias.parameter.number].iter().map(|shape| shape.leaf_count()).sum();
        let leaf = before + parameters[alias.parameter.number].subshape(&alias.parameter.path).unwrap().1;
        outputs[result.subshape(&alias.output).unwrap().1].contents().copy_from_slice(&given[leaf].0);
    }
    let arena = Guarded::new(loaded.arena_bytes(), 64, edge);
    let arguments: Vec<_> = inputs.iter().map(|input| input.address().cast_const()).collect();
    let results: Vec<_> = outputs.iter().map(Guarded::address).collect();
    let (mut launch, state) = (Launch::new(pool, &arguments, &results, arena.address()), Mutex::new(0u128));
    let host = |call: &HostCall| {
        let mut state = state.lock().unwrap();
        let value = match call.op.op {
            HostOp::RngState(delta) => {
                let next = state.wrapping_add_signed(delta.into());
                std::mem::replace(&mut *state, next)
            }
            HostOp::ReplicaId => (place / module.partitions) as u128,
            HostOp::PartitionId => (place % module.partitions) as u128,
            // SAFETY: the call is the executor's, and this thread alone has this place.
            _ => return unsafe { rendezvous.unwrap().exchange(place, call, &AtomicBool::new(false)) },
        };
        // SAFETY: the op's result is a `u64[2]` or a `u32`.
        unsafe { call.results[0].copy_from(value.to_le_bytes().as_ptr(), call.op.result_shape.bytes()) };
        Ok(())
    };
    let (stop, ended) = (AtomicBool::new(false), AtomicUsize::new(0));
    let count = |_: &Timing| _ = stop.fetch_or(Some(ended.fetch_add(1, Relaxed)) == limits.steps, Relaxed);
    (launch.stop, launch.threads, launch.observer) =
        (Some(&stop), limits.threads, limits.steps.map(|_| &count as _));
    launch.host = Some(&host);
    // SAFETY: every array was sized from the module, and nothing else can reach any of them.
    unsafe { loaded.run(&launch) }.map_err(|error| error.to_string())?;
    if !inputs.iter_mut().zip(&given).all(|(input, given)| input.contents() == given.0) {
        return Err("an argument was written".into());
    }
    if !inputs.iter().chain(&outputs).chain([&arena]).all(Guarded::is_intact) {
        return Err("memory beside an array was written".into());
    }
    let read = |(leaf, output): (&Shape, &mut Guarded)| {
        let (shape, mut bytes, output) = (leaf.as_array().unwrap(), vec![0; leaf.bytes()], output.contents());
        for_each_place(shape, |to, from| bytes[to].copy_from_slice(&output[from]));
        if shape.ty().bits() < 8 && bytes.iter().any(|byte| byte >> shape.ty().bits() != 0) {
            return Err(format!("a result of type {} has high bits set", shape.ty()));
        }
        Ok(Array::from_bytes(shape.ty(), shape.dims(), bytes).unwrap())
    };
    result.leaves().into_iter().zip(&mut outputs).map(read).collect()
}

/// The numbers of threads that results are compared on, besides one.
pub const THREADS: [usize; 4] = [2, 3, 4, 7];

fn run_with(
    threads: usize,
    module: &Module,
    loaded: &Loaded,
    arguments: &[Literal],
) -> Result<Vec<Array>, String> {
    static POOLS: [OnceLock<Pool>; 8] = [const { OnceLock::new() }; 8];
    let [alone, shared] = [(1, Edge::End), (threads, Edge::Start)].map(|(threads, edge)| {
        let pool = POOLS[threads].get_or_init(|| Pool::crowded(threads).unwrap());
        run_on((pool, edge), (0, None), module, loaded, arguments)
    });
    let (alone, shared) = (alone?, shared?);
    if alone == shared { Ok(alone) } else { Err(format!("the results differ on 1 and {threads} threads")) }
}

/// The results, which must be the same bits on one thread and on three.
pub fn run(module: &Module, loaded: &Loaded, arguments: &[Literal]) -> Result<Vec<Array>, String> {
    run_with(3, module, loaded, arguments)
}

pub fn interpret(module: &Module, arguments: &[Literal], keep_denormals: bool) -> Vec<Array> {
    let mut options = phlox_interpreter::Options::default();
    options.keep_denormals = keep_denormals;
    let result = phlox_interpreter::evaluate(module, arguments, &options).unwrap();
    result.leaves().into_iter().map(|leaf| leaf.as_array().unwrap().clone()).collect()
}

/// The distance between neighbouring values of a float type near `size`.
pub fn spacing(ty: ElementType, size: f64) -> f64 {
    let format = ty.real().float_format().unwrap();
    let exponent = ((size.abs().to_bits() >> 52) as i32 - 1023).max(1 - format.bias);
    2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2 - format.mantissa_bits as i32)
}

/// How close a float must be.
#[derive(Clone, Copy)]
pub enum Bound {
    /// The same value, with the same sign if it is zero.
    Identical,
    /// The same value.
    Equal,
    /// Within this many units in the last place of each element, or of a complex one's larger part.
    Ulps(f64),
    /// Within this many units in the last place of the largest element.
    Overall(f64),
}

pub fn compare(actual: &Array, expected: &Array, bound: Bound) -> Result<(), (usize, String)> {
    let (ty, count) = (expected.shape().ty(), expected.shape().elements());
    if actual.bytes() == expected.bytes() {
        return Ok(());
    }
    let size = |value: Scalar| {
        [value.to_complex().re, value.to_complex().im]
            .into_iter()
            .filter(|part| part.is_finite())
            .fold(0.0, |size, part| part.abs().max(size))
    };
    let largest = if let Bound::Overall(_) = bound {
        (0..count).map(|i| size(expected.get(i))).fold(0.0, f64::max)
    } else {
        0.0
    };
    let differs = |&i: &usize| {
        let (a, e) = (actual.get(i), expected.get(i));
        let close = |x: f64, y: f64| {
            x.is_nan() && y.is_nan()
                || match bound {
                    Bound::Identical => x.to_bits() == y.to_bits(),
                    Bound::Equal => x == y,
                    Bound::Ulps(ulps) | Bound::Overall(ulps) => {
                        x == y || (x - y).abs() <= ulps * spacing(ty, size(e).max(largest))
                    }
                }
        };
        match e {
            Scalar::Pred(_) | Scalar::Int(_) => actual.bits(i) != expected.bits(i),
            _ => {
                !(close(a.to_complex().re, e.to_complex().re) && close(a.to_complex().im, e.to_complex().im))
            }
        }
    };
    (0..count).find(differs).map_or(Ok(()), |i| {
        Err((i, format!("element {i} is {:?}, not {:?}", actual.get(i), expected.get(i))))
    })
}

impl Case {
    pub fn expected(&self) -> Vec<Array> {
        interpret(&self.module, &self.arguments, self.keep_denormals)
    }

    pub fn compare(&self, actual: &[Array], expected: &[Array]) -> Result<(), String> {
        actual.iter().zip(expected).enumerate().try_for_each(|(i, (a, e))| {
            compare(a, e, self.bound).map_err(|why| format!("result {i}: {}", why.1))
        })
    }

    /// Why compiled code disagrees with the interpreter on any of these instruction sets, if it does.
    pub fn disagreement(&self, isas: &[Isa], threads: usize) -> Option<String> {
        self.disagreement_for("", isas, threads)
    }

    pub fn disagreement_for(&self, machine: &str, isas: &[Isa], threads: usize) -> Option<String> {
        let expected = self.expected();
        let attempt = |isa| {
            let loaded = load_for(machine, &self.module, isa, self.keep_denormals)?;
            self.compare(&run_with(threads, &self.module, &loaded, &self.arguments)?, &expected)
        };
        isas.iter().find_map(|&isa| attempt(isa).err().map(|why| format!("{isa:?}: {why}")))
    }
}

//! JAX's Python callbacks. The Python package supplies the function that runs one.

use phlox_client::calls::{Attribute, Call, Handler, Registry, Site, ffi::UserData};
use phlox_client::hlo::{Module, Op};
use phlox_client::shape::{Error, ErrorKind, Result, Shape, ensure};
use phlox_pjrt_abi::pjrt::{Bytes, Span};
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

const TARGETS: [&str; 3] =
    ["xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback", IN_PLACE];
/// The function fills the results itself.
const IN_PLACE: &str = "xla_buffer_python_cpu_callback";

/// What jaxlib attaches to an execution.
#[repr(C)]
struct Callables {
    start: *const *mut c_void,
    count: u32,
}

/// An array in row-major order, or a token.
#[repr(C)]
pub struct Array {
    /// The type's name in HLO text.
    ty: Bytes,
    dims: Span<usize>,
    data: Span<u8>,
}

/// One call of a Python function.
#[repr(C)]
pub struct Request {
    callable: *mut c_void,
    operands: Span<Array>,
    results: Span<Array>,
    /// Ends the call, with the text of an exception or with none.
    finish: unsafe extern "C" fn(*mut Request, *const u8, usize),
    is_in_place: bool,
    outcome: *mut Option<Result<()>>,
}

type Runner = unsafe extern "C" fn(*mut Request);

static RUNNER: OnceLock<Runner> = OnceLock::new();

/// Sets the function that runs Python callbacks, for the life of the process.
///
/// # Safety
/// `runner` calls the request's callable, fills its results and calls its `finish`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn phlox_set_callback_runner(runner: Runner) {
    RUNNER.get_or_init(|| runner);
}

unsafe extern "C" fn finish(request: *mut Request, start: *const u8, count: usize) {
    // SAFETY: the runner passes back the request that it was given, and its own text.
    let (outcome, text) =
        unsafe { (&mut *(*request).outcome, String::from_utf8_lossy(Span { start, count }.get())) };
    let failed = || Error::new(ErrorKind::Unknown, format!("CpuCallback error calling callback: {text}"));
    *outcome = Some(if count == 0 { Ok(()) } else { Err(failed()) });
}

fn arrays(shapes: &[Shape], addresses: &[*mut u8]) -> Vec<Array> {
    let mut addresses = addresses.iter();
    let array = |leaf: &Shape| match leaf.as_array().ok().and_then(|array| Some((array, *addresses.next()?)))
    {
        Some((array, start)) => Array {
            ty: array.ty().name().into(),
            dims: array.dims().into(),
            data: Span { start, count: array.bytes() },
        },
        None => Array { ty: "token".into(), dims: [][..].into(), data: [][..].into() },
    };
    shapes.iter().flat_map(Shape::leaves).map(array).collect()
}

fn run(runner: Runner, index: u32, call: &Call) -> Result<()> {
    // jaxlib attaches nothing else, and the id that it gives the type is private to it.
    let first = call.context().user_data.and_then(|data| data.downcast_ref::<UserData>()?.iter().next());
    let (_, callables) = first.ok_or_else(|| Error::invalid("the execution has no callbacks"))?;
    // SAFETY: jaxlib keeps its list alive until the execution has ended.
    let callables = unsafe { &*callables.cast::<Callables>() };
    ensure!(index < callables.count, "the execution has no callback {index}");
    let (site, (operands, results), mut outcome) = (call.site(), call.addresses(), None);
    let operands = arrays(site.operand_shapes(), operands);
    let results = arrays(std::slice::from_ref(site.result_shape()), results);
    // SAFETY: the index is in range, and all that the request points at outlives the call.
    unsafe {
        let callable = callables.start.add(index as usize).read();
        runner(&mut Request {
            callable,
            operands: operands[..].into(),
            results: results[..].into(),
            finish,
            is_in_place: site.target() == IN_PLACE,
            outcome: &mut outcome,
        });
    }
    outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "the callback was interrupted")))
}

fn load(site: &Site) -> Result<Arc<dyn Handler>> {
    let runner =
        *RUNNER.get().ok_or_else(|| Error::unimplemented("Python callbacks need the package jax-phlox"))?;
    let Some(Attribute::Scalar(index)) = site.attributes()?.remove("index") else {
        return Err(Error::invalid("the attribute `index` is missing"));
    };
    let index = u32::try_from(index.bits(0)).unwrap_or(u32::MAX);
    Ok(Arc::new(move |call: &mut Call| run(runner, index, call)))
}

/// Whether this is a Python process with the package in it.
pub fn has_python() -> bool {
    RUNNER.get().is_some()
}

pub fn register(registry: &Registry) {
    TARGETS.into_iter().for_each(|name| registry.register(name, load));
}

/// Whether a module calls back into Python.
pub fn is_in(module: &Module) -> bool {
    let mut instructions = module.ids().flat_map(|id| module[id].iter());
    instructions.any(|(_, i)| matches!(&i.op, Op::CustomCall(call) if TARGETS.contains(&&*call.target)))
}

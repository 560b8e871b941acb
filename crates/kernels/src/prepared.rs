//! A call prepared for one machine.

use crate::{Call, Env, Isa, Machine};
use phlox_shape::Result;

/// The caches that blocks are sized for. Below these, a long sum would be added in too many blocks to keep its digits.
const LEAST_L2: usize = 256 << 10;
const MOST_L2: usize = 2 << 20;

/// What a prepared call needs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub shared_scratch: usize,
    pub thread_scratch: usize,
    pub cost_ns: f64,
}

/// One family's prepared call.
pub(crate) trait Kernel: Send + Sync {
    fn needs(&self) -> Needs;

    fn borrowed_scratch(&self, _threads: usize) -> usize {
        0
    }

    /// # Safety
    /// As for [`Prepared::run`].
    unsafe fn run(&self, buffers: &[*mut u8], env: &Env);
}

/// A call whose outputs are empty.
pub(crate) struct Nothing;

impl Kernel for Nothing {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    unsafe fn run(&self, _: &[*mut u8], _: &Env) {}
}

/// A [`Call`] with its algorithm, blocking and tables chosen.
pub struct Prepared {
    kernel: Box<dyn Kernel>,
    needs: Needs,
}

impl Prepared {
    /// Prepares `call` for `machine`, with the CPU's own instruction set if that is lower. If this thread flushes
    /// denormals, it may use instructions that always do.
    pub fn new(call: &Call, machine: Machine) -> Result<Self> {
        let (isa, l2) = (machine.isa.min(Isa::detect()), machine.l2.clamp(LEAST_L2, MOST_L2));
        let machine = Machine { isa, l2, ..machine };
        let kernel = match call {
            Call::Gemm(spec) => crate::contract::prepare_gemm(spec, machine),
            Call::RaggedDot(spec) => crate::contract::ragged::prepare(spec, machine),
            Call::Conv(spec) => crate::contract::prepare_conv(spec, machine),
            Call::Transpose(spec) => crate::transpose::prepare(spec, isa),
            Call::Sort(spec) => crate::sort::prepare(spec, isa),
            Call::TopK(spec) => crate::sort::top_k::prepare(spec, isa),
            Call::Scan(spec) => crate::scan::prepare(spec, isa),
            Call::Fft(spec) => crate::fft::prepare(spec, isa),
            Call::Cholesky(spec) => crate::linalg::cholesky::prepare(spec, isa),
            Call::TriangularSolve(spec) => crate::linalg::solve::prepare(spec, isa),
            Call::SelectAndScatter(spec) => crate::pool::prepare(spec, isa),
        }?;
        Ok(Self { needs: kernel.needs(), kernel })
    }

    /// The bytes that [`Env::shared_scratch`] must hold.
    pub fn shared_scratch(&self) -> usize {
        self.needs.shared_scratch
    }

    /// The bytes of scratch that each task must be given.
    pub fn thread_scratch(&self) -> usize {
        self.needs.thread_scratch
    }

    /// The bytes that a run on this many threads asks of [`Parallel::lend`](crate::Parallel::lend).
    pub fn borrowed_scratch(&self, threads: usize) -> usize {
        self.kernel.borrowed_scratch(threads)
    }

    /// A rough estimate of the time on one core.
    pub fn cost_ns(&self) -> u64 {
        self.needs.cost_ns as u64
    }

    /// Runs the call on `buffers`, which are in the order that [`Call`] lists.
    ///
    /// # Safety
    /// Each buffer must be aligned for its elements and hold every element that the call describes. No
    /// output may overlap another buffer, except that a Cholesky factor may be its operand and a solution its
    /// right-hand side, and `env` must supply the scratch that this asks for.
    pub unsafe fn run(&self, buffers: &[*mut u8], env: &Env) {
        // SAFETY: the caller's promise is the kernel's requirement.
        unsafe { self.kernel.run(buffers, env) }
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Prepared").field(&self.needs).finish()
    }
}

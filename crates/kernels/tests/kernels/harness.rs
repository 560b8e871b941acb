//! Runs calls on buffers that end at an unreadable page, and checks that threads make no difference.

use phlox_kernels::{Call, Comparator, Env, Isa, Keeper, Machine, Packing, Parallel, Prepared};
use phlox_shape::{Complex, ElementType};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

pub type Value = Complex<f64>;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d049bb133111eb);
        z ^ z >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    pub fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())]
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        (1..len).for_each(|i| order.swap(i, self.below(i + 1)));
        order
    }

    /// Values of `ty`: any bytes, small wider integers, or floats from -1 to 1.
    pub fn values(&mut self, ty: ElementType, count: usize) -> Vec<Value> {
        let mut part = || match ty.is_integer() {
            true => self.below(256) as f64 - if ty.is_signed() { 128.0 } else { 0.0 },
            false => self.below(1 << 40) as f64 / (1u64 << 39) as f64 - 1.0,
        };
        let values: Vec<_> = (0..count).map(|_| Value::new(part(), part())).collect();
        decode(ty, &encode(ty, &values))
    }
}

pub fn encode(ty: ElementType, values: &[Value]) -> Vec<u8> {
    let (real, mut bytes) = (ty.real(), Vec::new());
    for part in values.iter().flat_map(|z| [z.re, z.im].into_iter().take(1 + usize::from(ty.is_complex()))) {
        let bits = match real {
            ElementType::F64 => part.to_bits(),
            ElementType::F32 => (part as f32).to_bits().into(),
            _ => real.float_format().map_or(part as i64 as u64, |format| format.encode(part)),
        };
        bytes.extend(&bits.to_le_bytes()[..real.bytes()]);
    }
    bytes
}

pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub fn decode(ty: ElementType, bytes: &[u8]) -> Vec<Value> {
    let (real, spare) = (ty.real(), 64 - ty.real().bits());
    let part = |bytes: &[u8]| match (real, real.float_format()) {
        (ElementType::F64, _) => f64::from_bits(word(bytes)),
        (ElementType::F32, _) => f32::from_bits(word(bytes) as u32).into(),
        (_, Some(format)) => format.decode(word(bytes)),
        _ if real.is_signed() => ((word(bytes) << spare) as i64 >> spare) as f64,
        _ => word(bytes) as f64,
    };
    let value = |bytes: &[u8]| Value::new(part(&bytes[..real.bytes()]), part(&bytes[real.bytes()..]));
    bytes.chunks(ty.bytes()).map(value).collect()
}

/// The unit of rounding; zero for integers.
pub fn epsilon(ty: ElementType) -> f64 {
    ty.real().float_format().map_or(0.0, |format| 0.5f64.powi(format.mantissa_bits as i32))
}

/// Every index of an array, in row-major order.
pub fn indices(dims: &[usize]) -> Vec<Vec<usize>> {
    let extend = |all: Vec<Vec<usize>>, &size: &usize| {
        all.iter().flat_map(|index| (0..size).map(move |i| [index, &[i][..]].concat())).collect()
    };
    dims.iter().fold(vec![vec![]], extend)
}

/// Memory, first filled with NaNs, beside a page that faults: the one after it, or else the one before.
struct Fenced {
    mapping: (*mut u8, usize),
    first: *mut u8,
}

impl Fenced {
    fn new(bytes: usize, at_end: bool) -> Self {
        const PAGE: usize = 1 << 16;
        let (inner, flags) = (bytes.max(1).next_multiple_of(PAGE), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new private mapping, of which only the middle is opened and written.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), inner + 2 * PAGE, libc::PROT_NONE, flags, -1, 0)
                .cast::<u8>();
            assert_eq!(libc::mprotect(start.add(PAGE).cast(), inner, libc::PROT_READ | libc::PROT_WRITE), 0);
            let first = start.add(PAGE + if at_end { inner - bytes } else { 0 });
            first.write_bytes(0xff, bytes);
            Self { mapping: (start, inner + 2 * PAGE), first }
        }
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.mapping.0.cast(), self.mapping.1) };
    }
}

/// One scratch area for each real thread. With only one, it runs tasks backwards, so that a failure repeats.
struct Pool {
    threads: usize,
    scratch: Vec<usize>,
    /// The bytes that the call may borrow.
    borrowed: usize,
}

impl Parallel for Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, f: &(dyn Fn(usize, *mut u8) + Sync)) {
        if tasks == 1 || self.scratch.len() == 1 {
            return (0..tasks).rev().for_each(|task| f(task, self.scratch[0] as *mut u8));
        }
        // A new thread inherits the floating-point mode.
        std::thread::scope(|scope| {
            for (first, &scratch) in self.scratch.iter().enumerate() {
                scope.spawn(move || {
                    (first..tasks).step_by(self.scratch.len()).for_each(|task| f(task, scratch as *mut u8))
                });
            }
        });
    }

    fn lend(&self, bytes: usize, work: &mut dyn FnMut(*mut u8)) -> bool {
        assert!(bytes <= self.borrowed, "{bytes} bytes were borrowed, and {} announced", self.borrowed);
        LOANS.set(LOANS.get() + 1);
        work(Fenced::new(bytes.next_multiple_of(64), true).first);
        true
    }
}

/// Has every operand packed anew, in memory that ends at a fence.
struct Keeping;

impl Keeper for Keeping {
    fn with_packed(
        &self,
        (_, packing): (*const u8, &Packing),
        pack: &mut dyn FnMut(*mut u8),
        work: &mut dyn FnMut(*const u8),
    ) -> bool {
        KEPT.set(KEPT.get() + 1);
        let copy = Fenced::new(packing.bytes.next_multiple_of(64), true);
        pack(copy.first);
        work(copy.first);
        true
    }
}

thread_local!(pub static KEPT: Cell<usize> = const { Cell::new(0) });
thread_local!(pub static LOANS: Cell<usize> = const { Cell::new(0) });
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs `f` with denormals flushed, as programs are by default.
pub fn flushing<R>(f: impl FnOnce() -> R) -> R {
    let _mode = phlox_kernels::FloatMode::enter(false);
    f()
}

pub struct Case<'a> {
    pub call: Call,
    pub inputs: Vec<Vec<u8>>,
    pub output_bytes: Vec<usize>,
    pub comparator: Option<Comparator<'a>>,
}

impl Case<'_> {
    pub fn new(call: Call, inputs: Vec<Vec<u8>>, output_bytes: Vec<usize>) -> Self {
        Self { call, inputs, output_bytes, comparator: None }
    }

    /// The outputs on each instruction set.
    pub fn run(&self) -> Vec<(Isa, Vec<Vec<u8>>)> {
        let run = |isa| {
            // The calls have all sorts of sizes, and so meet each size of block.
            let mut machine = Machine::new(isa);
            machine.l2 = 256 << (10 + (self.output_bytes[0] / 4 + isa as usize) % 4);
            let prepared = Prepared::new(&self.call, machine).unwrap();
            let outputs = self.run_on(&prepared, 1);
            for threads in [2, 7, 64] {
                assert!(
                    outputs == self.run_on(&prepared, threads),
                    "{threads} threads, {isa:?}: {:?}",
                    self.call
                );
            }
            (isa, outputs)
        };
        Isa::ALL.into_iter().filter(|&isa| isa <= Isa::detect()).map(run).collect()
    }

    fn run_on(&self, prepared: &Prepared, threads: usize) -> Vec<Vec<u8>> {
        let sizes = self.inputs.iter().map(Vec::len).chain(self.output_bytes.iter().copied());
        let memory: Vec<_> = sizes.map(|bytes| Fenced::new(bytes, threads != 2)).collect();
        let buffers: Vec<_> = memory.iter().map(|buffer| buffer.first).collect();
        let scratch = |bytes: usize| Fenced::new(bytes.next_multiple_of(64), true);
        let shared = scratch(prepared.shared_scratch());
        let own: Vec<_> =
            (0..if threads == 2 { 2 } else { 1 }).map(|_| scratch(prepared.thread_scratch())).collect();
        let borrowed = prepared.borrowed_scratch(threads);
        let parallel =
            Pool { threads, scratch: own.iter().map(|own| own.first as usize).collect(), borrowed };

        let keeper = (threads == 2).then_some(&Keeping as _);
        let env = Env { comparator: self.comparator, keeper, ..Env::new(&parallel, shared.first) };
        // SAFETY: each buffer has the size that it was given, which is what the call describes.
        unsafe {
            self.inputs
                .iter()
                .zip(&buffers)
                .for_each(|(input, to)| to.copy_from(input.as_ptr(), input.len()));
            let before = ALLOCATIONS.get();
            prepared.run(&buffers, &env);
            assert!(own.len() > 1 || ALLOCATIONS.get() == before, "allocations in {:?}", self.call);
            let outputs = buffers[self.inputs.len()..].iter().zip(&self.output_bytes);
            outputs.map(|(&first, &bytes)| std::slice::from_raw_parts(first, bytes).to_vec()).collect()
        }
    }

    pub fn expect_bytes(&self, expected: &[Vec<u8>]) {
        for (isa, outputs) in self.run() {
            assert!(outputs == expected, "{isa:?}: {:?}", self.call);
        }
    }

    /// Checks the one output to within `error`, and the rounding to `ty`.
    pub fn expect(&self, ty: ElementType, expected: &[Value], error: f64) {
        for (isa, outputs) in self.run() {
            let found = decode(ty, &outputs[0]);
            assert_eq!(found.len(), expected.len());
            for (i, (found, wanted)) in found.iter().zip(expected).enumerate() {
                let close = (found - wanted).l1_norm() <= error + epsilon(ty) * wanted.l1_norm();
                let same = found == wanted || (found.is_nan() && wanted.is_nan());
                assert!(close || same, "{isa:?}, element {i}: {found} for {wanted} in {:?}", self.call);
            }
        }
    }
}

//! Threads that are always awake, and the limit of their arithmetic.

use phlox_kernels::{Isa, Machine, Parallel, Scratch};
use std::hint::spin_loop;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

struct Job<'a> {
    f: &'a (dyn Fn(usize, *mut u8) + Sync),
    tasks: usize,
    /// For each thread's stretch of the tasks, how many have been taken.
    taken: Vec<AtomicUsize>,
}

impl Job<'_> {
    /// As in the executor, a thread does its own stretch, and then what the others have left.
    fn work(&self, thread: usize, scratch: usize) {
        let threads = self.taken.len();
        for stretch in (thread..threads).chain(0..thread) {
            let [start, end] = [stretch, stretch + 1].map(|edge| edge * self.tasks / threads);
            let claim = || Some(start + self.taken[stretch].fetch_add(1, SeqCst)).filter(|&task| task < end);
            std::iter::from_fn(claim).for_each(|task| (self.f)(task, scratch as *mut u8));
        }
    }
}

pub struct Spinning {
    scratch: Vec<usize>,
    job: AtomicPtr<Job<'static>>,
    /// Counts jobs, and the workers' completions of them.
    started: AtomicUsize,
    finished: AtomicUsize,
}

const HUGE_PAGE: usize = 2 << 20;

/// Uninitialised memory on huge pages, as the runtime gives to arrays.
pub struct Memory(Scratch);

impl Memory {
    pub fn new(bytes: usize) -> Self {
        let bytes = bytes.next_multiple_of(HUGE_PAGE);
        let memory = Self(Scratch::new(bytes + HUGE_PAGE));
        #[cfg(target_os = "linux")]
        // SAFETY: the advice changes no contents, and the range is within the allocation.
        unsafe {
            libc::madvise(memory.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE);
        }
        memory
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }
}

/// Sets the mode in which programs run.
fn flush_denormals() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this changes only the flush-to-zero and denormals-are-zero bits of this thread.
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32);
    }
}

impl Spinning {
    /// The workers last as long as the process.
    pub fn new(threads: usize, scratch: usize) -> &'static Self {
        let scratch =
            (0..threads).map(|_| Box::leak(Box::new(Scratch::new(scratch))).as_ptr() as usize).collect();
        let pool: &Self = Box::leak(Box::new(Self {
            scratch,
            job: AtomicPtr::default(),
            started: 0.into(),
            finished: 0.into(),
        }));
        flush_denormals();
        for (thread, &scratch) in pool.scratch.iter().enumerate().skip(1) {
            std::thread::spawn(move || {
                flush_denormals();
                for seen in 0.. {
                    while pool.started.load(SeqCst) == seen {
                        spin_loop();
                    }
                    // SAFETY: `run` keeps the job alive until every worker has finished it.
                    unsafe { &*pool.job.load(SeqCst) }.work(thread, scratch);
                    pool.finished.fetch_add(1, SeqCst);
                }
            });
        }
        pool
    }
}

impl Parallel for Spinning {
    fn threads(&self) -> usize {
        self.scratch.len()
    }

    fn run(&self, tasks: usize, f: &(dyn Fn(usize, *mut u8) + Sync)) {
        if tasks == 1 {
            return f(0, self.scratch[0] as *mut u8);
        }
        let mut job = Job { f, tasks, taken: self.scratch.iter().map(|_| 0.into()).collect() };
        self.job.store((&raw mut job).cast(), SeqCst);
        let jobs = self.started.fetch_add(1, SeqCst) + 1;
        job.work(0, self.scratch[0]);
        while self.finished.load(SeqCst) < jobs * (self.threads() - 1) {
            spin_loop();
        }
    }
}

/// Runs independent fused multiply-adds on every thread, and counts their f32 operations; NaN if `isa` has none.
pub fn spin_fma(isa: Isa, pool: &Spinning) -> f64 {
    const TRIPS: usize = 50_000;
    if !phlox_kernels::has_fma(isa) {
        return f64::NAN;
    }
    let tasks = 8 * pool.threads();
    pool.run(tasks, &|_, _| spin(isa, TRIPS));
    (tasks * TRIPS * SUMS * Machine::new(isa).vector_bytes() / 2) as f64
}

/// The multiply-adds in a trip of [`spin`].
const SUMS: usize = if cfg!(target_arch = "x86_64") { 12 } else { 24 };

#[cfg(target_arch = "x86_64")]
fn spin(isa: Isa, trips: usize) {
    macro_rules! spin {
        ($register:literal) => {
            // SAFETY: the CPU has these registers, and all that the loop changes is declared.
            unsafe {
                std::arch::asm!(
                    "vzeroall", "2:", ".irp i,0,1,2,3,4,5,6,7,8,9,10,11",
                    concat!("vfmadd231ps ", $register, "\\i, ", $register, "14, ", $register, "15"),
                    ".endr", "dec rdi", "jnz 2b", "vzeroupper", inout("rdi") trips => _, clobber_abi("C"),
                )
            }
        };
    }
    if isa == Isa::Avx512 { spin!("zmm") } else { spin!("ymm") }
}

#[cfg(target_arch = "aarch64")]
fn spin(_: Isa, trips: usize) {
    // SAFETY: all that the loop changes is declared.
    unsafe {
        std::arch::asm!(
            "movi v31.4s, 0", "2:", ".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23",
            "fmla v\\i\\().4s, v31.4s, v31.4s", ".endr", "subs x0, x0, 1", "b.ne 2b", inout("x0") trips => _,
            clobber_abi("C"),
        )
    }
}

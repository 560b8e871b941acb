//! Times the kernels on all cores: `cargo bench -p phlox-kernels -- [avx2|baseline] [serial] [NAME...]`.

mod cases;
mod machine;

use machine::{Memory, Spinning, spin_fma};
use phlox_kernels::{Env, Isa, Machine, Prepared, Scratch};
use std::time::{Duration, Instant};

const TURNS: usize = 4;
/// The last-level cache takes about ten runs to settle.
const RUNS_PER_TURN: usize = 25;

/// The lower quartile of each one's times, in seconds. They take turns, so that both meet the same noise.
fn time(runs: [&dyn Fn(); 2]) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for turn in 1..=TURNS {
        for (run, times) in runs.iter().zip(&mut times) {
            let start = Instant::now();
            while times.len() < turn * RUNS_PER_TURN || start.elapsed() < Duration::from_millis(10) {
                let before = Instant::now();
                run();
                times.push(before.elapsed().as_secs_f64());
            }
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 4]
    })
}

fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut option = |name: &str| words.extract_if(.., |word| word == name).count() > 0;
    let caps = [("baseline", Isa::Baseline), ("avx2", Isa::Avx2)];
    let isa = caps.into_iter().find(|cap| option(cap.0)).map_or(Isa::Avx512, |cap| cap.1).min(Isa::detect());
    let mut machine = Machine::detect();
    machine.isa = isa;
    let threads =
        if option("serial") { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
    let pool = Spinning::new(threads, 16 << 20);
    println!("{isa:?} on {threads} threads; the FMA peak is measured beside each product");
    println!(
        "{:34}{:>10}{:>10}{:>9}{:>7}{:>13}",
        "", "time, µs", "estimate", "GFLOP/s", "peak", "scratch, KiB"
    );
    for case in cases::all() {
        if !words.is_empty() && !words.iter().any(|word| case.name.contains(word)) {
            continue;
        }
        let prepared = Prepared::new(&case.call, machine).expect("the cases are valid");
        let (memory, shared) = (case.buffers(), Scratch::new(prepared.shared_scratch()));
        let buffers: Vec<_> = memory.iter().map(Memory::as_ptr).collect();
        // SAFETY: the case gives each buffer its size.
        let run = || unsafe { prepared.run(&buffers, &Env::new(pool, shared.as_ptr())) };
        let [seconds, spin_seconds] = time([&run, &|| _ = spin_fma(isa, pool)]);
        let estimate = prepared.cost_ns() as f64 * 1e-3 / threads as f64;
        let (rate, scratch) =
            (case.flops / seconds, (prepared.shared_scratch() + threads * prepared.thread_scratch()) >> 10);
        let peak = spin_fma(isa, pool) / spin_seconds;
        let share = 100.0 * rate / peak * (case.arrays[0].0.real().bytes().max(4) / 4) as f64;
        let speed = if rate > 0.0 { format!("{:9.0}{share:6.0}%", rate * 1e-9) } else { String::new() };
        println!("{:34}{:10.1}{estimate:10.0}{speed:16}{scratch:13}", case.name, seconds * 1e6);
    }
}

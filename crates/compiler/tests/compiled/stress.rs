//! Random modules on many more threads than there are cores, from several callers at once, some of which cancel.

use crate::check::{Limits, run_within};
use crate::differential::seeds;
use crate::generate::generate;
use crate::guarded::Edge;
use crate::random::Random;
use phlox_compiler::{Hooks, Options, compile};
use phlox_executor::program::{Block, Step, Work};
use phlox_executor::{Loaded, Pool};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Makes the steps look long, so that even these small ones are cut up and run side by side.
fn inflate(steps: &mut [Step], random: &mut Random) {
    for step in steps {
        step.cost_ns = 1 << random.between(13, 24);
        let blocks: Vec<&mut Block> = match &mut step.work {
            Work::While { condition, body, .. } => vec![condition, body],
            Work::Conditional { branches, .. } => branches.iter_mut().collect(),
            Work::Nest(nest) => nest.spans.iter_mut().map(|span| &mut span.block).collect(),
            _ => Vec::new(),
        };
        blocks.into_iter().for_each(|block| inflate(&mut block.steps, random));
    }
}

#[test]
fn any_threads_give_the_same_bits_or_are_cancelled() {
    let ([alone, pools @ ..], cancelled) =
        ([1, 3, 16, 64].map(|threads| Pool::crowded(threads).unwrap()), AtomicUsize::new(0));
    for seed in seeds(10_000..10_120) {
        let (case, mut options) = (generate(seed), Options::default());
        (options.keep_denormals, options.open_loops) = (case.keep_denormals, seed % 2 == 0);
        let mut program = compile(&case.module, &options, &Hooks::default()).unwrap().program;
        inflate(&mut program.entry.steps, &mut Random(seed));
        let loaded = Loaded::new(&program).unwrap();
        let run = |pool, limits| {
            run_within((pool, Edge::End), limits, (0, None), &case.module, &loaded, &case.arguments)
        };
        let expected = run(&alone, Limits::default()).unwrap();
        let call = |caller: u64| {
            let mut random = Random(seed + (caller << 32));
            for pool in &pools {
                let threads = (caller > 0 && random.one_in(2)).then(|| 1 + random.below(pool.threads()));
                let steps = (caller > 0).then(|| random.below(8));
                match run(pool, Limits { threads, steps }) {
                    Err(why) if steps.is_some() && why.contains("cancelled") => {
                        _ = cancelled.fetch_add(1, Relaxed)
                    }
                    found => {
                        assert!(found.as_ref() == Ok(&expected), "seed {seed} on {pool:?}: {:?}", found.err())
                    }
                }
            }
        };
        std::thread::scope(|scope| (0..2).for_each(|caller| _ = scope.spawn(move || call(caller))));
    }
    assert!(cancelled.into_inner() > 0);
}

#[test]
fn the_code_is_the_same_on_any_number_of_compiling_threads() {
    let objects = |seed, threads| {
        let mut options = Options::default();
        options.threads = threads;
        compile(&generate(seed).module, &options, &Hooks::default()).unwrap().program.objects
    };
    assert!((0..8).all(|seed| objects(seed, 1) == objects(seed, 7)));
}

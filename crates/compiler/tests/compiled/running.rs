//! What the executor promises of compiled code besides its results.

use crate::check::{self, Bound};
use crate::guarded::{Edge, Guarded};
use phlox_compiler::Isa;
use phlox_executor::{Launch, Pool};
use phlox_hlo::Module;
use phlox_shape::{ErrorKind, Literal};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

fn parse(text: &str) -> Module {
    format!("HloModule test\n{text}").parse().unwrap()
}

#[test]
fn denormals_are_flushed_on_every_thread_and_only_during_the_run() {
    let module = parse("ENTRY e { x = f32[500000] parameter(0) ROOT y = f32[500000] multiply(x, x) }");
    let argument = [Literal::from_slice([500_000], &vec![1e-20f32; 500_000]).unwrap()];
    for (keep, expected) in [(false, 0.0), (true, 1e-20f32 * 1e-20)] {
        let results =
            check::run(&module, &check::load(&module, Isa::detect(), keep).unwrap(), &argument).unwrap();
        assert!(results[0].to_vec::<f32>().unwrap().iter().all(|y| y.to_bits() == expected.to_bits()));
        assert_ne!((black_box(1e-20f32) * black_box(1e-20)).to_bits(), 0);
    }
}

#[test]
fn an_endless_compiled_loop_stops_when_asked() {
    let module = parse(
        "
        go { x = f32[] parameter(0) two = f32[] constant(2) ROOT r = pred[] compare(x, two), direction=LT }
        trip { x = f32[] parameter(0) ROOT r = f32[] cosine(x) }
        ENTRY e { x = f32[] parameter(0) ROOT r = f32[] while(x), condition=go, body=trip }",
    );
    let (loaded, pool, stop) =
        (check::load(&module, Isa::detect(), false).unwrap(), Pool::new(1).unwrap(), AtomicBool::new(false));
    let [argument, result, arena] =
        [4, 4, loaded.arena_bytes()].map(|bytes| Guarded::new(bytes, 64, Edge::End));
    let (arguments, results) = ([argument.address().cast_const()], [result.address()]);
    let mut launch = Launch::new(&pool, &arguments, &results, arena.address());
    launch.stop = Some(&stop);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            stop.store(true, Ordering::Relaxed);
        });
        // SAFETY: each array has the program's size, and nothing else can reach it.
        unsafe { loaded.run(&launch) }
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
}

/// The arrays are views, so they take no memory.
#[test]
fn positions_past_32_bits() {
    let module = parse("ENTRY e { at = s64[] parameter(0) rows = s64[3,1] parameter(1) x = s64[70001] parameter(2)
        row = s64[70001,70001] iota(), iota_dimension=0 column = s64[70001,70001] broadcast(x), dimensions={1}
        square = s64[70001,70001] subtract(row, column) flat = s64[4900140001] reshape(square)
        piece = s64[100] dynamic-slice(flat, at), dynamic_slice_sizes={100}
        picked = s64[3,50] gather(flat, rows), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, slice_sizes={50}
        ROOT r = (s64[100], s64[3,50]) tuple(piece, picked) }");
    let (at, rows, x) = (
        4_500_014_250i64,
        [2_147_483_640i64, 4_294_967_290, i64::MAX],
        Vec::from_iter((0..70001i64).map(|i| i * i)),
    );
    let arguments = [
        Literal::scalar(at),
        Literal::from_slice([3, 1], &rows).unwrap(),
        Literal::from_slice([70001], &x).unwrap(),
    ];
    let run = |start: i64, length: i64| {
        (0..length)
            .map(move |i| start.min(4_900_140_001 - length) + i)
            .map(|i| i / 70001 - (i % 70001).pow(2))
    };
    let expected = [
        Literal::from_slice([100], &Vec::from_iter(run(at, 100))),
        Literal::from_slice([3, 50], &Vec::from_iter(rows.into_iter().flat_map(|row| run(row, 50)))),
    ];
    for isa in check::isas() {
        let results = check::run(&module, &check::load(&module, isa, false).unwrap(), &arguments).unwrap();
        for (actual, expected) in results.iter().zip(&expected) {
            check::compare(actual, expected.as_ref().unwrap().as_array().unwrap(), Bound::Equal).unwrap();
        }
    }
}

//! Which threads do what, in programs of host ops alone.

use phlox_executor::program::{Host, HostOp, Program, Step, Work};
use phlox_executor::{HostCall, Launch, Loaded, Pool};
use phlox_shape::{ErrorKind, Result, Shape};
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// Runs so many independent ops, which are all long.
fn run(
    pool: &Pool,
    threads: Option<usize>,
    self_contained: &[bool],
    op: impl Fn(&HostCall) + Sync,
) -> Result<()> {
    let mut program = Program::default();
    for _ in self_contained {
        let (op, (operand_shapes, operands, results)) = (HostOp::Infeed, Default::default());
        let work =
            Work::Host(Box::new(Host { op, operand_shapes, result_shape: Shape::Token, operands, results }));
        program.entry.steps.push(Step { work, origin: None, cost_ns: 1 << 20, flops: 0, bytes: 0 });
        program.entry.successors.push(Vec::new());
    }
    let (mut launch, host) = (Launch::new(pool, &[], &[], std::ptr::null_mut()), |call: &HostCall| {
        op(call);
        Ok(())
    });
    (launch.threads, launch.self_contained) = (threads, self_contained);
    launch.host = Some(&host);
    // SAFETY: the program has no arrays.
    unsafe { Loaded::new(&program)?.run(&launch) }
}

/// Waits until this many threads have come.
fn meet(arrived: &AtomicUsize, count: usize) {
    let (_, start) = (arrived.fetch_add(1, Relaxed), Instant::now());
    while arrived.load(Relaxed) < count {
        assert!(start.elapsed() < Duration::from_secs(60), "only {arrived:?} of {count} threads came");
        thread::sleep(Duration::from_micros(200));
    }
}

#[test]
fn as_many_threads_come_as_the_limit_allows() {
    let pool = Pool::crowded(24).unwrap();
    for (limit, count) in [(None, 24), (Some(5), 5), (Some(1), 1), (Some(99), 24)] {
        let (arrived, seen) = (AtomicUsize::new(0), Mutex::new(HashSet::new()));
        let task = |_| {
            if seen.lock().unwrap().insert(thread::current().id()) {
                meet(&arrived, count);
            }
        };
        run(&pool, limit, &[false], |call| (call.for_each)(4 * call.threads, &task)).unwrap();
        assert_eq!(arrived.into_inner(), count);
    }
}

#[test]
fn runs_with_limits_get_threads_of_their_own() {
    let (pool, arrived) = (Pool::crowded(9).unwrap(), AtomicUsize::new(0));
    let call = || run(&pool, Some(3), &[true], |call| (call.for_each)(3, &|_| meet(&arrived, 9))).unwrap();
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(call)));
}

#[test]
fn self_contained_calls_overlap_and_the_others_keep_their_order_and_thread() {
    let (kinds, caller) = ([false, true, true, false, false], thread::current().id());
    let (arrived, order) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let op = |call: &HostCall| {
        if !kinds[call.number] {
            order.lock().unwrap().push((call.number, thread::current().id()));
        }
        if call.number < 3 {
            meet(&arrived, 3);
        }
    };
    run(&Pool::crowded(4).unwrap(), None, &kinds, op).unwrap();
    assert_eq!(order.into_inner().unwrap(), [0, 3, 4].map(|number| (number, caller)));
}

#[test]
fn a_panic_in_a_piece_fails_its_run_alone() {
    let (pool, done) = (Pool::crowded(3).unwrap(), AtomicUsize::new(0));
    let fail = |call: &HostCall| (call.for_each)(100, &|piece| assert!(piece != 50, "piece {piece}"));
    let error = run(&pool, None, &[true; 2], fail).unwrap_err();
    assert!(error.kind() == ErrorKind::Internal && error.message().contains("piece 50"), "{error}");
    run(&pool, None, &[true; 2], |call| (call.for_each)(100, &|piece| _ = done.fetch_add(piece, Relaxed)))
        .unwrap();
    assert_eq!(done.into_inner(), 2 * 4950);
}

#[cfg(target_os = "linux")]
#[test]
fn the_affinity_mask_bounds_the_threads() {
    let pinned = thread::spawn(|| {
        // SAFETY: the set is initialised, and the call affects only this thread.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        [0, 64].map(|threads| Pool::new(threads).unwrap()).map(|pool| (pool.threads(), pool.width(None)))
    });
    assert_eq!(pinned.join().unwrap(), [(1, 1), (64, 1)]);
}
